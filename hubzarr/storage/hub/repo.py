"""Write to a repo on the Hub."""

import copy
import re
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hubzarr._common.progress import wait
from hubzarr.errors import HubError, UsageError, warn
from hubzarr.storage.attributes import ATTRIBUTES_FILE, with_rules
from hubzarr.storage.changes import Change, Put, in_commits
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.address import Address, NoSuchRepoError, NoSuchRevisionError, RejectedError
from hubzarr.storage.hub.links import Resolver
from hubzarr.storage.hub.tree import HubTree, client_of
from hubzarr.storage.repo import Repo, retried
from hubzarr.storage.tree import MemoryTree, Tree

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

    from hubzarr.storage.hub.client import Client

_STAGING = "hubzarr-staging-"
COMMITS_PER_HOUR = 120  # the Hub's least known allowance is 128


class HubRepo(Repo):
    """One branch of a dataset repo. What needs the Hub's client imports it late, as it is slow."""

    remote = versioned = atomic = True
    workers = 3  # so that shards are packed while others are being sent
    revision: str

    def __init__(
        self,
        address: Address,
        revision: str | None,
        *,
        create: bool = False,
        private: bool = False,
        create_pr: bool = False,
        scratch: str | None = None,
    ) -> None:
        """With ``create``, a missing repo or branch counts as empty, and ``prepare`` makes it."""
        self.address, self.revision = address, revision or "main"
        self.label, self.url = address.repo_id, address.url
        self.scratch = scratch or tempfile.gettempdir()
        self._creates, self._private = create and _can_name_a_branch(self.revision), private
        self._opens_pr = create_pr and not self.revision.startswith("refs/pr/")
        self._commit_times: deque[float] = deque(maxlen=COMMITS_PER_HOUR)
        self._repo_missing = self._branch_missing = self._has_staging = False
        self._may_stage = True

    @property
    def _client(self) -> "Client":
        return client_of(self.address)

    def tree(self) -> Tree:
        return HubTree(Resolver(self.address), self.revision)

    def cached_tree(self, patient: bool) -> Tree:
        from hubzarr.storage.hub.cache import CachedTree

        return CachedTree(Resolver(self.address), self.revision, patient=patient)

    def has_commit(self, commit: str) -> bool:
        try:
            return bool(self._client.head(commit))
        except NoSuchRevisionError:
            return False

    def require_write_access(self) -> None:
        if not self.address.secret():
            raise UsageError(
                f"Writing to {self.label} needs a token, and there is none. Run `hf auth login`, "
                "or set HF_TOKEN to a token with write access."
            )

    def look(self) -> tuple[Tree, str | None]:
        self._repo_missing = self._branch_missing = False
        try:
            try:
                commit, private = self._client.head(self.revision)
            except NoSuchRevisionError:
                if self.revision == "main" or not self._creates:
                    raise
                self._branch_missing = True
                commit, private = self._client.head("main")
        except NoSuchRepoError:
            if not self._creates:
                raise
            self._repo_missing = True
            return MemoryTree({}), None
        if self._private and private is False:
            raise UsageError(
                f"{self.label} exists and is public, but --private was given. Make it private in "
                "its settings first, or leave the flag out."
            )
        return self.tree().at(commit), commit

    def prepare(self, paths: Sequence[str]) -> None:
        def add_rules() -> None:
            tree, version = self.look()
            if self._branch_missing:
                self._create_branch(self.revision)
            # The Hub classes files by the rules that are in the repo already.
            if paths and (rules := with_rules(tree.get(ATTRIBUTES_FILE) or b"", paths)):
                self.commit(
                    [Put.of(ATTRIBUTES_FILE, rules)], version, "Keep Zarr shards out of git"
                )

        if self._repo_missing:
            self._create_repo()
        retried(add_rules)

    def _create_repo(self) -> None:
        client, private = self._client, self._private or None
        try:
            client.call(
                f"create {self.label}",
                lambda: client.api.create_repo(**client.repo, private=private, exist_ok=True),
            )
        except NoSuchRepoError:
            raise HubError(
                f"Cannot create {self.label}: the Hub does not accept the token. Log in again "
                "with `hf auth login`."
            ) from None

    def _create_branch(self, branch: str, start: str | None = None) -> None:
        client = self._client
        client.call(
            f"create the branch {branch} of {self.label}",
            lambda: client.api.create_branch(
                **client.repo, branch=branch, revision=start, exist_ok=True
            ),
        )

    def portable(self) -> Repo:
        repo = copy.copy(self)
        repo.address = replace(self.address, token=self.address.secret())  # they may have no login
        return repo

    def deliver(self, files: Sequence[tuple[File, Path]], run: str) -> list[Put]:
        from hubzarr.storage.hub import operations

        return operations.deliver(self._client, self.revision, self._opens_pr, files)

    def commit(self, changes: Sequence[Change], parent: str | None, message: str) -> str:
        info = self._commit(self.revision, changes, parent, message, self._opens_pr)
        if self._opens_pr and info.pr_revision:
            self.revision, self.url, self._opens_pr = info.pr_revision, info.pr_url, False
        return str(info.oid)

    def _commit(
        self,
        revision: str,
        changes: Sequence[Change],
        parent: str | None,
        message: str,
        as_pr: bool = False,
    ) -> "CommitInfo":
        from hubzarr.storage.hub import operations

        if len(self._commit_times) == self._commit_times.maxlen:
            seconds = self._commit_times[0] + 3600 - time.monotonic()
            wait(max(seconds, 0), "This hour's commits are used up")
        self._commit_times.append(time.monotonic())
        info = operations.commit(self._client, revision, as_pr, changes, parent, message)
        self.commits += 1
        operations.confirm(self._client, info.oid, changes)
        return info

    def staged(self, name: str) -> Mapping[str, Put]:
        if self._repo_missing:
            return {}
        try:
            commit = self._client.head(_STAGING + name)[0]
        except NoSuchRevisionError:
            return {}
        self._has_staging = True
        return {
            path: Put(file, found_at=commit, in_git=not file.sha256)
            for path, file in self._client.listing(commit).items()
        }

    def stage(self, name: str, files: Sequence[Put]) -> list[Put]:
        if not files or not self._may_stage:
            return list(files)
        branch = _STAGING + name
        try:
            self._create_branch(branch, self.revision)
        except RejectedError:
            self._may_stage = False
            warn(
                f"Cannot keep a staging branch in {self.label}, "
                "so an interrupted run may send files again."
            )
            return list(files)
        self._has_staging = True
        staged = []
        for batch in in_commits(files):
            # Repeating this commit is harmless, so it needs no parent.
            commit = retried(partial(self._commit, branch, batch, None, "Put shards aside")).oid
            staged += [put.landed(commit) for put in batch if isinstance(put, Put)]
        return staged

    def unstage(self, name: str) -> None:
        if not self._has_staging:
            return
        client, branch = self._client, _STAGING + name
        try:
            client.call(
                f"delete the branch {branch}",
                lambda: client.api.delete_branch(**client.repo, branch=branch),
            )
        except NoSuchRevisionError:
            pass  # a twin of this upload was quicker
        except HubError as error:
            warn(f"The upload is complete, but its staging branch is left. {error}")


def _can_name_a_branch(revision: str) -> bool:
    return not re.fullmatch(r"refs/.*|[0-9a-f]{40,64}", revision)
