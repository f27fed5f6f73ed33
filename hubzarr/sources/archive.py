"""A zip file, read in place through byte ranges."""

import io
import zipfile

from hubzarr.arrays.blobs import ZIP_METHODS, Blob, Files, Zipped
from hubzarr.errors import DataError
from hubzarr.paths import is_safe
from hubzarr.sources.tree import ListedTree

_TAIL_BYTES = 2**16 + 2**10  # the end record with the longest comment, and a small directory
_HEADER_BYTES = 30
_LONGEST_EXTRA = 2**16
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1


class NotAZipError(DataError):
    pass


class _Window(io.RawIOBase):
    """A file object over ranged reads, with the tail fetched once for ``zipfile``'s probing."""

    def __init__(self, files: Files, path: str, size: int) -> None:
        self._files, self._path, self._size, self._at = files, path, size, 0
        self._tail_start = max(0, size - _TAIL_BYTES)
        self._tail = files.read(path, self._tail_start, size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._size)[whence]
        if at < 0:
            raise OSError("seek before the start")
        self._at = at
        return at

    def tell(self) -> int:
        return self._at

    def read(self, size: int = -1, /) -> bytes:
        start = self._at
        self._at = stop = self._size if size < 0 else min(start + size, self._size)
        split = min(max(start, self._tail_start), stop)
        front = self._files.read(self._path, start, split) if start < split else b""
        return (
            front + self._tail[max(split - self._tail_start, 0) : max(stop - self._tail_start, 0)]
        )


class ZipTree(ListedTree):
    def __init__(self, files: Files, path: str, size: int) -> None:
        self.path, self._label = path, files.label(path)
        try:
            with zipfile.ZipFile(_Window(files, path, size)) as archive:
                members, end = archive.infolist(), archive.start_dir
                self.comment = archive.comment
        except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
            raise NotAZipError(
                f"{self._label} is not a complete zip file ({error}). Copy or write it again."
            ) from None
        offsets = sorted({member.header_offset for member in members})
        ends = dict(zip(offsets, [*offsets[1:], end], strict=False))
        # A rewritten entry is in the directory twice, and the last one wins.
        blobs = {
            self._key(member): self._blob(member, ends[member.header_offset])
            for member in members
            if not member.filename.endswith(("/", "\\"))
        }
        super().__init__(files, blobs, plain=False)

    def _key(self, member: zipfile.ZipInfo) -> str:
        name = member.filename
        if not member.flag_bits & _UTF8_NAME:  # zip(1) and macOS write UTF-8 without saying so
            try:
                name = name.encode("cp437").decode()
            except UnicodeError:
                name = member.filename
        key = name.replace("\\", "/").removeprefix("./")
        if not is_safe(key):
            raise DataError(
                f"{self._label} has the member {name!r}, whose path leaves the archive. "
                "Zip the store again from its parent folder."
            )
        return key

    def _blob(self, member: zipfile.ZipInfo, end: int) -> Blob:
        name, start, packed = member.filename, member.header_offset, member.compress_size
        bare_header = _HEADER_BYTES + len(name.encode() if member.flag_bits & _UTF8_NAME else name)
        method = -1 if member.flag_bits & _ENCRYPTED else member.compress_type
        # Only the local header knows its own length, unless there is no room for it to be longer.
        header = end - start != bare_header + packed
        span = min(end - start, bare_header + _LONGEST_EXTRA + packed) if header else packed
        zipped = Zipped(name, span, packed, header, method, member.CRC)
        return Blob(self.path, start if header else start + bare_header, member.file_size, zipped)

    def blob(self, key: str, size: int) -> Blob:
        blob = super().blob(key, size)
        if blob.zipped and blob.zipped.method not in ZIP_METHODS:
            raise DataError(
                f"{self.label(key)} is encrypted, or compressed by a method other than deflate "
                "or bzip2. Unzip the store, or zip it again with `zip -0`."
            )
        return blob

    def label(self, key: str) -> str:
        return f"{self._label}/{key}".rstrip("/")
