"""The choices made for a store that cannot be inferred from it again."""

from dataclasses import asdict, dataclass

from hubzarr._common import jsonio
from hubzarr.errors import DataError

FORMAT_VERSION = 2
"""The newest. A store keeps the version that it was first indexed in, and so keeps its rows."""

SUFFIX = ".hubzarr"
ZIP_FOLDER = ".zips"
ZIP_COMMENT = b"hubzarr "
"""A store that is a single zip keeps its record in the zip's comment, after this."""


@dataclass(frozen=True)
class Record:
    """What lies beside each store that hubzarr wrote."""

    name: str
    config: str
    split: str
    position: int  # in the split
    row_dim: str | int | None = None  # the user's choice
    appended: tuple[str, ...] = ()  # a digest of each source that --append added
    side_files: tuple[str, ...] = ()  # files that came along with the store
    format_version: int = FORMAT_VERSION
    packed_rows: int | None = None  # how many it had before the first append
    growing: bool = False  # whether it is laid out to be cheap to grow

    def dumps(self) -> bytes:
        fields = {"format_version": self.format_version} | asdict(self)
        if self.packed_rows is None:
            del fields["packed_rows"]
        if not self.growing:
            del fields["growing"]
        return jsonio.dumps(fields) + b"\n"

    @classmethod
    def loads(cls, data: bytes, label: str) -> "Record":
        fields = jsonio.loads(data, label)
        jsonio.check_version(fields, label, FORMAT_VERSION)
        try:
            return cls(
                name=str(fields["name"]),
                config=str(fields["config"]),
                split=str(fields["split"]),
                position=int(fields["position"]),
                row_dim=fields["row_dim"],
                appended=tuple(fields["appended"]),
                side_files=tuple(fields["side_files"]),
                format_version=fields["format_version"],
                packed_rows=int(fields["packed_rows"]) if "packed_rows" in fields else None,
                growing=fields.get("growing") is True,
            )
        except (KeyError, TypeError, ValueError):
            raise DataError(
                f"{label} is no valid record. Restore it, or delete it to have the store "
                "indexed like any other."
            ) from None
