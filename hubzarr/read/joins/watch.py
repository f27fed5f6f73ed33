"""What reading checks of a join: those of format 1, and values that no dtype holds exactly."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from hubzarr.arrays.comparing import lost, may_lose
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.errors import DataError, warn
from hubzarr.indexing.agreement.differences import Comparison
from hubzarr.indexing.agreement.members import Member, OpenStore
from hubzarr.indexing.agreement.refusing import warn_of_join
from hubzarr.indexing.model import Entry, Split

_CHECKED_AT_ONCE = 32


class JoinWatch:
    """Format 1 joined stores that differ in meaning. They are still read, with one warning."""

    def __init__(self, label: str, split: Split) -> None:
        self._label, self._split, self._warned = label, split, False

    @property
    def _first(self) -> Entry:
        return self._split.pages[0].stores.get()[0]

    def look_ahead(self, open_store: OpenStore | None) -> None:
        """Compare the first stores, as far as the index has them at hand."""
        self._compare(itertools.islice(self._at_hand(), 1, _CHECKED_AT_ONCE), open_store)

    def _at_hand(self) -> Iterator[Entry]:
        pages = (page for page in self._split.pages if not page.stores.paged)
        return (entry for page in pages for entry in page.stores.get() if not entry.detail.paged)

    def look_at(self, entry: Entry) -> None:
        """Compare the metadata of a store that is about to be read."""
        if entry.schema.format_version == 1 and entry is not self._first:
            self._compare([entry], None)

    def _compare(self, others: Iterable[Entry], open_store: OpenStore | None) -> None:
        if self._warned or self._split.store_count == 1 or self._first.schema.format_version > 1:
            return
        if self._split.choices.join != "exact":  # they were compared when that was chosen
            return
        with contextlib.suppress(DataError):  # damage is for reading to report
            members = [Member.of_entry(entry, open_store) for entry in (self._first, *others)]
            if found := Comparison().among(members):
                self._warned = True
                warn_of_join(self._label, found[0])

    def widened(self, values: Array, dtype: DType, entry: Entry, name: str) -> Array:
        """One store's values in the dtype that their column has in all of them."""
        if may_lose(values.dtype, dtype) and (wrong := lost(np.ma.filled(values, 0), dtype)).any():
            problem = (
                f"In {self._label}, the column {name!r} is {dtype} across the stores, which cannot "
                f"hold the value {values[wrong][0]} of {entry.name!r}. Load that store alone with "
                "data_files=."
            )
            if entry.schema.format_version > 1 or dtype.kind in "Mm":
                raise DataError(problem)
            if not self._warned:
                self._warned = True
                warn(problem)
        return values.astype(dtype, copy=False)
