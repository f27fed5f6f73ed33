"""A dataset's licence, title, description and citation: given, or stated by its stores."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from hubzarr._common.text import clip, listed
from hubzarr.card.licenses import IDS, license_id
from hubzarr.card.overview import Overview, root_attributes
from hubzarr.errors import UsageError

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
_IN_UNS = {f"uns/{name}": name for names in _ATTRIBUTES.values() for name in names}
_MAX_READS = 8  # of texts that are stored differently: each upload pays for them again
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


def stated_by(overview: Overview) -> About:
    """What all the stores say alike in their attributes: one must not speak for another."""
    roots, about = [*_attributes(overview)], {}
    for key, names in _ATTRIBUTES.items():
        texts = {next(filter(None, (_stated(root.get(n)) for n in names)), "") for root in roots}
        if key == "license":
            texts = {license_id(text) or text for text in texts}
        if len(texts) == 1 and (text := texts.pop()):
            about[key] = text
    return about


def _attributes(overview: Overview) -> Iterator[dict[str, Any]]:
    """Those of each store, in lower case. AnnData keeps its own as arrays, in ``uns``."""
    texts: dict[str | None, object] = {}
    for store in reversed([store for split in overview.stored for store in split.stores()]):
        own = {name.lower(): value for name, value in root_attributes(store).items()}
        for path in (path for path in store.schema.static if path.lower() in _IN_UNS):
            if (key := store.contents(path)) not in texts and len(texts) < _MAX_READS:
                values = overview.values(store, path)
                texts[key] = None if values is None else values.tolist()
            own.setdefault(_IN_UNS[path.lower()], texts.get(key))
        yield own


def _stated(value: object) -> str:
    lines = value if isinstance(value, list) else [value]
    return _tidied("\n".join(line for line in lines if isinstance(line, str)), _MAX_STATED)
