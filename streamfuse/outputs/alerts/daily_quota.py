"""Counts the messages sent to each server, to keep part of its daily quota for critical alerts."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamfuse.outputs.alerts.action import Action
from streamfuse.outputs.alerts.action_queue import PermanentError
from streamfuse.outputs.alerts.failures import DeliveryTimeoutError

_WINDOW_S = 86400.0  # sliding, so the limit holds wherever the server's own day begins


class DailyQuota:
    """Thread-safe. `send_times_s` has the Unix times of the messages to each server."""

    def __init__(self, send_times_s: dict[str, list[float]]) -> None:
        self._send_times_s = send_times_s
        self._lock = threading.Lock()

    def get_send_times(self) -> dict[str, list[float]]:
        with self._lock:
            return {server: list(times_s) for server, times_s in self._send_times_s.items()}

    @contextmanager
    def reserve_message(self, action: Action, is_critical: bool) -> Iterator[None]:
        """Counts the block's message unless it certainly failed. Raises if none is left."""
        if action.daily_limit is None:
            yield
            return
        now_s = time.time()
        with self._lock:
            times_s = self._send_times_s.setdefault(action.server, [])
            times_s[:] = [time_s for time_s in times_s if abs(now_s - time_s) < _WINDOW_S]
            if len(times_s) >= action.daily_limit and not is_critical:
                raise PermanentError(
                    f"its `daily_limit` of {action.daily_limit} messages in 24 hours is reached, "
                    "so only critical alerts are sent"
                )
            times_s.append(now_s)
        try:
            yield
        except DeliveryTimeoutError:
            raise
        except Exception:
            with self._lock, suppress(ValueError):
                times_s.remove(now_s)
            raise
