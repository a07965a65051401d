import re
import time
from dataclasses import replace
from datetime import UTC, datetime
from html import unescape

import pytest

from streamfuse.detection.results import MinuteLevel
from streamfuse.outputs.reports.replay_report import ReportedRecording, write_report
from tools.support.sample_messages import build_event

EVENING = datetime(2027, 1, 3, 17, 0, tzinfo=UTC)  # 22:30 in Kolkata


@pytest.fixture(autouse=True)
def kolkata(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Kolkata")
        time.tzset()
        yield
    time.tzset()


def build_recording(name="night.wav", minutes=90, offset_db=None):
    events = [
        build_event("cough", onset=60.0, offset=62.0, count=3),
        build_event("cough", onset=2000.0, offset=2001.0, count=2),
        build_event("speech", onset=2100.0, offset=2190.0),
    ]
    levels = [MinuteLevel(60 * n, 60, -40 if n % 2 else -60, -30) for n in range(minutes)]
    return ReportedRecording(
        name, "bed", EVENING, "its name", 60 * minutes, events, levels, offset_db
    )


def render_report(directory, *recordings):
    write_report(directory / "report.html", recordings)
    page = (directory / "report.html").read_text()
    rows = (re.findall(r"<t[hd][^>]*>([^<]*)", row) for row in re.findall("<tr>.*?</tr>", page))
    return page, [list(map(unescape, row)) for row in rows]


def test_a_night_is_totalled_by_label_and_by_local_hour(tmp_path):
    page, rows = render_report(tmp_path, build_recording("<script>.wav", offset_db=100))
    assert ["cough", "2", "5", "0:00:03"] in rows and ["speech", "1", "", "0:01:30"] in rows
    assert ["Sun 2027-01-03 22:00", "0:30:00", "57.0", "70.0", "1", ""] in rows
    assert ["Sun 2027-01-03 23:00", "1:00:00", "57.0", "70.0", "1", "1"] in rows
    assert rows[-1][:4] == ["<script>.wav", "bed", "2027-01-03 22:30:00", "its name"]
    assert "<script" not in page and "dB(A) SPL" in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"]


def test_weeks_are_shown_by_day_and_two_scales_are_not_mixed(tmp_path):
    page, rows = render_report(
        tmp_path, build_recording(minutes=9 * 1440), build_recording(offset_db=100)
    )
    assert ["Mon 2027-01-04", "24:00:00", "-43.0", "-30.0", "", ""] in rows
    assert "dB(A) full scale" in page


def test_a_file_that_could_not_be_read_is_named(tmp_path):
    page, _ = render_report(
        tmp_path, ReportedRecording("a.wav", "a", EVENING, "", 0, [], [], None, "bad")
    )
    assert "a.wav: bad" in page and "No audio could be read" in page


def test_the_hour_that_occurs_twice_has_two_distinct_rows(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        start = datetime(2026, 10, 24, 23, tzinfo=UTC)
        _, rows = render_report(tmp_path, replace(build_recording(minutes=240), started_at=start))
    hours = [row[0].removeprefix("Sun 2026-10-25 ") for row in rows if row[0].startswith("Sun")]
    assert hours == ["01:00", "02:00 CEST", "02:00 CET", "03:00"]
