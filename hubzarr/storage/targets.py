"""The one parser of what users name: paths, repo ids, URLs and globs."""

import os
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from hubzarr._common.text import without_secrets
from hubzarr.errors import DataError, UsageError
from hubzarr.storage import urls
from hubzarr.storage.folder import tree as folder
from hubzarr.storage.folder.repo import FolderRepo
from hubzarr.storage.hub import tree as hub
from hubzarr.storage.hub.address import Address, Token, is_repo_id
from hubzarr.storage.hub.repo import HubRepo
from hubzarr.storage.repo import Repo, Target
from hubzarr.storage.tree import Place
from hubzarr.storage.web import WebTree

Kind = Literal["folder", "hub", "web", "fsspec"]


class _Parsed(NamedTuple):
    """A target, taken apart."""

    kind: Kind
    root: str  # a path, a repo id or a URL
    revision: str | None = None
    path: str = ""  # within a repo


def _parse(text: str, bare: Kind = "folder") -> _Parsed:
    """``bare`` is what a text with no scheme is taken for."""
    if text.startswith("hf://"):
        return _parse_hf(text)
    if text.startswith("file://"):
        return _Parsed("folder", os.path.expanduser(unquote(text.removeprefix("file://"))))
    if "://" in text:
        return _Parsed("web" if text.startswith(("http://", "https://")) else "fsspec", text)
    return _Parsed(bare, os.path.expanduser(text))


def _parse_hf(text: str) -> _Parsed:
    from huggingface_hub import parse_hf_uri  # slow to import

    try:
        uri = parse_hf_uri(text)
    except ValueError as error:
        raise UsageError(without_secrets(f"{error} Give hf://datasets/ORG/REPO.")) from None
    if uri.type != "dataset":
        kind = "Storage Buckets are" if uri.type == "bucket" else "This kind of URL is"
        raise UsageError(
            f"{kind} not supported: {without_secrets(text)}. Use a dataset repo, "
            "hf://datasets/ORG/REPO."
        )
    return _Parsed("hub", uri.id, uri.revision, uri.path_in_repo.strip("/"))


def open_repo(
    target: Target,
    revision: str | None = None,
    token: Token = None,
    *,
    create: Literal["folder", "hub"] | None = None,
    private: bool = False,
    create_pr: bool = False,
    scratch: Target | None = None,
) -> Repo:
    """A folder if there is one of that name, else a repo on the Hub.

    With ``create`` it is of that kind whatever the disk holds, and need not exist yet.
    """
    if not isinstance(target, str | os.PathLike):
        raise UsageError(f"The target must be a folder or ORG/REPO, not {type(target).__name__}.")
    text = os.fspath(target)
    kind, root, in_url, path = _parse(text, create or "folder")
    if kind == "folder" and create is None and not os.path.isdir(root):
        if os.path.isfile(root):
            raise UsageError(
                f"{root} is a file. Give the folder that holds it, or run "
                f"`hubzarr pack {root} DIR`."
            )
        kind = "hub" if isinstance(target, str) and is_repo_id(text) else "fsspec"
    if kind not in ((create,) if create else ("folder", "hub")):
        wanted = {
            "folder": "no folder",
            "hub": "not a repo id",
            None: "neither a folder nor a repo id",
        }
        form = "" if create == "folder" else " of the form ORG/REPO"
        raise UsageError(f"{without_secrets(text)!r} is {wanted[create]}{form}.")
    if kind == "folder":
        if revision is not None:
            raise UsageError(
                f"{root} is a folder, which has no revision {revision!r}. Leave it out."
            )
        if create_pr:
            raise UsageError(f"{root} is a folder, so there can be no pull request.")
        return FolderRepo(root)
    if path:
        way = "" if create else f", and choose stores with data_files={path!r}"
        raise UsageError(f"Give the repo, {root}{way}.")
    return HubRepo(
        Address(root, token),
        revision or in_url,
        create=bool(create),
        private=private,
        create_pr=create_pr,
        scratch=None if scratch is None else os.path.abspath(os.path.expanduser(scratch)),
    )


def open_places(source: object, token: Token = None) -> list[Place]:
    """What a path, a glob, a URL or a zarr object names."""
    if not isinstance(source, str | os.PathLike):
        from hubzarr.storage import zarr_objects

        return [zarr_objects.place(source)]
    kind, root, revision, path = _parse(os.fspath(source))
    if kind == "hub":
        return hub.places(Address(root, token), revision, path)
    if kind == "web":
        if urlsplit(root).path.lower().endswith((".zip", ".json")):
            return [open_file(root)]
        return [Place(WebTree(root), "", without_secrets(root).rstrip("/"), None)]
    return urls.places(root) if kind == "fsspec" else folder.places(root)


def open_file(target: str) -> Place:
    """One file, by its exact path or URL."""
    if target.startswith(("http://", "https://")):
        tree = WebTree(target)
        place = Place(tree, "", without_secrets(target), tree.size(""))
    else:
        place = urls.places(target, match=False)[0] if "://" in target else folder.place(target)
    if place.size is None:
        raise DataError(
            f"There is no file at {without_secrets(target)}. Check the path, or restore it."
        )
    return place
