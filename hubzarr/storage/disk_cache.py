"""Byte ranges kept on disk by the hash of their file, for all processes that share the folder.

A file has two logs: ``<hash>.data`` with its blocks as they came, and ``<hash>.map`` with a record
for each. Writers hold a lock and append the record last; readers hold none and check every block.
So a kill, a full disk or a damaged entry costs at most a download.

A block also opens with its record. Its checksum alone would let another block pass for it, since
all chunks that end in their own CRC have the same CRC.
"""

import bisect
import contextlib
import errno
import os
import re
import struct
import threading
import time
import zlib
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from hubzarr._common.forking import Forkable
from hubzarr._common.memo import Memo
from hubzarr._common.text import parse_size
from hubzarr._common.threads import waiting
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.steps import crc32c
from hubzarr.errors import UsageError, warn
from hubzarr.storage import assets

CacheFolder = bool | str | os.PathLike[str] | None

_BLOCK_BYTES = 2**17
_RECORD = struct.Struct("<3q4s4s")  # a block, and a checksum of the record
_MARK_BYTES = 16  # at the start of a map, and random, so that one written anew is known for that
_PAGE = 4096  # the least that a file takes on a disk
_LOG = re.compile(r"([0-9a-f]{40}|[0-9a-f]{64})\.(data|map)")
_LOCK_SECONDS = 5
_REST_SECONDS = 10  # after a block found no room
_REST_TO_LISTING = 100  # or this many times as long as it took to find that out
_START, _STOP = attrgetter("start"), attrgetter("stop")


def default_folder() -> Path:
    return assets.path("ranges")


class Usage(NamedTuple):
    """What is kept of one file."""

    used: int  # when, in nanoseconds
    size: int
    name: str


