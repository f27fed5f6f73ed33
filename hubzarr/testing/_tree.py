"""Git's files and folders. Commits share the folders they leave alone, so history is cheap."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from hubzarr.testing._http import Refusal


def _git_id(kind: str, content: bytes) -> str:
    header = f"{kind} {len(content)}\0".encode()
    return hashlib.sha1(header + content, usedforsecurity=False).hexdigest()


@dataclass(frozen=True, slots=True)
class GitFile:
    """`content` is what git holds: the file itself, or an LFS pointer if there is a `sha256`."""

    content: bytes
    oid: str
    size: int
    sha256: str | None = None

    @classmethod
    def regular(cls, content: bytes) -> "GitFile":
        return cls(content, _git_id("blob", content), len(content))

    @classmethod
    def pointer(cls, sha256: str, size: int) -> "GitFile":
        text = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n"
        return cls(text.encode(), _git_id("blob", text.encode()), size, sha256)


class Folder:
    """Never changed once a commit holds it, so readers need no lock."""

    def __init__(self, entries: "dict[str, GitFile | Folder] | None" = None) -> None:
        self.entries = entries or {}

    def find(self, path: str) -> "GitFile | Folder | None":
        node: GitFile | Folder | None = self
        for name in path.split("/") if path else ():
            if not isinstance(node, Folder):
                return None
            node = node.entries.get(name)
        return node

    def text(self, path: str) -> str:
        """Return the text of a regular file, or nothing if there is none."""
        node = self.find(path)
        return node.content.decode(errors="replace") if isinstance(node, GitFile) else ""

    def walk(self, prefix: str = "") -> "Iterator[tuple[str, GitFile | Folder]]":
        for name, node in self.children:
            yield prefix + name, node
            if isinstance(node, Folder):
                yield from node.walk(f"{prefix}{name}/")

    def files(self) -> dict[str, GitFile]:
        return {path: node for path, node in self.walk() if isinstance(node, GitFile)}

    @cached_property
    def children(self) -> "list[tuple[str, GitFile | Folder]]":
        # Git sorts a folder as if its name ended in a slash.
        return sorted(
            self.entries.items(), key=lambda item: item[0] + "/" * isinstance(item[1], Folder)
        )

    @cached_property
    def descendants(self) -> "list[tuple[str, GitFile | Folder]]":
        """`walk`, kept so that each page of a listing is a slice."""
        return list(self.walk())

    @cached_property
    def oid(self) -> str:
        records = (
            f"{40000 if isinstance(node, Folder) else 100644} {name}\0".encode()
            + bytes.fromhex(node.oid)
            for name, node in self.children
        )
        return _git_id("tree", b"".join(records))


class NextRoot:
    """The next version of a tree. A folder is copied the first time it changes."""

    def __init__(self, base: Folder) -> None:
        self.root = Folder(dict(base.entries))
        self._copied = {self.root}

    def add(self, path: str, file: GitFile) -> None:
        *parents, name = names = path.split("/")
        if not {"", ".", "..", ".git"}.isdisjoint(names):
            raise Refusal(400, f"Invalid path: {path}")
        folder = self._open(parents)[-1]
        if isinstance(folder.entries.get(name), Folder):
            raise Refusal(400, f"Invalid file change: {path} is a folder")
        folder.entries[name] = file

    def remove(self, path: str) -> None:
        """Remove an existing file or folder, and the folders that this leaves empty."""
        names = path.split("/")
        for folder, name in reversed(list(zip(self._open(names[:-1]), names, strict=True))):
            del folder.entries[name]
            if folder.entries:
                break

    def widest_folder(self) -> int:
        """Return the most entries in any folder that changed."""
        return max(len(folder.entries) for folder in self._copied)

    def _open(self, names: list[str]) -> list[Folder]:
        chain = [self.root]
        for name in names:
            node = chain[-1].entries.get(name)
            if isinstance(node, GitFile):
                raise Refusal(400, f"Invalid file change: {name} is a file, not a folder")
            if node is None or node not in self._copied:
                node = chain[-1].entries[name] = Folder(dict(node.entries) if node else None)
                self._copied.add(node)
            chain.append(node)
        return chain
