"""What runs on the clock, one module for each library.

A reader is a generator of batches, each a list with an array for every column.
"""
