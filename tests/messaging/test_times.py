from datetime import UTC, datetime

import pytest

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.times import parse_time

NOW = datetime(2027, 1, 3, 12, tzinfo=UTC)  # a Sunday, 13:00 in Paris


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("90s", "2027-01-03 11:58:30"),
        ("1h30m", "2027-01-03 10:30"),
        (" 2 Days  ago ", "2027-01-01 12:00"),
        ("an hour ago", "2027-01-03 11:00"),
        ("-1,5h", "2027-01-03 10:30"),
        ("today", "2027-01-02 23:00"),
        ("Yesterday at 6 pm", "2027-01-02 17:00"),
        ("fri 12am", "2026-12-31 23:00"),
        ("9:15", "2027-01-03 08:15"),
        ("22:00", "2027-01-02 21:00"),
        ("2026/7/1 9:00", "2026-07-01 07:00"),
        ("2027-01-02", "2027-01-01 23:00"),
        ("2027-01-02T10:00", "2027-01-02 09:00"),
        ("2027-01-02 10:00:00.250", "2027-01-02 09:00:00.250"),
        ("2027-01-02T10:00:00.123456Z", "2027-01-02 10:00:00.123456"),
        ("2027-01-02 10:00 UTC", "2027-01-02 10:00"),
        ("2027-01-02T10:00:00+05:30", "2027-01-02 04:30"),
        ("1798977600.5", "2027-01-03 12:00:00.5"),
        ("all", "1970-01-01"),
        ("now", "2027-01-03 12:00"),
    ],
)
def test_times_as_typed(text, utc, local_zone):
    local_zone("Europe/Paris")
    assert parse_time(text, NOW) == datetime.fromisoformat(utc).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    "text", ["", "5", "01/02/2027", "2027-02-30", "25:00", "13pm", "3 ells", "9999999y", "1" * 999]
)
def test_what_is_ambiguous_or_impossible_is_refused_with_examples(text):
    with pytest.raises(StreamfuseError, match="write it like"):
        parse_time(text, NOW)
