"""Open a pull request once, although each request for one makes another."""

from hubzarr._common.progress import log
from hubzarr.errors import HubError
from hubzarr.storage.hub.address import RejectedError, UnansweredError
from hubzarr.storage.hub.client import Client
from hubzarr.storage.repo import MovedError


class PullRequest:
    """The pull request of one command."""

    def __init__(self, client: Client, title: str) -> None:
        self._client, self._title = client, title
        self._older = self._namesakes()
        self._is_draft = False
        self.number: int | None = None

    def _namesakes(self) -> dict[int, str]:
        """The status of each pull request that has this title."""
        client = self._client

        def ask() -> dict[int, str]:
            found = client.api.get_repo_discussions(**client.repo, discussion_type="pull_request")
            return {each.num: each.status for each in found if each.title == self._title.strip()}

        try:
            return client.call(f"list the pull requests of {client.address.repo_id}", ask)
        except RejectedError:
            return {}

    def recover(self) -> bool:
        """Whether a request that went unanswered has opened it after all."""
        found = self._namesakes()
        if new := found.keys() - self._older.keys():
            self.number = min(new)
            self._is_draft = found[self.number] == "draft"
        return bool(new)

    def open_empty(self) -> None:
        """Open it as a draft against main. Where that is not offered, a commit has to open it."""
        client = self._client
        try:
            opened = client.call(
                f"open a pull request in {client.address.repo_id}",
                lambda: client.api.create_pull_request(**client.repo, title=self._title),
                attempts=1,
            )
        except UnansweredError as error:
            raise MovedError(str(error)) from None
        except RejectedError as error:
            if error.status != 404:
                raise
        else:
            self.number, self._is_draft = opened.num, opened.status == "draft"

    def publish(self) -> None:
        """A draft cannot be merged."""
        client, number = self._client, self.number
        if number is None or not self._is_draft:
            return
        try:
            client.call(
                "publish it",
                lambda: client.api.change_discussion_status(
                    **client.repo, discussion_num=number, new_status="open"
                ),
            )
        except HubError as error:
            log.warning("The pull request is complete, but may still be a draft. %s", error)
