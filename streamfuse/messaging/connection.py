"""A subscriber's connection to one publisher: its live messages, merged with its history."""

import logging
import time
from collections import OrderedDict, deque
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum, auto
from typing import NamedTuple

import msgspec
import zmq

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.endpoints import Endpoint
from streamfuse.messaging.keys import ClientKeys
from streamfuse.messaging.messages import (
    Event,
    Message,
    Start,
    Update,
    decode_message,
    sanitise_text,
)
from streamfuse.messaging.protocol import Backlog, CatchUpRequest, HistoryCursor, unpack_response
from streamfuse.messaging.request_socket import RESPONSE_TIMEOUT_S, RequestSocket
from streamfuse.messaging.resolver import DnsResolver, NoResponseError
from streamfuse.messaging.sequence_tracker import SequenceTracker
from streamfuse.messaging.sockets import MAX_SOCKET_MESSAGES, Connector, create_socket, is_ready
from streamfuse.messaging.topics import Topics

AUDIT_INTERVAL_S = 1.0
MAX_LIVE_DELAY_S = 30.0  # a message with a longer delay describes the past, not the current state
_CONNECT_TIMEOUT_S = 0.5  # how long to buffer live messages if the request socket is down
_RECHECK_INTERVAL_S = 0.125
_READ_BATCH_SIZE = 500

log = logging.getLogger(__name__)


class Delivery(NamedTuple):
    """A message, its JSON as published, and the endpoint that it came from."""

    message: Message
    body: bytes
    endpoint: str
    late_s: float = 0.0  # its age in the history, by the publisher's clock


class SubscriptionStart(NamedTuple):
    """The subscriber's first start time, and any earlier time from which to read the history."""

    started_at: datetime
    since: datetime | None


class _ConnectionState(Enum):
    # Live messages are buffered while the history after the cursor is fetched. This is the initial
    # state, and the state after a live message or an audit has revealed a gap.
    CATCHING_UP = auto()
    # Live messages are delivered immediately. An audit requests the sequence numbers of newly
    # stored messages each second, which detects a loss that no later message would reveal.
    LIVE = auto()
    # As LIVE, but the history is absent or unresponsive, so a gap does not delay delivery.
    LIVE_WITHOUT_HISTORY = auto()


class _LiveBuffer:
    """Live messages that are buffered until the history responds."""

    def __init__(self) -> None:
        self.deliveries: deque[Delivery] = deque()
        self.since_s = 0.0
        self.checked_count = 0  # how many, from the front, a catch-up request has covered

    def __len__(self) -> int:
        return len(self.deliveries)

    @property
    def first_message(self) -> Message:
        return self.deliveries[0].message

    def pop(self) -> Delivery:
        self.checked_count = max(0, self.checked_count - 1)
        return self.deliveries.popleft()


