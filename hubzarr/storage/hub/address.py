"""Which repo on which Hub, and as whom."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self
from urllib.parse import quote

from huggingface_hub import constants

from hubzarr._common.text import without_secrets
from hubzarr.errors import HubError, StaleIndexError, UsageError

Token = str | bool | None

_NAME = r"[A-Za-z0-9_](?:[\w.-]{0,94}[A-Za-z0-9_])?"


class NoSuchRepoError(HubError):
    """The repo is missing or private."""


class NoSuchRevisionError(HubError):
    """The repo has no such branch, tag or commit."""


class UnansweredError(HubError):
    """The Hub failed or fell silent, so the request may or may not have taken effect."""


class RejectedError(HubError):
    """The Hub refused the request, and would do so again."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")


def is_repo_id(text: str) -> bool:
    shaped = re.fullmatch(f"{_NAME}/{_NAME}", text, re.ASCII)
    return bool(shaped) and not re.search(r"--|\.\.|\.git$", text)


@dataclass(frozen=True)
class Address:
    """A dataset repo on one Hub, and the token for it."""

    repo_id: str
    token: Token = field(default=None, repr=False)  # None: this machine's
    endpoint: str = field(default_factory=_endpoint)
    kind: ClassVar[str] = "dataset"

    def __post_init__(self) -> None:
        if not isinstance(self.repo_id, str) or not is_repo_id(self.repo_id):
            raise UsageError(
                f"{without_secrets(self.repo_id)!r} is not a repo id. Give ORG/REPO, made of "
                "letters, digits, '-', '_' and '.'."
            )

    @property
    def label(self) -> str:
        return self.repo_id

    @property
    def url(self) -> str:
        return f"{self.endpoint}/{self.kind}s/{self.repo_id}"

    @property
    def api_url(self) -> str:
        return f"{self.endpoint}/api/{self.kind}s/{self.repo_id}"

    def resolve_url(self, revision: str, path: str) -> str:
        return f"{self.url}/resolve/{quote(revision, safe='')}/{quote(path)}"

    def secret(self) -> str | None:
        if isinstance(self.token, str):
            return self.token.strip()
        if self.token is False or (self.token is None and constants.HF_HUB_DISABLE_IMPLICIT_TOKEN):
            return None
        from huggingface_hub import get_token

        return get_token()

    def portable(self) -> Self:
        """With the token of this moment, for other machines, which may have no login."""
        return replace(self, token=self.secret() or False)

    def require_token(self) -> None:
        if not self.secret():
            raise UsageError(
                f"Writing to {self.label} needs a token, and there is none. Run `hf auth login`, "
                "or set HF_TOKEN to a token with write access."
            )

    def is_public(self) -> UsageError:
        return UsageError(
            f"{self.repo_id} exists and is public, but --private was given. Make it private in "
            "its settings first, or leave the flag out."
        )

    def refusal(self, status: int, code: str | None, revision: str | None) -> HubError | None:
        """The error for a reply that concerns the whole repo, not one file."""
        if code == "GatedRepo":
            return HubError(
                f"{self.repo_id} is gated. Ask for access at {self.url}, then log in with "
                "`hf auth login` or pass token=."
            )
        if status == 402 or code == "EgressLimitReached":
            return HubError(
                f"The Hub stopped serving {self.repo_id}: this account has used up its egress "
                "limit, a download allowance for 30 days (402). Wait for it to renew, or upgrade "
                "the plan. streaming=False downloads each file only once."
            )
        if code == "RevisionNotFound":
            return NoSuchRevisionError(
                f"{self.repo_id} has no revision {revision!r}. Give a branch, tag or commit."
            )
        if code == "RepoNotFound" or status == 401:
            return NoSuchRepoError(
                f"The {self.kind} {self.repo_id} was not found: it does not exist, or it is "
                "private and no valid token for it was given. Check the name, then log in with "
                "`hf auth login` or pass token=."
            )
        return None

    def lost_commit(self, commit: str) -> StaleIndexError:
        return StaleIndexError(
            f"The commit {commit[:12]} of {self.repo_id}, which the index describes, is gone. "
            f"Load it again, and if that fails run `hubzarr index {self.repo_id}`."
        )
