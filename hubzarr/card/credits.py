"""Put the licence, title, description and citation on a card, unless its author has."""

import re
from dataclasses import dataclass, field

from hubzarr._common.text import clip
from hubzarr.card.about import About
from hubzarr.card.licenses import IDS
from hubzarr.card.readme import Additions, Readme, parse_readme
from hubzarr.errors import DataError

_YAML_KEYS = {"license": "license", "title": "pretty_name"}
_HEADINGS = {
    "license": r"#+ +licen[cs]\w*",
    "title": r"# +\S|\S.*\r?\n=+\s*$",
    "description": r"#+ +(dataset +)?(description|summary)\b",
    "citation": r"#+ +(citation|citing|how to cite)",
}


@dataclass
class Credits:
    """What our part of the card says about the dataset, and the keys to set above it."""

    texts: dict[str, str] = field(default_factory=dict)
    yaml: dict[str, str | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def about_of(readme: bytes | None, stated: About) -> About:
    """What a card says, as far as it can be told from the rest of its text."""
    try:
        card = parse_readme(readme)
    except DataError:
        return stated
    old = card.additions or Additions()
    keys = {option: card.metadata.get(key) for option, key in _YAML_KEYS.items()}
    texts = settle(card, old, Additions(), {}, stated).texts
    return texts | {option: text for option, text in keys.items() if isinstance(text, str)}


def settle(card: Readme, old: Additions, new: Additions, given: About, stated: About) -> Credits:
    """The author wins over an option, and that over the stores. ``new`` notes what is ours."""
    new.given = {key: text for key, text in sorted({**old.given, **given}.items()) if text}
    found = Credits({**stated, **new.given})

    def yield_to_author(option: str, what: str) -> None:
        found.texts.pop(option, None)
        if given.get(option):
            found.notes.append(f"README.md has {what} of its own, which wins over --{option}.")

    own_text = re.sub(r"(?s)```.*?```", "", card.above + card.below)
    headed = {k for k, form in _HEADINGS.items() if re.search(f"(?im)^(?:{form})", own_text)}
    for option, key in _YAML_KEYS.items():
        there, ours = card.metadata.get(key), old.keys.get(key)
        wanted = clip(" ".join(found.texts.get(option, "").split()))
        if option == "license" and (wanted not in IDS or option in headed - new.given.keys()):
            wanted = ""
        if there and there != ours:
            new.given.pop(option, None)
            if there != wanted:
                yield_to_author(option, f"a `{key}`")
        elif ours and not there and not given.get(option):  # the author has deleted it
            new.keys[key] = ours
            found.texts.pop(option, None)
        elif wanted:
            new.keys[key] = found.yaml[key] = wanted
        elif there:
            found.yaml[key] = None
    for option in sorted(headed):
        if option in _YAML_KEYS:
            found.texts.pop(option, None)
        else:
            yield_to_author(option, f"a {option}")
    return found
