"""Ask a server for one thing, as it is spelled and with no redirect followed."""

import contextlib
import http.client
from urllib.parse import urlsplit


@contextlib.contextmanager
def opened(url, method="GET", body=None, **headers):
    host = urlsplit(url).netloc
    with contextlib.closing(http.client.HTTPConnection(host, timeout=60)) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, url.partition(host)[2], body, headers)
        yield connection.getresponse()


def ask(url, method="GET", body=None, **headers):
    with opened(url, method, body, **headers) as reply:
        reply.body = reply.read()
    return reply
