"""A web server that takes START seconds to open its port, and serves on for LINGER seconds after SIGTERM.

Given a certificate in TLS, it is an admission webhook that allows everything.
"""

import json
import os
import signal
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self._answer(b"ok")

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        review["response"] = {"uid": review.pop("request")["uid"], "allowed": True}
        self._answer(json.dumps(review).encode())

    def _answer(self, body: bytes) -> None:
        head = b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
        self.wfile.write(head + body)


class Server(ThreadingHTTPServer):
    daemon_threads = False  # so that requests which were accepted are answered
    request_queue_size = 128

    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # the inherited one looks up its own name, and there is no DNS


terminated = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: terminated.set())
if not terminated.wait(float(os.environ["START"])):
    with Server(("", 8080), Handler) as server:
        if certificate := os.environ.get("TLS"):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        terminated.wait()
        time.sleep(float(os.environ["LINGER"]))
        server.shutdown()
