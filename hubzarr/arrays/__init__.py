"""One Zarr array, v2 or v3: its metadata, where its chunks lie, and how they decode."""
