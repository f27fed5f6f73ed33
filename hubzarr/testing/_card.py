"""Checks on the front matter of a dataset card."""

import re
from collections.abc import Iterator
from typing import Any

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_CONFIG_NAME = re.compile(r"[^<>:/\\|?*]+")
_SPLIT_NAME = re.compile(r"\w+(\.\w+)*")


def card_errors(card: str) -> list[str]:
    import yaml

    match = _FRONT_MATTER.match(card)
    try:
        metadata = yaml.safe_load(match[1]) if match else None
    except (yaml.YAMLError, ValueError) as error:
        return [f"Invalid YAML in README.md: {error}"]
    if metadata is None:
        return []
    if not isinstance(metadata, dict):
        return ["The metadata must be a mapping"]
    return list(_config_errors(metadata.get("configs", [])))


def _config_errors(configs: Any) -> Iterator[str]:
    if not isinstance(configs, list) or not all(isinstance(config, dict) for config in configs):
        yield '"configs" must be a list of mappings'
        return
    if sum(config.get("default") is True for config in configs) > 1:
        yield "Only one config can be the default"
    yield from _name_errors("config", [c.get("config_name") for c in configs], _CONFIG_NAME)
    for config in configs:
        if isinstance(data_files := config.get("data_files"), list):
            splits = [entry for entry in data_files if isinstance(entry, dict)]
            yield from _name_errors("split", [s.get("split") for s in splits], _SPLIT_NAME)
            if not all(isinstance(split.get("path"), str | list) for split in splits):
                yield 'Each split in "data_files" needs a "path"'


def _name_errors(what: str, names: list[object], pattern: re.Pattern[str]) -> Iterator[str]:
    seen = set()
    for name in names:
        if not isinstance(name, str) or not pattern.fullmatch(name):
            yield f"The {what} name {name!r} must be a string matching {pattern.pattern}"
        elif name in seen:
            yield f"The {what} name {name!r} is used twice"
        else:
            seen.add(name)
