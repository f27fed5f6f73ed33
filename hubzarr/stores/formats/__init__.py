"""Sources that are not Zarr. Their own libraries read them, and they open as any store does."""
