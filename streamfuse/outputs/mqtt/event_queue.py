"""Buffers events until subscribers are likely to be connected: a broker stores none for them."""

import logging
from collections import deque
from typing import NamedTuple

from streamfuse.messaging.messages import Event
from streamfuse.outputs.mqtt.broker import Broker

MAX_PENDING_EVENTS = 10_000
RECONNECT_WAIT_S = 15.0  # Home Assistant retries a lost connection every 10 s
RESTART_WAIT_S = 300.0
_BIRTH_WAIT_S = 1.0  # for Home Assistant to process the repeated states
_MAX_IN_FLIGHT = 500

log = logging.getLogger(__name__)


class QueuedEvent(NamedTuple):
    event: Event
    ended_s: float  # by the bridge's clock


class EventQueue:
    def __init__(self, broker: Broker[QueuedEvent]) -> None:
        self._broker = broker
        self._pending: deque[QueuedEvent] = deque()
        self._outage_count = 0
        self._hold_until_s = 0.0
        self._dropped_count = 0

    @property
    def is_drained(self) -> bool:
        return not self._broker.unacknowledged_count and not self._pending

    def put(self, queued: QueuedEvent) -> None:
        self._pending.append(queued)
        if len(self._pending) > MAX_PENDING_EVENTS:
            self._pending.popleft()
            if self._dropped_count % 1000 == 0:
                log.warning("the queue for the broker is full: %d dropped", self._dropped_count + 1)
            self._dropped_count += 1

    def record_home_assistant_status(self, online: bool, now_s: float) -> None:
        self._outage_count = self._broker.outage_count
        self._hold_until_s = now_s + (_BIRTH_WAIT_S if online else RESTART_WAIT_S)

    def pop_due_events(self, now_s: float) -> list[QueuedEvent]:
        """The events to send now, oldest first."""
        self._pending.extendleft(reversed(self._broker.pop_unacknowledged()))
        if self._outage_count != self._broker.outage_count:
            self._outage_count, self._hold_until_s = (
                self._broker.outage_count,
                now_s + RECONNECT_WAIT_S,
            )
        if not self._broker.connected or now_s < self._hold_until_s:
            return []
        count = min(len(self._pending), _MAX_IN_FLIGHT - self._broker.unacknowledged_count)
        return [self._pending.popleft() for _ in range(count)]
