"""A store that was found, but not yet read."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hubzarr._common.threads import gather
from hubzarr.arrays.spec import NODE_FILES
from hubzarr.storage.repo import INDEX_FILE
from hubzarr.storage.tree import MemoryTree, Tree
from hubzarr.stores.archive import ZipTree
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.record import Record
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.store import Store

REPO_FILES = (INDEX_FILE, "README.md", ".gitattributes", ".gitignore", ".hubzarr", "viewer")
"""What lies beside a store that is the root of its repo, and is no part of it."""


@dataclass(frozen=True, eq=False)
class Source:
    """A store that was found, with its name: in a folder, in zips or both, or in another format."""

    name: str
    tree: Tree
    path: str  # what it is called in the tree: its folder, or its zip
    folder: str | None
    zips: Sequence[ZipTree] = ()
    root_in_zip: str = ""
    record: Record | None = None  # if hubzarr wrote it
    record_file: str | None = None
    in_repo: bool = True  # else a README.md at the root, or a group named "viewer", is its own
    location: str = ""  # its whole path or URL, if a user gave it
    keeps_split: bool = False  # it is one of several from a repo, so its path tells its split
    convert: Callable[[], Store[ZarrArray]] | None = None

    @property
    def is_file(self) -> bool:
        return not isinstance(self.tree, MemoryTree)

    def open(self, scanner: Scanner) -> Store[ZarrArray]:
        """Read its folder and its zips as a single hierarchy."""
        if self.convert:
            return self.convert()
        parts: list[tuple[Tree, str, list[str]]] = [(z, self.root_in_zip, []) for z in self.zips]
        if self.folder is not None:
            beside = REPO_FILES if self.in_repo and not self.folder else ()
            ignore = [n for n in beside if not any(self.tree.size(f"{n}/{f}") for f in NODE_FILES)]
            parts.insert(0, (self.tree, self.folder, ignore))
        stores = gather(lambda part: scanner.scan(*part), parts, 8)
        return replace(
            stores[0],
            groups=dict(sorted({p: g for s in stores for p, g in s.groups.items()}.items())),
            arrays=dict(sorted({p: a for s in stores for p, a in s.arrays.items()}.items())),
            unreadable={p: error for s in stores for p, error in s.unreadable.items()},
            side_files={p: file for s in stores for p, file in s.side_files.items()},
            passed_over=[path for s in stores for path in s.passed_over],
            warnings=[warning for s in stores for warning in s.warnings],
        )

    def _paths(self) -> list[str]:
        if self.convert:
            return [self.path]
        return [path for path in (self.folder, *(z.path for z in self.zips)) if path is not None]

    def stamp(self, skim: bool) -> Hashable:
        """A value that changes when the store does."""
        return tuple(self.tree.stamp(path, skim) for path in self._paths())

    def on_disk(self) -> list[Path]:
        return [found.resolve() for found in map(self.tree.on_disk, self._paths()) if found]


def width_for(sources: Sequence[Source]) -> int:
    """How many of the sources to open at once."""
    return 16 if any(source.tree.remote for source in sources) else 1
