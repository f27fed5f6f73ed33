"""The variables of an update. A source may bring new ones, and leave out any that are there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hubzarr._common.paths import ancestors, basename, parent
from hubzarr.errors import DataError
from hubzarr.indexing.conventions.common import is_statistic
from hubzarr.indexing.model import Entry
from hubzarr.indexing.schema import Schema
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.write.drafts import Draft
from hubzarr.write.growing import fitting, packed
from hubzarr.write.growing.fitting import MisfitError


def required(schema: Schema) -> set[str]:
    """What every store of a split must have."""
    return {*schema.columns, *schema.anchors}


def owners(
    drafts: Sequence[Draft], members: Sequence[Entry], snapshot: Snapshot
) -> dict[str, Draft]:
    """A store with each variable that the split will have."""
    found: dict[str, Draft] = {}
    for draft in drafts:
        found |= dict.fromkeys(sorted(required(draft.schema) - found.keys()), draft)
    last = next((entry for entry in reversed(members) if entry.managed), None)
    if last and (lacking := sorted(required(last.schema) - found.keys())):
        found |= dict.fromkeys(lacking, packed.reopen(last, snapshot)[0])
    return found


def lenders(owners: Mapping[str, Draft], present: Sequence[Draft]) -> list[Draft]:
    """The owners of the variables that none of these has."""
    had = {name for draft in present for name in required(draft.schema)}
    return [*dict.fromkeys(owner for name, owner in owners.items() if name not in had)]


def summaries(old: Draft, new: Draft) -> list[str]:
    """Arrays that describe a store's own rows, so that a source has other values in them."""
    own = {*fitting.statistics(new.schema), *filter(is_statistic, new.schema.static)}
    return sorted(own & old.schema.static.keys() - fitting.labels(new))


def prepared(old: Draft, sources: Sequence[Draft], lenders: Sequence[Draft]) -> Draft:
    """The store with the arrays without rows that it lacks. Refuses what does not agree."""
    first: dict[str, Draft] = {}  # to bring each new column
    for draft in (*sources, *lenders):
        old = fitting.with_columns(old, draft.schema)
        old = _with_static(old, draft, brings_rows=draft in sources)
        columns = sorted(draft.schema.columns.keys() - old.schema.columns.keys())
        for other in dict.fromkeys(first.setdefault(name, draft) for name in columns):
            if other is not draft:
                _require_agreement(other, draft)
    return old


def _with_static(old: Draft, new: Draft, brings_rows: bool) -> Draft:
    """From a mere lender, only labels are taken."""
    _require_agreement(old, new)
    if old.schema.is_one_step != new.schema.is_one_step:
        dim = old.schema.dim
        raise MisfitError(
            f"{dim!r} is a scalar in only one of them",
            f"Give it the store's form, with xarray's expand_dims({dim!r}) or squeeze({dim!r}).",
        )
    wanted = new.schema.static.keys() if brings_rows else fitting.labels(new)
    static = {name: new.schema.static[name] for name in sorted(wanted - old.schema.static.keys())}
    if brings_rows:
        fitting.require_same_static(old, new, but={*static, *summaries(old, new)})
    paths = [recipe.paths["array"] for recipe in static.values()]
    columns = (
        recipe for name, recipe in new.schema.columns.items() if name not in old.schema.columns
    )
    for path in (*paths, *(recipe.paths["array"] for recipe in columns)):
        _require_room(old, path, new)
    return replace(
        old,
        groups={**new.groups, **old.groups},
        arrays={**old.arrays, **{path: packed.keeping(new.arrays[path], None) for path in paths}},
        schema=replace(old.schema, static=old.schema.static | static),
    )


def _require_agreement(old: Draft, new: Draft) -> None:
    """Either may lack a variable, but not the coordinate of a dimension that both use."""
    shared = old.schema.columns.keys() & new.schema.columns.keys()
    dims = {dim for name in shared for dim in old.schema.columns[name].dims}
    both = set.intersection(*({*d.schema.columns, *d.schema.static} for d in (old, new)))
    for found in fitting.differences(old, new):
        absent = found.path is not None and found.path not in both
        if (
            not absent
            or found.kind not in ("column", "labels")
            or basename(found.path or "") in dims
        ):
            raise DataError(
                f"Cannot update {old.label} from {new.label}: {found}. Upload it as a store of its "
                f"own, without --update and with {fitting.flags_for_both(old, new)}."
            )


def _require_room(old: Draft, path: str, new: Draft) -> None:
    """A new array needs a free path, and the lengths that its dimensions have in the store."""
    if (
        path in old.groups
        or "" in (path, *old.arrays)
        or not old.arrays.keys().isdisjoint(ancestors(path))
    ):
        raise MisfitError(f"the array {path!r} has no place in the store's hierarchy")
    spec = new.arrays[path].spec
    sizes = {dim: size for dim, size in zip(spec.dims, spec.shape, strict=True) if dim}
    sizes.pop(old.schema.dim, None)
    for other, array in old.arrays.items():
        for dim, size in zip(array.spec.dims, array.spec.shape, strict=True):
            if parent(other) == parent(path) and dim and sizes.get(dim, size) != size:
                raise MisfitError(
                    f"{dim!r} is {size:,} long in the store, and {sizes[dim]:,} in {path!r}"
                )
