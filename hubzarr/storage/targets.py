"""The one parser of what users name: paths, repo ids, URLs and globs."""

import os
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

from hubzarr._common.paths import is_safe
from hubzarr._common.text import without_secrets
from hubzarr.errors import DataError, UsageError
from hubzarr.storage import urls, web
from hubzarr.storage.bucket import tree as bucket
from hubzarr.storage.bucket.remote import BucketAddress
from hubzarr.storage.bucket.repo import BucketRepo
from hubzarr.storage.disk_cache import DiskCache
from hubzarr.storage.folder import tree as folder
from hubzarr.storage.folder.lone_zip import LoneZipRepo
from hubzarr.storage.folder.repo import FolderRepo
from hubzarr.storage.hub import tree as hub
from hubzarr.storage.hub.address import Address, Token, is_repo_id
from hubzarr.storage.hub.repo import HubRepo
from hubzarr.storage.repo import Repo, Target
from hubzarr.storage.scratch import temporary_folder
from hubzarr.storage.tree import Place
from hubzarr.storage.web import WebTree

_WEB = ("http://", "https://")


def _local(text: str) -> str | None:
    """The path on this machine that a text stands for; None if it is a URL of elsewhere."""
    if text.startswith("file://"):
        return os.path.expanduser(unquote(text.removeprefix("file://")))
    return None if "://" in text else os.path.expanduser(text)


def _parse_hf(text: str, token: Token) -> tuple[Address, str | None, str]:
    """The repo or the whole bucket, the revision and the path in an ``hf://`` URL."""
    from huggingface_hub import parse_hf_uri  # slow to import

    forms = "hf://datasets/ORG/REPO or hf://buckets/ORG/NAME"
    try:
        uri = parse_hf_uri(text)
    except ValueError as error:
        raise UsageError(without_secrets(f"{error} Give {forms}.")) from None
    if uri.type not in ("dataset", "bucket"):
        raise UsageError(
            f"This kind of URL is not supported: {without_secrets(text)}. Use {forms}."
        )
    path = uri.path_in_repo.strip("/")
    if uri.type == "dataset":
        return Address(uri.id, token), uri.revision, path
    if path and not is_safe(path):
        raise UsageError(f"{without_secrets(text)} has '.' or '..' in its path. Spell it out.")
    return BucketAddress(uri.id, token), None, path


def _text(target: Target) -> str:
    if not isinstance(target, str | os.PathLike):
        raise UsageError(f"The target must be a folder or ORG/REPO, not {type(target).__name__}.")
    return os.fspath(target)


def open_repo(
    target: Target,
    revision: str | None = None,
    token: Token = None,
    create_pr: bool = False,
    cache: DiskCache | None = None,
) -> Repo:
    """A repo that exists: a folder or a zip if there is one of that name, else one on the Hub."""
    path = _local(text := _text(target))
    if path and os.path.isdir(path):
        if revision is not None:
            raise UsageError(
                f"{path} is a folder, which has no revision {revision!r}. Leave it out."
            )
        if create_pr:
            raise UsageError(f"{path} is a folder, so there can be no pull request.")
        return FolderRepo(path)
    if path and os.path.isfile(path):
        if path.lower().endswith(".zip"):
            return LoneZipRepo(path)
        raise UsageError(
            f"{path} is a file. Give the folder that holds it, or run `hubzarr pack {path} DIR`."
        )
    if not isinstance(target, str) or not (text.startswith("hf://") or is_repo_id(text)):
        raise UsageError(
            f"{without_secrets(text)!r} is neither a folder nor a repo id of the form ORG/REPO."
        )
    return hub_target(text, revision, token, create_pr=create_pr, cache=cache)


def folder_target(target: Target) -> str:
    """The path of a folder, which need not exist."""
    if (path := _local(_text(target))) is None:
        raise UsageError(f"{without_secrets(target)!r} is no folder.")
    return path


def hub_target(
    target: Target,
    revision: str | None,
    token: Token,
    *,
    create_pr: bool = False,
    scratch: str | None = None,
    **options: Any,
) -> Repo:
    """A repo or a bucket on the Hub. The ``options`` are those that the two share."""
    text, scratch = _text(target), scratch or temporary_folder()
    is_url = text.startswith("hf://")
    address, in_url, path = _parse_hf(text, token) if is_url else (Address(text, token), None, "")
    if isinstance(address, BucketAddress):
        if revision is not None or create_pr:
            flag = "--create-pr" if create_pr else "--revision"
            raise UsageError(
                f"{text} is a bucket, which has no revisions and no pull requests. Leave out "
                f"{flag}; to keep versions apart, give each its own prefix."
            )
        return BucketRepo(replace(address, prefix=path), scratch=scratch, **options)
    if path:
        raise UsageError(
            f"Give the repo, {address.repo_id}, and choose stores with data_files={path!r}."
        )
    return HubRepo(address, revision or in_url, create_pr=create_pr, scratch=scratch, **options)


def open_places(source: object, token: Token = None) -> list[Place]:
    """What a path, a glob, a URL or a zarr object names."""
    if not isinstance(source, str | os.PathLike):
        from hubzarr.storage import zarr_objects

        return [zarr_objects.place(source)]
    if (local := _local(text := os.fspath(source))) is not None:
        return folder.places(local)
    if text.startswith("hf://"):
        address, revision, path = _parse_hf(text, token)
        if isinstance(address, BucketAddress):
            return bucket.places(address, path)
        return hub.places(address, revision, path)
    if not text.startswith(_WEB):
        return urls.places(text)
    if matches := web.matches(text):
        return matches
    if urlsplit(text).path.lower().endswith((".zip", ".json")):
        return [open_file(text)]
    return [Place(WebTree(text), "", without_secrets(text).rstrip("/"), None)]


def open_file(target: str) -> Place:
    """One file, by its exact path or URL."""
    if target.startswith(_WEB):
        tree = WebTree(target)
        place = Place(tree, "", without_secrets(target), tree.size(""))
    else:
        place = urls.places(target, match=False)[0] if "://" in target else folder.place(target)
    if place.size is None:
        raise DataError(
            f"There is no file at {without_secrets(target)}. Check the path, or restore it."
        )
    return place
