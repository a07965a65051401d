"""Assigns sequence numbers to messages, stores them, and then sends them."""

import math
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
import zmq

from streamfuse.defaults import DEFAULT_ENDPOINT
from streamfuse.messaging.history import History, Record
from streamfuse.messaging.messages import (
    Event,
    HistoryMessage,
    Message,
    Start,
    Status,
    encode_message,
    sanitise_text,
)
from streamfuse.messaging.protocol import PauseRequest, Request, StatusRequest
from streamfuse.messaging.send_queue import STORAGE_TIMEOUT_S, SendQueue
from streamfuse.messaging.server import RequestServer, RetentionThread, StatusCache
from streamfuse.messaging.sockets import BoundSockets, is_ready
from streamfuse.messaging.storage.archive import Archive
from streamfuse.messaging.storage.event_audio import EventAudioStore
from streamfuse.messaging.storage.recording_writer import RecordingWriter
from streamfuse.messaging.storage.recordings import Recording
from streamfuse.messaging.storage.writers import ClipWriter, HistoryWriter
from streamfuse.names import UNKNOWN

if TYPE_CHECKING:
    from streamfuse.conventions import Array

LINGER_S = 2.0
STALL_TIMEOUT_S = 2.0
_UNMEASURED_DB = -120.0
# A waiting ZeroMQ subscriber tries to connect every 0.1 to 0.2 s.
_RECONNECT_S = 0.3


class Publisher:
    """The source of one run's messages. Use it from one thread.

    With `endpoint` None it only numbers and stores; port 0 picks free ports. It closes `history`.
    With `backpressure`, for replay, it waits for a slow subscriber, though not for a stalled one.
    If `live`, `publish` only enqueues, and a message is sent unstored once its timeout in
    `send_queue` has passed; otherwise `publish` returns when its messages are stored and sent.
    Without `clips`, `earlier_clips` are still played and corrected, but none is added.

    These are called from other threads: `on_sent` with each batch of completed messages,
    `on_pause` with the fields of a `PauseRequest`, and `request_handler` instead of the archive's.
    """

    def __init__(
        self,
        endpoint: str | None = DEFAULT_ENDPOINT,
        *,
        history: History | None = None,
        clips: EventAudioStore | None = None,
        earlier_clips: EventAudioStore | None = None,
        keys: Path | None = None,
        backpressure: bool = False,
        live: bool = False,
        on_sent: Callable[[Sequence[Message]], None] | None = None,
        on_pause: Callable[[str | None, bool, float | None], None] | None = None,
        request_handler: Callable[[Request, Archive], bytes] | None = None,
    ) -> None:
        self.run = secrets.token_hex(6)
        self.endpoint: str | None = None  # where a subscriber on this machine connects
        self._recordings = RecordingWriter(history, self.run) if history else None
        self._on_sent, self._on_pause, self._request_handler = on_sent, on_pause, request_handler
        self._seq_by_topic: Counter[str] = Counter()
        self._order = 0
        self._statuses = StatusCache()
        self._socket: _MessageSocket | None = None
        self._history_writer: HistoryWriter | None = None
        self._clip_writer: ClipWriter | None = None
        self._queue: SendQueue | None = None
        stall_timeout_s = STORAGE_TIMEOUT_S if live else math.inf
        with ExitStack() as stack:
            if history:
                stack.enter_context(history)
            self._archive = Archive(history, clips or earlier_clips, self.run)
            if endpoint is not None:
                sockets = BoundSockets(endpoint, keys)
                stack.callback(sockets.close, LINGER_S)
                self.endpoint = str(sockets.endpoint.connect_address)
                self._socket = _MessageSocket(sockets.messages, backpressure)
            if history:
                writer = HistoryWriter(history, self.run, self.endpoint, stall_timeout_s)
                stack.callback(writer.close)
                writer.flush(lambda: math.inf)  # a catch-up needs the run to be registered
                self._history_writer = writer
            if clips:
                self._clip_writer = ClipWriter(clips, stall_timeout_s)
                stack.callback(self._clip_writer.close)
            if endpoint is not None:
                self._archive.alerts.restore_problems()
                stack.callback(RequestServer(sockets, self._handle_request).close)
            if history or clips:
                stack.callback(RetentionThread(self._archive).close)
            if live:
                self._queue = SendQueue(self._deliver_messages)
                stack.callback(self._queue.close)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def wait_for_subscribers(self, timeout_s: float = 0.5) -> bool:
        """Lets waiting subscribers connect. False if none did within `timeout_s`."""
        return self._socket is not None and self._socket.wait_for_subscribers(timeout_s)

    def begin_recording(
        self, recording: Recording, list_legacy_keys: Callable[[], Collection[str]] = tuple
    ) -> None:
        """The room's messages belong to `recording` until `finish_recording`. Not if `live`."""
        if self._recordings:
            self._recordings.begin(recording, self._order, list_legacy_keys)

    def finish_recording(self, recording: Recording, is_complete: bool = True) -> bool:
        """Replaces any earlier replay of it. False if this one is incomplete, and is discarded."""
        return not self._recordings or self._recordings.finish(recording, self._order, is_complete)

    def publish(self, *messages: Message, audio: "Mapping[str, Array] | None" = None) -> None:
        """Fills in the messages' `run`, `seq`, `order` and `sent`, stores them and sends them.

        `audio` holds events' samples by id, for clips. A full disk is not fatal: it is reported
        in the log and in `status`, and failed writes are retried.
        """
        batch: list[Message] = []
        while self._history_writer and self._history_writer.interrupted:
            batch.append(_build_interrupted_event(self._history_writer.interrupted.popleft()))
        batch += messages
        for message in batch:
            topic = message.topic
            self._order += 1
            self._seq_by_topic[topic] += 1
            message.run, message.order = self.run, self._order
            message.seq = self._seq_by_topic[topic]
        if self._queue:
            self._queue.put(batch, audio or {})
        else:
            self._deliver_messages(batch, audio or {})

    def flush(self) -> None:
        """Returns once every published message has been sent."""
        if self._queue:
            self._queue.flush()

    def close(self) -> None:
        """Delivers what is queued, giving subscribers `LINGER_S`. A second call does nothing."""
        self._cleanup.close()
        self._socket = self._history_writer = self._clip_writer = self._queue = None

    def _deliver_messages(self, messages: list[Message], audio: "Mapping[str, Array]") -> None:
        get_deadline_s = self._queue.get_deadline_s if self._queue else lambda: math.inf
        if self._clip_writer:
            self._clip_writer.save(messages, audio, get_deadline_s)
        sent = datetime.now(UTC)
        for message in messages:
            message.sent = sent
            if isinstance(message, Status):
                message.pausable = self._on_pause is not None
                self._add_delivery_health(message)
                self._statuses.update(message)
            elif isinstance(message, Event) and not (message.clip or message.no_clip):
                message.no_clip = "off"
        is_encoded = self._socket or self._history_writer
        encoded = [(message, encode_message(message)) for message in messages if is_encoded]
        if self._history_writer:
            records = [
                Record(message, body)
                for message, body in encoded
                if isinstance(message, HistoryMessage)
            ]
            starts = [
                message for message in messages if isinstance(message, Start) and self._socket
            ]
            if self._recordings:
                records, starts = self._recordings.stage(records, starts)
            if records or starts:
                self._history_writer.add(records, starts)
                self._history_writer.flush(get_deadline_s)
        if self._socket:
            self._socket.send([(message.topic.encode(), body) for message, body in encoded])
        if self._on_sent:
            self._on_sent(messages)

    def _add_delivery_health(self, status: Status) -> None:
        history, clips, room = self._history_writer, self._clip_writer, status.room
        problems = [writer.problem for writer in (history, clips) if writer]
        problems += map(sanitise_text, self._archive.alerts.get_problems())
        status.problems = [*status.problems, *filter(None, problems)]
        status.drops.messages = self._queue.drop_counts[room] if self._queue else 0
        status.drops.history = history.drop_counts[room] if history else 0
        status.drops.clips = clips.drop_counts[room] if clips else 0

    def _handle_request(self, request: Request) -> bytes:
        if isinstance(request, StatusRequest):
            return msgspec.json.encode(self._statuses.get_latest())
        if isinstance(request, PauseRequest) and self._on_pause:
            self._on_pause(request.room, request.paused, request.for_s)
            return msgspec.json.encode(request.paused)
        if self._request_handler:
            return self._request_handler(request, self._archive)
        return self._archive.handle_request(request)


