"""Take a README apart into the user's parts and ours, and put it together again."""

import json
import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import yaml

from hubzarr.card.front_matter import load_yaml
from hubzarr.errors import DataError

_NEWLINE = r"(?:\r\n|\r|\n)"
_LINE_START, _LINE_END = r"(?<![^\r\n])", r"(?![^\r\n])"
_FRONT_MATTER = re.compile(
    rf"(\s*---[ \t]*{_NEWLINE})(.*?){_LINE_START}(---[ \t]*(?:{_NEWLINE}|\Z))", re.DOTALL
)
_MARKER = re.compile(
    rf"{_LINE_START}[ \t]*<!-- hubzarr:(begin|end)\b([^\r\n]*?)-->[ \t]*{_LINE_END}"
)
_BOM = "\ufeff"


@dataclass
class Additions:
    """What we added outside our part of the card, so that a later run can take it back.

    It is kept in our opening marker: comments in the YAML are lost when a tool rewrites that.
    """

    preview: bool = True
    viewer_off: bool = False
    pin: str = ""  # a digest of the config that points `load_dataset` at the user's own data
    tags: list[str] = field(default_factory=list)
    size_categories: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    given: dict[str, str] = field(default_factory=dict)  # the card's options, by name
    keys: dict[str, str] = field(default_factory=dict)  # the values that we gave keys of the YAML


@dataclass(frozen=True)
class Readme:
    """A README without our part: its YAML, the user's text and what we last added."""

    opening: str  # up to the YAML, with any byte-order mark
    yaml_text: str
    closing: str
    above: str  # the user's text, on either side of our part
    below: str
    newline: str
    metadata: dict[str, Any]
    additions: Additions | None

    def with_plain_fences(self) -> "Readme":
        """`datasets` misses YAML that follows a BOM or a padded `---`, or ends in a lone CR."""
        return replace(
            self,
            opening=re.sub(rf"{_BOM}|(?<=---)[ \t]+", "", self.opening),
            closing=self.closing + "\n" * self.closing.endswith("\r"),
        )

    def join(self, yaml_text: str, part: str, additions: Additions) -> bytes:
        state = {
            key: value for key, value in asdict(additions).items() if value or key == "preview"
        }
        # A user's text must neither end the comment nor pass for anything else on the card.
        kept = re.sub(r"[<>`]|-(?=-)", lambda sign: f"\\u{ord(sign[0]):04x}", json.dumps(state))
        marked = f"<!-- hubzarr:begin {kept} -->\n{part.strip()}\n\n<!-- hubzarr:end -->"
        ours = marked.replace("\n", self.newline)
        return f"{self.opening}{yaml_text}{self.closing}{self.above}{ours}{self.below}".encode()


def parse_readme(content: bytes | None) -> Readme:
    text = _decode(content or b"")
    bom = _BOM if text.startswith(_BOM) else ""
    text = text.removeprefix(bom)
    newline = first[0] if (first := re.search(_NEWLINE, text)) else "\n"

    opening, yaml_text, closing, body = f"---{newline}", "", f"---{newline}", text
    if front := _FRONT_MATTER.match(text):
        opening, yaml_text, closing = front.groups()
        body = text[front.end() :]
        if not closing.endswith(("\r", "\n")):
            closing += newline
    metadata = _parse_metadata(yaml_text, lines_above=len(opening.splitlines()))

    markers = list(_MARKER.finditer(body))
    additions = None
    if not markers:
        ended = not body or body.endswith(("\r", "\n"))
        above, below = body + newline * (1 if ended else 2), newline
    elif [marker[1] for marker in markers] == ["begin", "end"]:
        above, below = body[: markers[0].start()], body[markers[1].end() :]
        additions = _parse_additions(markers[0][2])
    else:
        found = ", ".join(marker[1] for marker in markers)
        raise DataError(
            "README.md needs one <!-- hubzarr:begin --> line and then one <!-- hubzarr:end --> "
            f"line, but has: {found}. Restore them, or delete them and the text between them."
        )
    return Readme(bom + opening, yaml_text, closing, above, below, newline, metadata, additions)


def _decode(content: bytes) -> str:
    try:
        text = content.decode()
    except UnicodeDecodeError as error:
        offset = error.start
    else:
        offset = content.find(0)  # UTF-16 without a byte-order mark can pass for UTF-8
        if offset < 0:
            return text
    line = content.count(b"\n", 0, offset) + 1
    raise DataError(f"README.md is not UTF-8 text (see line {line}). Save it as UTF-8.")


def _parse_metadata(text: str, lines_above: int) -> dict[str, Any]:
    advice = "Mend the block between the `---` lines at its top."
    try:
        metadata = load_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = lines_above + 1 + (error.problem_mark.line if error.problem_mark else 0)
        raise DataError(
            f"README.md has invalid YAML near line {line}: {error.problem}. {advice}"
        ) from error
    except (yaml.YAMLError, ValueError) as error:  # an impossible date is a ValueError
        cause = str(error).partition("\n")[0]
        raise DataError(f"README.md has invalid YAML: {cause}. {advice}") from error
    if not isinstance(metadata, dict):
        raise DataError(f"README.md's YAML must be `key: value` pairs. {advice}")
    for key in ("tags", "size_categories", "configs"):
        value = metadata.get(key)
        if value and not isinstance(value, list if key == "configs" else (list, str)):
            raise DataError(f"README.md's `{key}` must be a list, not {value!r:.60}. {advice}")
    return metadata


def _parse_additions(text: str) -> Additions | None:
    """Read our marker; a damaged one counts as lost, which costs the user nothing of theirs."""
    try:
        state = json.loads(text)
    except ValueError:
        return None
    if not isinstance(state, dict):
        return None
    defaults = asdict(Additions())
    valid = {k: v for k, v in state.items() if k in defaults and type(v) is type(defaults[k])}
    for key in valid.keys() & {"given", "keys"}:
        valid[key] = {name: text for name, text in valid[key].items() if isinstance(text, str)}
    return Additions(**valid)
