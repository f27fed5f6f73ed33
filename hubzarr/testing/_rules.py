"""Which files go to LFS and which are ignored, by `.gitattributes`, `.gitignore` and size."""

import codecs
import re
from functools import lru_cache

SAMPLE_SIZE = 512
_MAX_BINARY = 1_000_000
_MAX_TEXT = 10_000_000

_LFS_EXTENSIONS = (
    "7z arrow bin bz2 flac gif gz h5 jpeg jpg lz4 mp3 mp4 npy npz ogg onnx parquet pickle pkl png "
    "pt safetensors tar tgz tiff wav webp xz zip zst"
)
DEFAULT_GITATTRIBUTES = "".join(
    f"*.{extension} filter=lfs diff=lfs merge=lfs -text\n" for extension in _LFS_EXTENSIONS.split()
)

_GLOB_TOKEN = re.compile(
    r"(?<![^/])\*\*(?:/|$)|\*+|\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*\]|.", re.DOTALL
)
_CLASS_TOKEN = re.compile(r"\[:\w+:\]|\\.|.", re.DOTALL)
_CLASSES = {"[:space:]": r"\s", "[:digit:]": "0-9", "[:alpha:]": "a-zA-Z", "-": "-"}
_ATTRIBUTE_LINE = re.compile(r'\s*(?:"((?:\\.|[^"\\])*)"|([^\s#]\S*))\s+(.*)')


def is_lfs(path: str, size: int, sample: bytes, gitattributes: str) -> bool:
    """Class a file as the Hub does, given its first bytes."""
    rules = _filter_rules(gitattributes)
    if next((lfs for pattern, lfs in reversed(rules) if pattern.fullmatch(path)), False):
        return True
    return size > _MAX_TEXT or (size > _MAX_BINARY and _is_binary(sample))


def is_ignored(path: str, gitignore: str) -> bool:
    rules = _ignore_rules(gitignore)
    names = path.split("/")
    # Nothing inside an ignored folder can be brought back, so go from the top down.
    for depth in range(1, len(names) + 1):
        part = "/".join(names[:depth])
        for pattern, ignores, folders_only in reversed(rules):
            if (depth < len(names) or not folders_only) and pattern.fullmatch(part):
                if ignores:
                    return True
                break
    return False


def _is_binary(sample: bytes) -> bool:
    try:
        # Incremental, because the sample may end in the middle of a character.
        return "\0" in codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        return True


@lru_cache(maxsize=16)
def _filter_rules(gitattributes: str) -> list[tuple[re.Pattern[str], bool]]:
    rules = []
    for line in gitattributes.splitlines():
        if match := _ATTRIBUTE_LINE.fullmatch(line):
            quoted, bare, attributes = match.groups()
            glob = bare or re.sub(r'\\(["\\])', r"\1", quoted)
            for attribute in attributes.split():
                if attribute.lstrip("-!").partition("=")[0] == "filter":
                    rules.append((_compile(glob), attribute == "filter=lfs"))
    return rules


@lru_cache(maxsize=16)
def _ignore_rules(gitignore: str) -> list[tuple[re.Pattern[str], bool, bool]]:
    lines = (re.sub(r"(?<!\\) +$", "", line) for line in gitignore.splitlines())
    return [
        (_compile(line.removeprefix("!").removesuffix("/")), line[0] != "!", line[-1] == "/")
        for line in lines
        if line and line[0] != "#"
    ]


def _compile(glob: str) -> re.Pattern[str]:
    # A pattern without a slash matches a name at any depth.
    anchored = glob.removeprefix("/") if "/" in glob else f"**/{glob}"
    try:
        return re.compile("".join(map(_translate, _GLOB_TOKEN.finditer(anchored))), re.DOTALL)
    except re.error:
        return re.compile("(?!)")  # Git lets a malformed pattern match nothing.


def _translate(match: re.Match[str]) -> str:
    token = match[0]
    if token == "**/":
        return "(?:.*/)?"
    if token == "**" and match.string.endswith("/**") and match.end() == len(match.string):
        return ".+"
    if token[0] == "*":
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if token[0] == "[" and len(token) > 2:
        negated = token[1] in "!^"
        members = _CLASS_TOKEN.findall(token[1 + negated : -1])
        inside = "".join(_CLASSES.get(member) or re.escape(member[-1]) for member in members)
        return f"(?!/)[{'^' * negated}{inside}]"
    return re.escape(token[-1])
