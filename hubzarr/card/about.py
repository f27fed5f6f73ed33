"""A dataset's licence, title, description and citation: given, or stated by its stores."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from hubzarr._common.text import clip, listed
from hubzarr.card.licenses import IDS, license_id
from hubzarr.errors import UsageError
from hubzarr.indexing.model import Entry

About = Mapping[str, str]
"""Text by the name of its option. An empty one takes back what was given before."""

_ATTRIBUTES = {
    "license": ("license", "licence"),
    "title": ("title",),
    "description": ("summary", "description", "abstract"),
    "citation": ("citation", "references", "doi"),
}
_MAX_GIVEN = 50_000
_MAX_STATED = 3000
_BIBTEX = re.compile(r"@\w+\s*\{|@\w+\(.*=", re.DOTALL)


def parse_about(keywords: Mapping[str, Any]) -> About:
    """Take the card's four options among ``keywords``, as users give them."""
    given = {key: _text(key, keywords[key]) for key in _ATTRIBUTES if keywords[key] is not None}
    if "title" in given:
        given["title"] = " ".join(given["title"].split())
    if text := given.get("license"):
        if not (found := license_id(text)):
            near = get_close_matches(text.lower()[:40], IDS) or ["cc-by-4.0", "mit"]
            raise UsageError(
                f"--license takes one of the Hub's ids, such as {listed(near)} or else 'other', "
                f"not {clip(text, 60)!r}. You can also write `license:` in README.md yourself."
            )
        given["license"] = found
    return given


def _text(option: str, value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"--{option} must be text or @FILE, not {value!r}.")
    text = value
    if value.startswith("@") and not _BIBTEX.match(value):
        try:
            with Path(value[1:]).expanduser().open(encoding="utf-8-sig") as file:
                text = file.read(_MAX_GIVEN + 1)
        except OSError as error:
            raise UsageError(
                f"Cannot read {value[1:]} for --{option}: {error.strerror}. If the text itself "
                "begins with @, put a space before it."
            ) from None
        except UnicodeDecodeError:
            text = "\0"
    if "\0" in text:
        raise UsageError(f"--{option} {clip(value, 60)!r} is not UTF-8 text. Save it as UTF-8.")
    if len(text) > _MAX_GIVEN:
        raise UsageError(
            f"--{option} takes up to {_MAX_GIVEN:,} characters. Write more in README.md itself."
        )
    return _tidied(text, _MAX_GIVEN)


def _tidied(text: str, most: int) -> str:
    return clip("\n".join(text.strip().splitlines()), most)


def stated_by(stores: Sequence[Entry]) -> About:
    """What all the stores say alike in their attributes: one must not speak for another."""
    roots = [{k.lower(): v for k, v in root_attributes(store).items()} for store in stores]
    about = {}
    for key, names in _ATTRIBUTES.items():
        texts = {next(filter(None, (_stated(root.get(n)) for n in names)), "") for root in roots}
        if key == "license":
            texts = {license_id(text) or text for text in texts}
        if len(texts) == 1 and (text := texts.pop()):
            about[key] = text
    return about


def root_attributes(store: Entry) -> dict[str, Any]:
    root = store.arrays[""].metadata if "" in store.arrays else store.groups.get("", {})
    return root.get("attributes") or {}


def _stated(value: object) -> str:
    lines = value if isinstance(value, list) else [value]
    return _tidied("\n".join(line for line in lines if isinstance(line, str)), _MAX_STATED)
