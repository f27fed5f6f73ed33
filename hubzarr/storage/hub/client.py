"""The Hub's API, through its own client, with the retries and messages that the client lacks."""

import contextlib
import json
import logging
import re
from collections.abc import Callable, Sequence
from concurrent.futures import wait as wait_for
from functools import partial
from typing import Any, TypeVar

from huggingface_hub import HfApi, RepoFile
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status, httpx

from hubzarr._common.batching import batches
from hubzarr._common.text import without_secrets
from hubzarr._common.threads import spawn, waiting
from hubzarr._common.version import VERSION
from hubzarr.errors import HubError
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.address import Address, NoSuchRepoError, RejectedError, UnansweredError
from hubzarr.storage.retries import Retries, asked_wait

T = TypeVar("T")

DEADLINE_SECONDS = 120.0  # the client itself never times out
_LISTING_SECONDS = 1800.0
_ATTEMPTS = 5
_PATHS_PER_REQUEST = 500  # the Hub takes 1,000 form fields, and not all of them are paths
_XET_REFUSAL = re.compile(r"client error \((\d{3})[^)]*\), domain: (\S+)")
_ADVICE = {
    r"storage (limit|space)|\bquota\b": "Free some storage, or raise the account's limit. Deleted "
    "files count until the history of their repo is squashed, but finish any upload first: "
    "squashing loses what it replaces.",
    "too many files|file limit|number of files": "Pass a lower --max-files, or use another repo.",
}


class _NoSignedLinks(logging.Filter):
    """The Hub's client logs the URLs that it uploads to, and a signed link is a credential."""

    def filter(self, record: logging.LogRecord) -> bool:
        if "?" in (message := record.getMessage()):
            record.msg, record.args = without_secrets(message), ()
        return True


for _name in ("httpx", "httpx2", "huggingface_hub.utils._http"):
    logging.getLogger(_name).addFilter(_NoSignedLinks())


