"""One repository: its commits, its refs and the large files it may point to."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from hubzarr.testing._http import Refusal
from hubzarr.testing._rules import DEFAULT_GITATTRIBUTES
from hubzarr.testing._tree import Folder, GitFile

HEADS, TAGS, PULLS = "refs/heads/", "refs/tags/", "refs/pr/"


@dataclass(frozen=True, eq=False)
class Commit:
    """One version of a repo's files."""

    root: Folder
    parent: "Commit | None" = field(repr=False)
    title: str
    message: str = ""
    # Random, so that no client-side cache can confuse the commits of two hubs.
    sha: str = field(default_factory=lambda: secrets.token_hex(20))
    created: float = field(default_factory=time.time)

    def history(self) -> Iterator["Commit"]:
        """Yield this commit and its ancestors, newest first."""
        commit: Commit | None = self
        while commit:
            yield commit
            commit = commit.parent


@dataclass
class PullRequest:
    """What is said of a pull request. Its commits are under its ref."""

    title: str
    base: str
    status: str
    created: float = field(default_factory=time.time)


class Repo:
    """Callers hold the lock of the `HubState` to change a repo; reading needs none."""

    def __init__(self, repo_id: str, *, private: bool, gated: bool) -> None:
        self.id = repo_id
        self.private = private
        self.gated = gated
        self.refs: dict[str, Commit] = {}
        self.commits: dict[str, Commit] = {}
        self.pull_requests: dict[int, PullRequest] = {}
        # Sizes by sha256 of the blobs uploaded to this repo, committed or not.
        self.blobs: dict[str, int] = {}
        root = Folder({".gitattributes": GitFile.regular(DEFAULT_GITATTRIBUTES.encode())})
        self.land(HEADS + "main", Commit(root, None, "initial commit"))

    def at(self, revision: str) -> Commit:
        """Look up a commit id, a branch, a tag, a full ref or an abbreviated commit id."""
        commit = (
            self.commits.get(revision)
            or self.refs.get(HEADS + revision)
            or self.refs.get(TAGS + revision)
            or self.refs.get(revision)
        )
        if commit is None and len(revision) >= 5:
            commit = next(
                (c for c in self.commits.copy().values() if c.sha.startswith(revision)), None
            )
        if commit is None:
            raise Refusal(404, f"Invalid rev id: {revision}", "RevisionNotFound")
        return commit

    def movable_ref(self, revision: str) -> str:
        """Return the full ref of a branch or pull request; tags and ids take no commits."""
        ref = revision if revision.startswith((HEADS, PULLS)) else HEADS + revision
        if ref not in self.refs:
            raise Refusal(404, f"Invalid branch: {revision}", "RevisionNotFound")
        return ref

    def named(self, prefix: str) -> dict[str, Commit]:
        """Return the refs under `prefix`, by their short names."""
        return {
            ref.removeprefix(prefix): commit
            for ref, commit in self.refs.copy().items()
            if ref.startswith(prefix)
        }

    def land(self, ref: str, commit: Commit) -> None:
        self.commits[commit.sha] = commit
        self.refs[ref] = commit

    def open_pull_request(self, request: PullRequest, head: Commit) -> int:
        number = max(map(int, self.named(PULLS)), default=0) + 1
        self.pull_requests[number] = request
        self.land(f"{PULLS}{number}", head)
        return number

    def squash(self, ref: str, title: str) -> None:
        """Replace a branch's history with one commit, and forget what no ref reaches."""
        self.land(ref, Commit(self.refs[ref].root, None, title))
        self.commits = {c.sha: c for head in self.refs.values() for c in head.history()}

    def drop_uncommitted(self) -> None:
        committed = set()
        seen = {commit.root for commit in self.commits.values()}
        pending = list(seen)
        while pending:
            for node in pending.pop().entries.values():
                if isinstance(node, GitFile):
                    committed.add(node.sha256)
                elif node not in seen:
                    seen.add(node)
                    pending.append(node)
        self.blobs = {sha256: size for sha256, size in self.blobs.items() if sha256 in committed}
