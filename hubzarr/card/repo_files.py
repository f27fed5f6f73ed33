"""The card and the viewer's tables as they should be in a repo, given what is there now."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from hubzarr._common.text import listed
from hubzarr.card.about import About, stated_by
from hubzarr.card.credits import settle
from hubzarr.card.front_matter import set_key
from hubzarr.card.markdown import card_tags, render_card, size_category
from hubzarr.card.other_data import find_other_data
from hubzarr.card.overview import Overview
from hubzarr.card.picture import PICTURE_FILE, draw_picture
from hubzarr.card.portraits import portray_splits
from hubzarr.card.readme import Additions, Readme, parse_readme
from hubzarr.card.tables import ARRAYS_FILE, Tables, build_tables, preview_paths
from hubzarr.indexing.choices import SplitKey
from hubzarr.storage.repo import INDEX_FILE

_OUR_PATH = re.compile(r"viewer/((arrays|preview)(_\w*)?\.parquet|overview\.svg)")
_TABLE_CONFIG = re.compile(r"arrays|preview(_\w*)?")
_OVERRIDES = ".huggingface.yaml"  # its keys replace those of the card


@dataclass(frozen=True)
class ViewerFiles:
    """What to write and delete to bring the card and the tables up to date."""

    files: dict[str, bytes]  # README.md and viewer/*, as they should be in the repo
    obsolete: list[str]  # files that an earlier run wrote and that should go
    notes: list[str]  # for the user


def has_preview(readme: bytes | None) -> bool | None:
    """Return the choice that our part of the card last had, or None if it has no such part.

    Raises DataError if our part could not be merged into this README.
    """
    additions = parse_readme(readme).additions
    return additions.preview if additions else None


def viewer_files(
    overview: Overview,
    *,
    readme: bytes | None,
    repo_paths: Collection[str],
    preview: bool | None,
    about: About | None = None,
    changed: Mapping[SplitKey, range] | None = None,
    read: Callable[[str], bytes | None] = lambda _: None,
) -> ViewerFiles:
    """Merge our part into ``readme`` and write the tables.

    ``repo_paths`` is every file now in the repo. ``preview=None`` keeps the last choice. What
    the previews show outside each split's ``changed`` rows is ``read`` from the repo.
    """
    card = parse_readme(readme)
    paths = set(repo_paths)
    old = card.additions or _recover_additions(paths)
    new = Additions(preview=old.preview if preview is None else preview)
    old_files = {path for path in map(str, old.files) if _OUR_PATH.fullmatch(path)}
    their_paths = paths - old_files

    configs = card.metadata.get("configs") or []
    ours = [config for config in configs if _is_table(config, old_files)]
    configs = [c for c in configs if not _is_table(c, old_files) and _digest(c) != old.pin]
    viewer = card.metadata.get("viewer")
    if old.viewer_off and viewer is False:
        viewer = None

    stores = [store for split in overview.stored for store in split.stores()]
    tables, notes, portraits = Tables(), [], portray_splits(overview)
    if configs or _OVERRIDES in paths:
        notes += _notes_on_configs(configs)
    # Once our tables are what `load_dataset` reads, a figure added later does not unseat them.
    elif not ours and (other := find_other_data(stores, their_paths)):
        notes.append(_left_alone(f"`load_dataset` already reads {listed(other.files, 3)} here"))
        if other.pin:
            configs, new.pin = [other.pin], _digest(other.pin)
            notes.append(
                "README.md has a `default` config that names those files, because `load_dataset` "
                "would otherwise take the index or the stores for the data."
            )
    else:
        if new.preview:
            earlier = {
                key: (read(path) or b"", changed[key])
                for key, path in preview_paths(overview, ours).items()
                if changed and key in changed
            }
            tables = build_tables(overview, their_paths, earlier)
            if tables.files and PICTURE_FILE not in their_paths:
                tables.files |= draw_picture(overview, portraits, tables.previews)
        configs, new.files = tables.configs, sorted(tables.files)
        notes += tables.notes
        if viewer is None and not configs:  # or the Hub would show our JSON files as the data
            viewer, new.viewer_off = False, True
        elif viewer is not None and bool(viewer) != bool(configs):
            notes.append(f"README.md sets `viewer: {str(viewer).lower()}` itself, so that stays.")

    credits = settle(card, old, new, about or {}, stated_by(overview))
    notes += credits.notes
    values = credits.yaml | _describe(overview, card, old, new)
    values |= {"configs": configs, "viewer": viewer}
    yaml_text = card.yaml_text
    for key, value in values.items():
        if value != [] or card.metadata.get(key):
            yaml_text = set_key(yaml_text, key, None if value == [] else value, card.newline)
    if (new.files or new.pin) and (plain := card.with_plain_fences()) != card:
        card = plain
        notes.append(
            "The `---` lines of README.md were tidied: a byte-order mark or stray white space "
            "there hides its configs from `datasets`."
        )

    part = render_card(overview, portraits, tables, credits.texts, new.given)
    files = {"README.md": card.join(yaml_text, part, new), **tables.files}
    return ViewerFiles(files, sorted((old_files & paths) - set(files)), notes)


def _describe(overview: Overview, card: Readme, old: Additions, new: Additions) -> dict[str, Any]:
    """Work out the tags and the size category, and note in ``new`` which of them are ours."""
    tags = _as_list(card.metadata.get("tags"))
    wanted = card_tags(overview.splits)
    new.tags = [tag for tag in wanted if tag in old.tags or tag not in tags]
    tags = [tag for tag in tags if tag in wanted or tag not in old.tags]
    values = {"tags": tags + [tag for tag in wanted if tag not in tags]}

    sizes = _as_list(card.metadata.get("size_categories"))
    values["size_categories"] = [size for size in sizes if size not in old.size_categories]
    if overview.splits and not values["size_categories"]:
        rows = sum(split.rows for split in overview.splits)
        values["size_categories"] = new.size_categories = [size_category(rows)]
    return {
        key: value for key, value in values.items() if value != _as_list(card.metadata.get(key))
    }


def _recover_additions(paths: set[str]) -> Additions:
    """Recognise our tables after the user has replaced the README, and our marker with it."""
    if {INDEX_FILE, ARRAYS_FILE} <= paths:
        return Additions(files=[path for path in paths if _OUR_PATH.fullmatch(path)])
    return Additions()


def _is_table(config: Any, files: set[str]) -> bool:
    patterns = _patterns(config)
    return (
        bool(patterns)
        and files.issuperset(patterns)
        and bool(_TABLE_CONFIG.fullmatch(str(config.get("config_name"))))
    )


def _patterns(config: Any) -> list[str]:
    entries = _as_list(config.get("data_files")) if isinstance(config, dict) else []
    return [
        str(pattern)
        for entry in entries
        for pattern in _as_list(entry.get("path") if isinstance(entry, dict) else entry)
    ]


def _notes_on_configs(configs: list[Any]) -> list[str]:
    if not configs:
        return [_left_alone(f"{_OVERRIDES} may hold configs, which would override the card's")]
    notes = [_left_alone("README.md has configs of its own")]
    for config in configs:
        if isinstance(config, dict) and not config.get("data_dir"):
            patterns = _patterns(config) or ["*"]
            if any(fnmatchcase(INDEX_FILE, pattern.removeprefix("**/")) for pattern in patterns):
                notes.append(
                    f"`load_dataset` may take {INDEX_FILE} for data of the config "
                    f"{config.get('config_name')!r}: give that config narrower `data_files`."
                )
    return notes


def _left_alone(reason: str) -> str:
    return f"There is no preview, and the viewer is left as it is: {reason}."


def _digest(config: object) -> str:
    return hashlib.sha256(repr(config).encode()).hexdigest()[:12]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
