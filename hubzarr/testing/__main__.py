"""Serve a LocalHub until standard input closes, after printing how to reach it as a JSON line.

GET /_control/requests returns the request log (add ?clear=1 to empty it), and
POST /_control/latency?seconds=S sets the delay. Neither is logged or delayed.
"""

import argparse
import json
import ssl
import sys
from contextlib import closing, suppress

from hubzarr.testing import LocalHub


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m hubzarr.testing", description=__doc__)
    parser.add_argument("--latency", type=float, default=0.0, metavar="S", help="delay per request")
    parser.add_argument("--xet", action="store_true", help="take uploads through Xet")
    parser.add_argument("--cert", metavar="PEM", help="serve https with this key and certificate")
    options = parser.parse_args()

    context = None
    if options.cert:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(options.cert)
        except OSError as error:
            parser.error(f"cannot load a key and certificate from {options.cert}: {error}")

    with closing(LocalHub(options.latency, options.xet, context)) as hub:
        hub.start()
        details = {"endpoint": hub.endpoint, "token": hub.token, "environ": hub.environ}
        print(json.dumps(details), flush=True)
        with suppress(KeyboardInterrupt):
            sys.stdin.buffer.read()


if __name__ == "__main__":
    main()
