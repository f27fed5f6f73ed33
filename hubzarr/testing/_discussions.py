"""Routes for pull requests. Plain discussions are not kept."""

from typing import Any

from hubzarr.testing._api import timestamp
from hubzarr.testing._http import Refusal, Reply, json_reply
from hubzarr.testing._repo import HEADS, PullRequest
from hubzarr.testing._state import USER, Call

_PAGE = 50


def read(call: Call) -> Reply:
    if call.args:
        return json_reply(_described(call, int(call.args[0])))
    numbers = sorted(call.repo.pull_requests, reverse=True)
    start = _PAGE * int(call.exchange.param("p", "0"))
    page = [_described(call, number) for number in numbers[start : start + _PAGE]]
    return json_reply({"discussions": page, "count": len(numbers), "start": start})


def write(call: Call) -> Reply:
    payload = call.exchange.json()
    match call.args:
        case [] if payload["pullRequest"]:
            request = PullRequest(payload["title"], HEADS + "main", "draft")
            with call.state.lock:
                number = call.repo.open_pull_request(request, call.repo.at("main"))
            return json_reply({"num": number})
        case [name, "status"]:
            request = _find(call, int(name))
            request.status = payload["status"]
            event = {"id": name, "type": "status-change", "createdAt": timestamp(request.created)}
            return json_reply({"newStatus": {**event, "data": {"status": request.status}}})
    raise Refusal(404, "LocalHub has no such route")


def _find(call: Call, number: int) -> PullRequest:
    if number not in call.repo.pull_requests:
        raise Refusal(404, f"No discussion found matching num #{number}")
    return call.repo.pull_requests[number]


def _described(call: Call, number: int) -> dict[str, Any]:
    request = _find(call, number)
    return {
        "num": number,
        "title": request.title,
        "status": request.status,
        "author": {"name": USER},
        "createdAt": timestamp(request.created),
        "repo": {"name": call.repo.id, "type": "dataset"},
        "isPullRequest": True,
        "changes": {"base": request.base},
        "filesWithConflicts": [],
        "events": [],
    }
