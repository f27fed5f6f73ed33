"""A zip file, read in place through byte ranges."""

import array
import bisect
import struct
from collections.abc import Iterator, Mapping

from hubzarr._common.paths import is_safe
from hubzarr.errors import DataError
from hubzarr.storage.blobs import ZIP_METHODS, BlobTree
from hubzarr.storage.tree import Blob, Tree, Zipped
from hubzarr.stores.zip_directory import Directory, Member

_HEADER_BYTES = 30
_LONGEST_EXTRA = 2**16
_FIELDS = len(Member._fields)


class NoZippedStoreError(DataError):
    """The file is no zip, or a bad one with no Zarr in it, so a search may pass it by."""


class _Members(Mapping[str, Blob]):
    """Where each member lies, kept as plain numbers because there may be millions."""

    def __init__(self, directory: Directory, path: str, label: str) -> None:
        self._path, self._starts, self._numbers = path, dict[str, int](), array.array("q")
        for name, member in directory:
            key = name.replace("\\", "/").removeprefix("./")
            if key and not key.endswith("/"):
                self._starts[key] = len(self._numbers)  # of a rewritten entry, the last one wins
            self._numbers.extend(member)
        if unsafe := next((key for key in self._starts if not is_safe(key)), None):
            holds_zarr = any(key.endswith(("zarr.json", ".zarray")) for key in self._starts)
            raise (DataError if holds_zarr else NoZippedStoreError)(
                f"{label} has the member {unsafe!r}, whose path leaves the archive. "
                "Zip the store again from its parent folder."
            )
        self._offsets = array.array("q", sorted(self._numbers[::_FIELDS]))
        self._offsets.append(directory.start)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[str]:
        return iter(self._starts)

    def __contains__(self, key: object) -> bool:
        return key in self._starts

    def member(self, key: str) -> Member:
        start = self._starts[key]
        return Member._make(self._numbers[start : start + _FIELDS])

    def __getitem__(self, key: str) -> Blob:
        offset, name_bytes, packed, size, method, crc = self.member(key)
        room = self._offsets[bisect.bisect(self._offsets, offset)] - offset
        bare_header = _HEADER_BYTES + name_bytes
        # Only the local header knows its own length, unless there is no room for it to be longer.
        if room == bare_header + packed:
            zipped = Zipped(key, packed, packed, False, method, crc)
            return Blob(self._path, offset + bare_header, size, zipped)
        span = min(room, bare_header + _LONGEST_EXTRA + packed)
        return Blob(self._path, offset, size, Zipped(key, span, packed, True, method, crc))


class ZipTree(BlobTree):
    """The members of the zip at ``path`` in another tree."""

    def __init__(self, holder: Tree, path: str, size: int) -> None:
        label = holder.label(path)
        try:
            directory = Directory(holder, path, size)
            self._members = _Members(directory, path, label)
        except (ValueError, struct.error) as error:
            raise NoZippedStoreError(
                f"{label} is not a complete zip file ({error}). Copy or write it again."
            ) from None
        self.path, self.comment = path, directory.comment
        super().__init__(holder, self._members, label)

    def size(self, path: str) -> int | None:
        if path not in self._members:
            return None
        member = self._members.member(path)
        if member.method not in ZIP_METHODS:
            raise DataError(
                f"{self.label(path)} is encrypted, or compressed by a method other than deflate "
                "or bzip2. Unzip the store, or zip it again with `zip -0`."
            )
        return member.size