class DiskCache(Forkable):
    """A folder of at most ``capacity`` bytes, where the files unused for longest make room.

    Files used since this was opened stay. Else a dataset that does not fit would push out, in each
    epoch, just what it wants next.
    """

    def __init__(self, folder: Path, capacity: int, opened: int | None = None) -> None:
        self.folder, self.capacity = folder, capacity
        self._opened = opened or time.time_ns()
        self._files: Memo[CachedFile] = Memo(capacity=512)
        self._resting_until, self._listing_seconds, self._warned = 0.0, 0.0, False
        super().__init__()

    def reset(self) -> None:
        self._turn, self._patience = threading.Lock(), _LOCK_SECONDS

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskCache, (self.folder, self.capacity, self._opened)

    @classmethod
    def at(cls, folder: CacheFolder, size: int | str) -> "DiskCache | None":
        """From the arguments ``cache`` and ``cache_size``. ``True`` is the default folder."""
        capacity = parse_size(size, "cache_size")
        if folder is False or folder is None:
            return None
        if folder is not True and not isinstance(folder, str | os.PathLike):
            raise UsageError(f"cache must be True, False or a folder, not {folder!r}.")
        place = default_folder() if folder is True else Path(folder).expanduser().absolute()
        try:
            place.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise UsageError(
                    f"Cannot keep a cache in {place}: {error.strerror}. Give another folder."
                ) from None
        return cls(place, capacity)

    def file(self, digest: str) -> "CachedFile":
        return self._files.get(digest, lambda: CachedFile(self, digest))

    def usage(self) -> list[Usage]:
        """By file, the longest unused first."""
        found: dict[str, Usage] = {}
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if match := _LOG.fullmatch(entry.name):
                        status, other = entry.stat(), found.get(match[1], Usage(0, 0, ""))
                        used, size = max(status.st_mtime_ns, other.used), status.st_size + _PAGE
                        found[match[1]] = Usage(used, other.size + size, match[1])
        return sorted(found.values())

    def remove(self, name: str) -> None:
        for suffix in ("map", "data"):
            (self.folder / f"{name}.{suffix}").unlink(missing_ok=True)

    def clear(self) -> None:
        """Other files in the folder stay."""
        if usage := self.usage():
            with self.locked():
                for file in usage:
                    self.remove(file.name)
                (self.folder / "hubzarr.size").unlink(missing_ok=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        from filelock import FileLock  # slow to import

        with contextlib.ExitStack() as stack:
            with waiting():
                stack.enter_context(self._turn)
                # Its holder may have been stopped, so after one wait in vain nobody waits again.
                seconds, self._patience = self._patience, 0
                lock = FileLock(self.folder / "hubzarr.lock")
                stack.enter_context(lock.acquire(seconds, poll_interval=0.002))
                self._patience = _LOCK_SECONDS
            yield

    @property
    def resting(self) -> bool:
        return time.monotonic() < self._resting_until

    def rest(self, error: OSError | None = None) -> None:
        seconds = max(_REST_SECONDS, _REST_TO_LISTING * self._listing_seconds)
        self._resting_until = time.monotonic() + seconds
        if error and not self._warned:
            self._warned = True
            warn(
                f"Cannot add to the cache in {self.folder}: {error.strerror or 'it is locked'}. "
                "Reading goes on without that. Free some space, or give cache= another folder."
            )

    def reserve(self, size: int) -> bool:
        """Make room, with the lock held. The tally rises first, so a kill leaves it too high."""
        tally = os.open(self.folder / "hubzarr.size", os.O_RDWR | os.O_CREAT, 0o666)
        with open(tally, "r+b", buffering=0) as file:
            text = file.read(32)
            total = int(text) if len(text) == 20 and text.isdigit() else self.capacity
            if total + size > self.capacity:
                total = self._evict(self.capacity - size)
            fits = total + size <= self.capacity
            file.seek(0)
            file.write(b"%020d" % (total + size * fits))
            file.truncate()
        return fits

    def _evict(self, most: int) -> int:
        began, usage = time.monotonic(), self.usage()
        self._listing_seconds = time.monotonic() - began
        total = sum(file.size for file in usage) + _PAGE
        goal = most - self.capacity // 50 if total > most else most  # so as not to list again soon
        for file in usage:
            if total > goal and file.used < self._opened:
                self.remove(file.name)
                total -= file.size
        return total


class _Block(NamedTuple):
    """Bytes of a file, and where they lie in its log."""

    start: int
    stop: int
    position: int
    checksum: bytes


class CachedFile(Forkable):
    """The blocks that are kept of one file."""

    def __init__(self, cache: DiskCache, name: str) -> None:
        self._cache, self._name = cache, name
        self._data, self._map = (cache.folder / f"{name}.{suffix}" for suffix in ("data", "map"))
        self._touched = 0.0
        super().__init__()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._forget()

    def _forget(self, mark: bytes = b"") -> None:
        self._mark, self._known = mark, _MARK_BYTES
        self._blocks: list[_Block] = []

    def _record(self, block: _Block) -> bytes:
        checksum = zlib.crc32(self._name.encode() + _RECORD.pack(*block, b""))
        return _RECORD.pack(*block, checksum.to_bytes(4, "little"))

    def _between(self, start: int, stop: int) -> list[_Block]:
        """Catch up with the map, and give the blocks that reach into a range."""
        with self._lock:
            try:
                with self._map.open("rb", buffering=0) as file:
                    if (mark := file.read(_MARK_BYTES)) != self._mark:
                        self._forget(mark)
                    file.seek(self._known)
                    self._learn(file.readall())
            except OSError:
                self._forget()
            first = bisect.bisect_right(self._blocks, start, key=_STOP)
            return self._blocks[first : bisect.bisect_left(self._blocks, stop, key=_START)]

    def _learn(self, records: bytes) -> None:
        for at in range(0, len(records) - _RECORD.size + 1, _RECORD.size):
            block = _Block(*_RECORD.unpack_from(records, at)[:-1])
            place = bisect.bisect_right(self._blocks, block.start, key=_STOP)
            # Where the lock does not hold, as on some shared disks, a block may come twice.
            fresh = place == len(self._blocks) or block.stop <= self._blocks[place].start
            if fresh and self._record(block) == records[at : at + _RECORD.size]:
                self._blocks.insert(place, block)
            self._known += _RECORD.size

    def held(self, start: int, stop: int) -> Runs:
        """What is kept in and around a range."""
        blocks = self._between(start, stop)
        if blocks and time.monotonic() > self._touched + 60:
            self._touch()
        return Runs.of([*map(_START, blocks)], [*map(_STOP, blocks)]).merged()

    def _touch(self) -> None:
        self._touched = time.monotonic()
        with contextlib.suppress(OSError):
            os.utime(self._map, ns=(time.time_ns(),) * 2)

    def read(self, start: int, into: memoryview) -> bool:
        """Fill ``into``, unless the bytes are gone or damaged."""
        stop, at = start + len(into), start
        try:
            with self._data.open("rb", buffering=0) as file:
                for block in self._between(start, stop):
                    if block.start > at:
                        return False
                    end, size = min(block.stop, stop), block.stop - block.start
                    part = into[at - start : end - start]
                    data = part if len(part) == size else memoryview(bytearray(size))
                    file.seek(block.position)
                    ours = file.read(_RECORD.size) == self._record(block)
                    if not ours or file.readinto(data) != size or crc32c(data) != block.checksum:
                        raise OSError
                    if data is not part:
                        part[:] = data[at - block.start : end - block.start]
                    at = end
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):  # no fault of the entry's
                self.discard()
        return at == stop

    def write(self, start: int, data: Buffer) -> None:
        """Keep what is new of these bytes, if there is room."""
        if self._cache.resting:
            return
        try:
            with self._cache.locked():
                if self._cache.resting:  # or each thread in the queue would list the folder
                    return
                stop = start + len(data)
                new = Runs.of([start], [stop]).without(self.held(start, stop))
                ranges = [
                    (at, min(at + _BLOCK_BYTES, high))
                    for low, high in zip(new.starts.tolist(), new.stops.tolist(), strict=True)
                    for at in range(low, high, _BLOCK_BYTES)
                ]
                size = len(new) + 2 * _RECORD.size * len(ranges)
                if ranges and self._cache.reserve(size + (0 if self._mark else 3 * _PAGE)):
                    view = memoryview(data)
                    self._append([(a, b, view[a - start : b - start]) for a, b in ranges])
                elif ranges:
                    self._cache.rest()
        except OSError as error:
            self._cache.rest(error)

    def _append(self, pieces: list[tuple[int, int, memoryview]]) -> None:
        records = []
        with self._data.open("ab") as file:
            for start, stop, piece in pieces:
                records.append(self._record(_Block(start, stop, file.tell(), crc32c(piece))))
                file.writelines((records[-1], piece))
        with self._map.open("ab") as file:
            if (size := file.tell()) < _MARK_BYTES:
                file.truncate(0)
                file.write(os.urandom(_MARK_BYTES))
            else:  # a writer may have been killed in the middle of a record
                file.truncate(size - (size - _MARK_BYTES) % _RECORD.size)
            file.write(b"".join(records))
        self._touch()

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._cache.remove(self._name)
