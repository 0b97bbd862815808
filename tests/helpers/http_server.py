"""An HTTP server on loopback that records requests, to mock a token endpoint, a webhook or the console."""

import contextlib
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers.smtp_server import HOST, create_tls_context


@dataclass
class Request:
    path: str
    headers: Message
    body: str


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.requests.append(Request(self.path, self.headers, body))
        status, answer = self.server.answer
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer.encode())))
        self.end_headers()
        self.wfile.write(answer.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def start_http_server(*, tls=False):
    """Has `.url`, `.server_port` and `.requests`. Set `.answer` to a status and a body."""
    with ThreadingHTTPServer((HOST, 0), _Handler) as server:
        if tls:
            server.socket = create_tls_context().wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://{HOST}:{server.server_port}"
        server.requests, server.answer = [], (200, "{}")
        with serve_in_thread(server):
            yield server


@contextlib.contextmanager
def serve_in_thread(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()
