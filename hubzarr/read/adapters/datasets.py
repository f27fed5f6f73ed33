"""A ``datasets.IterableDataset``, which brings ``map`` and ``filter``."""

from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from hubzarr.read.adapters.arrow import arrow_schema, record_batches
from hubzarr.read.query import Query
from hubzarr.read.transforms.ordering import shard

_MOST_SHARDS = 32
_BLOCKS_IN_A_SHARD = 8
_TENSORS = {2: datasets.Array2D, 3: datasets.Array3D, 4: datasets.Array4D, 5: datasets.Array5D}


def _feature(kind: pa.DataType) -> Any:
    if isinstance(kind, pa.FixedShapeTensorType):
        feature = _feature(kind.value_type)
        if len(kind.shape) in _TENSORS:
            return _TENSORS[len(kind.shape)](tuple(kind.shape), feature.dtype)
        for length in reversed(kind.shape):
            feature = datasets.List(feature, length)
        return feature
    if pa.types.is_fixed_size_list(kind) or pa.types.is_list(kind):
        return datasets.List(_feature(kind.value_type), getattr(kind, "list_size", -1))
    if pa.types.is_struct(kind):
        return {field.name: _feature(field.type) for field in kind}
    return datasets.Features.from_arrow_schema(pa.schema([("value", kind)]))["value"]


def _values(array: pa.Array) -> list[Any]:
    if isinstance(array.type, pa.FixedShapeTensorType):
        tensors = iter(np.array(array.storage.flatten()).reshape(-1, *array.type.shape))
        return [next(tensors) if valid else None for valid in array.is_valid().to_pylist()]
    if pa.types.is_struct(array.type):
        names = [field.name for field in array.type]
        fields = zip(*map(_values, array.flatten()), strict=True)
        return [dict(zip(names, values, strict=True)) for values in fields]
    return list(array.to_pylist())


def _examples(query: Query, epoch: int, count: int, shards: list[int]) -> Iterator[dict[str, Any]]:
    schema = arrow_schema(query)
    for index in shards:
        for batch in record_batches(shard(query, count, index), epoch, schema):
            for values in zip(*map(_values, batch.columns), strict=True):
                yield dict(zip(schema.names, values, strict=True))


def _count_shards(query: Query, epoch: int) -> int:
    count, order = min(query.count_shards(epoch), _MOST_SHARDS), query.order(epoch)
    if order.mixing is None:
        return count
    # Shards are read one after another, so each needs enough blocks of its own to mix.
    return min(count, max(len(order.whole().block_bounds) // _BLOCKS_IN_A_SHARD, 2))


def to_datasets(query: Query, epoch: int) -> datasets.IterableDataset:
    features = datasets.Features(
        {field.name: _feature(field.type) for field in arrow_schema(query)}
    )
    for name, column in query.schema.items():
        if (categories := query.categories(name)) is not None and not column.shape:
            features[name] = datasets.ClassLabel(names=[*map(str, categories)])
    count = _count_shards(query, epoch)
    arguments = {"query": query, "epoch": epoch, "count": count, "shards": list(range(count))}
    return datasets.IterableDataset.from_generator(_examples, features, arguments)
