"""The Hub's API, through its own client, with the retries and messages that the client lacks."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait as wait_for
from typing import Any, TypeVar

from huggingface_hub import HfApi, RepoFile
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx

from hubzarr._common.text import without_secrets
from hubzarr._common.threads import spawn
from hubzarr._common.version import VERSION
from hubzarr.errors import HubError
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.address import Address, RejectedError, UnansweredError
from hubzarr.storage.retries import Retries, asked_wait

T = TypeVar("T")

DEADLINE_SECONDS = 120.0  # the client itself never times out
_LISTING_SECONDS = 1800.0
_ATTEMPTS = 5


def _http_error(error: BaseException | None) -> HfHubHTTPError | None:
    """The client wraps the failures of uploads and downloads in errors of its own."""
    while error is not None and not isinstance(error, HfHubHTTPError):
        error = error.__cause__
    return error


class Client:
    """The API of one repo."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.api = HfApi(
            endpoint=address.endpoint,
            token=address.secret() or False,
            library_name="hubzarr",
            library_version=VERSION,
        )
        self.repo: dict[str, Any] = {"repo_id": address.repo_id, "repo_type": "dataset"}

    def call(
        self,
        doing: str,
        function: Callable[[], T],
        *,
        revision: str | None = None,
        attempts: int = _ATTEMPTS,
        timed: bool = True,
        extra_seconds: float = 0,
    ) -> T:
        """Run one call of the client, waiting out rate limits and retrying failures."""
        retries = Retries(attempts, pace=2)
        while True:
            try:
                if not timed:
                    return function()
                future = spawn(function)
                if wait_for([future], DEADLINE_SECONDS + extra_seconds).not_done:
                    raise TimeoutError("no answer in time")
                return future.result()
            except OfflineModeIsEnabled:
                raise UnansweredError(f"Cannot {doing}: HF_HUB_OFFLINE is set. Unset it.") from None
            except (OSError, RuntimeError, httpx.HTTPError) as error:
                http = _http_error(error)
                status = http.response.status_code if http is not None else 0
                cause = without_secrets((http and http.server_message) or error).strip()
                if http is not None and status == 429:
                    seconds = asked_wait(http.response.headers, cause) or None
                    if retries.wait_out(seconds, "The Hub's"):
                        continue
                if http is not None and status < 500 and status != 408:
                    raise self._rejection(doing, http, cause, revision) from None
                if not retries.again():
                    raise UnansweredError(
                        f"Cannot {doing}: {cause}. Check your connection, then run the same "
                        "command again."
                    ) from None

    def _rejection(
        self, doing: str, error: HfHubHTTPError, cause: str, revision: str | None
    ) -> HubError:
        status, code = error.response.status_code, error.response.headers.get("X-Error-Code")
        if refusal := self.address.refusal(status, code, revision):
            return refusal
        if status == 403:
            return RejectedError(
                f"Cannot {doing}: the token has no write access there, or is read-only ({cause}). "
                "Log in with a write token (`hf auth login`), or pass --create-pr.",
                status,
            )
        return RejectedError(f"Cannot {doing}: the Hub answered {status} ({cause}).", status)

    def head(self, revision: str) -> tuple[str, bool | None]:
        """The commit that ``revision`` is at, and whether the repo is private, if the Hub says."""
        fields: Any = ["sha", "private"]  # without these, the reply lists every file
        try:
            info = self.call(
                f"look up {self.address.repo_id}",
                lambda: self.api.repo_info(**self.repo, revision=revision, expand=fields),
                revision=revision,
            )
        except RejectedError as error:
            if error.status != 404:
                raise
            code = "RepoNotFound" if revision == "main" else "RevisionNotFound"  # it gave neither
            raise self.address.refusal(404, code, revision) or error from None
        return str(info.sha), info.private

    def listing(self, commit: str, folder: str = "") -> dict[str, File]:
        entries = self.call(
            f"list {self.address.repo_id}",
            lambda: _files(
                self.api.list_repo_tree(
                    **self.repo, path_in_repo=folder or None, revision=commit, recursive=True
                )
            ),
            revision=commit,
            extra_seconds=_LISTING_SECONDS,
        )
        return dict(sorted(entries.items()))

    def look_up(self, commit: str, paths: Sequence[str]) -> dict[str, File]:
        """Those of at most 1,000 paths that are files."""
        return self.call(
            f"look up files in {self.address.repo_id}",
            lambda: _files(self.api.get_paths_info(**self.repo, paths=[*paths], revision=commit)),
            revision=commit,
        )


def _files(entries: Any) -> dict[str, File]:
    return {
        entry.path: File(entry.path, entry.size, entry.lfs.sha256)
        if entry.lfs
        else File(entry.path, entry.size, None, entry.blob_id)
        for entry in entries
        if isinstance(entry, RepoFile)
    }
