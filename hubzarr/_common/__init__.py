"""Plumbing that every part uses and that knows nothing of Zarr."""
