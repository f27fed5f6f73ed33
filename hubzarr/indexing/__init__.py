"""The index: its model and format, with no I/O, and what a row is in each convention."""
