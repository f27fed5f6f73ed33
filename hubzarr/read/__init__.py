"""Rows: which ones in what order, fetching and decoding them, and handing them over."""
