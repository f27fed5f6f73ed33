"""The index: its model and format, what a row is in each convention, and a repo seen through it."""
