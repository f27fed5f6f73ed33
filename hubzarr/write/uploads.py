"""A store with its layout and its place: the files to write, and then its index entry."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.paths import ancestors, as_folder, join
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import Shape
from hubzarr.arrays.spec import ArraySpec, consolidated, parse_spec
from hubzarr.indexing.entries import Placement, make_entry
from hubzarr.indexing.model import Entry
from hubzarr.storage.blobs import Blob
from hubzarr.storage.hashes import File
from hubzarr.stores import record
from hubzarr.stores.record import Record
from hubzarr.write import metadata
from hubzarr.write.draft_arrays import DraftArray
from hubzarr.write.drafts import Draft
from hubzarr.write.layout import Layout, Outline
from hubzarr.write.shapes import Footprint
from hubzarr.write.tasks import BytesTask, CopyTask, ShardTask, Task, Written, ZipTask


def outline_of(draft: Draft, old: Entry | None, appending: bool) -> Outline:
    before = old.arrays if old and old.managed else {}
    arrays = {}
    for path, array in draft.arrays.items():
        previous = parse_spec(before[path].metadata, path) if path in before else None
        sharding = previous.sharding if previous and previous.chunks == array.spec.chunks else None
        if appending and not array.extends_shards:
            sharding = None  # its one shard is written again anyway, so it may as well grow
        arrays[path] = _footprint(array, sharding.counts if sharding else None)
    sizes = {path: blob.size for path, (_, blob) in draft.side_files.items()}
    return Outline(draft.label, [*draft.groups], arrays, sizes, may_zip=not appending)


def _footprint(array: DraftArray, previous: Shape | None) -> Footprint:
    spec = array.spec
    ids = None if len(array.ids) == spec.grid.size else array.ids
    return Footprint(
        spec.grid,
        spec.chunk_bytes,
        array.stored_bytes,
        ids,
        array.axis,
        previous,
        array.extends_shards,
    )


@dataclass(frozen=True, eq=False)
class StoreUpload:
    draft: Draft
    layout: Layout
    choices: Record
    base: str  # its path in the repo, without an extension
    kept: Mapping[str, File]  # the files of the store being extended, where they are unchanged
    footprints: Mapping[str, Footprint]

    @cached_property
    def place(self) -> Placement:
        layout, choices, path = self.layout, self.choices, f"{self.base}.zarr"
        zips = tuple(
            f"{self.base}{record.ZIP_FOLDER}/{n:05}.zarr.zip" for n in range(len(layout.zips))
        )
        if layout.is_one_zip:
            zips = (path := f"{path}.zip",)
        folder = path if layout.unzipped or not zips else None
        return Placement(
            choices.name, choices.config, choices.split, choices.position, path, folder, zips
        )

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

    def _shards(self, path: str) -> Iterator[tuple[int, Ints]]:
        """Each shard that has chunks, and those chunks."""
        array = self.draft.arrays[path]
        shard_ids = self.footprints[path].shard_ids(self.layout.counts[path])
        order = np.argsort(shard_ids, kind="stable")
        cells, starts = np.unique(shard_ids[order], return_index=True)
        return zip(cells.tolist(), np.split(array.ids[order], starts[1:]), strict=False)

    def _shard_tasks(self, path: str, folder: str) -> Iterator[Task]:
        draft, spec = self.draft.arrays[path], self.specs[path]
        array = replace(draft, spec=spec)
        table = spec.sharding.table_bytes if spec.sharding else 0
        for cell, ids in self._shards(path):
            size = table + draft.stored_bytes * len(ids) // len(draft.ids)
            yield ShardTask(join(folder, path, spec.keys.name(cell)), size, array, ids)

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
        return (replace(self.choices, side_files=()) if self.layout.zips else self.choices).dumps()

    @cached_property
    def documents(self) -> dict[str, bytes]:
        """The small files, which are made here and now: metadata and the record."""
        layout, folder = self.layout, self.place.folder
        files = {} if layout.is_one_zip else {self.base + record.SUFFIX: self._record()}
        if folder is not None:
            groups = self._groups_above(layout.unzipped) if layout.zips else self.draft.groups
            files |= self._metadata(layout.unzipped, [*groups], folder)
        return files

    @cached_property
    def tasks(self) -> list[Task]:
        """One for each of the other files."""
        layout, folder = self.layout, self.place.folder or ""
        tasks = [task for path in layout.unzipped for task in self._shard_tasks(path, folder)]
        if layout.zips:
            tasks += [self._zip_task(number) for number in range(len(layout.zips))]
        else:
            tasks += self._side_tasks([*self.draft.side_files], folder)
        return tasks

    def _side_tasks(self, paths: Sequence[str], folder: str) -> list[Task]:
        found = ((path, *self.draft.side_files[path]) for path in paths)
        return [CopyTask(join(folder, path), blob.size, files, blob) for path, files, blob in found]

    def _zip_task(self, number: int) -> Task:
        draft, paths = self.draft, self.layout.zips[number]
        arrays = [path for path in paths if path in draft.arrays]
        groups = self._groups_above(paths)
        if number == 0:  # groups with no array below them must live somewhere
            bare = draft.groups.keys() - self._groups_above([*draft.arrays])
            groups |= bare | self._groups_above([*bare])
        documents = self._metadata(arrays, [*groups], "")
        members: list[Task] = [BytesTask(key, len(data), data) for key, data in documents.items()]
        members += [task for path in arrays for task in self._shard_tasks(path, "")]
        members += self._side_tasks([path for path in paths if path not in draft.arrays], "")
        comment = record.ZIP_COMMENT + self._record() if self.layout.is_one_zip else b""
        size = sum(member.size + 76 + 2 * len(member.path) for member in members)
        return ZipTask(self.place.zips[number], size, members, comment)

    def entry(self, written: Mapping[str, Written]) -> Entry:
        """The index entry, just as indexing the finished files would make it."""
        own = [written[task.path] for task in self.tasks]
        files = [*self.kept.values(), *(each.file for each in own)]
        files += [File.of_bytes(path, data) for path, data in self.documents.items()]
        blobs = {key: blob for each in own for key, blob in each.members.items()}
        if self.place.folder is not None:
            folder = as_folder(self.place.folder)
            inside = (file for file in files if file.path.startswith(folder))
            blobs |= {file.path[len(folder) :]: Blob(file.path, 0, file.size) for file in inside}
        keys: dict[str, list[str]] = {path: [] for path in self.specs}
        for key in blobs:
            if (path := next((p for p in ancestors(key) if p in keys), None)) is not None:
                keys[path].append(key)
        arrays = {}
        for path, spec in self.specs.items():
            cells = spec.keys.parse([key[len(as_folder(path)) :] for key in keys[path]]).tolist()
            found = zip(cells, keys[path], strict=True)
            arrays[path] = spec, {cell: blobs[key] for cell, key in found if cell >= 0}
        return make_entry(
            self.place, self.draft.schema, self.draft.groups, arrays, files, consolidated=True
        )
