"""What hubzarr keeps on this machine for later runs, beside the Hub's own cache."""

import uuid
from pathlib import Path

from huggingface_hub import constants


def path(*parts: str) -> Path:
    return Path(constants.HF_ASSETS_CACHE, "hubzarr", *parts).expanduser()


def write_whole(location: Path, data: bytes) -> None:
    """Another process finds all of it there, or nothing."""
    location.parent.mkdir(parents=True, exist_ok=True)
    partial = location.with_name(f"{location.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        partial.write_bytes(data)
        partial.replace(location)
    finally:
        partial.unlink(missing_ok=True)
