"""What a dataset repo and a bucket have in common as places to write."""

import copy
from abc import abstractmethod

from hubzarr.storage.hub.address import Address
from hubzarr.storage.repo import Repo


class HostedRepo(Repo):
    """A place on the Hub."""

    remote = hashed = True
    workers = 3  # so that shards are packed while others are being sent
    address: Address
    _prepared = _publishing = False

    def require_write_access(self) -> None:
        self.address.require_token()

    def portable(self) -> Repo:
        repo = copy.copy(self)
        repo.address = self.address.portable()
        return repo

    def secret(self) -> str | None:
        return self.address.secret()

    def remains(self) -> str:
        left = self._left()
        return left and f"{left} Once the cause is mended, the same command goes on from there."

    @abstractmethod
    def _left(self) -> str:
        """What this command has left there, if anything."""

    def _half_published(self) -> str:
        return (
            f"The change to {self.label} may be unfinished. Meanwhile hubzarr reads a whole "
            "version, and other readers may not find the stores that change."
        )
