"""Open what users have (a folder, a zip, a URL, references, a zarr store) as one model."""
