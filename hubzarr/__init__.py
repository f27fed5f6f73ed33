"""Upload, index and stream Zarr on the Hugging Face Hub."""

from hubzarr.errors import HubzarrError

__version__ = "0.1.0"
__all__ = ["HubzarrError"]
