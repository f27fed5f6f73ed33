"""Find the sources that are not Zarr, without importing their libraries yet."""

import itertools
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module

from hubzarr import limits
from hubzarr._common.paths import as_folder, basename, join
from hubzarr._common.text import listed, natural_key
from hubzarr._common.threads import gather
from hubzarr.arrays.spec import NODE_FILES
from hubzarr.errors import DataError, HubzarrError, needs, warn
from hubzarr.storage.tree import MemoryTree, Place
from hubzarr.stores.formats import kinds, netcdf3
from hubzarr.stores.formats.files import SourceFile, Unzipped
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.sources import Source
from hubzarr.stores.store import Store

_OBJECT_NAME = "data"


def in_object(given: object) -> Source | None:
    def is_a(package: str, name: str) -> bool:
        return isinstance(given, getattr(sys.modules.get(package), name, ()))

    if any(is_a("xarray", name) for name in ("Dataset", "DataTree", "DataArray")):
        from hubzarr.stores.formats import xarray

        convert = partial(xarray.convert, given)
    elif is_a("anndata", "AnnData"):
        from hubzarr.stores.formats import anndata

        convert = partial(anndata.convert, given)
    else:
        return None
    return Source("", MemoryTree({}), "", None, location=_OBJECT_NAME, convert=convert)


def in_places(places: Sequence[Place], trusted: bool) -> list[Source]:
    """Files go by their first bytes, but those in a folder by their names first."""

    def sources_at(file: Place) -> list[Source]:
        head = _head(file)
        if (kind := kinds.kind_of(head)) in (kinds.HDF5, kinds.NETCDF3):
            convert = partial(_convert, _source_file(file), kind, trusted)
            return [Source("", file.tree, file.path, None, location=file.location, convert=convert)]
        # The Copernicus CDS also sends zips under the name of the NetCDF file that was asked for.
        if kind == kinds.ZIP and kinds.has_suffix(file.location) and (found := in_zip(file)):
            return found
        if kinds.has_suffix(file.location):  # a download that failed must not leave a gap
            raise DataError(f"{file.location} is no NetCDF or HDF5: it {kinds.looks(head)}")
        return []

    def in_zip(file: Place) -> list[Source]:
        if isinstance(file.tree, Unzipped) or kinds.kind_of(head := _head(file)) != kinds.ZIP:
            if kinds.is_named_zip(file.location):
                raise DataError(f"{file.location} is no zip: it {kinds.looks(head)}")
            return []
        inside = Place(Unzipped(_source_file(file)), "", file.location, None)
        return [s for member in _files_in(inside, kinds.has_suffix) for s in sources_at(member)]

    def is_wanted(name: str) -> bool:
        return kinds.has_suffix(name) or kinds.is_named_zip(name)

    files, width = [place for place in places if place.size is not None], places[0].tree.width
    for folder in (place for place in places if place.size is None):
        url = file_at_url(folder)
        files += [url] if url else _files_in(folder, is_wanted)
    if not (loose := [*itertools.chain(*gather(sources_at, files, width))]):
        return [*itertools.chain(*gather(in_zip, files, width))]
    # They may be the very ones that the files were unpacked from.
    if zips := [file.location for file in files if kinds.is_named_zip(file.location)]:
        warn(f"Zips beside NetCDF or HDF5 are left out. To add {listed(zips, 3)}, name it too.")
    return loose


def _source_file(file: Place) -> SourceFile:
    return SourceFile(file.tree, file.path, file.size or 0, file.location)


def _convert(file: SourceFile, kind: str, trusted: bool) -> Store[ZarrArray]:
    if kind == kinds.NETCDF3:
        return netcdf3.convert(file)
    extra = "netcdf" if kinds.is_named_netcdf(file.label) else "hdf5"
    with needs(f"Reading {file.label}, with the extra hubzarr[{extra}],", "h5py"):
        import_module("h5py")
    from hubzarr.stores.formats import hdf5

    if not hdf5.is_early_h5ad(file):
        return hdf5.convert(file, trusted)
    with needs(f"Reading {file.label}, which is from before anndata 0.7,", "anndata"):
        from hubzarr.stores.formats import anndata
    return anndata.convert_early(file, trusted)


def file_at_url(place: Place) -> Place | None:
    """What was taken for a folder on a web server, if it is a file and no page."""
    with suppress(HubzarrError):
        if place.size is None and "://" in place.location and (size := place.tree.size(place.path)):
            file = place._replace(size=size)
            if kinds.has_suffix(place.location) or kinds.kind_of(_head(file)) not in kinds.PAGES:
                return file
    return None


def is_taken(file: Place) -> bool:
    return kinds.kind_of(_head(file)) in (kinds.HDF5, kinds.NETCDF3, kinds.ZIP)


def require_if_named(place: Place) -> None:
    """Say why a URL that is named as a file gives none, and not that it lists nothing."""
    named = place.location.startswith(("http:", "https:")) and kinds.has_suffix(place.location)
    if named and place.tree.size(place.path) is None:
        raise DataError(f"There is no file at {place.location}. Check the URL.")


def _head(file: Place) -> bytes:
    return file.tree.read(file.path, 0, min(file.size or 0, kinds.HEAD_BYTES))


def _files_in(place: Place, named: Callable[[str], bool] | None, depth: int = 0) -> list[Place]:
    """Those below a folder that are ``named`` so, or else just the first of any."""
    tree = place.tree
    if depth > limits.GROUP_DEPTH or not tree.has_folder(place.path):
        return []

    def below(name: str, is_file: bool) -> Place:
        path = join(place.path, name)
        return Place(tree, path, f"{place.location}/{name}", tree.size(path) if is_file else None)

    files, folders = (
        sorted((name for name in names if name[0] != "."), key=natural_key)
        for names in tree.listdir(as_folder(place.path))
    )
    found = [below(name, True) for name in (filter(named, files) if named else files[:1])]
    for name in folders:
        found += _files_in(below(name, False), named, depth + 1) if named or not found else []
    return found


def named_among(places: Sequence[Place]) -> list[str]:
    """The files named as NetCDF or HDF5, there or at the top of a local folder of stores."""
    found = [place.location for place in places if place.size is not None]
    for tree, path, location, size, _ in places:
        is_plain = size is None and not tree.remote and tree.has_folder(path)
        if is_plain and not any(tree.size(join(path, name)) for name in NODE_FILES):
            found += [f"{location}/{name}" for name in tree.listdir(as_folder(path))[0]]
    return list(filter(kinds.has_suffix, found))


def what_is_there(places: Sequence[Place]) -> str:
    """The rest of a message on places that hold no source."""
    place = places[0]
    itself = place if place.size is not None else file_at_url(place)
    file = itself or next(iter(_files_in(place, named=None)), None)
    if file is None:
        return f"found no files. {kinds.TAKEN}"
    if re.fullmatch(r"refs\.\d+\.parq", basename(file.location)):
        return "it holds Kerchunk's references as Parquet. Give their own folders, or a glob."
    subject = "it" if itself and not place.matched else f"{basename(file.location)} there"
    return f"{subject} {kinds.looks(_head(file))}"
