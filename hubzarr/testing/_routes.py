"""From a request's method and path to its kind and the function that answers it."""

from collections.abc import Callable
from typing import NamedTuple

from hubzarr.testing import _api, _buckets, _discussions, _downloads, _uploads
from hubzarr.testing._http import Exchange, Refusal, Reply
from hubzarr.testing._state import Access, Call, HubState


class Route(NamedTuple):
    """The kind of a request, and the function that answers it."""

    kind: str
    # Takes the action of the fault in force, which only downloads and batches look at.
    answer: Callable[[str | None], Reply]


_GLOBAL_ROUTES: dict[tuple[str, str], Callable[[HubState, Exchange], Reply]] = {
    ("GET", "whoami-v2"): _api.whoami,
    ("POST", "repos/create"): _api.create_repo,
    ("POST", "validate-yaml"): _api.validate_yaml,
}

_REPO_ROUTES: dict[tuple[str, str], tuple[Access, Callable[[Call], Reply]]] = {
    ("GET", ""): ("browse", _api.repo_info),
    ("GET", "revision"): ("browse", _api.repo_info),
    ("GET", "tree"): ("browse", _api.tree),
    ("POST", "paths-info"): ("browse", _api.paths_info),
    ("GET", "refs"): ("browse", _api.refs),
    ("GET", "commits"): ("browse", _api.commits),
    ("GET", "auth-check"): ("download", _api.auth_check),
    ("GET", "xet-read-token"): ("download", _api.xet_read_token),
    ("GET", "xet-write-token"): ("write", _api.xet_write_token),
    ("POST", "preupload"): ("write", _uploads.preupload),
    ("POST", "commit"): ("write", _uploads.commit),
    ("POST", "branch"): ("write", _api.create_branch),
    ("DELETE", "branch"): ("write", _api.delete_branch),
    ("POST", "tag"): ("write", _api.create_tag),
    ("DELETE", "tag"): ("write", _api.delete_tag),
    ("GET", "discussions"): ("browse", _discussions.read),
    ("POST", "discussions"): ("write", _discussions.write),
    ("POST", "super-squash"): ("write", _api.super_squash),
}

_BUCKET_ROUTES: dict[tuple[str, str], tuple[Access, Callable[[_buckets.BucketCall], Reply]]] = {
    ("GET", ""): ("browse", _buckets.info),
    ("GET", "tree"): ("browse", _buckets.tree),
    ("POST", "paths-info"): ("browse", _buckets.paths_info),
    ("GET", "resolve"): ("download", _buckets.resolve),
    ("GET", "xet-read-token"): ("download", _buckets.read_token),
    ("GET", "xet-write-token"): ("write", _buckets.write_token),
    ("POST", "batch"): ("write", _buckets.batch),
}


def _bucket_route(
    state: HubState, exchange: Exchange, method: str, bucket_id: str, rest: list[str]
) -> Route:
    verb, *path = rest or [""]
    if (method, verb) == ("POST", ""):
        return Route("api", lambda _: _buckets.create(state, exchange, bucket_id))
    if (method, verb) not in _BUCKET_ROUTES:
        return _refuse("api", Refusal(404, "LocalHub has no such route"))
    access, handler = _BUCKET_ROUTES[method, verb]

    def answer(fault: str | None) -> Reply:
        bucket = state.open_bucket(exchange, bucket_id, access)
        return handler(_buckets.BucketCall(state, exchange, bucket, "/".join(path), fault))

    return Route(verb if verb in ("batch", "resolve", "tree") else "api", answer)


def hub_route(state: HubState, exchange: Exchange) -> Route:
    def call(namespace: str, name: str, access: Access, args: list[str]) -> Call:
        return Call(state, exchange, state.open_repo(exchange, f"{namespace}/{name}", access), args)

    method = "GET" if exchange.method == "HEAD" else exchange.method
    match method, exchange.segments:
        case "GET", ["datasets", owner, name, "resolve", *args]:
            return Route(
                "resolve", lambda _: _downloads.resolve(call(owner, name, "download", args))
            )
        case "GET", ["api", "resolve-cache", "datasets", owner, name, *args]:
            return Route(
                "resolve-cache",
                lambda fault: _downloads.resolve_cache(call(owner, name, "download", args), fault),
            )
        case _, ["api", "buckets", owner, name, *rest] | ["buckets", owner, name, *rest]:
            return _bucket_route(state, exchange, method, f"{owner}/{name}", rest)
        case "POST", ["datasets", owner, git, "info", "lfs", "objects", "batch"]:
            name = git.removesuffix(".git")
            return Route("api", lambda _: _uploads.lfs_batch(call(owner, name, "write", [])))
        case _, ["api", "datasets", owner, name, *rest]:
            verb, *args = rest or [""]
            if (method, verb) in _REPO_ROUTES:
                access, answer = _REPO_ROUTES[method, verb]
                kind = verb if verb in ("commit", "preupload", "tree") else "api"
                return Route(kind, lambda _: answer(call(owner, name, access, args)))
        case _, ["api", "models" | "spaces" | "datasets", *_] | [_, _, "resolve", *_]:
            return _refuse("api", Refusal(404, "Repository not found", "RepoNotFound"))
        case _, ["api", *rest] if handler := _GLOBAL_ROUTES.get((method, "/".join(rest))):
            return Route("api", lambda _: handler(state, exchange))
    return _refuse("api", Refusal(404, "LocalHub has no such route"))


def cdn_route(state: HubState, exchange: Exchange) -> Route:
    if exchange.method == "PUT":
        return Route("upload", lambda _: _uploads.lfs_put(state, exchange))
    if exchange.method in ("GET", "HEAD"):
        return Route("cdn", lambda fault: _downloads.cdn(state, exchange, fault))
    return _refuse("cdn", Refusal(405, "Method not allowed"))


def _refuse(kind: str, refusal: Refusal) -> Route:
    return Route(kind, lambda _: refusal.reply())
