"""Whether this machine can and may run a codec, and else which package has it."""

import importlib
from contextlib import suppress
from importlib.util import find_spec

import numcodecs

from hubzarr.arrays.dtypes import Unsupported

_IMAGECODECS = "imagecodecs_"
# By a codec's exact name. A package may serve one of the two registries and not the other.
_NUMCODECS_PACKAGES = {
    "zfpy": "zfpy",
    "pcodec": "pcodec",
    "msgpack2": "msgpack",
    "gribberish": "gribberish",
    "grib": "kerchunk",
    "fill_hdf_strings": "kerchunk",
    "record_member": "kerchunk",
    "FITSAscii": "kerchunk",
    "FITSVarBintable": "kerchunk",
}
_ZARR_PACKAGES = {"gribberish": "gribberish"}
_CAST_VALUE = "Run `pip install --upgrade cast-value-rs zarr`, on Python 3.12 or later"


def refuse_pickle(name: str) -> None:
    if "pickle" in name.lower():
        raise Unsupported(
            "it uses the pickle codec, and unpickling would run code from the store. "
            "Rewrite it as strings, bytes or numbers, or move it out of the store"
        )


def _missing(name: str, remedy: str | None) -> Unsupported:
    remedy = remedy or "Install the package that provides it"
    return Unsupported(f"its codec {name!r} is not installed. {remedy}")


def _install(package: str | None) -> str | None:
    return f"Run `pip install {package}`" if package and not find_spec(package) else None


def half_installed(names: list[str], error: ImportError) -> Unsupported:
    """For a codec that imports what it needs only once it is used."""
    codecs = ", ".join(map(repr, names))
    return Unsupported(f"a package for its codec {codecs} is not installed ({error}). Install it")


def package_of(name: str) -> str | None:
    name = name.removeprefix("numcodecs.")
    return "imagecodecs" if name.startswith(_IMAGECODECS) else _NUMCODECS_PACKAGES.get(name)


def require_numcodec(name: str) -> None:
    refuse_pickle(name)
    if name.startswith(_IMAGECODECS):
        with suppress(ImportError):  # it has no entry points, so installing it is not enough
            importlib.import_module("imagecodecs.numcodecs").register_codecs(verbose=False)
    try:
        with suppress(TypeError):  # it is there, and wants settings
            numcodecs.get_codec({"id": name})
    except numcodecs.errors.UnknownCodecError:
        raise _missing(name, _install(package_of(name))) from None
    except ImportError as error:
        raise half_installed([name], error) from None


def require_zarr_codec(name: str) -> None:
    from zarr.registry import get_codec_class

    refuse_pickle(name)
    if name.startswith("numcodecs."):  # zarr has a wrapper, whether or not the codec is there
        require_numcodec(name.removeprefix("numcodecs."))
    if name.startswith(_IMAGECODECS):
        with suppress(ImportError):
            importlib.import_module("imagecodecs.zarr").register_codecs(verbose=False)
    remedy = _CAST_VALUE if name == "cast_value" else _install(_ZARR_PACKAGES.get(name))
    try:
        get_codec_class(name)
    except (KeyError, ValueError):
        raise _missing(name, remedy) from None
    except ImportError as error:
        raise half_installed([name], error) from None
    if name == "cast_value" and not find_spec("cast_value_rs"):
        raise _missing(name, remedy)
