"""Make a new store cheap to grow."""

from dataclasses import replace

from hubzarr import limits
from hubzarr.arrays.documents import chunk_grid
from hubzarr.arrays.dtypes import item_bytes
from hubzarr.arrays.keeping import can_encode
from hubzarr.arrays.spec import parse_spec
from hubzarr.write import cutting
from hubzarr.write.drafts import Draft
from hubzarr.write.options import Options
from hubzarr.write.shapes import growing_weight

_LIST_BYTES = 4096


def cheap_to_grow(draft: Draft, options: Options) -> Draft:
    """Cut chunks that are too long: a new row reads and rewrites all those that it falls into.

    The first file may also be so short that, years on, its times would lie in a chunk each.
    """
    if options.shard_size_given or options.chunks:
        return draft
    arrays, converted = dict(draft.arrays), draft.origin and draft.origin.converted
    for path, axis in draft.schema.axes().items():
        array, spec = arrays[path], arrays[path].spec
        across = spec.grid.size // max(spec.grid.counts[axis], 1)
        weight = growing_weight(array.stored_bytes / max(len(array.ids), 1), spec.chunk_bytes)
        long = spec.chunks[axis] > 1 and 2 * across * weight > limits.GROWING_SHARD_BYTES
        tiny = converted and len(spec.shape) == 1 and spec.chunk_bytes < _LIST_BYTES // 4
        if (long or tiny) and can_encode(spec.codec):
            chunks = cutting.suited(spec.shape, item_bytes(spec.dtype), None, axis)
            chunks = (_LIST_BYTES // item_bytes(spec.dtype),) if tiny else chunks
            arrays[path] = replace(
                array,
                spec=parse_spec(spec.document | {"chunk_grid": chunk_grid(chunks)}, array.label),
                segments=[replace(segment, copy=False) for segment in array.segments],
                reason=f"{'longer' if tiny else 'shorter'} chunks make it cheap to grow",
            )
    return replace(draft, arrays=arrays)
