"""A zip file, read in place through byte ranges."""

import array
import bisect
import struct
from collections.abc import Collection

from hubzarr._common.paths import is_safe
from hubzarr.errors import DataError
from hubzarr.storage.blobs import ZIP_METHODS, BlobTree
from hubzarr.storage.tree import Blob, Tree, Zipped
from hubzarr.stores.zip_directory import Directory, ZipMember

_HEADER_BYTES = 30
_LONGEST_EXTRA = 2**16
_FIELDS = len(ZipMember._fields)


class NoZippedStoreError(DataError):
    """The file is no zip, or a bad one with no Zarr in it, so a search may pass it by."""


def member_key(name: str) -> str:
    """The path of a member, however its writer spelled it."""
    return name.replace("\\", "/").removeprefix("./")


class ZipTree(BlobTree):
    """The members of the zip at ``path`` in another tree."""

    def __init__(self, holder: Tree, path: str, size: int) -> None:
        super().__init__(holder, holder.label(path))
        try:
            directory = Directory(holder, path, size)
            self._note_members(directory)
        except (ValueError, struct.error) as error:
            raise NoZippedStoreError(
                f"{self._label} is not a complete zip file ({error}). Copy or write it again."
            ) from None
        self.path, self.comment = path, directory.comment

    def _note_members(self, directory: Directory) -> None:
        """Keep where each lies as plain numbers, because there may be millions."""
        self._starts, self._numbers = dict[str, int](), array.array("q")
        for name, member in directory:
            key = member_key(name)
            if key and not key.endswith("/"):
                self._starts[key] = len(self._numbers)  # of a rewritten entry, the last one wins
            self._numbers.extend(member)
        if unsafe := next((key for key in self._starts if not is_safe(key)), None):
            holds_zarr = any(key.endswith(("zarr.json", ".zarray")) for key in self._starts)
            raise (DataError if holds_zarr else NoZippedStoreError)(
                f"{self._label} has the member {unsafe!r}, whose path leaves the archive. "
                "Zip the store again from its parent folder."
            )
        self._offsets = array.array("q", sorted(self._numbers[::_FIELDS]))
        self._offsets.append(directory.start)

    def _paths(self) -> Collection[str]:
        return self._starts

    def _member(self, path: str) -> ZipMember:
        start = self._starts[path]
        return ZipMember._make(self._numbers[start : start + _FIELDS])

    def size(self, path: str) -> int | None:
        if path not in self._starts:
            return None
        member = self._member(path)
        if member.method not in ZIP_METHODS:
            raise DataError(
                f"{self.label(path)} is encrypted, or compressed by a method other than deflate "
                "or bzip2. Unzip the store, or zip it again with `zip -0`."
            )
        return member.size

    def blob(self, path: str, size: int) -> Blob:
        offset, name_bytes, packed, _, method, crc = self._member(path)
        room = self._offsets[bisect.bisect(self._offsets, offset)] - offset
        bare_header = _HEADER_BYTES + name_bytes
        # Only the local header knows its own length, unless there is no room for it to be longer.
        if room == bare_header + packed:
            zipped = Zipped(path, packed, packed, False, method, crc)
            return Blob(self.path, offset + bare_header, size, zipped)
        span = min(room, bare_header + _LONGEST_EXTRA + packed)
        return Blob(self.path, offset, size, Zipped(path, span, packed, True, method, crc))
