"""Paths within a store or a repo: always relative, always with "/"."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from glob import has_magic


def is_safe(path: str) -> bool:
    """Whether ``path`` stays inside the root that it is relative to, on any system."""
    parts = path.replace("\\", "/").split("/")
    return not ({"", ".", ".."} & set(parts) or "\0" in path or path[1:3] in (":/", ":\\"))


def join(*parts: str) -> str:
    return "/".join(part for part in parts if part)


def as_folder(path: str) -> str:
    """The prefix of the keys under ``path``."""
    return f"{path}/" if path else ""


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def basename(path: str) -> str:
    return path.rpartition("/")[2]


def ancestors(path: str) -> list[str]:
    """The folders that hold ``path``, innermost first, down to the root ""."""
    folders = []
    while path:
        folders.append(path := parent(path))
    return folders


def stem(path: str) -> str:
    """A store's path without its extensions."""
    for suffix in (".json", ".zip", ".zarr"):
        if path.lower().endswith(suffix) and len(basename(path)) > len(suffix):
            path = path[: -len(suffix)]
    return path


def glob(pattern: str, names_in: Callable[[str], Iterable[str]]) -> list[str]:
    """The paths that match as in a shell: only "**" crosses folders, and none finds dot files.

    ``names_in`` lists a folder, and gives nothing for a file.
    """

    def below(folder: str, part: str) -> list[str]:
        hidden = part.startswith(".")
        return [
            join(folder, name)
            for name in names_in(folder)
            if name == part or (fnmatchcase(name, part) and name.startswith(".") == hidden)
        ]

    found = [""]
    for part in filter(None, pattern.split("/")):
        if part == "**":
            level = found
            while level := [path for folder in level for path in below(folder, "*")]:
                found = list(dict.fromkeys(found + level))
        else:
            found = [path for folder in found for path in below(folder, part)]
    return found


def split_glob(path: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the pattern below it, which is "" if none."""
    parts = path.split("/")
    at = next((at for at, part in enumerate(parts) if has_magic(part)), len(parts))
    return "/".join(parts[:at]), "/".join(parts[at:])
