"""Publish to a repo on the Hub."""

import re
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationCopy

from hubzarr._common.progress import wait
from hubzarr.errors import DataError, HubError, UsageError, warn
from hubzarr.indexing.snapshot import HubRepo, ListedSurvey
from hubzarr.storage.blobs import MemoryFiles
from hubzarr.storage.changes import Change, Put, in_commits
from hubzarr.storage.hub.address import Address, NoSuchRepoError, NoSuchRevisionError
from hubzarr.storage.hub.client import Client, RejectedError, UnansweredError
from hubzarr.storage.hub.operations import HubSink, left_out, operation, preupload
from hubzarr.storage.repo import (
    ATTRIBUTES_FILE,
    BlobsLostError,
    Destination,
    MovedError,
    Sink,
    State,
    retried,
)

COMMITS_PER_HOUR = 120  # the Hub's least known allowance is 128


class HubDestination(Destination):
    atomic = True
    revision: str
    workers = 3  # so that shards are packed while others are being sent

    def __init__(
        self,
        address: Address,
        revision: str | None,
        *,
        private: bool = False,
        create_pr: bool = False,
    ) -> None:
        self.address, self.revision = address, revision or "main"
        self.label = self.repo_id = address.repo_id
        self.url = address.url
        self._private = private
        self._opens_pr = create_pr and not self.revision.startswith("refs/pr/")
        self._client = Client(address)
        self._commit_times: deque[float] = deque(maxlen=COMMITS_PER_HOUR)
        self._repo_missing = self._branch_missing = self._has_staging = False
        self._may_stage = True

    def require_token(self) -> None:
        if not self.address.secret():
            raise UsageError(
                f"Writing to {self.repo_id} needs a token, and there is none. Run `hf auth login`, "
                "or set HF_TOKEN to a token with write access."
            )

    def look(self) -> State:
        self._repo_missing = self._branch_missing = False
        try:
            try:
                commit, private = self._client.head(self.revision)
            except NoSuchRevisionError:
                if self.revision == "main" or not _can_name_a_branch(self.revision):
                    raise
                self._branch_missing = True
                commit, private = self._client.head("main")
        except NoSuchRepoError:
            if not _can_name_a_branch(self.revision):
                raise
            self._repo_missing = True
            return self._empty_state()
        if self._private and private is False:
            raise UsageError(
                f"{self.repo_id} exists and is public, but --private was given. Make it private in "
                "its settings first, or leave the flag out."
            )
        repo = HubRepo(self.address, self.revision, commit)
        return State(repo, repo.survey(), commit)

    def look_if_reachable(self, notes: list[str]) -> State:
        try:
            return self.look()
        except UnansweredError:
            notes.append(
                f"The Hub cannot be reached, so this plan takes {self.repo_id} to be empty."
            )
            return self._empty_state()

    def _empty_state(self) -> State:
        return State(HubRepo(self.address, self.revision), ListedSurvey(MemoryFiles({}), {}), None)

    def prepare(self, paths: Sequence[str]) -> None:
        def add_rules() -> None:
            state = self.look()
            if self._branch_missing:
                self._create_branch(self.revision)
            # The Hub classes files by the rules that are in the repo already.
            if paths and (rules := state.attributes_for(paths)):
                message = "Keep Zarr shards out of git"
                self.commit([Put.of(ATTRIBUTES_FILE, rules)], state.version, message)

        if self._repo_missing:
            self._create_repo()
        retried(add_rules)

    def _create_repo(self) -> None:
        client, private = self._client, self._private or None
        try:
            client.call(
                f"create {self.repo_id}",
                lambda: client.api.create_repo(**client.repo, private=private, exist_ok=True),
            )
        except NoSuchRepoError:
            raise HubError(
                f"Cannot create {self.repo_id}: the Hub does not accept the token. Log in again "
                "with `hf auth login`."
            ) from None

    def _create_branch(self, branch: str, start: str | None = None) -> None:
        client = self._client
        client.call(
            f"create the branch {branch} of {self.repo_id}",
            lambda: client.api.create_branch(
                **client.repo, branch=branch, revision=start, exist_ok=True
            ),
        )

    def sink(self, scratch_dir: str | None) -> Sink:
        # Other machines may send files, and need not be logged in.
        address = replace(self.address, token=self.address.secret())
        return HubSink(scratch_dir or tempfile.gettempdir(), address, self.revision, self._opens_pr)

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
    ) -> CommitInfo:
        self._await_allowance()
        client, operations = self._client, [operation(change) for change in changes]
        try:
            additions = [each for each in operations if isinstance(each, CommitOperationAdd)]
            operations = [each for each in operations if not isinstance(each, CommitOperationAdd)]
            operations += preupload(client, revision, as_pr, additions)
            # The client may find that copies change nothing, and then never checks the parent.
            only_copies = all(isinstance(each, CommitOperationCopy) for each in operations)
            if parent and only_copies and client.head(revision)[0] != parent:
                raise self._moved()
            self._commit_times.append(time.monotonic())
            info: CommitInfo = client.call(
                f"commit to {self.repo_id}",
                lambda: client.api.create_commit(
                    **client.repo,
                    operations=operations,
                    commit_message=message,
                    revision=revision,
                    parent_commit=parent,
                    create_pr=as_pr,
                ),
                revision=revision,
                attempts=1,  # it may have landed, which only a fresh look can tell
            )
        except UnansweredError as error:
            raise MovedError(str(error)) from None
        except RejectedError as error:
            if error.status in (409, 412):
                raise self._moved() from None
            if error.status in (400, 422) and re.search("pointer|lfs", str(error), re.IGNORECASE):
                raise BlobsLostError(str(error)) from None
            raise
        except ValueError as error:
            raise DataError(
                f"The Hub refuses README.md of {self.repo_id}. Mend its YAML. {error}"
            ) from None
        self.commits += 1
        self._confirm(info.oid, changes)
        return info

    def _await_allowance(self) -> None:
        if len(self._commit_times) == self._commit_times.maxlen:
            seconds = self._commit_times[0] + 3600 - time.monotonic()
            wait(max(seconds, 0), "This hour's commits are used up")

    def _moved(self) -> MovedError:
        return MovedError(f"{self.repo_id} keeps changing under this command. Try again later.")

    def _confirm(self, commit: str, changes: Sequence[Change]) -> None:
        """A shard that silently failed to land would read as fill values."""
        files = [change.file for change in changes if isinstance(change, Put)]
        found = self._client.look_up(commit, [file.path for file in files]) if files else {}
        for file in files:
            if file.path not in found or found[file.path].matches(file) is False:
                raise left_out(self.repo_id, file.path)

    def _branch(self, name: str) -> str:
        return f"hubzarr-staging-{name}"

    def staged(self, name: str) -> Mapping[str, Put]:
        if self._repo_missing:
            return {}
        try:
            commit = self._client.head(self._branch(name))[0]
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
        branch = self._branch(name)
        try:
            self._create_branch(branch, self.revision)
        except RejectedError:
            self._may_stage = False
            warn(
                f"Cannot keep a staging branch in {self.repo_id}, "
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
        client, branch = self._client, self._branch(name)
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
