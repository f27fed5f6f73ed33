"""The statistics that a repo keeps of its stores. See docs/index-format.md."""
