"""Open a target for writing."""

from hubzarr.errors import UsageError
from hubzarr.indexing.snapshot import HubRepo, Target, open_repo
from hubzarr.storage.folder.repo import FolderDestination
from hubzarr.storage.hub.address import Token
from hubzarr.storage.repo import Destination


def open_destination(
    target: Target, revision: str | None, token: Token, create_pr: bool, *, writing: bool = True
) -> Destination:
    """An existing folder or repo."""
    repo = open_repo(target, revision, token)
    if not isinstance(repo, HubRepo):
        if create_pr:
            raise UsageError(f"{repo.label} is a folder, so there can be no pull request.")
        return FolderDestination(repo.label)
    from hubzarr.storage.hub.repo import HubDestination

    repo.pinned()  # fails if there is no such repo or revision
    destination = HubDestination(repo.address, repo.revision, create_pr=create_pr)
    if writing:
        destination.require_token()
    return destination
