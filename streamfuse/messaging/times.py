"""Parses times and durations. A time without an offset is local time."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import EPOCH

_UNITS_S = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
    **dict.fromkeys(("month", "months"), 30 * 86400),
    **dict.fromkeys(("y", "year", "years"), 365 * 86400),
}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_AMOUNT = re.compile(r"(\d+(?:[.,]\d+)?|an? ) ?([a-z]+) ?")
_CLOCK = re.compile(r"(\d{1,2})(?::(\d\d))?(?::(\d\d))? ?([ap]m)?")
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_MAX_CHARACTERS = 100


def parse_time(text: str, now: datetime | None = None) -> datetime:
    """The time denoted by `2h`, `yesterday 18:00`, `2027-01-03T14:30Z` and the like, in UTC."""
    now = now or datetime.now(UTC)
    words = " ".join(text.lower().split())
    if len(words) <= _MAX_CHARACTERS:
        for parse in (
            _parse_keyword,
            _parse_unix_time,
            _parse_relative_time,
            _parse_day_and_time,
            _parse_iso_time,
        ):
            with suppress(ValueError, KeyError, OverflowError, OSError):
                if timestamp := parse(words, now):
                    return timestamp.astimezone(UTC)
    raise StreamfuseError(
        f"cannot read {text[:_MAX_CHARACTERS]!r} as a time: write it like 90s, 2h, '3 days ago', "
        "today, 'yesterday 18:00', 14:30, 2027-01-03 (year first) or 2027-01-03T14:30:00Z"
    )


def parse_duration(text: str) -> float:
    """The seconds in `90s`, `10 minutes`, `1h30m` and the like."""
    words = " ".join(text.lower().split())
    with suppress(KeyError):
        if len(words) <= _MAX_CHARACTERS and (seconds := _parse_seconds(words)) is not None:
            return seconds
    raise StreamfuseError(
        f"cannot read {text[:_MAX_CHARACTERS]!r} as a duration: write it like 90s, 10m or 1h30m"
    )


def _parse_keyword(words: str, now: datetime) -> datetime | None:
    return {"now": now, "all": EPOCH, "0": EPOCH}.get(words)


def _parse_unix_time(words: str, now: datetime) -> datetime | None:
    if re.fullmatch(r"@\d+(\.\d+)?|\d{9,10}(\.\d+)?", words):
        return datetime.fromtimestamp(float(words.lstrip("@")), UTC)
    return None


def _parse_relative_time(words: str, now: datetime) -> datetime | None:
    ago_s = _parse_seconds(words.removeprefix("-").removesuffix("ago"))
    return None if ago_s is None else now - timedelta(seconds=ago_s)


def _parse_seconds(amounts: str) -> float | None:
    if not amounts or _AMOUNT.sub("", amounts):
        return None
    return sum(
        (1 if number.startswith("a") else float(number.replace(",", "."))) * _UNITS_S[unit]
        for number, unit in _AMOUNT.findall(amounts)
    )


def _parse_day_and_time(words: str, now: datetime) -> datetime | None:
    today = now.astimezone().date()
    day_word, _, remainder = words.partition(" ")
    if day := _parse_day(day_word, today):
        return datetime.combine(
            day, _parse_time_of_day(remainder.removeprefix("at ")) if remainder else time()
        )
    # A time of day without a date is its most recent occurrence.
    timestamp = datetime.combine(today, _parse_time_of_day(words))
    return timestamp if timestamp.astimezone() <= now else timestamp - timedelta(days=1)


def _parse_day(word: str, today: date) -> date | None:
    if match := _DATE.fullmatch(word):
        return date(*map(int, match.groups()))
    days_back = {"today": 0, "yesterday": 1}
    for weekday, name in enumerate(_WEEKDAYS):
        days_back[name] = days_back[name[:3]] = (today.weekday() - weekday) % 7
    return today - timedelta(days=days_back[word]) if word in days_back else None


def _parse_time_of_day(words: str) -> time:
    match = _CLOCK.fullmatch(words)
    if not match or not (match[2] or match[4]) or (match[4] and not 1 <= int(match[1]) <= 12):
        raise ValueError(words)
    hour = int(match[1]) % 12 + 12 * (match[4] == "pm") if match[4] else int(match[1])
    return time(hour, int(match[2] or 0), int(match[3] or 0))


def _parse_iso_time(words: str, now: datetime) -> datetime:
    return datetime.fromisoformat(re.sub(r" ?UTC$", "Z", words.upper()))
