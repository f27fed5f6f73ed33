"""Recognise a source whose rows a store has already."""

import hashlib
from collections.abc import Iterator

from hubzarr._common import jsonio
from hubzarr.arrays.comparing import same_values
from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.grid import boxed
from hubzarr.indexing.agreement.differences import Comparison
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.conventions.replay import ENDS
from hubzarr.indexing.recipes import Recipe
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.record import Record
from hubzarr.write.draft_arrays import DraftArray
from hubzarr.write.drafts import Draft

_READ_BYTES = 64 * 2**20


def _boxes(array: ZarrArray) -> Iterator[list[range]]:
    """All that an array has stored, a little at a time."""
    spec = array.spec
    for _, box in boxed(spec.grid, array.census()[0], _READ_BYTES // spec.chunk_bytes):
        yield box


def content_digest(draft: Draft) -> str:
    """Identifies what a source holds, however it is compressed and whatever it is called."""
    digest = hashlib.sha256()
    for path, array in draft.arrays.items():
        fields = [array.spec.document.get(key) for key in ("shape", "data_type", "fill_value")]
        recipe = draft.schema.columns.get(path) or draft.schema.static.get(path)
        coding = recipe.coding.to_json() if recipe and recipe.coding else None
        digest.update(jsonio.dumps([path, fields, coding]))
        for box in _boxes(source := array.segments[0].source):
            values = source.read(box)
            digest.update(repr(box).encode())
            digest.update(
                ascii(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()
            )
    return digest.hexdigest()[:16]


def began_with(old: Draft, new: Draft, record: Record) -> bool:
    """Whether ``new`` is what the store was first packed from, of which no digest is kept."""
    rows = record.packed_rows if record.appended else old.schema.count
    if rows not in (None, new.schema.count) or not 0 < new.schema.count <= old.schema.count:
        return False
    members = (Member.of_store(draft.label, draft, draft.schema) for draft in (old, new))
    if new.schema.is_one_step != old.schema.is_one_step or any(Comparison().between(*members)):
        return False
    columns = [(old.schema.columns[name], recipe) for name, recipe in new.schema.columns.items()]
    if new.schema.convention == "replay":
        columns.append((old.schema.static[ENDS], new.schema.static[ENDS]))
    pairs = [
        (old.arrays[ours.array], ours, new.arrays[theirs.array], theirs)
        for ours, theirs in columns
        if ours.array is not None and theirs.array is not None
    ]
    return all(_starts_with(*pair) for pair in sorted(pairs, key=lambda pair: pair[2].spec.nbytes))


def _starts_with(old: DraftArray, recipe: Recipe, new: DraftArray, new_recipe: Recipe) -> bool:
    shape, source = new.spec.shape, new.segments[0].source
    characters = [each.coding and each.coding.characters for each in (recipe, new_recipe)]
    if recipe.axis != new_recipe.axis or (characters[0] or 0) != (characters[1] or 0):
        return False

    def decoded(values: Array, recipe: Recipe) -> Array:
        return recipe.coding.decode(values) if recipe.coding else values

    def agree(box: list[range]) -> bool:
        box = [
            range(side.start, min(side.stop, size)) for side, size in zip(box, shape, strict=True)
        ]
        if characters[0]:  # a chunk may hold only a part of each string
            box[-1] = range(shape[-1])
        return same_values(decoded(old.read(box), recipe), decoded(source.read(box), new_recipe))

    # The first value tells nearly all other data apart, for the price of one chunk.
    if not agree([range(1)] * len(shape)) or not all(map(agree, _boxes(source))):
        return False
    if len(source.census()[0]) == source.spec.grid.size:
        return True
    return same_values(old.spec.fill, new.spec.fill) and all(
        map(agree, _boxes(old.segments[0].source))
    )
