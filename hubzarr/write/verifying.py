"""Check a dataset against its index, and against its source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hubzarr._common.paths import as_folder, join
from hubzarr._common.text import counted
from hubzarr._common.threads import gather
from hubzarr.arrays.spec import parse_spec
from hubzarr.errors import DataError
from hubzarr.indexing.assembling import with_choices
from hubzarr.indexing.building import build_entries, kept_join
from hubzarr.indexing.model import Entry, Index
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.indexing.writing import single_file
from hubzarr.storage.hub.address import Token
from hubzarr.storage.repo import Repo
from hubzarr.stores.discovery import find_stores
from hubzarr.stores.inputs import Sources, find_sources
from hubzarr.stores.scanning import Scanner
from hubzarr.write.source_checks import compare_with_sources

_MOST_PROBLEMS = 20


@dataclass(frozen=True)
class VerifyReport:
    """What ``verify`` found to be in order."""

    target: str
    files: int
    bytes: int
    compared_arrays: int


def verify_repo(
    repo: Repo, given: Sources | None, token: Token, follow_references: bool
) -> VerifyReport:
    snapshot = Snapshot(repo, repo.tree())
    if snapshot.index is None:
        raise DataError(f"{repo.label} has no index to verify against. Run `hubzarr index`.")
    entries = snapshot.entries
    problems = [f"the upload of {path} is unfinished" for path in snapshot.pending]
    if problems := problems + _file_problems(snapshot):
        raise _mismatch_with_index(repo, problems)
    if any(entry.schema.format_version == 1 for entry in entries):  # indexed with no checksum
        _require_same_index(snapshot, snapshot.index)
    scanner = Scanner()
    sources = [] if given is None else find_sources(scanner, given, token, follow_references)
    compared = compare_with_sources(snapshot, scanner, sources)
    files, size = sum(entry.files for entry in entries), sum(entry.bytes for entry in entries)
    return VerifyReport(repo.label, files, size, compared)


def _mismatch_with_index(repo: Repo, problems: Sequence[str]) -> DataError:
    lines = [f"{repo.label} does not match its index ({counted(len(problems), 'problem')}):"]
    lines += [f"  {problem}" for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"  and {len(problems) - _MOST_PROBLEMS:,} more")
    lines.append(
        "Run the same upload again to repair it; for a store that was appended to, restore the "
        "files from a copy or from the repo's history. Run `hubzarr index` only if the change was "
        "intended: missing chunks then read as empty."
    )
    return DataError("\n".join(lines))


def _file_problems(snapshot: Snapshot) -> list[str]:
    entries, sizes = snapshot.entries, snapshot.sizes
    files = {path: file for entry in entries for path, file in entry.all_files().items()}

    def problem(path: str) -> str | None:
        size = sizes.get(path)
        if size is None:
            return f"{path} is missing"
        if size != files[path].size:
            return f"{path} has {size:,} bytes, not {files[path].size:,}"
        if not snapshot.holds(files[path]):
            return f"{path} has other contents (its hash differs)"
        return None

    problems = gather(problem, list(files), snapshot.tree.width)
    found = (path for entry in entries for path in _unlisted(entry, snapshot))
    problems += [f"{path} is not in the index" for path in found if path not in files]
    return [text for text in problems if text]


def _require_same_index(snapshot: Snapshot, index: Index) -> None:
    """The files are those that the index lists, so indexing them again has to give it back."""
    scanner, entries = Scanner(), {entry.path: entry for entry in snapshot.entries}
    sources = [s for s in find_stores(scanner, snapshot.tree) if s.record or s.path in entries]
    known = {path: file for entry in entries.values() for path, file in entry.all_files().items()}
    version = min((e.schema.format_version for e in entries.values() if not e.managed), default=1)
    mode = kept_join(index.chosen, sources, entries.values())
    built, _ = build_entries(
        scanner, sources, known=known, foreign_version=version, foreign_join=mode
    )
    pinned = (replace(e, commit=entries.get(e.path, e).commit) for e in built)
    again = Index.of(pinned, order=snapshot.order)
    if single_file(with_choices(again, index.chosen, snapshot.open)) != single_file(index):
        raise DataError(
            f"The index of {snapshot.repo.label} lists the right files, but does not describe its "
            "stores as they are. Run `hubzarr index` to write it anew."
        )


def _unlisted(entry: Entry, snapshot: Snapshot) -> Iterator[str]:
    """Files that stock readers would take for chunks, whether the index has them or not."""
    if entry.managed:
        yield from snapshot.zarr_files(entry.path)
    elif entry.folder is not None:
        for path, array in entry.arrays.items():
            folder = as_folder(join(entry.folder, path))
            if not snapshot.tree.has_folder(folder[:-1]):
                continue
            names = [name for name, _ in snapshot.tree.walk(folder)]
            cells = parse_spec(array.metadata, path).keys.parse(names)
            yield from (folder + name for name, cell in zip(names, cells, strict=True) if cell >= 0)
