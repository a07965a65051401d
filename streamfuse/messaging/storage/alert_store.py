"""Stored alerts, and the delivery failures among them that `status.problems` reports."""

import logging
import threading
import time
from itertools import count

import msgspec

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.history import MAX_ALERTS, History, to_microseconds
from streamfuse.messaging.protocol import Alert, AlertPage

PROBLEM_EXPIRY_S = 2 * 86_400.0  # a day of retries, and a day in which the failure is shown
_MAX_PROBLEMS = 10
_RESTORED_ALERT_COUNT = 200
_END_CURSOR = (2**62, 0)

log = logging.getLogger(__name__)
_decoder = msgspec.json.Decoder(Alert)

_Cursor = tuple[int, int]  # time in microseconds, and insertion index


class AlertStore:
    """Thread-safe. With `history` None it holds the last `MAX_ALERTS` alerts in memory."""

    def __init__(self, history: History | None) -> None:
        self._history = history
        self._lock = threading.Lock()
        self._memory: dict[tuple[int, str, str], tuple[_Cursor, Alert]] = {}
        self._indices = count()
        # By rule and action: the time of the newest alert with an outcome, and its failure if any.
        self._outcomes: dict[tuple[str, str], tuple[float, str | None]] = {}

    def restore_problems(self) -> None:
        """Reloads the delivery failures that an earlier run stored in the history."""
        try:
            alerts = self.get_page(_RESTORED_ALERT_COUNT).alerts
        except StreamfuseError as error:  # the publisher reports an unusable history
            log.debug("%s", error)
            return
        with self._lock:
            for alert in reversed(alerts):
                self._record_outcomes(alert)

    def store(self, alert: Alert) -> None:
        """Inserts `alert`, or replaces the one with the same `time`, `rule` and `room`."""
        with self._lock:
            self._record_outcomes(alert)
            if self._history is None:
                key = to_microseconds(alert.time), alert.rule, alert.room
                existing = self._memory.get(key)
                cursor = existing[0] if existing else (key[0], next(self._indices))
                self._memory[key] = cursor, alert
                if len(self._memory) > MAX_ALERTS:
                    del self._memory[next(iter(self._memory))]
        if self._history:
            self._history.store_alert(alert)

    def get_page(self, limit: int, cursor: str | None = None) -> AlertPage:
        """Up to `limit` alerts older than `cursor`, newest first."""
        time_us, index = map(int, cursor.split(":")) if cursor else _END_CURSOR
        rows = self._select_rows((time_us, index), limit + 1)
        next_cursor = "{}:{}".format(*rows[limit - 1][0]) if len(rows) > limit else None
        return AlertPage([alert for _, alert in rows[:limit]], next_cursor)

    def get_problems(self) -> list[str]:
        """One line for each action whose newest alert is undelivered. It does not read the disk."""
        min_time_s = time.time() - PROBLEM_EXPIRY_S
        with self._lock:
            problems = [
                problem
                for time_s, problem in self._outcomes.values()
                if problem and time_s > min_time_s
            ]
        return problems[:_MAX_PROBLEMS]

    def _select_rows(self, end: _Cursor, row_count: int) -> list[tuple[_Cursor, Alert]]:
        if self._history is None:
            with self._lock:
                rows = [row for row in self._memory.values() if row[0] < end]
            return sorted(rows, key=lambda row: row[0], reverse=True)[:row_count]
        with self._history.connection() as connection:
            return [
                ((time_us, index), _decoder.decode(body))
                for time_us, index, body in connection.execute(
                    "SELECT time_us, rowid, body FROM alerts WHERE (time_us, rowid) < (?, ?) "
                    "ORDER BY time_us DESC, rowid DESC LIMIT ?",
                    (*end, row_count),
                ).fetchall()
            ]

    def _record_outcomes(self, alert: Alert) -> None:
        time_s = alert.time.timestamp()
        # An action that a newer alert of the rule lacks was removed from the config.
        names = {action.name for action in alert.actions}
        for (rule, name), (outcome_time_s, _) in list(self._outcomes.items()):
            if names and rule == alert.rule and name not in names and outcome_time_s <= time_s:
                del self._outcomes[rule, name]
        for action in alert.actions:
            key = alert.rule, action.name
            if action.delivery is None or time_s < self._outcomes.get(key, (0.0,))[0]:
                continue
            suffix = ", and is being retried" if action.delivery == "retrying" else ""
            problem = f'the alert "{alert.rule}" has not reached {action.name}{suffix}'
            is_delivered = action.delivery == "delivered"
            self._outcomes[key] = time_s, None if is_delivered else f"{problem}: {action.reason}"
