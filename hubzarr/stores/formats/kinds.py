"""Tell what a file is, by its first bytes and by its name."""

import re

from hubzarr._common.paths import basename

HDF5, NETCDF3, ZIP, JSON = "HDF5", "NetCDF 3", "a zip", "JSON"

PAGES = ("a web page", "text", "a table of text, such as CSV", JSON)
"""What a server may answer with for a folder."""

HEAD_BYTES = 4096 + 8
TAKEN = (
    "Give Zarr (a folder, a zip, or Kerchunk references), NetCDF, HDF5 or .h5ad, or a folder or "
    "a glob of these."
)

_NETCDF_SUFFIX = r"nc[34]?|cdf|netcdf4?"
_SUFFIX = re.compile(rf"(?<=[^/])\.({_NETCDF_SUFFIX}|h5|hdf5?|he5|h5ad|h5mu|nxs|nwb|loom)$", re.I)
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_USER_BLOCKS = (0, 512, 1024, 2048, 4096)  # what may come before it, as in MATLAB's files

_WITH_XARRAY = "Open it with xarray and {}, and pass the Dataset to hubzarr.upload."
_DOWNLOAD = "Download it again."
# What it starts with, what it is, and the way out.
_KINDS: list[tuple[bytes, str, str]] = [
    (rb"CDF[\x01\x02\x05]", NETCDF3, ""),
    (rb"PK", ZIP, "No file in it is named as NetCDF or HDF5, so unpack it."),
    (rb"(\xef\xbb\xbf)?\s*\{", JSON, ""),
    (rb"\Z", "an empty file", "Restore it."),
    (rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull`."),
    (rb"(?i)\s*<(!doctype html|html)", "a web page", _DOWNLOAD),
    (rb"GRIB", "GRIB", _WITH_XARRAY.format("cfgrib")),
    (rb"II[*+]\0|MM\0[*+]", "TIFF", _WITH_XARRAY.format("rioxarray")),
    (rb"\x0e\x03\x13\x01", "HDF4", "Convert it with h4toh5."),
    (rb"PAR1", "Parquet", "The Hub takes it as it is: use `hf upload`."),
    (rb"\x93NUMPY", "a NumPy array", "Write it with zarr.save."),
    (rb"\x1f\x8b", "gzip", "Unpack it."),
    (rb"BZh[1-9]", "bzip2", "Unpack it."),
    (rb"\xfd7zXZ", "xz", "Unpack it."),
    (rb"\x28\xb5\x2f\xfd", "zstd", "Unpack it."),
    (rb"(?s).{257}ustar", "a tar archive", "Unpack it."),
    (rb"\x89PNG", "a PNG image", ""),
    (rb"\xff\xd8\xff", "a JPEG image", ""),
    (rb"SIMPLE  =", "FITS", ""),
    (rb"(?s).{128}DICM", "DICOM", ""),
    (rb"MATLAB 5", "a MATLAB file before version 7.3", "Save it with -v7.3, which is HDF5."),
    (rb"\x80[\x02-\x05]", "a pickle", ""),
    (rb"(\xef\xbb\xbf)?[^\0\n]*[,;\t][^\0]*\Z", "a table of text, such as CSV", ""),
    (rb"[^\0]*\Z", "text", ""),
]


def _match(head: bytes) -> tuple[str, str]:
    if any(head.startswith(_HDF5_SIGNATURE, start) for start in _USER_BLOCKS):
        return HDF5, ""
    found = ((kind, remedy) for start, kind, remedy in _KINDS if re.match(start, head))
    return next(found, ("no format that hubzarr knows", ""))


def kind_of(head: bytes) -> str:
    return _match(head)[0]


def looks(head: bytes) -> str:
    """Sentences on a file that is no source, to follow its name."""
    kind, remedy = _match(head)
    if kind in (HDF5, NETCDF3):
        return f"looks like {kind}, but is not named so. Give the files themselves, or a glob."
    return " ".join(filter(None, (f"looks like {kind}.", remedy, TAKEN)))


def has_suffix(path: str) -> bool:
    """Whether it is named as a NetCDF or an HDF5 file is."""
    return _SUFFIX.search(path) is not None


def is_named_zip(path: str) -> bool:
    return path.lower().endswith(".zip")


def is_named_netcdf(path: str) -> bool:
    return re.search(rf"\.({_NETCDF_SUFFIX})$", basename(path), re.I) is not None


def without_suffix(path: str) -> str:
    return _SUFFIX.sub("", path)
