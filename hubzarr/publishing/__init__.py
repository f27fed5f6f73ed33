"""Change a repo or a folder so that readers always see a whole version."""
