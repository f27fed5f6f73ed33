"""Survey a commit through the Hub's API, whose rate limit is low and is never waited out."""

import contextlib
import hashlib
import itertools
import json
import re
import time
from collections.abc import Sequence
from urllib.parse import quote, urlencode

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.memo import Memo
from hubzarr._common.paths import basename, parent
from hubzarr._common.threads import gather
from hubzarr.errors import HubzarrError, warn
from hubzarr.storage import assets
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.links import Resolver
from hubzarr.storage.retries import Retries, asked_wait
from hubzarr.storage.survey import PATHS_PER_REQUEST, Found, GivenUpError, Survey

_ATTEMPTS = 3
_RETRY_SECONDS = 5  # a failure that took longer is not risked again
_REST_SECONDS = 60  # without questions, after one was given up


class HubSurvey(Survey):
    """One commit of a repo. Once a question is given up, none is asked for a while."""

    def __init__(self, resolver: Resolver, commit: str) -> None:
        self._resolver, self._commit = resolver, commit
        self._resting_until, self._cause = 0.0, ""
        self._told: Memo[None] = Memo()

    def look_up(self, paths: Sequence[str]) -> Found:
        def ask(start: int) -> list[Json]:
            return self._paths_info(paths[start : start + PATHS_PER_REQUEST])

        answers = gather(ask, range(0, len(paths), PATHS_PER_REQUEST), 8)
        return self._found([*itertools.chain(*answers)])

    def _paths_info(self, paths: Sequence[str]) -> list[Json]:
        return self._entries(f"paths-info/{self._commit}", urlencode({"paths": paths}, doseq=True))

    def _found(self, entries: list[Json]) -> Found:
        return _found(entries)

    def listing(self, folder: str, recursive: bool = False) -> Found:
        route = f"tree/{self._commit}/{quote(folder, safe='')}".rstrip("/")
        return _found(self._entries(route + "?recursive=true" * recursive))

    def _entries(self, route: str, form: str | None = None) -> list[Json]:
        entries = []
        url: str | None = f"{self._resolver.address.api_url}/{route}"
        while url:
            page, url = self._page(url, form)
            entries += page
        return entries

    def _page(self, url: str, form: str | None) -> tuple[list[Json], str | None]:
        retries, started = Retries(_ATTEMPTS), time.time()
        while time.time() >= self._resting_until:
            cause, passing, seconds = "the Hub did not answer", True, None
            with contextlib.suppress(HubzarrError, LookupError, TypeError, ValueError):
                reply = self._resolver.ask_once(url, form)
                if reply.status == 200:
                    self._found(entries := json.loads(reply.body))  # or it is no answer
                    following = re.search(r'<([^>]+)>;\s*rel="next"', reply.headers.get("Link", ""))
                    return entries, following and following[1]
                cause, passing = f"the Hub answered {reply.status}", reply.status >= 500
                if reply.status == 429:
                    cause, seconds = "the Hub's rate limit is reached", asked_wait(reply.headers)
            if not (passing and time.time() < started + _RETRY_SECONDS and retries.again()):
                self._cause, self._resting_until = cause, time.time() + (seconds or _REST_SECONDS)
                break
        self._told.get(None, self._tell)
        raise GivenUpError

    def _tell(self) -> None:
        label = self._resolver.address.label
        warn(
            f"{label} is read as its index describes it, without a check for later changes to "
            f"its stores: {self._cause}. `hubzarr index {label} --check` makes that check."
        )


class CachedSurvey(HubSurvey):
    """A commit never changes, so answers are kept on this machine, and serve offline."""

    def __init__(self, resolver: Resolver, commit: str, offline: bool) -> None:
        super().__init__(resolver, commit)
        self._offline = offline

    def _entries(self, route: str, form: str | None = None) -> list[Json]:
        name = jsonio.fingerprint([self._resolver.address.url, route, form])
        kept = assets.path("surveys", name)
        with contextlib.suppress(OSError, LookupError, TypeError, ValueError):
            _found(entries := json.loads(kept.read_bytes()))
            return list(entries)
        if self._offline:
            raise GivenUpError
        entries = super()._entries(route, form)
        with contextlib.suppress(OSError):  # it is merely asked again
            assets.write_whole(kept, jsonio.dumps(entries))
        return list(entries)


def _found(entries: list[Json]) -> Found:
    files, inside = {}, dict[str, list[Json]]()
    for entry in entries:
        inside.setdefault(parent(path := entry["path"]), []).append(entry)
        if lfs := entry.get("lfs"):
            files[path] = File(path, entry["size"], lfs["oid"])
        elif entry["type"] == "file":
            files[path] = File(path, entry["size"], None, entry["oid"])
    folders = (entry for entry in entries if entry["type"] == "directory")
    return Found(
        files, {f["path"] for f in folders if f["oid"] != _tree_id(inside.get(f["path"], []))}
    )


def _tree_id(children: list[Json]) -> str:
    """The id that git gives a folder of just these. Any other id means that it may hold more."""
    records = {}
    for child in children:
        name, is_folder = basename(child["path"]).encode(), child["type"] == "directory"
        record = b"%s %s\0" % (b"40000" if is_folder else b"100644", name)
        records[name + b"/" * is_folder] = record + bytes.fromhex(child["oid"])
    tree = b"".join(records[key] for key in sorted(records))
    return hashlib.sha1(b"tree %d\0" % len(tree) + tree, usedforsecurity=False).hexdigest()
