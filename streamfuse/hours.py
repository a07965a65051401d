"""Parses times of day and daily time spans from a config."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, time, timedelta

_DAY_MINUTES = 24 * 60
_TIME = r"\s*(\d\d?)(?:[:.]([0-5]\d))?\s*"
_SPAN = re.compile(rf"{_TIME}(?:[-\u2013\u2014]|to){_TIME}")


def _parse_span(text: str) -> tuple[int, int]:
    """The start as a minute of the day, and the length in minutes."""
    if match := _SPAN.fullmatch(text):
        hour, minute, end_hour, end_minute = map(int, match.groups("0"))
        start_minute, stop_minute = 60 * hour + minute, 60 * end_hour + end_minute
        if (
            start_minute != stop_minute
            and start_minute < _DAY_MINUTES
            and stop_minute <= _DAY_MINUTES
        ):
            return start_minute, (stop_minute - start_minute) % _DAY_MINUTES or _DAY_MINUTES
    raise ValueError(f'must be two times of a 24-hour clock, as in "22:00-07:00", not {text!r:.60}')


def parse_time_of_day(text: str) -> time:
    if (match := re.fullmatch(_TIME, text)) and int(match[1]) < 24:
        return time(int(match[1]), int(match[2] or 0))
    raise ValueError(f'must be a time of a 24-hour clock, as in "07:00", not {text!r:.60}')


class Hours:
    """Spans such as `22:00-07:00`, in local time. Each is a half-open interval."""

    def __init__(self, spans: Iterable[str]) -> None:
        self._spans = [_parse_span(span) for span in spans]
        self._cached_range: tuple[datetime, datetime | None] | None = None

    def __contains__(self, timestamp: datetime) -> bool:
        local = timestamp.astimezone()
        minute = 60 * local.hour + local.minute
        return any(
            (minute - start_minute) % _DAY_MINUTES < length for start_minute, length in self._spans
        )

    def find_end(self, timestamp: datetime) -> datetime | None:
        """The first time from `timestamp` on that no span contains; None if spans cover the day."""
        if timestamp not in self:
            return timestamp
        if self._cached_range:
            start, end = self._cached_range
            if end is None or start <= timestamp < end:
                return end
        # Stepping in UTC stays correct across a daylight saving transition.
        start = timestamp.astimezone(UTC).replace(second=0, microsecond=0)
        minutes = (start + timedelta(minutes=index) for index in range(2 * _DAY_MINUTES))
        end = next((minute for minute in minutes if minute not in self), None)
        self._cached_range = start, end
        return end
