"""Make the entries of the stores that a repo holds."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from hubzarr import limits
from hubzarr._common.threads import gather
from hubzarr.indexing import grouping
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.choices import Choices, Mode, SplitKey
from hubzarr.indexing.conventions import describe
from hubzarr.indexing.corrections import corrected
from hubzarr.indexing.entries import entry_of
from hubzarr.indexing.model import Entry
from hubzarr.indexing.schema import LEFT_OUT
from hubzarr.storage.hashes import File
from hubzarr.stores.record import FORMAT_VERSION
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source, width_for


def build_entries(
    scanner: Scanner,
    sources: Sequence[Source],
    *,
    known: Mapping[str, File] | None = None,
    before: Mapping[str, Entry] | None = None,
    hashed: bool = True,
    foreign_version: int = FORMAT_VERSION,
    foreign_join: Mode = "exact",
) -> tuple[list[Entry], list[str]]:
    """The entries of the sources, and the warnings that reading them gave.

    ``known`` files, from an earlier index, supply the hashes that a listing lacks. Its entries,
    by path in ``before``, tell which metadata was edited since. Without ``hashed``, files are
    known by their size alone. Stores that have no record to say their format are indexed in
    ``foreign_version``, and share a config if ``foreign_join`` takes them.
    """
    warnings: list[str] = []

    def build(source: Source) -> tuple[Entry, Member]:
        def identify(path: str) -> File:
            if not hashed:
                return File(path, source.tree.size(path) or 0)
            file = source.tree.identify(path)
            if known and path in known and known[path].matches(file):
                return known[path]
            small = file.size <= limits.GIT_FILE_BYTES
            if source.record and small and not (file.xet or (file.sha256 and file.git)):
                # An upload records both hashes of a small file, since the Hub picks which it keeps.
                return File.of_bytes(path, source.tree.read(path, 0, file.size))
            return file

        version = source.record.format_version if source.record else foreign_version
        store = corrected(source.open(scanner), (before or {}).get(source.path), source.tree)
        store = replace(store, format_version=version)
        schema = describe(store, source.record.row_dim if source.record else None)
        notes = [(p or "The array") + LEFT_OUT + _cause(e) for p, e in store.unreadable.items()]
        warnings.extend(store.warnings)
        entry = entry_of(source, store, replace(schema, notes=[*schema.notes, *notes]), identify)
        return entry, Member.of_entry(entry, lambda _: store)

    sources = _with_unique_names(sources)
    built = dict(zip(sources, gather(build, sources, width_for(sources)), strict=True))
    managed = [(entry, member) for entry, member in built.values() if entry.managed]
    places, notes = grouping.assign(
        {source: member for source, (entry, member) in built.items() if not entry.managed},
        [(entry.config, entry.split, member) for entry, member in managed],
        foreign_version,
        foreign_join,
    )
    foreign = [
        replace(built[s][0], config=config, split=split) for s, (config, split) in places.items()
    ]
    return [entry for entry, _ in managed] + foreign, notes + warnings


def kept_join(
    chosen: Mapping[SplitKey, Choices], sources: Sequence[Source], before: Iterable[Entry] = ()
) -> Mode:
    """The mode by which the stores that hubzarr did not write were last put together."""
    ours = {(s.record.config, s.record.split) for s in sources if s.record}
    ours -= {entry.key[:2] for entry in before if not entry.managed}
    return next((choices.join for key, choices in chosen.items() if key not in ours), "exact")


def with_join(
    chosen: Mapping[SplitKey, Choices], entries: Iterable[Entry], mode: Mode
) -> dict[SplitKey, Choices]:
    """The choices with this mode for the splits of these stores."""
    keys = (entry.key[:2] for entry in entries)
    return {**chosen, **{key: replace(chosen.get(key, Choices()), join=mode) for key in keys}}


def _cause(error: Exception) -> str:
    """The error without the array's full path, which depends on the machine."""
    cause = str(error).partition(": ")[2]
    return cause[:1].upper() + cause[1:]


def _with_unique_names(sources: Sequence[Source]) -> list[Source]:
    """``a.zarr`` and ``a.zarr.zip`` would share a name, so they go by their paths."""
    uses = Counter(source.name for source in sources)
    return [
        replace(source, name=source.path) if not source.record and uses[source.name] > 1 else source
        for source in sources
    ]
