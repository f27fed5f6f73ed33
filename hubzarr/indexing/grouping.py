"""Give splits and configs to stores that came without any."""

import contextlib
import itertools
import math
import re
from collections.abc import Hashable, Mapping, Sequence

from hubzarr._common.paths import basename, parent
from hubzarr._common.text import unique
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.agreement.modes import Join, UnalignedError
from hubzarr.indexing.agreement.refusing import kind_in_format_1, other_modes
from hubzarr.indexing.agreement.sorting import agreeing
from hubzarr.indexing.choices import Mode
from hubzarr.indexing.model import DEFAULT_CONFIG, DEFAULT_SPLIT
from hubzarr.stores.record import FORMAT_VERSION
from hubzarr.stores.sources import Source

# The words and separators that `datasets` looks for.
_KEYWORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_SEPARATOR = r"[-._ 0-9/]"
_UNMARKED_SPLIT = "other"


def split_in(text: str) -> str | None:
    for split, words in _KEYWORDS.items():
        if re.search(rf"{_SEPARATOR}({words}){_SEPARATOR}", f"/{text}/"):
            return split
    return None


def _numbered_split(path: str) -> str | None:
    match = re.match(r"data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}", path)
    return match[1] if match else None


def infer_splits(paths: Sequence[str]) -> list[str]:
    """Splits by the first rule that tells any: numbered files, folder names, then file names."""
    for rule in (_numbered_split, lambda p: split_in(parent(p)), lambda p: split_in(basename(p))):
        splits = [rule(path) for path in paths]
        if any(splits):
            # `datasets` would drop the unmarked ones; in train they might leak test data.
            rest = _UNMARKED_SPLIT if DEFAULT_SPLIT in splits else DEFAULT_SPLIT
            return [split or rest for split in splits]
    return [DEFAULT_SPLIT] * len(paths)


def assign(
    members: Mapping[Source, Member],
    placed: Sequence[tuple[str, str, Member]] = (),
    format_version: int = FORMAT_VERSION,
    mode: Mode = "exact",
) -> tuple[dict[Source, tuple[str, str]], list[str]]:
    """A config and a split for each store, beside others that have theirs; and warnings.

    Stores that can be joined share a config, and their paths tell their splits.
    """
    if not members:
        return {}, []
    defaults = {split: each for config, split, each in placed if config == DEFAULT_CONFIG}
    kinds, notes = _kinds([*defaults.values(), *members.values()], format_version, mode)
    groups: dict[Hashable, list[Source]] = {}
    for source, member in members.items():
        groups.setdefault(kinds[member], []).append(source)
    usual = {split: kinds[member] for split, member in defaults.items()}
    taken = {config for config, _, _ in placed} | {DEFAULT_CONFIG}
    with_columns = [kind for kind, sources in groups.items() if members[sources[0]].schema.columns]
    places: dict[Source, tuple[str, str]] = {}
    for kind, sources in groups.items():
        splits = infer_splits([source.path for source in sources])
        fits = all(usual.get(split, kind) == kind for split in splits)
        config = DEFAULT_CONFIG
        alone = len(groups) == 1 or with_columns == [kind]
        if not fits or not (alone or kind in usual.values()):
            config = _config_name([source.name for source in sources], taken)
        places |= {source: (config, split) for source, split in zip(sources, splits, strict=True)}
    return places, notes


def _kinds(
    members: list[Member], format_version: int, mode: Mode
) -> tuple[dict[Member, Hashable], list[str]]:
    if format_version == 1 and mode == "exact":
        return {member: kind_in_format_1(member.schema) for member in members}, []
    groups = agreeing(members, mode)
    kinds = {member: number for number, group in enumerate(groups) for member in group}
    return dict[Member, Hashable](kinds), _reasons(groups, mode)


def _reasons(groups: Sequence[Sequence[Member]], mode: Mode) -> list[str]:
    """Why groups are apart, for those whose largest column is the same."""
    alike: dict[Hashable, list[Sequence[Member]]] = {}
    for group in groups:
        schema = group[0].schema
        sizes = {n: math.prod(size or 1 for size in r.shape) for n, r in schema.columns.items()}
        largest = max(sorted(sizes), key=sizes.__getitem__, default=None)
        alike.setdefault((schema.convention, schema.dim, largest), []).append(group)
    notes = []
    for first, second, *_ in (each for each in alike.values() if len(each) > 1):
        pair = [first[0], second[0]]
        with contextlib.suppress(UnalignedError):
            if found := Join(mode).among(pair):
                modes = other_modes(pair, mode)
                notes.append(
                    f"Stores that differ are kept apart, in several configs: {found[0]}."
                    + (f" To join them, pass {modes}." if modes else "")
                )
    return notes


def _config_name(names: list[str], taken: set[str]) -> str:
    name = names[0]
    if len(names) > 1:  # the words that they all start with
        alike = itertools.takewhile(
            lambda letters: len(set(letters)) == 1, zip(*names, strict=False)
        )
        name = re.sub(r"[\W_]+[^\W_]*$", "", "".join(letters[0] for letters in alike)) or name
    return unique(re.sub(r"[^\w.-]+", "_", name).strip("_.") or "data", taken)