class Client:
    """The API of one repo."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.repo: dict[str, Any] = {"repo_id": address.repo_id, "repo_type": "dataset"}

    @property
    def api(self) -> HfApi:
        """With the token of this moment: a login or a CI token is renewed while we run."""
        return HfApi(endpoint=self.address.endpoint, **self._identity())

    def _identity(self) -> dict[str, Any]:
        token = self.address.secret() or False
        return {"token": token, "library_name": "hubzarr", "library_version": VERSION}

    def request(self, method: str, url: str, body: object = None) -> None:
        """Ask the Hub something for which its client has no public call."""
        headers = build_hf_headers(**self._identity())
        hf_raise_for_status(
            get_session().request(method, url, json=body, headers=headers, timeout=DEADLINE_SECONDS)
        )

    @waiting()
    def call(
        self,
        doing: str,
        function: Callable[[], T],
        *,
        revision: str | None = None,
        attempts: int = _ATTEMPTS,
        extra_seconds: float = 0,
    ) -> T:
        """Run one call of the client, waiting out rate limits and retrying failures."""
        retries, renewals = Retries(attempts, pace=2), Retries(_ATTEMPTS)
        while True:
            secret = self.address.secret()
            try:
                future = spawn(waiting()(function))
                if wait_for([future], DEADLINE_SECONDS + extra_seconds).not_done:
                    raise TimeoutError("no answer in time")
                return future.result()
            except OfflineModeIsEnabled:
                raise UnansweredError(f"Cannot {doing}: HF_HUB_OFFLINE is set. Unset it.") from None
            except json.JSONDecodeError:  # the client has taken a gateway's error page for JSON
                http, cause = None, "the Hub sent an error page"
            except (OSError, RuntimeError, httpx.HTTPError) as error:
                http = self._http_error(error)
                cause = without_secrets(_reason(http) if http else error).strip()
            if http is None or _is_passing(http.response.status_code):
                if retries.again():
                    continue
                advice = "Wait a little" if http else "Check your connection"
                raise UnansweredError(
                    f"Cannot {doing}: {cause}. {advice}, then run the same command again."
                )
            if http.response.status_code == 429:
                seconds = asked_wait(http.response.headers, cause) or None
                if retries.wait_out(seconds, "The Hub's"):
                    continue
            elif (self.address.secret() != secret or self._link_expired(http)) and renewals.again():
                continue
            raise self._rejection(doing, http, cause, revision)

    def _http_error(self, error: BaseException) -> HfHubHTTPError | None:
        """The reply behind a failure. Uploads and downloads wrap it in errors of their own."""
        found: BaseException | None = error
        while found is not None and not isinstance(found, HfHubHTTPError):
            found = found.__cause__
        if found is not None or not (refusal := _XET_REFUSAL.search(str(error))):
            return found
        # Xet reports only a status and a URL, so the Hub has to be asked again for its reason.
        status, url = int(refusal[1]), refusal[2]
        if not self._on_hub(url):
            reply = httpx.Response(status, request=httpx.Request("GET", url))
            reason = "from its Xet storage, which gives no reason; the quota may be used up"
            return HfHubHTTPError(reason, response=reply, server_message=reason)
        with contextlib.suppress(httpx.RequestError):
            try:
                self.request("GET", url)
            except HfHubHTTPError as answer:
                return answer
        return None

    def _on_hub(self, url: object) -> bool:
        return str(url).startswith(f"{self.address.endpoint}/")

    def _link_expired(self, error: HfHubHTTPError) -> bool:
        """Whether storage refused a link or a token that the next attempt gets afresh."""
        return error.response.status_code in (401, 403) and not self._on_hub(error.response.url)

    def _rejection(
        self, doing: str, error: HfHubHTTPError, cause: str, revision: str | None
    ) -> HubError:
        status, code = error.response.status_code, error.response.headers.get("X-Error-Code")
        if status == 401 and code is None and self.address.secret():
            return NoSuchRepoError(
                f"Cannot {doing}: the Hub does not accept the token ({cause}). It may have "
                "expired: log in again with `hf auth login`, or pass another."
            )
        advice = next((text for sign, text in _ADVICE.items() if re.search(sign, cause, re.I)), "")
        if (code or not advice) and (refusal := self.address.refusal(status, code, revision)):
            return refusal
        if status == 403 and not advice:
            advice = "If the token is read-only, log in with a write token (`hf auth login`)."
            if self.address.kind == "dataset":
                advice += " If the repo is someone else's, pass --create-pr."
        message = f"Cannot {doing}: the Hub answered {status} ({cause}). {advice}"
        return RejectedError(message.strip(), status)

    def create(self, function: Callable[[], object]) -> None:
        try:
            self.call(f"create {self.address.repo_id}", function)
        except NoSuchRepoError:
            raise HubError(
                f"Cannot create {self.address.repo_id}: the Hub does not accept the token. Log in "
                "again with `hf auth login`."
            ) from None

    def list_all(self, function: Callable[[], T], commit: str | None = None) -> T:
        doing = f"list {self.address.label}"
        return self.call(doing, function, revision=commit, extra_seconds=_LISTING_SECONDS)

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
        entries = self.list_all(
            lambda: _files(
                self.api.list_repo_tree(
                    **self.repo, path_in_repo=folder or None, revision=commit, recursive=True
                )
            ),
            commit,
        )
        return dict(sorted(entries.items()))

    def look_up(self, commit: str, paths: Sequence[str]) -> dict[str, File]:
        """Those of the paths that are files."""

        def ask(some: list[str]) -> dict[str, File]:
            return _files(self.api.get_paths_info(**self.repo, paths=some, revision=commit))

        doing, found = f"look up files in {self.address.repo_id}", dict[str, File]()
        for some in batches(((path, 1) for path in paths), _PATHS_PER_REQUEST):
            found |= self.call(doing, partial(ask, some), revision=commit)
        return found


def _is_passing(status: int) -> bool:
    return status == 408 or (status >= 500 and status != 507)  # 507: the storage is full


def _reason(error: HfHubHTTPError) -> str:
    """Why a server refused, in its own words if it has any."""
    if failures := getattr(error, "failures", None):  # the operations of a bucket's batch
        return f"{failures[0].get('path')}: {failures[0].get('error')}"
    with contextlib.suppress(ValueError, LookupError, TypeError, httpx.StreamError):
        return error.server_message or str(error.response.json()["message"])  # as LFS puts it
    return f"{error.response.status_code} {error.response.reason_phrase}"


def _files(entries: Any) -> dict[str, File]:
    return {
        entry.path: File(entry.path, entry.size, entry.lfs.sha256)
        if entry.lfs
        else File(entry.path, entry.size, None, entry.blob_id)
        for entry in entries
        if isinstance(entry, RepoFile)
    }
