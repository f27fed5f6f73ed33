"""Writing and reading a repo's files directly, without HTTP and its limits."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path

from hubzarr.testing._blobs import Blobs
from hubzarr.testing._repo import HEADS, PULLS, Commit, Repo
from hubzarr.testing._rules import SAMPLE_SIZE, is_lfs
from hubzarr.testing._state import HubState
from hubzarr.testing._tree import Folder, GitFile, NextRoot


class Contents(Mapping[str, bytes]):
    """The files of one commit. Large ones are read from disk when asked for."""

    def __init__(self, root: Folder, blobs: Blobs) -> None:
        self._files = root.files()
        self._blobs = blobs

    def __getitem__(self, path: str) -> bytes:
        file = self._files[path]
        return self._blobs.path(file.sha256).read_bytes() if file.sha256 else file.content

    def __contains__(self, path: object) -> bool:
        return path in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"<Contents {list(self._files)}>"


def folder_files(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    return {
        path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()
    }


def put(
    state: HubState, repo_id: str, files: Mapping[str, bytes | Path | None], revision: str
) -> Commit:
    with state.lock:
        repo = state.create_repo(repo_id)
        ref = revision if revision.startswith((HEADS, PULLS)) else HEADS + revision
        parent = repo.refs.get(ref) or repo.at("main")
        draft = NextRoot(parent.root)
        # Deletions make room first; then, as with `git add`, new rules apply to the same commit.
        for path in sorted(files, key=lambda p: (files[p] is not None, p != ".gitattributes")):
            if (source := files[path]) is not None:
                draft.add(path, _store(state, repo, path, source, state.gitattributes(draft.root)))
            elif draft.root.find(path):
                draft.remove(path)
        commit = Commit(draft.root, parent, "Put files")
        repo.land(ref, commit)
    return commit


def _store(
    state: HubState, repo: Repo, path: str, source: bytes | Path, gitattributes: str
) -> GitFile:
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as stream:
        sample = stream.read(SAMPLE_SIZE)
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        if size == 0 or not is_lfs(path, size, sample, gitattributes):
            return GitFile.regular(stream.read())
        sha256, size = state.blobs.write(iter(lambda: stream.read(1 << 20), b""))
    repo.blobs[sha256] = size
    return GitFile.pointer(sha256, size)
