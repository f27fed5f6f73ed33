"""Change one key of a card's YAML, and keep the rest as its author typed it."""

from collections.abc import Iterator
from typing import Any

import yaml

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def load_yaml(text: str) -> Any:
    data = yaml.load(text, _Loader)
    return {} if data is None else data


def set_key(text: str, key: str, value: object, newline: str) -> str:
    """Give ``key`` a value, or drop it if that is None, by the smallest edit that works."""
    data = load_yaml(text)
    old = data.get(key)
    if old == value:
        return text
    present = key in data
    if value is None:
        del data[key]
    else:
        data[key] = value
    edits = (
        _edits(text, key, old, value, newline) if present else _additions(text, key, value, newline)
    )
    for edited in edits:
        try:
            if load_yaml(edited) == data:
                return edited
        except yaml.YAMLError:
            continue
    # Anchors and merge keys can tie one key to others; then only the values can be kept.
    return _dump(data, "", newline)


def _additions(text: str, key: str, value: object, newline: str) -> Iterator[str]:
    yield text + _dump({key: value}, "", newline)
    yield text + _dump({key: value}, " " * _compose(text).start_mark.column, newline)


def _edits(text: str, key: str, old: Any, new: object, newline: str) -> Iterator[str]:
    for name, node in _compose(text).value:
        if name.value != key:
            continue
        if isinstance(node, yaml.SequenceNode) and node.value and isinstance(new, list):
            dropped = [at for at, item in enumerate(old) if item not in new]
            added = [item for item in new if item not in old]
            edit = _edit_flow_list if node.flow_style else _edit_block_list
            yield edit(text, node, dropped, added, newline)
        start, end = _line_start(text, name.start_mark.index), _line_end(text, _end(node))
        entry = "" if new is None else _dump({key: new}, " " * name.start_mark.column, newline)
        remark = text[_end(node) : end].strip()
        yield text[:start] + entry + (remark and remark + newline) + text[end:]


def _edit_block_list(
    text: str, node: yaml.Node, dropped: list[int], added: list[object], newline: str
) -> str:
    if added:
        end = _line_end(text, _end(node))
        first = node.value[0].start_mark.index
        dash = text.rfind("-", 0, first)
        text = (
            text[:end] + _dump(added, " " * (dash - _line_start(text, dash)), newline) + text[end:]
        )
    for item in (node.value[at] for at in reversed(dropped)):
        text = (
            text[: _line_start(text, item.start_mark.index)] + text[_line_end(text, _end(item)) :]
        )
    return text


def _edit_flow_list(
    text: str, node: yaml.Node, dropped: list[int], added: list[object], newline: str
) -> str:
    items = node.value
    if added:
        end = _end(items[-1])
        listing = yaml.safe_dump(added, default_flow_style=True, sort_keys=False, width=2**20)
        text = f"{text[:end]}, {listing.strip()[1:-1]}{text[end:]}"
    for at in reversed(dropped):
        if at:
            text = text[: _end(items[at - 1])] + text[_end(items[at]) :]
        else:
            text = text[: items[0].start_mark.index] + text[_end(items[0]) :].lstrip(", ")
    return text


def _compose(text: str) -> Any:
    # Not the C parser, whose marks need not be offsets into a Python string.
    return yaml.compose(text, yaml.SafeLoader)


def _end(node: yaml.Node) -> int:
    """Where a node's own text ends. A block's mark lies beyond the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.index)


def _line_start(text: str, at: int) -> int:
    return max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1


def _line_end(text: str, at: int) -> int:
    """The offset past the end of the line that holds the character before ``at``."""
    return at - 1 + len(text[at - 1 :].splitlines(keepends=True)[0])


def _dump(value: object, indent: str, newline: str) -> str:
    dumped = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)
    return "".join(indent + line + newline for line in dumped.splitlines())
