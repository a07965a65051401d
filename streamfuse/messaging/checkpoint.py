"""The position of a named subscriber, stored on disk so that it can resume after a restart."""

import hashlib
import logging
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

import msgspec

from streamfuse.defaults import get_default_resume_directory
from streamfuse.disk import write_private_file
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.connection import Delivery, SubscriptionStart
from streamfuse.messaging.messages import HistoryMessage, Time
from streamfuse.messaging.protocol import HistoryCursor
from streamfuse.messaging.sequence_tracker import SavedRuns, SequenceTracker
from streamfuse.names import get_name_key, validate_name

log = logging.getLogger(__name__)


class _CheckpointFile(msgspec.Struct):
    began: Time
    since: Time | None = None
    bookmarks: dict[str, HistoryCursor] = {}
    handled: SavedRuns = {}  # the cursors lag behind live messages; these are skipped
    state: bytes = b""


def derive_name(program: str, *settings: object) -> str:
    """A name that is deterministic in `program` and `settings`."""
    return f"{program}-{hashlib.sha256(ascii(settings).encode()).hexdigest()[:12]}"


class ResumeCheckpoint:
    """`save` marks all recorded deliveries as handled. `state` is opaque data of the caller."""

    def __init__(self, name: str, since: datetime | None = None) -> None:
        self.path = (
            get_default_resume_directory()
            / f"{get_name_key(validate_name(name, 'subscriber'))}.json"
        )
        self._written_content = b""
        self._is_failing = False
        saved = self._read_file() or _CheckpointFile(datetime.now(UTC), since)
        self.subscription_start = SubscriptionStart(saved.began, saved.since)
        self.cursors: Mapping[str, HistoryCursor] = saved.bookmarks
        self.state = saved.state
        self._handled = SequenceTracker(saved.handled, time.monotonic())

    def create_tracker(self) -> SequenceTracker:
        """A tracker that contains the stored messages which were handled."""
        return SequenceTracker(self._handled.export_state(), time.monotonic())

    def record_deliveries(self, deliveries: Iterable[Delivery]) -> None:
        now_s = time.monotonic()
        for message in (delivery.message for delivery in deliveries):
            if isinstance(message, HistoryMessage):
                self._handled.record_message(message.run, message.topic, message.seq, now_s)
        self._handled.pop_gaps(now_s)  # the subscriber's own tracker reports them

    def save(self) -> None:
        """A write error is only logged: after a restart, some messages are then redelivered."""
        saved = _CheckpointFile(
            *self.subscription_start, dict(self.cursors), self._handled.export_state(), self.state
        )
        content = msgspec.json.encode(saved)
        if content != self._written_content:
            try:
                write_private_file(self.path, content)
            except OSError as error:
                if not self._is_failing:
                    log.warning(
                        "cannot save the resume position in %s: %s", self.path, error.strerror
                    )
                self._is_failing = True
            else:
                self._written_content, self._is_failing = content, False

    def _read_file(self) -> _CheckpointFile | None:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=_CheckpointFile)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StreamfuseError(f"cannot read {self.path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeError):  # as after a power loss; it must not be fatal
            log.warning("%s is damaged, so this subscriber cannot resume", self.path)
            return None
