"""Functions from a query to another. They say which values are wanted, and in what order."""
