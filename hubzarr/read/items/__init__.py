"""What a dataset yields: rows, and layers over them that each change one thing."""
