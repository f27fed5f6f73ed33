"""Hand a dataset to other libraries. Each module imports its library, and no other does."""
