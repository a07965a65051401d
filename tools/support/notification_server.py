"""An HTTP server on loopback that stands in for ntfy, Gotify or a webhook."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class ReceivedPost:
    path: str
    headers: Message
    body: bytes
    time_s: float  # monotonic

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        post = ReceivedPost(self.path, self.headers, body, time.monotonic())
        status = self.server.get_status(post)
        (self.server.accepted if status == 200 else self.server.rejected).append(post)
        if self.server.is_post_hanging:
            self.server.is_closing.wait()
        self._send_status(status)

    def do_GET(self):
        self._send_status(200)

    def do_HEAD(self):
        self.server.probe_count += 1
        if self.server.is_head_hanging:
            self.server.is_closing.wait()
        self._send_status(200)

    def log_message(self, *arguments):
        pass

    def _send_status(self, status):
        with suppress(OSError):  # the client has timed out
            self.send_response(status)
            self.send_header("Location", "/moved")
            self.send_header("Content-Length", "0")
            self.end_headers()


class NotificationServer(ThreadingHTTPServer):
    """Responds with `status`, or with `get_status(post)` if that is replaced."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.accepted, self.rejected = 200, [], []
        self.is_post_hanging = self.is_head_hanging = False
        self.probe_count = 0
        self.is_closing = threading.Event()
        self.address = f"127.0.0.1:{self.server_port}"
        self.ntfy_url = f"ntfy://{self.address}/hunter2"
        self.webhook_url = f"json://me:hunter2@{self.address}/hunter2"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.is_closing.set()
        self.shutdown()
        self.server_close()

    def get_status(self, post):
        return self.status
