"""The table of offsets in a shard."""

import math
from dataclasses import dataclass

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr.arrays import steps
from hubzarr.arrays.dtypes import Ints, Unsupported
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import Shape

LITTLE_ENDIAN: Json = {"name": "bytes", "configuration": {"endian": "little"}}


def named(codec: Json | str) -> tuple[str, Json]:
    return (
        (codec, {}) if isinstance(codec, str) else (codec["name"], codec.get("configuration", {}))
    )


@dataclass(frozen=True)
class Sharding:
    """How an array's chunks are grouped into shards, and how a shard's table is laid out."""

    counts: Shape  # chunks in a shard, along each axis of the array
    axes: Shape  # the table runs through the axes in this order, slowest first
    at_start: bool
    checksum: bool
    byte_order: str

    @classmethod
    def parse(cls, config: Json, shard: Shape, axes: Shape) -> "Sharding":
        """``axes`` is the transposition that the shard has been through, if any."""
        inner = [config["chunk_shape"][axes.index(axis)] for axis in range(len(shard))]
        if any(size <= 0 or outer % size for outer, size in zip(shard, inner, strict=True)):
            raise ValueError(f"chunks of {inner} do not tile shards of {list(shard)}")
        codecs = [named(c) for c in config.get("index_codecs", [LITTLE_ENDIAN, "crc32c"])]
        if (names := [name for name, _ in codecs]) not in (["bytes"], ["bytes", "crc32c"]):
            raise Unsupported(f"its shard index uses the codecs {names}. Use bytes and crc32c")
        return cls(
            counts=tuple(outer // size for outer, size in zip(shard, inner, strict=True)),
            axes=axes,
            at_start=config.get("index_location") == "start",
            checksum=len(codecs) == 2,
            byte_order=">" if codecs[0][1].get("endian") == "big" else "<",
        )

    @property
    def table_bytes(self) -> int:
        return 16 * math.prod(self.counts) + 4 * self.checksum

    def table_range(self, shard_bytes: int) -> tuple[int, int]:
        if shard_bytes < self.table_bytes:
            raise ValueError(f"it has {shard_bytes:,} bytes; its table needs {self.table_bytes:,}")
        start = 0 if self.at_start else shard_bytes - self.table_bytes
        return start, start + self.table_bytes

    def parse_table(self, data: Buffer, shard_bytes: int) -> Ints:
        """Each chunk's offset and size, in the array's C order; both are -1 if it is absent."""
        body = steps.without_crc32c(data) if self.checksum else data
        table = np.frombuffer(body, f"{self.byte_order}i8").astype(np.int64).reshape(-1, 2)
        offsets, sizes = table.T
        inside = (offsets >= 0) & (sizes >= 0) & (sizes <= shard_bytes - offsets)
        if not (inside | ((offsets == -1) & (sizes == -1))).all():
            raise ValueError(f"its table points past its {shard_bytes:,} bytes")
        table = table.reshape(*(self.counts[axis] for axis in self.axes), 2)
        return table.transpose(*np.argsort(self.axes), len(self.axes)).reshape(-1, 2)

    def encode_table(self, table: Ints) -> bytes:
        """The reverse of ``parse_table``."""
        turned = table.reshape(*self.counts, 2).transpose(*self.axes, len(self.axes))
        body = turned.astype(f"{self.byte_order}i8").tobytes()
        return steps.with_crc32c(body) if self.checksum else body

    def slots(self, coords: Ints) -> Ints:
        """The rows of the table for chunks with these coordinates in the array's grid."""
        slots = np.zeros(len(coords), np.int64)
        for axis, count in enumerate(self.counts):
            slots = slots * count + coords[:, axis] % count
        return slots

    def build_table(self, coords: Ints, sizes: Ints) -> bytes:
        """The table of a shard as we write it: itself first, then these chunks end to end."""
        table = np.full((math.prod(self.counts), 2), -1, np.int64)
        offsets = self.table_bytes + np.cumsum(sizes) - sizes
        table[self.slots(coords)] = np.stack([offsets, sizes], axis=1)
        return self.encode_table(table)
