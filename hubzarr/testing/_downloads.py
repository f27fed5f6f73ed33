"""The read path: resolve redirects to the CDN for large files and to the cache for git's own."""

import os
import re
from urllib.parse import quote

from hubzarr.testing._http import Exchange, FilePart, Refusal, Reply
from hubzarr.testing._state import Call, HubState
from hubzarr.testing._tree import GitFile

_RANGE = re.compile(r"bytes=(\d+)-(\d*)")


def resolve(call: Call) -> Reply:
    state, repo_id = call.state, call.repo.id
    sha, path, file = _find(call)
    headers = {
        "X-Repo-Commit": sha,
        "X-Linked-Etag": f'"{file.sha256 or file.oid}"',
        "Accept-Ranges": "bytes",
    }
    if file.sha256 is None:
        headers["Location"] = f"/api/resolve-cache/datasets/{repo_id}/{sha}/{quote(path)}"
        return Reply(307, headers)
    headers["X-Linked-Size"] = str(file.size)
    headers["Location"] = state.cdn + state.downloads.sign(
        f"/blobs/{file.sha256}/{path}",
        state.controls.link_lifetime,
        call.exchange.headers.get("range"),
    )
    if xet_hash := state.xet_hash(file):
        token_url = f"{state.endpoint}/api/datasets/{repo_id}/xet-read-token/{sha}"
        headers["X-Xet-Hash"] = xet_hash
        headers["Link"] = f'<{token_url}>; rel="xet-auth"'
    return Reply(302, headers)


def resolve_cache(call: Call, sabotage: str | None) -> Reply:
    sha, _, file = _find(call)
    reply, start, stop = _select(call.exchange, len(file.content), file.oid, sabotage)
    reply.headers["X-Repo-Commit"] = sha
    reply.body = file.content[start:stop]
    return reply


def cdn(state: HubState, exchange: Exchange, sabotage: str | None) -> Reply:
    state.downloads.check(exchange)
    sha256 = exchange.segments[1]
    try:
        if exchange.segments[0] == "buckets":
            _, owner, name, *path = exchange.segments
            sha256 = state.buckets[f"{owner}/{name}"].files["/".join(path)].sha256
        blob = state.blobs.open(sha256)
    except (FileNotFoundError, KeyError):
        raise Refusal(404, "No such object") from None
    etag = sha256[::-1]  # the CDN's own looks like a SHA-256, but is not the file's
    try:
        reply, start, stop = _select(exchange, os.fstat(blob.fileno()).st_size, etag, sabotage)
    except BaseException:
        blob.close()
        raise
    reply.body = FilePart(blob, start, stop - start)
    return reply


def _find(call: Call) -> tuple[str, str, GitFile]:
    revision, *names = call.args
    commit, path = call.repo.at(revision), "/".join(names)
    file = commit.root.find(path)
    if not isinstance(file, GitFile):
        raise Refusal(404, "Entry not found", "EntryNotFound", {"X-Repo-Commit": commit.sha})
    return commit.sha, path, file


def _select(
    exchange: Exchange, size: int, etag: str, sabotage: str | None
) -> tuple[Reply, int, int]:
    """Return a reply that lacks only its body, and the start and stop of that body."""
    headers = {
        "Content-Type": "application/octet-stream",
        "Accept-Ranges": "bytes",
        "ETag": f'"{etag}"',
    }
    wanted = exchange.headers.get("range")
    if wanted is None or sabotage == "ignore-range":
        return Reply(200, headers), 0, size
    # Suffix and multiple ranges are refused, since the Hub cannot be relied on for them.
    start = stop = 0
    if match := _RANGE.fullmatch(wanted):
        start, stop = int(match[1]), min(int(match[2] or size) + 1, size)
    if start >= stop:
        unsatisfied = {"Content-Range": f"bytes */{size}"}
        raise Refusal(416, f"Cannot serve the range {wanted}", headers=unsatisfied)
    if sabotage == "wrong-range":
        # Keep the length where the file has room, so that only Content-Range gives it away.
        shift = -1 if start else 1
        start, stop = min(start + shift, size - 1), min(stop + shift, size)
    headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    return Reply(206, headers), start, stop
