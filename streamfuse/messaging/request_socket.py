"""A subscriber's request socket: one request at a time, retried until it gets a response."""

from contextlib import suppress

import msgspec
import zmq

from streamfuse.messaging.protocol import Request
from streamfuse.messaging.sockets import create_socket, is_ready

RESPONSE_TIMEOUT_S = 3.0
_MAX_RESPONSE_TIMEOUT_S = 30.0


class RequestSocket:
    """Non-blocking. Call `send` with the current request at `send_at_s`."""

    def __init__(self, context: zmq.Context, now_s: float) -> None:
        self.socket = create_socket(context, zmq.DEALER)
        self.socket.immediate = True  # or requests would go stale in a queue
        self.responded_at_s = now_s
        self.send_at_s = 0.0
        self.is_sent = False
        self._request_id = 0  # responses to earlier requests are stale
        self._timeout_s = RESPONSE_TIMEOUT_S

    @property
    def is_connected(self) -> bool:
        return is_ready(self.socket, zmq.POLLOUT)

    def schedule_request(self, at_s: float) -> None:
        self._request_id += 1
        self.send_at_s, self.is_sent, self._timeout_s = at_s, False, RESPONSE_TIMEOUT_S

    def send(self, request: Request, now_s: float) -> bool:
        """False if the socket is not connected."""
        frames = (b"%d" % self._request_id, msgspec.json.encode(request))
        try:
            self.socket.send_multipart(frames, zmq.NOBLOCK)
        except zmq.Again:
            return False
        self.is_sent, self.send_at_s = True, now_s + self._timeout_s
        self._timeout_s = min(2 * self._timeout_s, _MAX_RESPONSE_TIMEOUT_S)
        return True

    def receive_response(self, now_s: float) -> list[bytes] | None:
        """The frames of the response to the current request, if it has arrived."""
        with suppress(zmq.Again):
            while True:
                request_id, *frames = self.socket.recv_multipart(zmq.NOBLOCK)
                if frames and request_id == b"%d" % self._request_id:
                    self.responded_at_s = now_s
                    return frames
        return None
