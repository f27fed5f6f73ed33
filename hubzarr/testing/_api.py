"""Routes for accounts, repos, refs and listings."""

import time
from collections.abc import Sequence
from typing import Any, TypeVar
from urllib.parse import parse_qs, quote

from hubzarr.testing._card import card_errors
from hubzarr.testing._http import Exchange, Refusal, Reply, json_reply
from hubzarr.testing._repo import HEADS, PULLS, TAGS
from hubzarr.testing._state import USER, Call, HubState
from hubzarr.testing._tree import Folder, GitFile

# The Hub's pages hold 1,000 entries. Shorter ones catch a client that reads only the first.
_TREE_PAGE = 250
_DETAILED_PAGE = 50
_MAX_FIELDS = 1000

_T = TypeVar("_T")


def whoami(state: HubState, exchange: Exchange) -> Reply:
    role = state.role(exchange)
    if role is None:
        raise Refusal(401, "Invalid username or password.")
    auth = {"type": "access_token", "accessToken": {"displayName": "local", "role": role}}
    return json_reply({"type": "user", "name": USER, "orgs": [], "auth": auth})


def create_repo(state: HubState, exchange: Exchange) -> Reply:
    state.require_writer(exchange)
    payload = exchange.json()
    if payload.get("type") != "dataset":
        raise Refusal(400, "LocalHub holds only dataset repositories")
    repo_id = f"{payload.get('organization') or USER}/{payload['name']}"
    url = f"{state.endpoint}/datasets/{repo_id}"
    with state.lock:
        if repo_id in state.repos:
            return json_reply({"error": "You already created this dataset repo", "url": url}, 409)
        private = payload.get("visibility") == "private" or bool(payload.get("private"))
        state.create_repo(repo_id, private=private)
    return json_reply({"url": url})


def validate_yaml(state: HubState, exchange: Exchange) -> Reply:
    errors = [{"message": message} for message in card_errors(exchange.json()["content"])]
    return json_reply({"errors": errors, "warnings": []}, 400 if errors else 200)


def repo_info(call: Call) -> Reply:
    repo, commit = call.repo, call.repo.at(call.name)
    info: dict[str, Any] = {
        "id": repo.id,
        "author": repo.id.partition("/")[0],
        "sha": commit.sha,
        "lastModified": timestamp(commit.created),
        "private": repo.private,
        "gated": "manual" if repo.gated else False,
    }
    # `expand` asks for the named fields only, which spares listing a large repo.
    if not call.exchange.param("expand") or "siblings" in call.exchange.target.partition("?")[2]:
        detailed = call.exchange.flag("blobs")
        info["siblings"] = [
            {"rfilename": path, **(_blob_details(file) if detailed else {})}
            for path, file in commit.root.files().items()
        ]
    return json_reply(info)


def auth_check(call: Call) -> Reply:
    if call.args == ["write"]:
        call.state.require_writer(call.exchange)
    return json_reply({})


def tree(call: Call) -> Reply:
    revision, *names = call.args
    commit, path = call.repo.at(revision), "/".join(names).strip("/")
    folder = commit.root.find(path)
    if not isinstance(folder, Folder):
        raise Refusal(404, f"{path} does not exist on {revision}", "EntryNotFound")
    recursive, expand = call.exchange.flag("recursive"), call.exchange.flag("expand")
    # Later pages name the commit, so that a listing is not torn when its branch moves.
    route = f"tree/{commit.sha}/{quote(path, safe='')}?recursive={recursive}&expand={expand}&"
    listing = folder.descendants if recursive else folder.children
    page, headers = _page(call, listing, _DETAILED_PAGE if expand else _TREE_PAGE, route)
    prefix = f"{path}/" if path else ""
    return json_reply([_entry(call, prefix + name, node) for name, node in page], 200, headers)


def paths_info(call: Call) -> Reply:
    root = call.repo.at(call.name).root
    if call.exchange.headers.get("content-type", "").startswith("application/json"):
        paths = call.exchange.json()["paths"]
        fields = len(paths)
    else:
        form = parse_qs(call.exchange.body().decode())
        paths, fields = form.get("paths", []), sum(map(len, form.values()))
    if fields > _MAX_FIELDS:
        raise Refusal(413, "too many parameters")
    found = ((path, root.find(path)) for path in paths)
    return json_reply([_entry(call, path, node) for path, node in found if node])


