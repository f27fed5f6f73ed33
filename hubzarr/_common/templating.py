"""Render the files in ``templates/``, so that names and attributes stay text."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from hubzarr._common.text import (
    clip,
    counted,
    format_number,
    format_shape,
    format_size,
    row_meaning,
)

_PACKAGE = Path(__file__).parents[1]
# A wheel carries templates/ inside the package; a checkout keeps it one level up.
_TEMPLATES = [_PACKAGE / "templates", _PACKAGE.parent / "templates"]

# Markup, maths, and the places where a bare address would turn into a link.
_MARKDOWN = re.compile(
    r"[\\`*\[\]<>&|~$@\x00-\x1f]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE
)
_FENCED = re.compile(r"(^```\w*\n(?:(?!\s*```).*\n)*```$)", re.MULTILINE)
_HTML_OR_FENCE = re.compile(r"<(?!https?://)(?=[A-Za-z/!?])|`{3,}|~{3,}")
_PLAIN_NAME = re.compile(r"[\w./:,()\[\]+-]+( [\w./:,()\[\]+-]+)*")


def render(template: str, /, **context: object) -> str:
    return _environment.get_template(template).render(context)


def _markdown_text(text: str, most: int = 200) -> str:
    # Character references mean the same to every Markdown dialect; backslashes do not.
    return _MARKDOWN.sub(_reference, clip(" ".join(text.split()), most))


def _reference(match: re.Match[str]) -> str:
    return f"&#{ord(match[0][0])};{match[0][1:]}"


def _markdown_paragraph(text: str) -> str:
    """Text that begins a line, where more signs have a meaning."""
    return re.sub(r"^(?:[#+=-]|\d+[.)] )", _reference, _markdown_text(text, len(text)))


def _markdown_prose(markdown: str) -> str:
    """An author's Markdown, without HTML or a block of code that would never end."""
    parts = _FENCED.split(_without_comments(markdown))
    parts[::2] = [_HTML_OR_FENCE.sub(_reference, text) for text in parts[::2]]
    return "".join(parts)


def _markdown_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    language = "bibtex" if text.startswith("@") else "text"
    return f"{fence}{language}\n{_without_comments(text)}\n{fence}"


def _without_comments(text: str) -> str:
    return text.replace("<!--", "<! --")  # or a line might pass for one of the card's markers


def _markdown_code(name: str) -> str:
    return f"`{clip(name)}`" if _PLAIN_NAME.fullmatch(name) else _markdown_text(name)


_environment = Environment(
    loader=FileSystemLoader(_TEMPLATES),
    autoescape=select_autoescape(["html", "svg"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters.update(
    block=_markdown_block,
    clip=clip,
    code=_markdown_code,
    commas="{:,}".format,
    counted=counted,
    number=format_number,
    paragraph=_markdown_paragraph,
    prose=_markdown_prose,
    row_meaning=row_meaning,
    shape=format_shape,
    size=format_size,
    text=_markdown_text,
)
