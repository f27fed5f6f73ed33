"""Which repo on which Hub, and as whom."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from huggingface_hub import constants

from hubzarr._common.text import without_secrets
from hubzarr.errors import HubError, StaleIndexError, UsageError

Token = str | bool | None

_NAME = r"[A-Za-z0-9_](?:[\w.-]{0,94}[A-Za-z0-9_])?"
_HF_URL = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?/?(.*)")


class NoSuchRepoError(HubError):
    pass


class NoSuchRevisionError(HubError):
    pass


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")


def is_repo_id(text: str) -> bool:
    shaped = re.fullmatch(f"{_NAME}/{_NAME}", text, re.ASCII)
    return bool(shaped) and not re.search(r"--|\.\.|\.git$", text)


def split_url(url: str) -> tuple[str, str | None, str]:
    """The repo, revision and path in ``hf://datasets/org/repo@revision/path``."""
    if not (match := _HF_URL.fullmatch(url)):
        kind = "Storage Buckets are" if url.startswith("hf://buckets/") else "This kind of URL is"
        raise UsageError(
            f"{kind} not supported: {without_secrets(url)}. Use a dataset repo, "
            "hf://datasets/ORG/REPO."
        )
    return match[1], unquote(match[2]) if match[2] else None, match[3].strip("/")


@dataclass(frozen=True)
class Address:
    repo_id: str
    token: Token = field(
        default=None, repr=False
    )  # None: the one that this machine is logged in with
    endpoint: str = field(default_factory=_endpoint)

    def __post_init__(self) -> None:
        if not isinstance(self.repo_id, str) or not is_repo_id(self.repo_id):
            raise UsageError(
                f"{without_secrets(self.repo_id)!r} is not a repo id. Give ORG/REPO, made of "
                "letters, digits, '-', '_' and '.'."
            )

    @property
    def url(self) -> str:
        return f"{self.endpoint}/datasets/{self.repo_id}"

    def resolve_url(self, revision: str, path: str) -> str:
        return f"{self.url}/resolve/{quote(revision, safe='')}/{quote(path)}"

    def secret(self) -> str | None:
        if isinstance(self.token, str):
            return self.token.strip()
        if self.token is False or (self.token is None and constants.HF_HUB_DISABLE_IMPLICIT_TOKEN):
            return None
        from huggingface_hub import get_token

        return get_token()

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
                f"The dataset {self.repo_id} was not found: it does not exist, or it is private "
                "and no valid token for it was given. Check the name, then log in with "
                "`hf auth login` or pass token=."
            )
        return None

    def lost_commit(self, commit: str) -> StaleIndexError:
        return StaleIndexError(
            f"The commit {commit[:12]} of {self.repo_id}, which the index describes, is gone. "
            f"Load it again, and if that fails run `hubzarr index {self.repo_id}`."
        )
