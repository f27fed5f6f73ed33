"""Storage Buckets: files by Xet hash, with no history and no atomic batch."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hubzarr.testing import _api
from hubzarr.testing._http import Exchange, Refusal, Reply, json_reply
from hubzarr.testing._state import Bucket, BucketFile, HubState

_MAX_OPERATIONS = 1000
_CREATED = "2026-01-01T00:00:00.000Z"


@dataclass(slots=True)
class BucketCall:
    """A request to one bucket. `path` is what follows the route's name."""

    state: HubState
    exchange: Exchange
    bucket: Bucket
    path: str
    fault: str | None


def create(state: HubState, exchange: Exchange, bucket_id: str) -> Reply:
    state.require_writer(exchange)
    payload, url = exchange.json(), f"{state.endpoint}/buckets/{bucket_id}"
    private = payload.get("visibility") == "private" or bool(payload.get("private"))
    with state.lock:
        if bucket_id in state.buckets:
            return json_reply({"error": "You already created this bucket", "url": url}, 409)
        state.buckets[bucket_id] = Bucket(bucket_id, private)
    return json_reply({"url": url})


def info(call: BucketCall) -> Reply:
    bucket, files = call.bucket, list(call.bucket.files.values())
    totals = {"size": sum(file.size for file in files), "totalFiles": len(files)}
    return json_reply({"id": bucket.id, "private": bucket.private, "createdAt": _CREATED, **totals})


def tree(call: BucketCall) -> Reply:
    """The prefix is one of text, and each page shows the bucket as it is by then."""
    recursive = call.exchange.param("recursive", "true").lower() != "false"
    after, entries = call.exchange.param("cursor"), {}
    for path, file in dict(call.bucket.files).items():
        if path.startswith(call.path):
            end = -1 if recursive else path.find("/", len(call.path) + 1)
            folder = {"type": "directory", "path": path[:end]}
            entries[path if end < 0 else path[:end]] = _entry(path, file) if end < 0 else folder
    paths = sorted(path for path in entries if path > after)
    page, headers = paths[: call.state.allowances.bucket_page], {}
    if len(page) < len(paths):
        route = f"api/buckets/{call.bucket.id}/tree/{quote(call.path, safe='')}".rstrip("/")
        query = f"recursive={recursive}&cursor={quote(page[-1], safe='')}"
        headers["Link"] = f'<{call.state.endpoint}/{route}?{query}>; rel="next"'
    return json_reply([entries[path] for path in page], 200, headers)


def paths_info(call: BucketCall) -> Reply:
    if not call.exchange.headers.get("content-type", "").startswith("application/json"):
        raise Refusal(400, "Expected JSON")
    paths, files = call.exchange.json()["paths"], dict(call.bucket.files)
    if len(paths) > _MAX_OPERATIONS:
        raise Refusal(413, "too many paths")
    return json_reply([_entry(path, files[path]) for path in paths if path in files])


def _entry(path: str, file: BucketFile) -> dict[str, Any]:
    return {"type": "file", "path": path, "size": file.size, "xetHash": file.xet_hash}


def write_token(call: BucketCall) -> Reply:
    return _api.xet_token(call.state.bucket_xet.upload_url(call.bucket.id))


def read_token(call: BucketCall) -> Reply:
    sha256s = [file.sha256 for file in list(call.bucket.files.values())]
    return _api.xet_token(call.state.bucket_xet.download_url(sha256s))


def batch(call: BucketCall) -> Reply:
    """No order is promised, so the operations land last first, each by itself."""
    operations = [json.loads(line) for line in call.exchange.body().splitlines() if line]
    if len(operations) > _MAX_OPERATIONS:
        raise Refusal(413, "too many operations")
    added = [operation["xetHash"] for operation in operations if operation["type"] == "addFile"]
    uploaded, failed = call.state.bucket_xet.receive(call.bucket.id, added), []
    for number, operation in enumerate(reversed(operations)):
        if call.fault == "partial" and number % 2 == 0:
            error: str | None = "Injected fault"
        else:
            error = _operate(call, operation, uploaded)
        if error:
            failed.append({"path": operation["path"], "error": error})
        elif call.state.controls.on_bucket_change:
            call.state.controls.on_bucket_change(call.bucket.id, operation["path"])
    status = 422 if failed and len(failed) == len(operations) else 200
    return json_reply({"success": not failed, "failed": failed}, status)


def _operate(
    call: BucketCall, operation: dict[str, Any], uploaded: Mapping[str, tuple[str, int]]
) -> str | None:
    """Return why the operation failed, if it did."""
    files, path, xet_hash = call.bucket.files, operation["path"], operation.get("xetHash", "")
    if operation["type"] == "deleteFile":
        return None if files.pop(path, None) else "No such file"
    file = BucketFile(xet_hash, *uploaded[xet_hash]) if xet_hash in uploaded else None
    if operation["type"] == "copyFile":
        source = call.state.buckets.get(operation["sourceRepoId"])
        if source is None or operation["sourceRepoType"] != "bucket":
            return "LocalHub copies only between its buckets"
        file = next((f for f in list(source.files.values()) if f.xet_hash == xet_hash), None)
    if file is None:
        return "No such Xet hash"
    files[path] = file
    return None


def resolve(call: BucketCall) -> Reply:
    state, bucket, path = call.state, call.bucket, call.path
    if (file := bucket.files.get(path)) is None:
        raise Refusal(404, "Entry not found", "EntryNotFound")
    target = f"/blobs/{file.sha256}/{path}"
    if state.allowances.links_follow_paths:
        target = f"/buckets/{bucket.id}/{path}"
    lifetime, byte_range = state.controls.link_lifetime, call.exchange.headers.get("range")
    headers = {
        "X-Xet-Hash": file.xet_hash,
        "X-Linked-Size": str(file.size),
        "Link": f'<{state.endpoint}/api/buckets/{bucket.id}/xet-read-token>; rel="xet-auth"',
        "Location": state.cdn + state.downloads.sign(target, lifetime, byte_range),
    }
    return Reply(302, headers)


def put(state: HubState, bucket_id: str, files: Mapping[str, bytes | Path | None]) -> None:
    bucket = state.buckets.setdefault(bucket_id, Bucket(bucket_id))
    for path, source in files.items():
        if source is None:
            bucket.files.pop(path, None)
        else:
            sha256, size = state.blobs.write(_blocks(source))
            bucket.files[path] = BucketFile(state.bucket_xet.hash_of(sha256), sha256, size)


def _blocks(source: bytes | Path) -> Iterator[bytes]:
    if isinstance(source, bytes):
        yield source
        return
    with source.open("rb") as stream:
        yield from iter(lambda: stream.read(1 << 20), b"")
