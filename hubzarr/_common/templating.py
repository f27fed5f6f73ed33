"""Render the files in ``templates/``, so that names and attributes stay text."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from hubzarr._common.text import clip, counted, format_shape, format_size, row_meaning

_PACKAGE = Path(__file__).parents[1]
# A wheel carries templates/ inside the package; a checkout keeps it one level up.
_TEMPLATES = [_PACKAGE / "templates", _PACKAGE.parent / "templates"]

# Markup, maths, and the places where a bare address would turn into a link.
_MARKDOWN = re.compile(
    r"[\\`*\[\]<>&|~$@\x00-\x1f]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE
)
_PLAIN_NAME = re.compile(r"[\w./:,()\[\]+-]+( [\w./:,()\[\]+-]+)*")


def render(template: str, /, **context: object) -> str:
    return _environment.get_template(template).render(context)


def _markdown_text(text: str) -> str:
    # Character references mean the same to every Markdown dialect; backslashes do not.
    return _MARKDOWN.sub(lambda match: f"&#{ord(match[0])};", clip(" ".join(text.split())))


def _markdown_code(name: str) -> str:
    return f"`{clip(name)}`" if _PLAIN_NAME.fullmatch(name) else _markdown_text(name)


_environment = Environment(
    loader=FileSystemLoader(_TEMPLATES),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters.update(
    clip=clip,
    code=_markdown_code,
    commas="{:,}".format,
    counted=counted,
    row_meaning=row_meaning,
    shape=format_shape,
    size=format_size,
    text=_markdown_text,
)
