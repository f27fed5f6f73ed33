"""Work out what the choices for a split make of its stores: columns, labels and ranges."""

from collections.abc import Mapping
from dataclasses import replace

from hubzarr.errors import DataError, UsageError
from hubzarr.indexing import ranges
from hubzarr.indexing.agreement.members import Member, OpenStore
from hubzarr.indexing.agreement.modes import Join, UnalignedError
from hubzarr.indexing.choices import Choices, SplitKey
from hubzarr.indexing.model import Index, Lazy, Split


def with_choices(
    index: Index,
    chosen: Mapping[SplitKey, Choices],
    open_store: OpenStore,
    before: Index | None = None,
) -> Index:
    """The stores are taken to agree. A split that is as it was ``before`` is not read again."""
    known = {(old.key, old.digest, old.choices): old for old in (before.splits if before else ())}

    def finished(split: Split) -> Split:
        choices = chosen.get(split.key, Choices())
        if choices and (old := known.get((split.key, split.digest, choices))):
            return replace(old, pages=split.pages)
        return as_chosen(split, choices, open_store)

    require_distinct_names({split.key: chosen.get(split.key, Choices()) for split in index.splits})
    return replace(index, splits=list(map(finished, index.splits)))


def as_chosen(split: Split, choices: Choices, open_store: OpenStore) -> Split:
    if not choices:
        return split
    members = [Member.of_entry(entry, open_store) for entry in split.stores()]
    try:
        columns, labels = Join(choices.join).joined(members)
    except UnalignedError as error:
        raise DataError(f"Cannot join the stores of the split {split.name!r}. {error}") from None
    rows = ranges.rows_in(choices.ranges, members) if choices.ranges else {}
    return replace(
        split, choices=choices, columns=Lazy(columns), labels=Lazy(labels), range_rows=Lazy(rows)
    )


def require_distinct_names(chosen: Mapping[SplitKey, Choices]) -> None:
    for (config, name), choices in chosen.items():
        for each in choices.ranges:
            if each.name != name and (config, each.name) in chosen:
                raise UsageError(
                    f"The split {each.name!r} cannot both have stores of its own and be the range "
                    f"{each}. Give one of them another name."
                )