class _MessageSocket:
    """The XPUB socket. The lock lets a live publisher's two threads share it."""

    def __init__(self, socket: zmq.Socket, backpressure: bool) -> None:
        socket.setsockopt(zmq.XPUB_NODROP, backpressure)
        socket.sndtimeo = round(STALL_TIMEOUT_S * 1000)
        self._socket = socket
        self._has_subscriber = False
        self._lock = threading.Lock()

    def wait_for_subscribers(self, timeout_s: float) -> bool:
        with self._lock:
            if self._has_subscriber or self._socket.poll(round(timeout_s * 1000)):
                time.sleep(_RECONNECT_S)  # for the others
                self._read_subscriptions()
        return self._has_subscriber

    def send(self, frames: Sequence[tuple[bytes, bytes]]) -> None:
        with self._lock:
            self._read_subscriptions()
            for topic, body in frames:
                self._send_message(topic, body)

    def _read_subscriptions(self) -> None:
        # Unread, they would accumulate for as long as subscribers connect and disconnect.
        while is_ready(self._socket, zmq.POLLIN):
            self._has_subscriber |= self._socket.recv().startswith(b"\x01")

    def _send_message(self, topic: bytes, body: bytes) -> None:
        socket = self._socket
        try:
            socket.send(topic, zmq.SNDMORE)
        except zmq.Again:
            # Only with backpressure. After a drop, libzmq skips that subscriber until it reads.
            socket.setsockopt(zmq.XPUB_NODROP, False)
            socket.send_multipart((topic, body))
            socket.setsockopt(zmq.XPUB_NODROP, True)
        else:
            socket.send(body)


def _build_interrupted_event(start: Start) -> Event:
    """The event of a sound whose monitor crashed before it ended."""
    return Event(
        room=start.room,
        time=start.time,
        id=start.id,
        label=UNKNOWN,
        score=0.0,
        scores={},
        onset=start.onset,
        offset=start.onset,
        level_db=_UNMEASURED_DB,
        microphones=[],
        no_clip="failed",
        interrupted=True,
    )
