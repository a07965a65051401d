"""One endpoint for many monitors.

Live messages pass through libzmq's proxy and never enter Python. In parallel, an ordinary
subscriber copies the monitors' events and scenes into the hub's own history.
"""

import logging
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

import msgspec
import zmq

from streamfuse.defaults import DEFAULT_HUB_ENDPOINT
from streamfuse.errors import StreamfuseError
from streamfuse.messaging import protocol
from streamfuse.messaging.client import Client
from streamfuse.messaging.endpoints import Endpoint
from streamfuse.messaging.history import DiskError, History, Record, to_microseconds
from streamfuse.messaging.keys import ClientKeys
from streamfuse.messaging.messages import EPOCH, STORED_TYPES, HistoryMessage
from streamfuse.messaging.protocol import Request
from streamfuse.messaging.publisher import LINGER_S
from streamfuse.messaging.server import RequestServer, RetentionThread
from streamfuse.messaging.sockets import BoundSockets, Connector, create_socket
from streamfuse.messaging.storage import queries
from streamfuse.messaging.storage.archive import Archive
from streamfuse.messaging.subscriber import Keys, Subscriber, parse_peers

_MONITOR_TIMEOUT_S = 4.0
_RETRY_INTERVAL_S = 2.0
_STOP_POLL_INTERVAL_S = 0.2
_MAX_CONCURRENT_REQUESTS = 64
_MAX_INDEX = 10**18 - 1  # the largest in a cursor
_RoomRequest = protocol.PauseRequest | protocol.ForgetRequest | protocol.LearnZoneRequest
_EventRequest = (
    protocol.EventAudioRequest
    | protocol.CorrectRequest
    | protocol.CorrectionRequest
    | protocol.TeachRequest
    | protocol.LessonsRequest
)

log = logging.getLogger(__name__)


class _HubArchive(Archive):
    """Forwards audio and control requests to the monitors."""

    def __init__(self, history: History, monitors: Mapping[str, Client]) -> None:
        super().__init__(history)
        self._monitors = monitors

    def handle_request(self, request: Request) -> bytes:
        if isinstance(request, _RoomRequest):
            return self._send_room_request(request)
        if isinstance(request, protocol.AlertsRequest):
            return msgspec.json.encode(self._merge_alert_pages(request.limit, None).alerts)
        if isinstance(request, protocol.AlertPageRequest):
            return msgspec.json.encode(self._merge_alert_pages(request.limit, request.cursor))
        if not isinstance(request, _EventRequest | protocol.StatusRequest):
            return super().handle_request(request)
        if isinstance(request, protocol.StatusRequest) or request.id is None:
            futures = self._broadcast_request(request)
            responses = [future.result() for future in futures if not future.exception()]
            return msgspec.json.encode(
                [item for response in responses for item in msgspec.json.decode(response)]
            )
        _, origin = queries.select_event(self._required_history, request.id)
        if origin is None or origin not in self._monitors:
            raise StreamfuseError(f"the hub is not connected to the monitor of event {request.id}")
        content = self._monitors[origin].send_request(request)
        if isinstance(request, protocol.CorrectRequest):
            super().handle_request(request)  # so that the hub's own history can be filtered
        return content

    def _merge_alert_pages(self, limit: int, cursor: str | None) -> protocol.AlertPage:
        """The hub's own alerts and those of each monitor that responds.

        A cursor is a time in microseconds, and how many alerts with that time were returned.
        """
        time_us, skip_count = map(int, cursor.split(":")) if cursor else (None, 0)
        request = protocol.AlertPageRequest(
            min(limit + skip_count, protocol.MAX_PAGE_ROWS), cursor and f"{time_us}:{_MAX_INDEX}"
        )
        pages = [self.alerts.get_page(request.limit, request.cursor)] + [
            msgspec.json.decode(future.result(), type=protocol.AlertPage)
            for future in self._broadcast_request(request)
            if not future.exception()
        ]
        merged = [alert for page in pages for alert in page.alerts]
        merged.sort(key=lambda alert: alert.time, reverse=True)
        has_more = len(merged) > request.limit or any(page.cursor for page in pages)
        del merged[request.limit :]
        if not has_more or len(merged) <= skip_count:
            return protocol.AlertPage(merged[skip_count:], None)
        tie_count = sum(alert.time == merged[-1].time for alert in merged)
        next_cursor = f"{to_microseconds(merged[-1].time)}:{tie_count}"
        return protocol.AlertPage(merged[skip_count:], next_cursor)

    def _broadcast_request(self, request: Request) -> list[Future[bytes]]:
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
            return [
                pool.submit(monitor.send_request, request) for monitor in self._monitors.values()
            ]

    def _send_room_request(self, request: _RoomRequest) -> bytes:
        origin = (
            queries.select_origin(self._required_history, request.room) if request.room else None
        )
        if origin and origin in self._monitors:
            return self._monitors[origin].send_request(request)
        futures = self._broadcast_request(request)
        # One room needs one monitor to accept, and all rooms need every monitor.
        futures.sort(key=lambda future: future.exception() is not None)
        return futures[0 if request.room else -1].result()


