"""The queue between the live audio loop and the thread that stores and sends its messages."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from streamfuse.messaging.messages import Event, Message, Update

if TYPE_CHECKING:
    from streamfuse.conventions import Array

MAX_QUEUED_MESSAGES = 10_000  # and as many again for alarms alone
STORAGE_TIMEOUT_S = 1.0
ALARM_STORAGE_TIMEOUT_S = 0.1


def _is_alarm(message: Message) -> bool:
    return isinstance(message, Event | Update) and message.kind in ("smoke", "co")


class SendQueue:
    """Passes messages to `deliver` on its own thread, in order and in batches."""

    def __init__(self, deliver: "Callable[[list[Message], Mapping[str, Array]], None]") -> None:
        self.drop_counts: Counter[str] = Counter()  # by room
        self._deliver = deliver
        self._messages: list[Message] = []
        self._audio: dict[str, Array] = {}
        self._queued_deadline_s = self._batch_deadline_s = math.inf
        self._is_delivering = self._is_closing = False
        self._error: BaseException | None = None
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._deliver_batches, name="sender", daemon=True)
        self._thread.start()

    def put(self, messages: Sequence[Message], audio: "Mapping[str, Array]") -> None:
        """Never blocks. Raises what `deliver` has raised, since nothing is sent after that."""
        if self._error:
            raise self._error
        now_s = time.monotonic()
        with self._condition:
            for message in messages:
                is_alarm = _is_alarm(message)
                if len(self._messages) >= MAX_QUEUED_MESSAGES * (2 if is_alarm else 1):
                    self.drop_counts[message.room] += 1
                    continue
                self._messages.append(message)
                if isinstance(message, Event) and message.id in audio:
                    self._audio[message.id] = audio[message.id]
                timeout_s = ALARM_STORAGE_TIMEOUT_S if is_alarm else STORAGE_TIMEOUT_S
                self._queued_deadline_s = min(self._queued_deadline_s, now_s + timeout_s)
            self._condition.notify_all()

    def get_deadline_s(self) -> float:
        """The deadline for `deliver` to wait for storage. A queued alarm shortens it."""
        with self._condition:
            return min(self._batch_deadline_s, self._queued_deadline_s)

    def flush(self) -> None:
        """Returns once every queued message has been delivered."""
        with self._condition:
            self._condition.wait_for(
                lambda: self._error or not (self._messages or self._is_delivering)
            )

    def close(self) -> None:
        with self._condition:
            self._is_closing = True
            self._condition.notify_all()
        self._thread.join()

    def _deliver_batches(self) -> None:
        while self._error is None:
            with self._condition:
                self._condition.wait_for(lambda: self._messages or self._is_closing)
                if not self._messages:
                    return
                messages, audio, self._messages, self._audio = self._messages, self._audio, [], {}
                self._batch_deadline_s, self._queued_deadline_s = self._queued_deadline_s, math.inf
                self._is_delivering = True
            try:
                self._deliver(messages, audio)
            except Exception as error:
                self._error = error
            with self._condition:
                self._is_delivering = False
                self._condition.notify_all()
