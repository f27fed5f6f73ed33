"""Turn changes into the operations of the Hub's client, and send their contents ahead."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationCopy, CommitOperationDelete
from huggingface_hub.utils import disable_progress_bars

from hubzarr import limits
from hubzarr.errors import HubError
from hubzarr.storage.changes import Change, Delete, Put
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.address import Address
from hubzarr.storage.hub.client import Client

Operation = CommitOperationAdd | CommitOperationCopy | CommitOperationDelete

_NO_IGNORES = "# hubzarr names each file that it uploads\n"
_SLOWEST_LINK = 20_000  # bytes a second; a transfer slower than this has stalled


def operation(change: Change) -> Operation:
    if isinstance(change, Delete):
        return CommitOperationDelete(change.path, is_folder=False)
    if change.delivered is not None:
        delivered: CommitOperationAdd = change.delivered
        return delivered
    if change.data is not None:
        return CommitOperationAdd(change.path, change.data)
    return CommitOperationCopy(change.path, change.path, src_revision=change.found_at)


def preupload(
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
        sum(each.upload_info.size for each in additions if not _is_stored(each)) / _SLOWEST_LINK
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


@dataclass(frozen=True)
class HubSink:
    scratch: str
    address: Address
    revision: str
    as_pr: bool

    def deliver(self, files: Sequence[tuple[File, Path]], run: str) -> list[Put]:
        additions = [CommitOperationAdd(file.path, location) for file, location in files]
        for (file, _), addition in zip(files, additions, strict=True):
            addition.upload_info.sha256 = bytes.fromhex(str(file.sha256))  # saves a second pass
        additions = preupload(Client(self.address), self.revision, self.as_pr, additions)
        puts = []
        for (file, location), addition in zip(files, additions, strict=True):
            if _is_stored(addition):
                puts.append(Put(file, delivered=addition))
            elif file.size <= limits.GIT_FILE_BYTES:  # the Hub wants it in the commit itself
                puts.append(Put(file, location.read_bytes()))
            else:
                raise left_out(self.address.repo_id, file.path)
        return puts
