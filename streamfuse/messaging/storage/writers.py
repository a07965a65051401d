"""The threads that write a publisher's history and clips, so that no other waits on a disk."""

import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from typing import TYPE_CHECKING

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.history import History, Record
from streamfuse.messaging.messages import Event, Message, Start, Update, sanitise_text
from streamfuse.messaging.storage.event_audio import EventAudioStore

if TYPE_CHECKING:
    from streamfuse.conventions import Array

MAX_PENDING_RECORDS = 10_000
_RETRY_INTERVAL_S = 2.0
_DEADLINE_POLL_S = 0.02

# Returns a `time.monotonic` value, which may decrease during a wait.
GetDeadline = Callable[[], float]

log = logging.getLogger(__name__)


def _wait_until(wait: Callable[[float], object], get_deadline_s: GetDeadline) -> bool:
    """Calls `wait(timeout_s)` until it returns true. False if the deadline passes first."""
    while not wait(max(0.0, min(_DEADLINE_POLL_S, get_deadline_s() - time.monotonic()))):
        if time.monotonic() >= get_deadline_s():
            return False
    return True


class _Writer:
    """Tracks whether one store is healthy, and logs each change."""

    def __init__(self, store_name: str, stall_timeout_s: float) -> None:
        self.drop_counts: Counter[str] = Counter()  # by room
        self._store_name = store_name
        self._stall_timeout_s = stall_timeout_s
        self._write_started_s = math.inf
        self._error: str | None = None

    @property
    def is_stalled(self) -> bool:
        return time.monotonic() - self._write_started_s > self._stall_timeout_s

    @property
    def problem(self) -> str | None:
        if self.is_stalled:
            return f"writing the {self._store_name} takes over {self._stall_timeout_s:g} s"
        return self._error

    def _run_write(self, write: Callable[[], object]) -> bool:
        """False if `write` raised."""
        self._write_started_s = time.monotonic()
        try:
            write()
        except Exception as error:
            if self._error is None:
                is_bug = not isinstance(error, StreamfuseError)
                log.error("%s. Events are still published", error, exc_info=is_bug)
            self._error = sanitise_text(str(error))
            return False
        finally:
            self._write_started_s = math.inf
        if self._error is not None:
            log.warning("the %s can be written again", self._store_name)
        self._error = None
        return True


class HistoryWriter(_Writer):
    """Writes records in order, and retries until that succeeds.

    With an `endpoint` it first registers `run`, and fills `interrupted` with the events that
    earlier runs at that endpoint left open.
    """

    def __init__(
        self, history: History, run: str, endpoint: str | None, stall_timeout_s: float
    ) -> None:
        super().__init__("history", stall_timeout_s)
        self.interrupted: deque[Start] = deque()
        self._history, self._run = history, run
        self._unregistered_endpoint = endpoint
        self._records: list[Record] = []
        self._starts: list[Start] = []
        self._is_writing = self._is_closing = False
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._write_pending, name="history", daemon=True)
        self._thread.start()

    def add(self, records: Sequence[Record], starts: Sequence[Start]) -> None:
        """Never blocks. While the history is unhealthy, the oldest beyond the limit are dropped."""
        with self._condition:
            self._records += records
            self._starts += starts
            if self.problem:
                dropped = self._records[:-MAX_PENDING_RECORDS]
                self.drop_counts.update(record.message.room for record in dropped)
                del self._records[:-MAX_PENDING_RECORDS], self._starts[:-MAX_PENDING_RECORDS]
            self._condition.notify_all()

    def flush(self, get_deadline_s: GetDeadline) -> None:
        """Returns once all is written, the history is unhealthy, or the deadline has passed."""

        def is_settled() -> bool:
            return not (self._is_writing or self._has_pending()) or self.problem is not None

        with self._condition:
            _wait_until(lambda wait_s: self._condition.wait_for(is_settled, wait_s), get_deadline_s)

    def close(self) -> None:
        """Makes one more attempt to write what is pending."""
        with self._condition:
            self._is_closing = True
            self._condition.notify_all()
        self._thread.join()
        if lost_count := len(self._records) + self.drop_counts.total():
            log.error("%d messages were published but are not in the history", lost_count)

    def _has_pending(self) -> bool:
        return bool(self._records or self._starts or self._unregistered_endpoint)

    def _write_pending(self) -> None:
        is_last_attempt = False
        while not is_last_attempt:
            with self._condition:
                if self._error:
                    self._condition.wait_for(lambda: self._is_closing, _RETRY_INTERVAL_S)
                self._condition.wait_for(lambda: self._is_closing or self._has_pending())
                if not self._has_pending():
                    return
                is_last_attempt, self._is_writing = self._is_closing, True
            self._run_write(self._write_batch)
            with self._condition:
                self._is_writing = False
                self._condition.notify_all()

    def _write_batch(self) -> None:
        if endpoint := self._unregistered_endpoint:
            self.interrupted += self._history.begin_run(self._run, endpoint)
            self._unregistered_endpoint = None
        with self._condition:
            records, starts, self._records, self._starts = self._records, self._starts, [], []
        try:
            self._history.add(records, starts=starts)
        except Exception:
            with self._condition:
                self._records[:0], self._starts[:0] = records, starts
            raise


class ClipWriter(_Writer):
    """Saves the audio of events. Call `save` from one thread."""

    def __init__(self, clips: EventAudioStore, stall_timeout_s: float) -> None:
        super().__init__("clips", stall_timeout_s)
        self._clips = clips
        self._executor = futures.ThreadPoolExecutor(1, "clips")

    def save(
        self, messages: Sequence[Message], audio: "Mapping[str, Array]", get_deadline_s: GetDeadline
    ) -> None:
        """Sets each event's `clip` and `no_clip` to what was saved before the deadline."""
        for message in messages:
            if isinstance(message, Event | Update):
                self._clips.record_speech(message)
        for event in (message for message in messages if isinstance(message, Event)):
            no_clip_reason = event.no_clip or self._clips.get_no_clip_reason(event)
            if event.id in audio and not no_clip_reason:
                event.clip = self._save_clip(event, audio[event.id], get_deadline_s)
                self.drop_counts[event.room] += not event.clip
            if not event.clip:
                event.no_clip = no_clip_reason or "failed"

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _save_clip(self, event: Event, samples: "Array", get_deadline_s: GetDeadline) -> bool:
        if self.is_stalled:
            return False
        results: list[bool] = []
        future = self._executor.submit(
            self._run_write, lambda: results.append(self._clips.save(event, samples))
        )
        if not _wait_until(lambda wait_s: futures.wait([future], wait_s).done, get_deadline_s):
            future.cancel()
        return any(results)
