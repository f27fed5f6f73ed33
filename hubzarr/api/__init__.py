"""The public functions: signatures, docstrings and one call each."""
