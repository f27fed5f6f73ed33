"""Write to a repo on the Hub."""

import re
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hubzarr._common.progress import wait
from hubzarr.errors import HubError, warn
from hubzarr.storage.attributes import ATTRIBUTES_FILE, with_rules
from hubzarr.storage.changes import Change, Put
from hubzarr.storage.disk_cache import DiskCache
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.address import (
    Address,
    NoSuchRepoError,
    NoSuchRevisionError,
    RejectedError,
    UnansweredError,
)
from hubzarr.storage.hub.hosted import HostedRepo
from hubzarr.storage.hub.links import Resolver
from hubzarr.storage.hub.tree import HubTree, client_of
from hubzarr.storage.repo import MovedError, retried
from hubzarr.storage.retries import Retries
from hubzarr.storage.scratch import temporary_folder
from hubzarr.storage.tree import MemoryTree, Tree

if TYPE_CHECKING:
    from hubzarr.storage.hub.client import Client
    from hubzarr.storage.hub.pull_requests import PullRequest

_STAGING = "hubzarr-staging-"
COMMITS_PER_HOUR = 120  # the Hub's least known allowance is 128
_CHECKS = 3


class HubRepo(HostedRepo):
    """One branch of a dataset repo. What needs the Hub's client imports it late, as it is slow."""

    atomic = True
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
        cache: DiskCache | None = None,
    ) -> None:
        """With ``create``, a missing repo or branch counts as empty, and ``prepare`` makes it."""
        self.address, self.revision = address, revision or "main"
        self._cache = cache
        self.label, self.url = address.label, address.url
        self.uri = f"hf://datasets/{address.repo_id}"
        self.scratch = scratch or temporary_folder()
        self._creates, self._private = create and _can_name_a_branch(self.revision), private
        self._opens_pr = create_pr and not self.revision.startswith("refs/pr/")
        self._commit_times: deque[float] = deque(maxlen=COMMITS_PER_HOUR)
        self._pull_request: PullRequest | None = None
        self._failed_checks = Retries(_CHECKS)
        self._repo_missing = self._branch_missing = self._repo_seen = False
        self._may_stage = True
        # What this command has left in the repo.
        self._created = False
        self._staging: str | None = None

    @property
    def _client(self) -> "Client":
        return client_of(self.address)

    def tree(self) -> Tree:
        return HubTree(Resolver(self.address), self.revision, cache=self._cache)

    def cached_tree(self, patient: bool) -> Tree:
        from hubzarr.storage.hub.cached_tree import CachedTree

        return CachedTree(Resolver(self.address), self.revision, patient=patient)

    def has_commit(self, commit: str) -> bool:
        try:
            return bool(self._client.head(commit))
        except NoSuchRevisionError:
            return False

    def require_valid_card(self, readme: bytes) -> None:
        from hubzarr.storage.hub import operations

        operations.require_valid_card(self._client, readme)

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
            # An expired token hides a repo, and taking that for empty would drop its other stores.
            if self._repo_seen or not self._creates:
                raise
            self._repo_missing = True
            return MemoryTree({}), None
        self._repo_seen = True
        if self._private and private is False:
            raise self.address.is_public()
        return self.tree().at(commit), commit

    def prepare(self, paths: Sequence[str]) -> None:
        def add_rules() -> None:
            tree, version = self.look()
            if self._branch_missing:
                self._create_branch(self.revision)
            # The Hub classes files by the rules that are in the repo already.
            if paths and (rules := with_rules(tree.get(ATTRIBUTES_FILE) or b"", paths)):
                message = self.title if self._opens_pr else "Keep Zarr shards out of git"
                self._extend([Put.of(ATTRIBUTES_FILE, rules)], version, message)

        if self._repo_missing:
            self._create_repo()
        retried(add_rules)
        self._prepared = True

    def _create_repo(self) -> None:
        client, private = self._client, self._private or None
        client.create(lambda: client.api.create_repo(**client.repo, private=private, exist_ok=True))
        self._created = self._repo_seen = True

    def _create_branch(self, branch: str, start: str | None = None) -> None:
        client = self._client
        client.call(
            f"create the branch {branch} of {self.label}",
            lambda: client.api.create_branch(
                **client.repo, branch=branch, revision=start, exist_ok=True
            ),
        )

    def deliver(self, files: Sequence[tuple[File, Path]], run: str) -> list[Put]:
        from hubzarr.storage.hub import operations

        return operations.deliver(self._client, self.revision, self._opens_pr, files)

    def commit(self, changes: Sequence[Change], parent: str | None, message: str) -> str:
        before = self.commits
        try:
            return self._extend(changes, parent, message)
        except UnansweredError:  # not even whether it landed is known
            self._publishing = True
            raise
        finally:
            self._publishing |= self.commits > before

    def _extend(self, changes: Sequence[Change], parent: str | None, message: str) -> str:
        """Commit to the branch, or to the pull request, which is opened if need be."""
        if self._opens_pr:
            self._open_pull_request(message)
        commit = self._commit(self.revision, changes, parent, message, self._opens_pr)
        self._confirm(commit, changes)
        return commit

    def _open_pull_request(self, title: str) -> None:
        from hubzarr.storage.hub.pull_requests import PullRequest

        if self._pull_request is None:
            self._pull_request = PullRequest(self._client, title)
        elif self._pull_request.recover():
            self.commits += self.revision != "main"  # there, it was a commit that opened it
            self._move_to(self._pull_request.number)
            raise MovedError(f"The Hub was slow to open {self.url}. Run the same command again.")
        if self.revision == "main":  # against another branch, only a commit can open one
            self._pull_request.open_empty()
            self._move_to(self._pull_request.number)

    def _move_to(self, pull_request: int | None) -> None:
        if pull_request is not None:
            self.revision, self._opens_pr = f"refs/pr/{pull_request}", False
            self.url = f"{self.address.url}/discussions/{pull_request}"

    def _commit(
        self,
        revision: str,
        changes: Sequence[Change],
        parent: str | None,
        message: str,
        as_pr: bool = False,
    ) -> str:
        from hubzarr.storage.hub import operations

        if len(self._commit_times) == self._commit_times.maxlen:
            seconds = self._commit_times[0] + 3600 - time.monotonic()
            wait(max(seconds, 0), "This hour's commits are used up")
        self._commit_times.append(time.monotonic())
        client = self._client
        try:
            info = operations.commit(client, revision, as_pr, changes, parent, message)
        except UnansweredError as error:
            self.commit_size.shrink(changes)
            head = client.head(revision)[0]
            if head != parent and not operations.unapplied(client, head, changes):
                self.commits += 1
                if parent is None:  # then it does not matter what else has landed since
                    return head
            raise MovedError(str(error)) from None
        except RejectedError as error:
            if error.status == 413 and self.commit_size.shrink(changes):
                raise MovedError(str(error)) from None
            raise
        self.commits += 1
        self.commit_size.succeeded()
        if as_pr:
            self._move_to(info.pr_num)
        return str(info.oid)

    def _confirm(self, commit: str, changes: Sequence[Change]) -> None:
        """A shard that silently failed to land would read as fill values, so it is sent again."""
        from hubzarr.storage.hub import operations

        if missing := operations.unapplied(self._client, commit, changes):
            error = operations.left_out(self.label, missing[0])
            raise MovedError(str(error)) if self._failed_checks.again() else error

    def finish(self) -> None:
        if self._pull_request is not None:
            self._pull_request.publish()

    def _left(self) -> str:
        if self._pull_request is not None and not self._opens_pr:
            state = f"The pull request {self.url} is unfinished: close it, as a new run opens one."
        elif self._publishing:
            state = self._half_published()
        elif self._created:
            state = f"Nothing is published: {self.label} was created with only {ATTRIBUTES_FILE}."
        elif self._prepared or self._staging:
            state = f"Nothing is published: {self.label} holds the same data as before."
        else:
            return ""
        if self._staging:
            state += f" The shards sent so far are kept on the branch {self._staging}."
        return state

    def staged(self, name: str) -> Mapping[str, Put]:
        if self._repo_missing:
            return {}
        try:
            commit = self._client.head(_STAGING + name)[0]
        except NoSuchRevisionError:
            return {}
        self._staging = _STAGING + name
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
        self._staging = branch
        staged: list[Put] = []

        def put_aside() -> None:
            for batch in self.commit_size.cut(files[len(staged) :]):
                # Repeating this commit is harmless, so it needs no parent.
                commit = self._commit(branch, batch, None, "Put shards aside")
                self._confirm(commit, batch)
                staged.extend(put.landed(commit) for put in batch if isinstance(put, Put))

        retried(put_aside, lambda: len(staged))
        return staged

    def unstage(self, name: str) -> None:
        if not self._staging:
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
