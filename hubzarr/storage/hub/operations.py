"""Turn changes into the operations of the Hub's client, send their contents and commit them."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import (
    CommitInfo,
    CommitOperationAdd,
    CommitOperationCopy,
    CommitOperationDelete,
)
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils import disable_progress_bars

from hubzarr import limits
from hubzarr.errors import DataError, HubError
from hubzarr.storage.changes import Change, Delete, Put
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.address import NoSuchRevisionError, RejectedError
from hubzarr.storage.hub.client import Client
from hubzarr.storage.repo import BlobsLostError, MovedError

Operation = CommitOperationAdd | CommitOperationCopy | CommitOperationDelete

_NO_IGNORES = "# hubzarr names each file that it uploads\n"


def _operation(change: Change) -> Operation:
    if isinstance(change, Delete):
        return CommitOperationDelete(change.path, is_folder=False)
    if change.delivered is not None:
        delivered: CommitOperationAdd = change.delivered
        return delivered
    if change.data is not None:
        return CommitOperationAdd(change.path, change.data)
    return CommitOperationCopy(change.path, change.path, src_revision=change.found_at)


def _preupload(
    client: Client, revision: str, as_pr: bool, additions: Sequence[CommitOperationAdd]
) -> list[CommitOperationAdd]:
    """Send the files that the Hub keeps out of git, and return operations ready for a commit."""

    def attempt() -> list[CommitOperationAdd]:
        own = [copy.copy(each) for each in additions]  # an attempt that timed out may still run
        client.api.preupload_lfs_files(
            **client.repo,
            additions=own,
            revision=revision,
            create_pr=as_pr,
            gitignore_content=_NO_IGNORES,
        )
        return own

    repo_id = client.address.repo_id
    seconds = (
        sum(each.upload_info.size for each in additions if not _is_stored(each))
        / limits.SLOWEST_LINK
    )
    try:
        with disable_progress_bars():
            ready = client.call(
                f"upload to {repo_id}", attempt, revision=revision, extra_seconds=seconds
            )
    except ValueError as error:  # how the client reports the refusal of single files
        raise HubError(f"Cannot upload to {repo_id}: {error}") from None
    # The client silently leaves out a file that is ignored, or that it once saw in place, and has
    # no public way to tell. Should these attributes go, the check after each commit still holds.
    for addition in ready:
        if getattr(addition, "_should_ignore", False):
            raise left_out(repo_id, addition.path_in_repo)
        addition._remote_oid = None
    return ready


def _is_stored(addition: CommitOperationAdd) -> bool:
    return addition.path_or_fileobj == b""  # the client lets go of what it has sent


def left_out(repo_id: str, path: str) -> HubError:
    return HubError(
        f"The Hub leaves out {repo_id}/{path}. If the repo's .gitignore matches it, remove that "
        "rule; then run the same command again."
    )


def deliver(
    client: Client, revision: str, as_pr: bool, files: Sequence[tuple[File, Path]]
) -> list[Put]:
    additions = [CommitOperationAdd(file.path, location) for file, location in files]
    for (file, _), addition in zip(files, additions, strict=True):
        addition.upload_info.sha256 = bytes.fromhex(str(file.sha256))  # saves a second pass
    additions = _preupload(client, revision, as_pr, additions)
    puts = []
    for (file, location), addition in zip(files, additions, strict=True):
        if _is_stored(addition):
            puts.append(Put(file, delivered=addition))
        elif file.size <= limits.GIT_FILE_BYTES:  # the Hub wants it in the commit itself
            puts.append(Put(file, location.read_bytes()))
        else:
            raise left_out(client.address.repo_id, file.path)
    return puts


def _bad_card(repo_id: str, reason: Exception) -> DataError:
    return DataError(f"The Hub refuses README.md of {repo_id}. Mend its YAML. {reason}")


def require_valid_card(client: Client, readme: bytes) -> None:
    url = f"{client.address.endpoint}/api/validate-yaml"
    body = {"content": readme.decode(), "repoType": "dataset"}
    try:
        client.call("validate the card", lambda: client.request("POST", url, body))
    except RejectedError as error:
        raise _bad_card(client.address.repo_id, error) if error.status == 400 else error from None


def commit(
    client: Client,
    revision: str,
    as_pr: bool,
    changes: Sequence[Change],
    parent: str | None,
    message: str,
) -> CommitInfo:
    """Send one commit, once. After an ``UnansweredError`` it may or may not have landed."""
    repo_id, operations = client.address.repo_id, [_operation(change) for change in changes]
    moved = MovedError(f"{repo_id} keeps changing under this command. Try again later.")
    additions = [each for each in operations if isinstance(each, CommitOperationAdd)]
    operations = [each for each in operations if not isinstance(each, CommitOperationAdd)]
    operations += _preupload(client, revision, as_pr, additions)
    try:
        # The client may find that copies change nothing, and then never checks the parent.
        only_copies = all(isinstance(each, CommitOperationCopy) for each in operations)
        if parent and only_copies and client.head(revision)[0] != parent:
            raise moved
        info: CommitInfo = client.call(
            f"commit to {repo_id}",
            lambda: client.api.create_commit(
                **client.repo,
                operations=operations,
                commit_message=message,
                revision=revision,
                parent_commit=parent,
                create_pr=as_pr,
            ),
            revision=revision,
            attempts=1,
        )
    except (EntryNotFoundError, NoSuchRevisionError):
        if not any(isinstance(each, CommitOperationCopy) for each in operations):
            raise
        raise BlobsLostError(
            f"Files that were to be copied are gone from the history of {repo_id}. Run the same "
            "command again."
        ) from None
    except RejectedError as error:
        if error.status in (409, 412):
            raise moved from None
        if error.status in (400, 422) and re.search("pointer|lfs", str(error), re.IGNORECASE):
            raise BlobsLostError(str(error)) from None
        raise
    except ValueError as error:
        raise _bad_card(repo_id, error) from None
    return info


def unapplied(client: Client, commit: str, changes: Sequence[Change]) -> list[str]:
    """The paths that are not, at ``commit``, as these changes would leave them."""
    try:
        found = client.look_up(commit, [change.path for change in changes])
    except HubError:  # a longer way to the same answer beats stopping between two commits
        found = client.listing(commit)

    def is_applied(change: Change) -> bool:
        if isinstance(change, Delete):
            return change.path not in found
        return change.path in found and found[change.path].matches(change.file) is not False

    return [change.path for change in changes if not is_applied(change)]