def commits(call: Call) -> Reply:
    head = call.repo.at(call.name)
    page, headers = _page(call, list(head.history()), _DETAILED_PAGE, f"commits/{head.sha}?")
    entries = [
        {
            "id": commit.sha,
            "title": commit.title,
            "message": commit.message,
            "date": timestamp(commit.created),
            "authors": [{"user": USER}],
        }
        for commit in page
    ]
    return json_reply(entries, 200, headers)


def refs(call: Call) -> Reply:
    def under(prefix: str) -> list[dict[str, str]]:
        return [
            {"name": name, "ref": prefix + name, "targetCommit": commit.sha}
            for name, commit in call.repo.named(prefix).items()
        ]

    return json_reply(
        {
            "branches": under(HEADS),
            "tags": under(TAGS),
            "pullRequests": under(PULLS),
            "converts": [],
        }
    )


def create_branch(call: Call) -> Reply:
    return _create_ref(call, HEADS + call.name, call.exchange.json().get("startingPoint", "main"))


def create_tag(call: Call) -> Reply:
    return _create_ref(call, TAGS + call.exchange.json()["tag"], call.name)


def delete_branch(call: Call) -> Reply:
    if call.name == "main":
        raise Refusal(403, "Cannot delete the main branch")
    return _delete_ref(call, HEADS + call.name)


def delete_tag(call: Call) -> Reply:
    return _delete_ref(call, TAGS + call.name)


def super_squash(call: Call) -> Reply:
    title = call.exchange.json().get("message", "Super-squash")
    with call.state.lock:
        call.repo.squash(call.repo.movable_ref(call.name), title)
    return json_reply({})


def xet_read_token(call: Call) -> Reply:
    if call.state.xet is None:
        raise Refusal(404, "Xet is off; use LocalHub(xet=True)")
    files = call.repo.at(call.name).root.files().values()
    return xet_token(call.state.xet.download_url(file.sha256 for file in files if file.sha256))


def xet_write_token(call: Call) -> Reply:
    if call.state.xet is None:
        raise Refusal(404, "Xet is off; use LocalHub(xet=True)")
    call.state.require_storage(call.repo)
    return xet_token(call.state.xet.upload_url(call.repo.id))


def xet_token(url: str) -> Reply:
    expires = int(time.time()) + 24 * 3600
    headers = {
        "X-Xet-Cas-Url": url,
        "X-Xet-Access-Token": "local",
        "X-Xet-Token-Expiration": str(expires),
    }
    return json_reply({"casUrl": url, "accessToken": "local", "exp": expires}, 200, headers)


def _create_ref(call: Call, ref: str, revision: str) -> Reply:
    with call.state.lock:
        if ref in call.repo.refs:
            raise Refusal(409, f"Reference already exists: {ref}")
        call.repo.land(ref, call.repo.at(revision))
    return json_reply({})


def _delete_ref(call: Call, ref: str) -> Reply:
    with call.state.lock:
        if call.repo.refs.pop(ref, None) is None:
            raise Refusal(404, f"Invalid rev id: {call.name}", "RevisionNotFound")
    return json_reply({})


def _page(
    call: Call, items: Sequence[_T], size: int, route: str
) -> tuple[Sequence[_T], dict[str, str]]:
    start = int(call.exchange.param("cursor", "0"))
    stop = start + size
    url = f"{call.state.endpoint}/api/datasets/{call.repo.id}/{route}cursor={stop}"
    return items[start:stop], {"Link": f'<{url}>; rel="next"'} if stop < len(items) else {}


def _entry(call: Call, path: str, node: GitFile | Folder) -> dict[str, Any]:
    if isinstance(node, Folder):
        return {"type": "directory", "path": path, "oid": node.oid, "size": 0}
    entry: dict[str, Any] = {"type": "file", "path": path, "oid": node.oid, "size": node.size}
    if node.sha256:
        entry["lfs"] = {"oid": node.sha256, "size": node.size, "pointerSize": len(node.content)}
    if xet_hash := call.state.xet_hash(node):
        entry["xetHash"] = xet_hash
    return entry


def _blob_details(file: GitFile) -> dict[str, Any]:
    details: dict[str, Any] = {"blobId": file.oid, "size": file.size}
    if file.sha256:
        details["lfs"] = {
            "sha256": file.sha256,
            "size": file.size,
            "pointerSize": len(file.content),
        }
    return details


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(seconds))