class Hub:
    """Forwards messages and serves requests once constructed; `run` fills `history`.

    `keys` secure its own sockets, and `monitor_keys` authenticate it to the monitors. It closes
    `history`.
    """

    def __init__(
        self,
        monitors: Sequence[str],
        endpoint: str = DEFAULT_HUB_ENDPOINT,
        *,
        history: History,
        keys: Path | None = None,
        monitor_keys: Keys = None,
    ) -> None:
        self._history = history
        with ExitStack() as stack:
            stack.enter_context(history)
            upstream = parse_peers(monitors, monitor_keys)
            sockets = BoundSockets(endpoint, keys)
            stack.callback(sockets.close, LINGER_S)
            self.endpoint = str(sockets.endpoint.connect_address)
            if sockets.endpoint.connect_address in upstream:
                raise StreamfuseError(f"the hub cannot connect to itself at {self.endpoint}")

            self._proxy = _Proxy(stack, sockets.messages, upstream)

            clients = {
                str(peer): Client(str(peer), keys=peer_keys, timeout_s=_MONITOR_TIMEOUT_S)
                for peer, peer_keys in upstream.items()
            }
            archive = _HubArchive(history, clients)
            stack.callback(RequestServer(sockets, archive.handle_request).close)
            stack.callback(RetentionThread(archive).close)
            self._saved_cursors: dict[str, protocol.HistoryCursor] = {}
            with suppress(DiskError):  # a message copied twice is stored once
                self._saved_cursors = history.get_cursors()
            self._subscriber = stack.enter_context(
                Subscriber(
                    STORED_TYPES,
                    monitors,
                    since=max(EPOCH, datetime.now(UTC) - timedelta(days=history.keep_days)),
                    keys=monitor_keys,
                    cursors=self._saved_cursors,
                )
            )
            self._proxy.connect_to(self._subscriber.get_addresses())
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, stop: threading.Event) -> None:
        """Copies events, scenes and levels until `stop` is set."""
        saved_cursors = self._saved_cursors
        while not stop.is_set():
            records = [
                Record(message, body, origin)
                for message, body, origin, _ in self._subscriber.receive_batch(
                    _STOP_POLL_INTERVAL_S
                )
                if isinstance(message, HistoryMessage)
            ]
            self._proxy.connect_to(self._subscriber.get_addresses())
            cursors = self._subscriber.get_cursors()
            changed_cursors = {
                name: cursor
                for name, cursor in cursors.items()
                if saved_cursors.get(name) != cursor
            }
            has_failed = False
            while records or changed_cursors:
                try:
                    self._history.add(records, changed_cursors)
                    break
                except StreamfuseError as error:
                    # The monitors retain later messages, and the proxy keeps forwarding.
                    if not has_failed:
                        log.error("%s. Messages are still forwarded", error)
                    has_failed = True
                    if stop.wait(_RETRY_INTERVAL_S):
                        return
            saved_cursors = cursors

    def close(self) -> None:
        self._cleanup.close()


class _Proxy:
    """libzmq's proxy, on a thread that owns its sockets until `stack` closes."""

    def __init__(
        self, stack: ExitStack, backend: zmq.Socket, monitors: Mapping[Endpoint, ClientKeys | None]
    ) -> None:
        frontend, self._commands, control = (
            stack.enter_context(create_socket(backend.context, socket_type))
            for socket_type in (zmq.XSUB, zmq.PAIR, zmq.PAIR)
        )
        # Subscribe to all topics, so that a new subscription takes effect at the hub.
        frontend.send(b"\x01")
        control.bind("inproc://proxy")
        self._commands.connect("inproc://proxy")
        self._sockets = frontend, backend, None, control
        self._connectors = {str(peer): Connector(frontend, keys) for peer, keys in monitors.items()}
        self._thread: threading.Thread | None = None
        stack.callback(self._stop_thread)

    def connect_to(self, addresses: Mapping[str, Endpoint]) -> None:
        """Forwards from `addresses`. A change stops the proxy briefly, and messages queue."""
        if any(self._connectors[name].address != address for name, address in addresses.items()):
            self._stop_thread()
            for name, address in addresses.items():
                self._connectors[name].connect_to(address)
            self._thread = threading.Thread(
                target=zmq.proxy_steerable, args=self._sockets, name="proxy", daemon=True
            )
            self._thread.start()

    def _stop_thread(self) -> None:
        if self._thread:
            self._commands.send(b"TERMINATE")
            self._thread.join()
            self._thread = None
