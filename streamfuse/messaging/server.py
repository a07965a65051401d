"""Serves the request socket from background threads, so that no request delays a message."""

import logging
import socket as os_socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
import zmq

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.history import DiskError
from streamfuse.messaging.messages import Status
from streamfuse.messaging.protocol import OwnerRequest, Request
from streamfuse.messaging.sockets import BoundSockets
from streamfuse.messaging.storage.archive import Archive
from streamfuse.messaging.tokens import OwnerToken

_THREAD_COUNT = 4
_MAX_IN_FLIGHT = 32
_PRUNE_INTERVAL_S = 2.0
_PRUNE_BACKLOG_INTERVAL_S = 0.02
_STATUS_EXPIRY_S = 5.0

log = logging.getLogger(__name__)
_decoder = msgspec.json.Decoder(Request)


class RequestServer:
    """Until `close`, only its thread touches the request socket."""

    def __init__(self, sockets: BoundSockets, request_handler: Callable[[Request], bytes]) -> None:
        self._socket = sockets.requests
        self._request_handler = request_handler
        self._token = None if sockets.is_private else OwnerToken(sockets.endpoint)
        self._responses: deque[list[bytes]] = deque()
        self._wakeup_reader, self._wakeup_writer = os_socket.socketpair()
        self._closing = threading.Event()
        self._pool = ThreadPoolExecutor(_THREAD_COUNT, "request")
        self._thread = threading.Thread(target=self._serve_requests, name="requests", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._wakeup_writer.send(b".")
        self._thread.join()
        self._pool.shutdown(cancel_futures=True)
        self._wakeup_reader.close()
        self._wakeup_writer.close()
        if self._token:
            self._token.close()

    def _serve_requests(self) -> None:
        poller = zmq.Poller()
        poller.register(self._wakeup_reader.fileno(), zmq.POLLIN)
        in_flight_count = 0
        while not self._closing.is_set():
            poller.register(self._socket, zmq.POLLIN if in_flight_count < _MAX_IN_FLIGHT else 0)
            ready = dict(poller.poll())
            if self._wakeup_reader.fileno() in ready:
                self._wakeup_reader.recv(4096)
            while self._responses:
                self._socket.send_multipart(self._responses.popleft())
                in_flight_count -= 1
            if self._socket in ready:
                with suppress(zmq.Again, RuntimeError):  # the latter: the interpreter is exiting
                    self._pool.submit(
                        self._handle_request, self._socket.recv_multipart(zmq.NOBLOCK)
                    )
                    in_flight_count += 1

    def _handle_request(self, frames: list[bytes]) -> None:
        *envelope, body = frames
        try:
            request = _decoder.decode(body)
            if self._token and isinstance(request, OwnerRequest):
                self._token.check(request.token)
            response = [b"ok", self._request_handler(request)]
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            response = [b"error", f"bad request: {error}".encode(errors="replace")]
        except StreamfuseError as error:
            response = [b"error", str(error).encode(errors="replace")]
        except Exception as error:  # one request must not stop the server
            log.exception("a request failed")
            response = [b"error", f"the request failed: {error!r}".encode(errors="replace")]
        self._responses.append([*envelope, *response])
        self._wakeup_writer.send(b".")


class StatusCache:
    """The latest status of each room, for `status` requests. Safe to use from several threads."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[float, Status]] = {}
        self._lock = threading.Lock()

    def update(self, status: Status) -> None:
        now_s = time.monotonic()
        with self._lock:
            self._entries.pop(status.room, None)  # keeps the entries ordered by age
            self._entries[status.room] = now_s, status
            while (oldest := next(iter(self._entries.values())))[0] < now_s - _STATUS_EXPIRY_S:
                del self._entries[oldest[1].room]
            if status.removed:
                del self._entries[status.room]

    def get_latest(self) -> list[Status]:
        """Sorted by room. A room that has ended expires while the others continue."""
        with self._lock:
            return [self._entries[room][1] for room in sorted(self._entries)]


class RetentionThread:
    """Keeps an archive within its age and size limits."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._prune_expired, name="retention", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _prune_expired(self) -> None:
        problem, has_backlog = "", True
        while not self._closing.wait(
            _PRUNE_BACKLOG_INTERVAL_S if has_backlog else _PRUNE_INTERVAL_S
        ):
            try:
                has_backlog, problem = self._archive.prune_expired(), ""
            except DiskError:  # the writer has logged it
                has_backlog = False
            except StreamfuseError as error:
                if str(error) != problem:
                    log.warning("%s", error)
                has_backlog, problem = False, str(error)
