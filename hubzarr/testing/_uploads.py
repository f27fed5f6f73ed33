"""The write path: preupload, LFS transfer and commit."""

import json
from base64 import b64decode
from math import inf
from typing import Any

from hubzarr.testing._card import card_errors
from hubzarr.testing._http import Exchange, Refusal, Reply, json_reply
from hubzarr.testing._repo import HEADS, PULLS, Commit, PullRequest, Repo
from hubzarr.testing._rules import is_ignored, is_lfs
from hubzarr.testing._state import Call, HubState
from hubzarr.testing._tree import Folder, GitFile, NextRoot

_MAX_OPERATIONS = 1000
_MAX_FOLDER_ENTRIES = 10_000
_MAX_REGULAR_SIZE = 10 << 20
_UPLOAD_LINK_LIFETIME = 24 * 3600


def preupload(call: Call) -> Reply:
    payload = call.exchange.json()
    root = call.repo.at(call.name).root
    gitattributes = call.state.gitattributes(root)
    gitignore = payload.get("gitIgnore", root.text(".gitignore"))
    answers = []
    for file in payload["files"]:
        path = file["path"]
        lfs = is_lfs(path, file["size"], b64decode(file["sample"]), gitattributes)
        answer = {
            "path": path,
            "uploadMode": "lfs" if lfs else "regular",
            "shouldIgnore": is_ignored(path, gitignore),
        }
        if isinstance(stored := root.find(path), GitFile):
            answer["oid"] = stored.sha256 or stored.oid
        answers.append(answer)
    return json_reply({"files": answers})


def lfs_batch(call: Call) -> Reply:
    payload = call.exchange.json()
    if payload["operation"] != "upload":
        raise Refusal(400, "LocalHub serves LFS downloads through resolve only")
    new = (item["size"] for item in payload["objects"] if item["oid"] not in call.repo.blobs)
    call.state.require_storage(call.repo, sum(new))
    answers = []
    for item in payload["objects"]:
        answer = {"oid": item["oid"], "size": item["size"]}
        if item["oid"] not in call.repo.blobs:
            path = f"/upload/{call.repo.id}/{item['oid']}"
            href = call.state.cdn + call.state.uploads.sign(path, _UPLOAD_LINK_LIFETIME)
            answer["actions"] = {"upload": {"href": href}}
        answers.append(answer)
    return json_reply({"transfer": "basic", "objects": answers})


def lfs_put(state: HubState, exchange: Exchange) -> Reply:
    state.uploads.check(exchange)
    _, namespace, name, sha256 = exchange.segments
    _, size = state.blobs.write(exchange.blocks, sha256)
    with state.lock:
        # `drop_uncommitted` may have run since the write.
        if state.blobs.path(sha256).exists():
            state.repos[f"{namespace}/{name}"].blobs[sha256] = size
    return Reply(200, {"ETag": f'"{sha256}"'})


def commit(call: Call) -> Reply:
    state, repo = call.state, call.repo
    lines = [json.loads(line) for line in call.exchange.body().splitlines() if line]
    if not lines or lines[0]["key"] != "header" or not lines[0]["value"].get("summary"):
        raise Refusal(400, "A commit starts with a header that has a summary")
    header, operations = lines[0]["value"], lines[1:]
    if len(operations) > _MAX_OPERATIONS:
        raise Refusal(
            413, f"The commit has {len(operations)} operations, the limit is {_MAX_OPERATIONS}"
        )
    slow = len(operations) > state.allowances.timely_operations
    if slow and not state.allowances.lands_late:
        raise Refusal(504, "Gateway Time-out")
    opens_pr = call.exchange.flag("create_pr")
    expected = header.get("parentCommit")

    with state.lock:
        ref = repo.movable_ref(call.name)
        parent = repo.refs[ref]
        if opens_pr:
            parent = repo.at(expected or ref)
        elif expected and not parent.sha.startswith(expected.lower()):
            raise Refusal(412, "A commit has happened since. Please refresh and try again.")
        if state.xet:
            wanted = {line["value"]["oid"] for line in operations if line["key"] == "lfsFile"}
            repo.blobs.update(state.xet.collect(repo.id, wanted - repo.blobs.keys()))
        draft = NextRoot(parent.root)
        for line in operations:
            _apply(repo, draft, line["key"], line["value"])
        if draft.widest_folder() > _MAX_FOLDER_ENTRIES:
            raise Refusal(
                400,
                "Your push was rejected because it contains too many files per directory. "
                f"Each directory can only contain up to {_MAX_FOLDER_ENTRIES} files.",
            )
        most = state.allowances.repo_files
        if most < inf and len(draft.root.files()) > most:
            raise Refusal(
                400,
                "Your push was rejected because it contains too many files. Your git repo would "
                f"be over the limit of {most} files.",
            )
        landed = Commit(draft.root, parent, header["summary"], header.get("description") or "")
        if opens_pr:
            request = PullRequest(landed.title, ref, "open")
            ref = f"{PULLS}{repo.open_pull_request(request, landed)}"
        else:
            repo.land(ref, landed)

    # Outside the lock, so that the callback can commit too.
    if on_commit := state.controls.on_commit:
        try:
            on_commit(repo.id, ref.removeprefix(HEADS), landed.sha)
        except Exception as error:
            raise RuntimeError("on_commit failed") from error
    if slow:
        raise Refusal(504, "Gateway Time-out")
    url = f"{state.endpoint}/datasets/{repo.id}"
    answer = {"commitOid": landed.sha, "commitUrl": f"{url}/commit/{landed.sha}"}
    if opens_pr:
        answer["pullRequestUrl"] = f"{url}/discussions/{ref.removeprefix(PULLS)}"
    return json_reply(answer)


def _apply(repo: Repo, draft: NextRoot, operation: str, value: dict[str, Any]) -> None:
    path = value["path"]
    if operation == "file":
        draft.add(path, _regular_file(path, value))
    elif operation == "lfsFile":
        size = repo.blobs.get(value["oid"])
        # A copy states no size.
        if size is None or value.get("size") not in (None, size):
            raise Refusal(
                400,
                "Your push was rejected because an LFS pointer pointed to a file that does not "
                f"exist. Offending file: {path}",
            )
        draft.add(path, GitFile.pointer(value["oid"], size))
    elif operation in ("deletedFile", "deletedFolder"):
        kind, path = (GitFile, path) if operation == "deletedFile" else (Folder, path.rstrip("/"))
        if not path or not isinstance(draft.root.find(path), kind):
            message = f"A {kind.__name__.lower()} with the name {path} does not exist"
            raise Refusal(404, message, "EntryNotFound")
        draft.remove(path)
    else:
        raise Refusal(400, f"Unknown operation: {operation}")


def _regular_file(path: str, value: dict[str, Any]) -> GitFile:
    text = value["content"]
    content = b64decode(text) if value.get("encoding") == "base64" else text.encode()
    if len(content) > _MAX_REGULAR_SIZE:
        raise Refusal(
            400,
            "Your push was rejected because it contains files larger than 10 MiB. "
            f"Offending file: {path}",
        )
    if path == "README.md" and (errors := card_errors(content.decode(errors="replace"))):
        raise Refusal(400, f"Invalid metadata in README.md: {errors[0]}")
    return GitFile.regular(content)
