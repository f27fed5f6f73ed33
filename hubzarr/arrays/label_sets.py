"""The labels of one dimension in several stores, and where each store's lie among them all."""

from collections.abc import Sequence

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr.arrays.comparing import lost, misplaced
from hubzarr.arrays.dtypes import Array, Ints


def as_labels(values: Array) -> Array:
    """Text and bytes as ``str``, with no two of them made equal."""
    if values.dtype.kind not in "OSU":
        return values
    texts = (v.decode(errors="surrogateescape") if type(v) is bytes else v for v in values.tolist())
    return np.fromiter(texts, object, len(values))


def to_json(labels: Array) -> Json:
    values = labels.view(np.int64) if labels.dtype.kind in "Mm" else labels
    return {"dtype": labels.dtype.str, "values": values.tolist()}


def from_json(fields: Json) -> Array:
    labels = np.array(fields["values"], str(fields["dtype"]))
    if labels.ndim != 1 or flaw(labels):
        raise ValueError("the labels of a join cannot be looked up")
    return labels


def flaw(labels: Array) -> str | None:
    """Why these cannot be looked up, if they cannot."""
    if labels.dtype.hasobject and not all(type(label) is str for label in labels):
        return "are not all text"
    if labels.dtype.kind not in "OiufMm" or not (
        labels.dtype.hasobject or np.isfinite(labels).all()
    ):
        return "are not all numbers"
    if len(set(labels.tolist())) < len(labels):
        values, counts = np.unique(labels, return_counts=True)
        return f"repeat {str(values[counts.argmax()])!r}"
    return None


def comparable(first: Array, second: Array) -> bool:
    kinds = {first.dtype.kind, second.dtype.kind}
    if len(kinds) > 1 and not kinds <= {*"iuf"}:
        return False
    return not any(lost(each, np.result_type(first, second)).any() for each in (first, second))


def places(wanted: Array, own: Array) -> Ints:
    """For each wanted label, its position in ``own``, or -1. Floats may differ by rounding."""
    if not len(own) or not len(wanted):
        return np.full(len(wanted), -1)
    if "f" not in (wanted.dtype.kind, own.dtype.kind):
        dtype = np.result_type(wanted, own)
        numbers = {label: at for at, label in enumerate(own.astype(dtype).tolist())}
        return np.array([numbers.get(label, -1) for label in wanted.astype(dtype).tolist()])
    order = np.argsort(wanted)
    ascending = wanted[order].astype(np.float64)
    nearest = order[np.searchsorted((ascending[1:] + ascending[:-1]) / 2, own)]
    same = ~misplaced(own, wanted[nearest])
    found = np.full(len(wanted), -1)
    found[nearest[same]] = np.flatnonzero(same)
    return found


def shared(sets: Sequence[Array]) -> Array:
    """The labels that all have, in the order of the first, as in pandas."""
    labels = sets[0]
    for other in sets[1:]:
        labels = labels[places(labels, other) >= 0]
    return labels


def united(sets: Sequence[Array]) -> Array:
    """The labels that any has, sorted, as in pandas."""
    if sets[0].dtype.hasobject:
        return np.array(sorted(set().union(*(each.tolist() for each in sets))), object)
    labels = np.empty(0, np.result_type(*(each.dtype for each in sets)))
    for own in sorted(sets, key=lambda each: -each.dtype.itemsize):  # the most exact are kept
        found = places(labels, own)
        labels = np.sort(np.append(labels, np.delete(own, found[found >= 0])))
    return labels
