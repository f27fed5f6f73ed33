"""Paths within a store or a repo: always relative, always with "/"."""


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
