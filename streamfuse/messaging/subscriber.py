"""Receives the messages of monitors and hubs, with no duplicate and no silent gap."""

import logging
import math
import sys
import time
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import zmq

from streamfuse.defaults import DEFAULT_ENDPOINT
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.checkpoint import ResumeCheckpoint
from streamfuse.messaging.connection import Delivery, PublisherConnection, SubscriptionStart
from streamfuse.messaging.endpoints import Endpoint
from streamfuse.messaging.keys import ClientKeys, load_client_keys
from streamfuse.messaging.messages import Message
from streamfuse.messaging.protocol import HistoryCursor
from streamfuse.messaging.sequence_tracker import Gap, SequenceTracker
from streamfuse.messaging.times import parse_time
from streamfuse.messaging.topics import Topics

MAX_ENDPOINTS = 2000

Key = ClientKeys | Path | str
Keys = Key | Sequence[Key] | None

log = logging.getLogger(__name__)


def _log_gap(gap: Gap) -> None:
    log.warning("missed %d message(s) on %s", gap.count, gap.topic)


def _close_connections(context: zmq.Context, connections: list[PublisherConnection]) -> None:
    for connection in connections:
        connection.close()
    context.term()


def parse_peers(connect: str | Iterable[str], keys: Keys) -> dict[Endpoint, ClientKeys | None]:
    """Each distinct endpoint with its keys. `keys` has one entry, or one per endpoint."""
    texts = [connect] if isinstance(connect, str) else list(connect)
    if not 0 < len(texts) <= MAX_ENDPOINTS:
        raise StreamfuseError(f"connect to between 1 and {MAX_ENDPOINTS} endpoints")
    paths: Sequence[Key | None] = [keys] if isinstance(keys, Key) else keys or [None]
    if len(paths) not in (1, len(texts)):
        raise StreamfuseError("give keys once for all endpoints, or once for each in their order")
    client_keys = [load_client_keys(path) for path in paths] * (len(texts) // len(paths))
    return {
        Endpoint.parse_publisher(text): key for text, key in zip(texts, client_keys, strict=True)
    }


class Subscriber:
    """Use `for`, `async for` or `receive`, from one thread. It reconnects automatically.

    Missed events and scenes, and those sent from `since` on, are fetched from the publisher's
    history. Unrecoverable losses are counted in `missed` and passed to `on_gap`. `cursors` resumes
    from the result of an earlier subscriber's `get_cursors()`.

    With `resume`, a name, it continues where the last subscriber of that name stopped. A message
    counts as handled when the next is requested, or at `close`, unless an exception ends the `with`
    block. If `resume` is a `ResumeCheckpoint`, the caller saves it.
    """

    def __init__(
        self,
        topics: str | Iterable[str] = (),
        connect: str | Iterable[str] = DEFAULT_ENDPOINT,
        *,
        since: datetime | str | None = None,
        keys: Keys = None,
        on_gap: Callable[[Gap], None] = _log_gap,
        cursors: Mapping[str, HistoryCursor] = {},
        resume: str | ResumeCheckpoint | None = None,
    ) -> None:
        topic_filter = Topics([topics] if isinstance(topics, str) else topics)
        if isinstance(since, str):
            since = parse_time(since)
        elif since and since.tzinfo is None:
            since = since.astimezone()
        self.missed = 0
        self._on_gap = on_gap
        self._saves_checkpoint = isinstance(resume, str)
        self._checkpoint = ResumeCheckpoint(resume, since) if isinstance(resume, str) else resume
        self._sequence_tracker = (
            self._checkpoint.create_tracker() if self._checkpoint else SequenceTracker()
        )
        subscription_start = (
            self._checkpoint.subscription_start
            if self._checkpoint
            else SubscriptionStart(datetime.now(UTC), since)
        )
        cursors = self._checkpoint.cursors if self._checkpoint else cursors
        self._ready: deque[Delivery] = deque()
        self._poller = zmq.Poller()
        self._context = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, 2 * MAX_ENDPOINTS)
        try:
            self._connections = [
                PublisherConnection(
                    self._context,
                    peer,
                    key,
                    topic_filter,
                    self._sequence_tracker,
                    subscription_start,
                    cursors.get(str(peer)),
                )
                for peer, key in parse_peers(connect, keys).items()
            ]
        except BaseException:
            self._context.destroy()
            raise
        # pyzmq hangs if the garbage collector reaches a context before its sockets.
        self._close_connections = weakref.finalize(
            self, _close_connections, self._context, self._connections
        )
        self._close_connections.atexit = False  # another thread may still be receiving
        self._save_checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *exception: object) -> None:
        self._saves_checkpoint &= exception_type is None
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__(*exception)

    def __iter__(self) -> Iterator[Message]:
        while not self._context.closed and (message := self.receive()):
            yield message

    def __aiter__(self) -> AsyncIterator[Message]:
        return self

    async def __anext__(self) -> Message:
        import asyncio

        import zmq.asyncio

        await asyncio.sleep(0)  # a long backlog must not starve other tasks
        while not self._context.closed:
            if message := self.receive(0):
                return message
            poller = zmq.asyncio.Poller()
            for socket, events in self._poller.sockets:
                poller.register(socket, events)
            await poller.poll(self._get_timeout_ms(math.inf))
        raise StopAsyncIteration

    def receive(self, timeout_s: float | None = None) -> Message | None:
        """The next message, or None if `timeout_s` passes first."""
        batch = self.receive_batch(timeout_s, limit=1)
        return batch[0].message if batch else None

    def receive_batch(
        self, timeout_s: float | None = None, *, limit: int = sys.maxsize
    ) -> list[Delivery]:
        """Up to `limit` messages, as soon as any is ready; none if `timeout_s` passes first."""
        if self._context.closed:
            raise StreamfuseError("the subscriber is closed")
        self._save_checkpoint()
        deadline_s = math.inf if timeout_s is None else time.monotonic() + timeout_s
        while not self._ready:
            ready = dict(self._poller.poll(self._get_timeout_ms(deadline_s)))
            now_s = time.monotonic()
            for connection in self._connections:
                if (
                    connection.live_socket in ready
                    or connection.dealer_socket in ready
                    or connection.due_s <= now_s
                ):
                    self._ready += connection.process_io(now_s, connection.dealer_socket in ready)
                    connection.register_sockets(self._poller, now_s)
            self._report_gaps(self._sequence_tracker.pop_gaps(now_s))
            if now_s >= deadline_s:
                break
        deliveries = [self._ready.popleft() for _ in range(min(limit, len(self._ready)))]
        if self._checkpoint:
            self._checkpoint.record_deliveries(deliveries)
            if not self._ready:
                self._checkpoint.cursors = self.get_cursors()
        return deliveries

    def get_addresses(self) -> dict[str, Endpoint]:
        """The IP address of each endpoint, as far as its name has been resolved."""
        return {
            connection.name: connection.resolver.address
            for connection in self._connections
            if connection.resolver.address
        }

    def get_cursors(self) -> dict[str, HistoryCursor]:
        """For each endpoint, the position up to which `receive_batch` has returned its history."""
        return {
            connection.name: connection.cursor
            for connection in self._connections
            if connection.cursor
        }

    def close(self) -> None:
        self._save_checkpoint()
        self._saves_checkpoint = False
        self._close_connections()
        self._report_gaps(self._sequence_tracker.pop_gaps(math.inf))

    def _get_timeout_ms(self, deadline_s: float) -> int:
        due_s = min(deadline_s, *(connection.due_s for connection in self._connections))
        return math.ceil(max(0, due_s - time.monotonic()) * 1000)

    def _save_checkpoint(self) -> None:
        if self._checkpoint and self._saves_checkpoint:
            self._checkpoint.save()

    def _report_gaps(self, gaps: list[Gap]) -> None:
        for gap in gaps:
            self.missed += gap.count
            self._on_gap(gap)
