"""A read-only stand-in for S3 on loopback, in which every key is one file and every request waits."""

import multiprocessing
import os
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fairscale_ray.common.quiet import environment


def serve(file, latency, port, sent):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_HEAD(self):
            time.sleep(latency)
            self.send_response(200)
            self.send_header("Content-Length", str(os.path.getsize(file)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            with open(file, "rb") as stream:
                size = self.connection.sendfile(stream)
            with sent.get_lock():
                sent.value += size

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    port.put(server.server_port)
    server.serve_forever()


@contextmanager
def slow_bucket(file, latency):
    """Points this process's S3 client at it, and yields the count of bytes sent."""
    spawn = multiprocessing.get_context("spawn")
    port, sent = spawn.Queue(), spawn.Value("q")
    (server := spawn.Process(target=serve, args=(file, latency, port, sent), daemon=True)).start()
    variables = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "none")
    variables |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port.get()}", "AWS_EC2_METADATA_DISABLED": "true"}
    try:
        with environment(variables | {"AWS_DEFAULT_REGION": "us-east-1"}):
            yield sent
    finally:
        server.terminate()
