"""Change a repo: draft, place, lay out, send and commit."""
