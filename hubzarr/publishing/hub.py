"""Publish to a repo on the Hub."""

import copy
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationCopy, CommitOperationDelete
from huggingface_hub.utils import disable_progress_bars

from hubzarr import limits, transport
from hubzarr.arrays.blobs import MemoryFiles
from hubzarr.errors import DataError, HubError, UsageError, warn
from hubzarr.hashes import File
from hubzarr.hub.address import Address, NoSuchRepoError, NoSuchRevisionError
from hubzarr.hub.client import Client, RejectedError, UnansweredError
from hubzarr.progress import wait
from hubzarr.publishing.changes import Change, Delete, Put, in_commits
from hubzarr.publishing.destination import (
    ATTRIBUTES_FILE,
    BlobsLostError,
    Destination,
    MovedError,
    Sink,
    State,
)
from hubzarr.repos.repo import HubRepo, ListedSurvey

COMMITS_PER_HOUR = 120  # the Hub's least known allowance is 128
_NO_IGNORES = "# hubzarr names each file that it uploads\n"


def _preupload(
    client: Client, revision: str, as_pr: bool, operations: list[CommitOperationAdd]
) -> None:
    with disable_progress_bars():
        client.call(
            f"upload to {client.address.repo_id}",
            lambda: client.api.preupload_lfs_files(
                **client.repo,
                additions=operations,
                revision=revision,
                create_pr=as_pr,
                gitignore_content=_NO_IGNORES,
            ),
            revision=revision,
            timed=False,
        )


def _ignored(client: Client, path: str) -> HubError:
    return HubError(
        f"The Hub left out {client.address.repo_id}/{path}. If the repo's .gitignore matches it, "
        "remove that rule; then run the same command again."
    )


@dataclass(frozen=True)
class _HubSink:
    scratch: str
    address: Address
    revision: str
    as_pr: bool

    def deliver(self, files: Sequence[tuple[File, Path]], run: str) -> list[Put]:
        client = Client(self.address)
        operations = [CommitOperationAdd(file.path, location) for file, location in files]
        for (file, _), operation in zip(files, operations, strict=True):
            operation.upload_info.sha256 = bytes.fromhex(str(file.sha256))  # saves a second pass
        _preupload(client, self.revision, self.as_pr, operations)
        puts = []
        for (file, location), operation in zip(files, operations, strict=True):
            if operation.path_or_fileobj == b"":  # the client's sign that the bytes are stored
                puts.append(Put(file, delivered=operation))
            elif file.size <= limits.GIT_FILE_BYTES:  # the Hub wants it in the commit itself
                puts.append(Put(file, location.read_bytes()))
            else:
                raise _ignored(client, file.path)
        return puts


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
        self._private, self._opens_pr = (
            private,
            create_pr and not self.revision.startswith("refs/pr/"),
        )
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
                if self.revision.startswith("refs/") or self.revision == "main":
                    raise
                self._branch_missing = True
                commit, private = self._client.head("main")
        except NoSuchRepoError:
            self._repo_missing = True
            return self._empty_state()
        if self._private and not private:
            raise UsageError(
                f"{self.repo_id} exists and is public, but --private was given. Make it private in "
                "its settings first, or leave the flag out."
            )
        repo = HubRepo(self.address, self.revision, commit)
        state = State(repo, repo.survey(), commit)
        self.wary |= ".gitignore" in state.survey.sizes
        return state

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
        client, api = self._client, self._client.api
        if self._repo_missing:
            try:
                client.call(
                    f"create {self.repo_id}",
                    lambda: api.create_repo(
                        **client.repo, private=self._private or None, exist_ok=True
                    ),
                )
            except NoSuchRepoError:
                raise HubError(
                    f"Cannot create {self.repo_id}: the Hub does not accept the token. Log in "
                    "again with `hf auth login`."
                ) from None
        for attempt in range(transport.ATTEMPTS):
            state = self.look()
            if self._branch_missing:
                self._create_branch(self.revision)
            # The Hub classes files by the rules that are in the repo already.
            if not paths or (rules := state.attributes_for(paths)) is None:
                return
            try:
                self.commit(
                    [Put.of(ATTRIBUTES_FILE, rules)], state.version, "Keep Zarr shards out of git"
                )
                return
            except MovedError:
                if attempt == transport.ATTEMPTS - 1:
                    raise
                time.sleep(transport.backoff(attempt))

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
        return _HubSink(
            scratch_dir or tempfile.gettempdir(), address, self.revision, self._opens_pr
        )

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
    ) -> Any:
        if len(self._commit_times) == COMMITS_PER_HOUR:
            wait(
                max(self._commit_times[0] + 3600 - time.monotonic(), 0),
                "This hour's commits are used up",
            )
        client, operations = self._client, [_operation(change) for change in changes]
        try:
            _preupload(
                client,
                revision,
                as_pr,
                [op for op in operations if isinstance(op, CommitOperationAdd)],
            )
            self._commit_times.append(time.monotonic())
            info = client.call(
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
                self.wary = True
                raise MovedError(
                    f"{self.repo_id} keeps changing under this command. Try again later."
                ) from None
            if error.status in (400, 422) and any(
                word in str(error).lower() for word in ("pointer", "lfs")
            ):
                raise BlobsLostError(str(error)) from None
            raise
        except ValueError as error:
            raise DataError(
                f"The Hub refuses README.md of {self.repo_id}. Mend its YAML. {error}"
            ) from None
        self.commits += 1
        if self.wary:
            self._confirm(info.oid, changes)
        return info

    def _confirm(self, commit: str, changes: Sequence[Change]) -> None:
        """The client silently drops files that are ignored, or that it once saw in place."""
        files = [change.file for change in changes if isinstance(change, Put)]
        found = self._client.look_up(commit, [file.path for file in files]) if files else {}
        for file in files:
            if file.path not in found or found[file.path].matches(file) is False:
                raise _ignored(self._client, file.path)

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
            for attempt in range(transport.ATTEMPTS):
                try:
                    commit = self._commit(branch, batch, None, "Put shards aside").oid
                    break
                except MovedError:
                    if attempt == transport.ATTEMPTS // 2:
                        raise
                    time.sleep(transport.backoff(2 * attempt))
            staged += [put.landed(commit) for put in batch if isinstance(put, Put)]
        return staged

    def unstage(self, name: str) -> None:
        if self._has_staging:
            client, branch = self._client, self._branch(name)
            try:
                client.call(
                    f"delete the branch {branch}",
                    lambda: client.api.delete_branch(**client.repo, branch=branch),
                )
            except NoSuchRevisionError:
                return  # a twin of this upload was quicker


def _operation(change: Change) -> Any:
    if isinstance(change, Delete):
        return CommitOperationDelete(change.path, is_folder=False)
    if change.delivered is not None:
        return copy.copy(change.delivered)  # the client marks an operation as spent
    if change.data is not None:
        return CommitOperationAdd(change.path, change.data)
    return CommitOperationCopy(change.path, change.path, src_revision=change.found_at)
