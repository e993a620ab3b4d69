"""moto on loopback, failing a seeded share of requests in the ways that S3 does: `s3_server.py PORT`.

`PUT /failing/0.05` sets that share, and `GET /failing` counts the requests and the failures.
"""

import json
import logging
import random
import socket
import sys
from collections import Counter

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

moto, draws, counts, share = DomainDispatcherApplication(create_backend_app), random.Random(0), Counter(), 0.0
ERROR = (
    "<Error><Code>{}</Code><Message>Please try again.</Message><RequestId>"
    + "0" * 200
    + "</RequestId></Error>"
)


def application(environ, respond):
    global share
    request = Request(environ)
    if request.path.startswith("/failing"):
        share = float(request.path.rpartition("/")[2]) if request.method == "PUT" else share
        return Response(json.dumps(counts))(environ, respond)
    counts["requests"] += 1
    if draws.random() >= share:
        return moto(environ, respond)
    counts["failed"] += 1
    request.get_data()
    status, code = draws.choice([(503, "SlowDown"), (500, "InternalError"), (500, None)])
    if not code:
        environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
    return Response(ERROR.format(code), status, content_type="application/xml")(environ, respond)


logging.getLogger("werkzeug").setLevel(logging.ERROR)
make_server("127.0.0.1", int(sys.argv[1]), application, threaded=True).serve_forever()
