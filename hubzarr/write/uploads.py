"""One store on its way into a repo: the files that it will consist of."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from hubzarr._common import jsonio
from hubzarr._common.paths import ancestors, join
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import by_number
from hubzarr.arrays.spec import ArraySpec, consolidated, parse_spec
from hubzarr.indexing.model import Entry
from hubzarr.storage.hashes import File
from hubzarr.storage.tree import Blob, MemoryTree
from hubzarr.stores import record
from hubzarr.stores.record import Record
from hubzarr.write import metadata
from hubzarr.write.drafts import Draft
from hubzarr.write.layout import Layout, Outline
from hubzarr.write.measuring.gauges import Gauge
from hubzarr.write.shapes import Footprint
from hubzarr.write.tasks import CopyTask, ShardTask, Task, ZipTask

Action = Literal["add", "replace", "append", "update", "unchanged"]

_NOT_LAID_OUT = Layout({}, (), (), 0)


@dataclass(frozen=True)
class RowCounts:
    """What an append or an update does to the rows of a store."""

    added: int = 0
    replaced: int = 0
    skipped: int = 0  # that it has already
    shifted: int = 0  # that move on, behind new ones
    compared_bytes: int = 0  # of the store, read to find that out
    changed: range = range(0)  # outside these, its rows stay as they are


@dataclass(frozen=True, eq=False)
class StoreUpload:
    """A draft with its action and its path, and once it is laid out, the files to write."""

    draft: Draft
    record: Record
    old: Entry | None  # the store that it replaces or changes
    action: Action
    notes: Sequence[str] = ()  # for the user
    kept: Mapping[str, File] = field(default_factory=dict)  # what stays of the old one
    base: str = ""  # its path in the repo, without an extension
    layout: Layout = _NOT_LAID_OUT
    unindexed: Entry | None = None  # a store at its path that the index does not list
    tally: RowCounts | None = None  # for an append or an update
    by_coordinate: bool = False  # whether its rows were placed by what the split holds
    edges: tuple[int, ...] = ()  # of the spans of rows to measure; none for no statistics
    gauges: Mapping[str, Sequence[Gauge]] = field(default_factory=dict)  # by column

    @property
    def key(self) -> tuple[str, str, str]:
        return self.record.config, self.record.split, self.record.name

    @property
    def before(self) -> Entry | None:
        return self.old or self.unindexed

    @property
    def rows_before(self) -> int:
        return self.before.rows if self.before else 0

    @property
    def moves(self) -> bool:
        return self.action != "unchanged"

    @cached_property
    def outline(self) -> Outline:
        draft, grows, small = self.draft, self.tally is not None, self.record.growing
        before = self.old.arrays if self.old and self.old.managed else {}
        arrays = {}
        for path, array in draft.arrays.items():
            spec, frozen = array.spec, array.kept is not None
            old = parse_spec(before[path].metadata, path) if path in before else None
            # A growing array whose one shard is written again anyway may as well grow.
            alike = old and old.chunks == spec.chunks and (frozen or not grows)
            counts = old.sharding.counts if old and old.sharding and alike else None
            ids = None if len(array.ids) == spec.grid.size else array.ids
            # Format 1 went by the source's size, and a repeat must come to the same shards.
            size = array.expected_bytes() if draft.format_version > 1 else array.stored_bytes
            arrays[path] = Footprint(
                spec.grid, spec.chunk_bytes, size, ids, array.axis, counts, frozen, small
            )
        sizes = {path: blob.size for path, (_, blob) in draft.side_files.items()}
        may_zip = not (self.record.appended or self.kept)
        return Outline(draft.label, [*draft.groups], arrays, sizes, may_zip)

    @property
    def path(self) -> str:
        return f"{self.base}.zarr.zip" if self.layout.is_one_zip else f"{self.base}.zarr"

    @cached_property
    def specs(self) -> dict[str, ArraySpec]:
        specs, with_rows = {}, self.draft.schema.axes()
        for path, array in self.draft.arrays.items():
            specs[path] = array.spec
            # zarr 3.1 cannot read sharded records, so spare it where a shard would gain nothing.
            if not (array.spec.dtype.names and array.spec.grid.size <= 1 and path not in with_rows):
                document = metadata.sharded(array.spec.document, self.layout.counts[path])
                specs[path] = parse_spec(document, array.label)
        return specs

    @cached_property
    def gauge_of(self) -> dict[str, Gauge]:
        return {gauge.path: gauge for gauges in self.gauges.values() for gauge in gauges}

    def _shards(self, path: str) -> Iterator[tuple[int, Ints]]:
        """Each shard that has chunks, and those chunks."""
        array = self.draft.arrays[path]
        cells, places = by_number(self.outline.arrays[path].shard_ids(self.layout.counts[path]))
        return zip(cells.tolist(), (array.ids[at] for at in places), strict=True)

    def _shard_tasks(self, path: str, folder: str) -> Iterator[Task]:
        draft, spec = self.draft.arrays[path], self.specs[path]
        array = replace(draft, spec=spec)
        table = spec.sharding.table_bytes if spec.sharding else 0
        for cell, ids in self._shards(path):
            size = table + draft.expected_bytes() * len(ids) // len(draft.ids)
            yield ShardTask(
                join(folder, path, spec.keys.name(cell)),
                size,
                array,
                ids,
                cell,
                self.gauge_of.get(path),
            )

    def _metadata(
        self, arrays: Sequence[str], groups: Sequence[str], folder: str
    ) -> dict[str, bytes]:
        """The zarr.json files of a store that holds just these nodes."""
        nodes = {path: self.draft.groups[path] for path in sorted(groups)}
        nodes |= {path: self.specs[path].document for path in arrays}
        if "" in groups:
            below = {path: node for path, node in nodes.items() if path}
            nodes[""] = consolidated(nodes[""], below)
        files = {join(folder, path, "zarr.json"): jsonio.dumps(nodes[path]) for path in nodes}
        largest = max(map(len, files.values()), default=0)
        jsonio.check_size(largest, f"Once consolidated, {self.draft.label}")
        return files

    def _groups_above(self, paths: Sequence[str]) -> set[str]:
        return {folder for path in paths for folder in ancestors(path)} & self.draft.groups.keys()

    def _record(self) -> bytes:
        return (replace(self.record, side_files=()) if self.layout.zips else self.record).dumps()

    @cached_property
    def documents(self) -> dict[str, bytes]:
        """The small files, which are made here and now: metadata and the record."""
        layout = self.layout
        files = {} if layout.is_one_zip else {self.base + record.SUFFIX: self._record()}
        if layout.unzipped or not layout.zips:
            groups = self._groups_above(layout.unzipped) if layout.zips else self.draft.groups
            files |= self._metadata(layout.unzipped, [*groups], self.path)
        return files

    @cached_property
    def tasks(self) -> list[Task]:
        """One for each of the other files."""
        layout, folder = self.layout, self.path
        tasks = [task for path in layout.unzipped for task in self._shard_tasks(path, folder)]
        if layout.zips:
            tasks += [self._zip_task(number) for number in range(len(layout.zips))]
        else:
            tasks += self._side_tasks([*self.draft.side_files], folder)
        return tasks

    def _side_tasks(self, paths: Sequence[str], folder: str) -> list[Task]:
        found = ((path, *self.draft.side_files[path]) for path in paths)
        return [CopyTask(join(folder, path), blob.size, tree, blob) for path, tree, blob in found]

    def _zip_task(self, number: int) -> Task:
        draft, paths = self.draft, self.layout.zips[number]
        arrays = [path for path in paths if path in draft.arrays]
        groups = self._groups_above(paths)
        if number == 0:  # groups with no array below them must live somewhere
            bare = draft.groups.keys() - self._groups_above([*draft.arrays])
            groups |= bare | self._groups_above([*bare])
        documents = MemoryTree(self._metadata(arrays, [*groups], ""))
        members: list[Task] = [
            CopyTask(key, size, documents, Blob(key, 0, size))
            for key, size in documents.sizes.items()
        ]
        members += [task for path in arrays for task in self._shard_tasks(path, "")]
        members += self._side_tasks([path for path in paths if path not in draft.arrays], "")
        comment = record.ZIP_COMMENT + self._record() if self.layout.is_one_zip else b""
        size = sum(member.size + 76 + 2 * len(member.path) for member in members)
        numbered = f"{self.base}{record.ZIP_FOLDER}/{number:05}.zarr.zip"
        return ZipTask(self.path if self.layout.is_one_zip else numbered, size, members, comment)

    @property
    def paths(self) -> set[str]:
        """Those of all the files that it writes."""
        return {*self.documents, *(task.path for task in self.tasks)}