class PublisherConnection:
    """Non-blocking: poll its sockets, and call `process_io` when one is ready or at `due_s`."""

    def __init__(
        self,
        context: zmq.Context,
        endpoint: Endpoint,
        keys: ClientKeys | None,
        topics: Topics,
        sequence_tracker: SequenceTracker,
        subscription_start: SubscriptionStart,
        cursor: HistoryCursor | None,
    ) -> None:
        self.name = str(endpoint)
        self.cursor = cursor
        self.due_s = 0.0
        self.resolver = DnsResolver(endpoint)
        self._topics = topics
        self._sequence_tracker = sequence_tracker
        # A remote clock may differ from the local one, so remote requests use a relative time.
        self._since = subscription_start.since or (
            subscription_start.started_at if endpoint.is_local else None
        )
        self._started_at_s = (
            time.monotonic() - (datetime.now(UTC) - subscription_start.started_at).total_seconds()
        )
        self._state = _ConnectionState.CATCHING_UP
        self._buffer = _LiveBuffer()
        self._overdue_position: int | None = None  # missing at the last audit
        self._ended_ids: OrderedDict[str, None] = OrderedDict()  # of events from the history
        self._last_warning = ""
        self._output: list[Delivery] = []

        self.live_socket = create_socket(context, zmq.SUB)
        for prefix in topics.prefixes:
            self.live_socket.subscribe(prefix)
        self._request_socket = RequestSocket(context, time.monotonic())
        self.dealer_socket = self._request_socket.socket
        self._connectors = Connector(self.live_socket, keys), Connector(self.dealer_socket, keys)
        self.resolver.refresh(time.monotonic())
        self._connect_sockets()

    def close(self) -> None:
        self.live_socket.close()
        self.dealer_socket.close()

    def register_sockets(self, poller: zmq.Poller, now_s: float) -> None:
        is_request_due = now_s >= self._request_socket.send_at_s
        poller.register(
            self.live_socket, zmq.POLLIN if len(self._buffer) < MAX_SOCKET_MESSAGES else 0
        )
        poller.register(self.dealer_socket, zmq.POLLIN | (zmq.POLLOUT if is_request_due else 0))

    def process_io(self, now_s: float, requests_ready: bool) -> list[Delivery]:
        """Reads the sockets, and returns the next deliveries in order."""
        is_resolving = self.resolver.is_running
        self._connect_sockets()
        self._read_live_messages(now_s, _READ_BATCH_SIZE)
        if requests_ready and (response := self._request_socket.receive_response(now_s)):
            self._handle_response(response, now_s)
        if (
            self._state is _ConnectionState.CATCHING_UP
            and self._buffer
            and self._has_timed_out(now_s)
        ):
            # The audit fetches the remainder, though out of order.
            self._buffer.checked_count = len(self._buffer)
            self._enter_state(_ConnectionState.LIVE_WITHOUT_HISTORY, now_s)
        self._release_buffered(now_s)
        if now_s >= self._request_socket.send_at_s:
            self._send_catch_up(now_s)
        self.due_s = now_s + (
            _RECHECK_INTERVAL_S if self._buffer or is_resolving else AUDIT_INTERVAL_S
        )
        if self._request_socket.send_at_s > now_s:  # else disconnected, so the poller wakes us
            self.due_s = min(self.due_s, self._request_socket.send_at_s)
        deliveries, self._output = self._output, []
        return deliveries

    def _connect_sockets(self) -> None:
        if address := self.resolver.address:
            self._connectors[0].connect_to(address)
            self._connectors[1].connect_to(address.requests)

    def _enter_state(self, state: _ConnectionState, send_at_s: float) -> None:
        self._state = state
        self._request_socket.schedule_request(send_at_s)

    def _has_timed_out(self, now_s: float) -> bool:
        waited_s = now_s - max(self._buffer.since_s, self._request_socket.responded_at_s)
        return waited_s > (
            RESPONSE_TIMEOUT_S if self._request_socket.is_connected else _CONNECT_TIMEOUT_S
        )

    def _read_live_messages(self, now_s: float, max_count: int) -> None:
        if not self._buffer:
            self._buffer.since_s = now_s
        with suppress(zmq.Again):
            for _ in range(min(max_count, MAX_SOCKET_MESSAGES - len(self._buffer))):
                delivery = self._decode_delivery(self.live_socket.recv_multipart(zmq.NOBLOCK)[-1])
                if delivery and self._topics.matches(delivery.message.topic):
                    self._buffer.deliveries.append(delivery)

    def _release_buffered(self, now_s: float) -> None:
        while self._buffer and self._state is not _ConnectionState.CATCHING_UP:
            message = self._buffer.first_message
            may_catch_up = (
                self._state is _ConnectionState.LIVE
                or not self._sequence_tracker.has_run(message.run)
            )
            if not self._buffer.checked_count and may_catch_up and self._is_ahead(message):
                self._buffer.since_s = now_s
                self._enter_state(_ConnectionState.CATCHING_UP, now_s)
            else:
                self._deliver_buffered(now_s)

    def _deliver_buffered(self, now_s: float) -> None:
        delivery = self._buffer.pop()
        message = delivery.message
        is_new = self._sequence_tracker.record_message(
            message.run, message.topic, message.seq, now_s, message.order == 1
        )
        has_ended = isinstance(message, Start | Update) and message.id in self._ended_ids
        if is_new and not has_ended:
            self._output.append(delivery)

    def _is_ahead(self, message: Message) -> bool:
        return self._sequence_tracker.is_ahead(message.run, message.topic, message.seq)

    def _send_catch_up(self, now_s: float) -> None:
        is_catching_up, is_retry = (
            self._state is _ConnectionState.CATCHING_UP,
            self._request_socket.is_sent,
        )
        request = CatchUpRequest(
            topics=self._topics.prefixes,
            after=self.cursor,
            since=self._since,
            within_s=None if self._since else max(0, now_s - self._started_at_s),
            bodies=is_catching_up,
        )
        if not self._request_socket.send(request, now_s):
            resolver = self.resolver
            if now_s - self._request_socket.responded_at_s > RESPONSE_TIMEOUT_S and (
                resolver.address or resolver.failure
            ):
                self._warn_once(f"{resolver.failure or NoResponseError(self.name)} Still trying")
            resolver.refresh(now_s)
        elif is_catching_up and not is_retry:
            self._buffer.checked_count, self._buffer.since_s = len(self._buffer), time.monotonic()

    def _handle_response(self, response: list[bytes], now_s: float) -> None:
        backlog = self._decode_backlog(response)
        live_state = (
            _ConnectionState.LIVE if backlog.bookmark else _ConnectionState.LIVE_WITHOUT_HISTORY
        )
        if self._state is _ConnectionState.CATCHING_UP:
            self._catch_up(backlog, now_s)
        elif backlog.entries and backlog.bookmark:
            # The live message may still be in transit, so wait until the next audit.
            position = backlog.entries[0].position
            is_lost = position == self._overdue_position and not is_ready(
                self.live_socket, zmq.POLLIN
            )
            self._overdue_position = position
            self.cursor = HistoryCursor(backlog.bookmark.history, position - 1)
            if is_lost:
                self._enter_state(_ConnectionState.CATCHING_UP, now_s)
            else:
                self._enter_state(live_state, now_s + AUDIT_INTERVAL_S / 4)
            return
        self.cursor = backlog.bookmark or self.cursor
        if backlog.more:
            self._enter_state(self._state, now_s)
        else:
            self._enter_state(live_state, now_s + AUDIT_INTERVAL_S)

    def _decode_backlog(self, response: list[bytes]) -> Backlog:
        """Decodes the response, without duplicate entries and those on other topics."""
        try:
            backlog = msgspec.json.decode(unpack_response(response), type=Backlog)
        except (StreamfuseError, msgspec.DecodeError) as error:
            self._warn_once(f"cannot catch up from {self.name}: {sanitise_text(str(error))}")
            return Backlog()
        if self._last_warning.startswith("no response"):
            log.info("%s is responding", self.name)
            self._last_warning = ""
        backlog.entries = [
            entry
            for entry in backlog.entries
            if not self._sequence_tracker.has_message(entry.run, entry.topic, entry.seq)
            and self._topics.matches(entry.topic)
        ]
        return backlog

    def _catch_up(self, backlog: Backlog, now_s: float) -> None:
        if backlog.entries:
            # So that each start precedes its event.
            self._read_live_messages(now_s, MAX_SOCKET_MESSAGES)
        now = backlog.now or datetime.now(UTC)
        for entry in backlog.entries:
            if delivery := self._decode_delivery(bytes(entry.body)):
                message = delivery.message
                while self._buffer and self._comes_before(self._buffer.first_message, message):
                    self._deliver_buffered(now_s)
                if self._sequence_tracker.record_message(
                    message.run, message.topic, message.seq, now_s
                ):
                    self._output.append(
                        delivery._replace(late_s=(now - message.sent).total_seconds())
                    )
                if isinstance(message, Event):
                    self._ended_ids[message.id] = None
        while len(self._ended_ids) > 2 * MAX_SOCKET_MESSAGES:
            self._ended_ids.popitem(last=False)

    def _comes_before(self, buffered: Message, stored: Message) -> bool:
        if buffered.run == stored.run:
            return buffered.order < stored.order
        return buffered.sent < stored.sent and not self._is_ahead(buffered)

    def _decode_delivery(self, body: bytes) -> Delivery | None:
        try:
            return Delivery(decode_message(body), body, self.name)
        except StreamfuseError as error:
            self._warn_once(f"skipping a message from {self.name}: {error}")
            return None

    def _warn_once(self, warning: str) -> None:
        if warning != self._last_warning:
            log.warning("%s", warning)
        self._last_warning = warning
