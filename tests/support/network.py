"""What may lie between a reader and the Hub."""

import contextlib
import http.server
import threading

from hubzarr.testing._http import Exchange


def flip_bits(monkeypatch, part_of_url, times=1, flip=None):
    """Flip a bit in the stand-in's next replies with that file. Returns the URLs that were hit."""
    send, hit = Exchange.send, []

    def damaged(exchange, reply, *arguments, **options):
        served = exchange.method == "GET" and reply.status in (200, 206)
        if served and part_of_url in exchange.target and len(hit) < times:
            hit.append(exchange.target)
            if not isinstance(part := reply.body, bytes):
                with part.file as file:
                    file.seek(part.start)
                    reply.body = file.read(part.length)
            reply.body = (flip or flipped)(reply.body)
        send(exchange, reply, *arguments, **options)

    monkeypatch.setattr(Exchange, "send", damaged)
    return hit


def flipped(data):
    at = len(data) * 2 // 3
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@contextlib.contextmanager
def mirror_of(endpoint, status=308):
    """The address of a server that redirects every request to ``endpoint``."""

    class Redirect(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.send_header("Location", endpoint + self.path)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
