"""What people see of a dataset: its card, the tables of the Hub's viewer, a local page."""
