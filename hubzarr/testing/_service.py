"""What happens around every request: the delay, the faults and the log."""

import logging
import ssl
import threading
import time
from contextlib import closing
from dataclasses import asdict

from hubzarr.testing._faults import Schedule, refusal
from hubzarr.testing._http import Exchange, Refusal, Reply, json_reply
from hubzarr.testing._log import Request
from hubzarr.testing._routes import Route, cdn_route, hub_route
from hubzarr.testing._server import Server
from hubzarr.testing._state import HubState

_logger = logging.getLogger("hubzarr.testing")


class Service:
    """Serves the Hub on one port and its CDN on another."""

    def __init__(self, state: HubState, context: ssl.SSLContext | None) -> None:
        self._state = state
        self._controls = state.controls
        self._schedule = Schedule()
        self._closing = threading.Event()
        self._hub = Server(self._handle_hub, context)
        self._cdn = Server(self._handle_cdn, context)
        state.endpoint, state.cdn = self._hub.url, self._cdn.url
        if context is None:  # else the certificate names the address alone
            # The Hub's client 1.x tells the CDN from the Hub by its host name, not by its port.
            state.cdn = state.cdn.replace("127.0.0.1", "localhost")

    def close(self) -> None:
        self._closing.set()
        self._hub.close()
        self._cdn.close()

    def _handle_hub(self, exchange: Exchange) -> None:
        if exchange.target.startswith("/_control/"):
            exchange.drain()
            exchange.send(self._control(exchange), lambda: None)
        else:
            self._handle(exchange, hub_route(self._state, exchange))

    def _handle_cdn(self, exchange: Exchange) -> None:
        self._handle(exchange, cdn_route(self._state, exchange))

    def _handle(self, exchange: Exchange, route: Route) -> None:
        request = Request(
            exchange.method,
            "/" + "/".join(exchange.segments),
            route.kind,
            exchange.headers.get("range"),
            "authorization" in exchange.headers,
            started=time.monotonic(),
        )

        def stamp() -> None:
            request.bytes_in, request.bytes_out = exchange.bytes_in, exchange.bytes_out
            request.finished = time.monotonic()

        try:
            reply, action = self._prepare(exchange, route, request)
            exchange.drain()
            request.status = reply.status if reply else 0
        finally:
            stamp()
            self._controls.requests.append(request)
        if reply is None:
            exchange.reset()
            return
        try:
            with closing(reply):
                exchange.send(reply, stamp, cut=action == "short")
        except OSError:
            stamp()
            raise

    def _prepare(
        self, exchange: Exchange, route: Route, request: Request
    ) -> tuple[Reply | None, str | None]:
        """Return the reply (None to reset the connection) and the named fault in force."""
        faults = list(self._controls.faults)
        drawn = self._schedule.draw(faults, request) if faults else ()
        self._sleep(self._controls.latency)
        action = None
        try:
            for fault in drawn:
                if callable(fault.action):
                    fault.action(request)
                elif isinstance(fault.action, int):
                    return refusal(fault.action, fault.wait, route.kind).reply(), None
                elif (action := fault.action) == "stall":
                    self._sleep(fault.wait)
            if action == "reset":
                return None, action
            reply = _answer(route, action)
        except (ConnectionError, ssl.SSLError):
            raise
        except Exception as error:
            _logger.exception("LocalHub failed on %s %s", request.method, request.path)
            return Refusal(500, repr(error)).reply(), None
        if action == "lost-reply":
            reply.close()
            reply = Refusal(504, "Gateway Time-out").reply()
        return reply, action

    def _sleep(self, seconds: float) -> None:
        if seconds > 0 and self._closing.wait(min(seconds, threading.TIMEOUT_MAX)):
            raise ConnectionAbortedError("the hub is closing")

    def _control(self, exchange: Exchange) -> Reply:
        match exchange.method, exchange.segments[1:]:
            case "GET", ["requests"]:
                requests = list(self._controls.requests)
                if exchange.flag("clear"):
                    del self._controls.requests[: len(requests)]
                return json_reply([asdict(request) for request in requests])
            case "POST", ["latency"]:
                try:
                    self._controls.latency = float(exchange.param("seconds"))
                except ValueError:
                    return Refusal(400, "Expected ?seconds=<number>").reply()
                return json_reply({"latency": self._controls.latency})
        return Refusal(404, "LocalHub has no such route").reply()


def _answer(route: Route, action: str | None) -> Reply:
    try:
        return route.answer(action)
    except Refusal as error:
        return error.reply()
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        # The routes take payloads on trust, so this is how a malformed one shows.
        return Refusal(400, f"Malformed request: {error!r}").reply()
