"""The ways to read a repo, and random damage to its files."""

import json
import warnings

import numpy as np
import zarr

import hubzarr
from released.contents import contents, plain

_ODD_VALUES = [None, True, -1, 0, 1, 2.5, 10**6, 2**70, "", "x", "../x", [], [1], {}, {"a": 1}]


def _by_zarr(target):
    names = [store["name"] for split in hubzarr.info(target)["splits"] for store in split["stores"]]
    node = hubzarr.open_zarr(target, store=min(names, default=None))
    members = node.members(None) if isinstance(node, zarr.Group) else [("", node)]
    arrays = {path: array for path, array in members if isinstance(array, zarr.Array)}
    # One element takes part of a shard, and all of them take it whole.
    return {
        path: [plain(np.asarray(array[at])) for at in (tuple(slice(1) for _ in array.shape), ...)]
        for path, array in arrays.items()
    }


def _by_xarray(target):
    variables = hubzarr.open_xarray(target).variables
    return {name: plain(variable.values) for name, variable in variables.items()}


def _by_index(target):
    dataset = hubzarr.load(target)
    return [{k: plain(v) for k, v in dataset[row].items()} for row in (-1, len(dataset) // 2, 0)]


def _by_iteration(target, **options):
    found = contents(target, "default/train", **options)
    return [{name: value for name, (_, value) in row.items()} for row in found["rows"]]


READS = [_by_iteration, _by_index, _by_zarr, _by_xarray]


def outcome(read, target):
    """What a read gives, or None for an error of ours. Any other error is raised."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return read(target)
    except hubzarr.HubzarrError:
        return None


def flipped_bit(data, draw):
    at = draw.randrange(len(data)) % draw.choice([20, len(data), len(data)])  # tables come first
    return data[:at] + bytes([data[at] ^ 1 << draw.randrange(8)]) + data[at + 1 :]


def damaged_bytes(data, draw):
    at = draw.randrange(len(data))
    head, tail = data[:at], data[at:]
    zeroed = head + bytes(len(tail[:40])) + tail[40:]
    return draw.choice([head, zeroed, head + b"\0" + tail, *[flipped_bit(data, draw)] * 3])


def _places(node, spared):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list) and key not in spared:
            yield from _places(value, spared)


def edited_json(data, draw, spared=frozenset()):
    """Well-formed JSON with one value dropped, repeated, shifted or replaced."""
    root = json.loads(data)
    node, key = draw.choice([*_places(root, spared)])
    value, kind = node[key], draw.choice(["drop", "near", "near", "odd"])
    if kind == "drop":
        del node[key]
    elif kind == "near" and type(value) in (int, float):
        node[key] = value + draw.choice([-1, 1, 10])
    elif kind == "near" and isinstance(value, str) and value:
        at = draw.randrange(len(value))
        node[key] = value[:at] + draw.choice("0124af") + value[at + 1 :]
    elif kind == "near" and isinstance(node, list):
        node.insert(draw.randrange(len(node) + 1), value)
    else:
        node[key] = draw.choice(_ODD_VALUES)
    return json.dumps(root).encode()
