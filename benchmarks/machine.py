"""The hardware and versions that a run's figures belong to."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

_PACKAGES = (
    "hubzarr", "zarr", "numcodecs", "numpy", "huggingface_hub", "hf_xet", "tensorstore",
    "datasets", "pyarrow", "anndata", "annbatch", "xarray", "xbatcher",
)  # fmt: skip


def describe(scale: float, repeats: int) -> dict[str, str]:
    versions = [f"Python {platform.python_version()}"]
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions.append(f"{name} {version(name)}")
    memory = psutil.virtual_memory().total / 1e9
    return {
        "Hardware": f"{_processor()}, {psutil.cpu_count()} cores, {memory:.0f} GB of memory, "
        f"{platform.system()}; load average {psutil.getloadavg()[0]:.1f} at the start",
        "Versions": ", ".join(versions),
        "Network": "a loopback stand-in for the Hub and nginx as its CDN, sharing those cores",
        "Runs": f"scale {scale:g}, medians of {repeats}, a new process each, warm page cache"
        + ("" if scale == 1 else ". The targets are meant for scale 1"),
    }


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
