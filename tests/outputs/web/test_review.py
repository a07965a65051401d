"""`dashboard --history`, and the reports on a phone."""

import io
import os
import re
import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from streamfuse.datasets.clips import read_recordings
from streamfuse.messaging.client import HistoryReader
from streamfuse.messaging.history import History
from streamfuse.training.augmentation.demo_room import synthesise_demo_room
from tests.outputs.web.conftest import OWNER, PHONE, TOKEN
from tests.runtime.conftest import STUB_MODEL
from tools.support import signals
from tools.support.harness import BackgroundCommand, run_streamfuse
from tools.support.http_client import send_http_request
from tools.support.waiting import wait_until

SMALL_PHONE = {"width": 320, "height": 568}
NAME = "20260309_213000 <b>night"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("review")
    samples = synthesise_demo_room()[0][:1]
    (directory / "audio").mkdir()
    path = signals.write_audio(directory / "audio" / f"{NAME}.flac", np.tile(samples, 2))
    signals.write_audio(directory / "audio" / "quiet.wav", signals.synthesise_noise(3))
    options = ["--history", directory / "nights.sqlite3"]
    report = ["--report", directory / "night.html", "--workers", 0]
    run_streamfuse("replay", "--model", STUB_MODEL, path.parent, *options, *report, check=True)
    environment = os.environ | {"STREAMFUSE_TOKEN": TOKEN, "XDG_DATA_HOME": str(directory)}
    with (
        BackgroundCommand("dashboard", *options, "--port", 0, env=environment) as running,
        History(options[1], create=False) as history,
    ):
        wait_until(lambda: "is at" in running.log)
        url, port = re.search(r"http://127.0.0.1:(\d+)/", running.log).group(0, 1)
        reader = HistoryReader(history)
        yield SimpleNamespace(
            url=url, port=int(port), path=path, options=options, reader=reader, directory=directory
        )


@pytest.fixture
def events(server):
    for id in server.reader.corrections():
        server.reader.correct(id, None)
    return list(server.reader.messages())


def has_no_horizontal_scroll(page):
    return page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('section')]"
        ".every(node => node.scrollWidth <= node.clientWidth)"
    )


def test_a_clip_is_the_events_interval_of_the_unchanged_source_file(server, events, tmp_path):
    event = events[-1]
    route = f"/api/events/{event.id}/clip.wav"
    assert send_http_request(server.port, route).status == 401
    clip, rate_hz = soundfile.read(io.BytesIO(send_http_request(server.port, route, **OWNER).body))
    source, _ = soundfile.read(server.path, start=round((event.onset - 0.5) * rate_hz))
    assert len(clip) / rate_hz == pytest.approx(event.offset - event.onset + 1, abs=0.01)
    assert np.corrcoef(clip, source[: len(clip)])[0, 1] > 0.999

    backup = shutil.move(server.path, tmp_path / "backup")
    try:
        assert "has been moved" in send_http_request(server.port, route, **OWNER).json()["error"]
        server.path.write_bytes(backup.read_bytes()[:-1] + b"?")
        assert "has changed" in send_http_request(server.port, route, **OWNER).json()["error"]
    finally:
        shutil.copy(backup, server.path)
    assert send_http_request(server.port, route, **OWNER).status == 200


def test_a_review_by_keyboard_exports_labels_that_can_be_read(server, events, page, tmp_path):
    page.goto(f"{server.url}#token={TOKEN}")
    expect(page.locator("#review-progress")).to_have_text(f"0 of {len(events)} reviewed")
    page.keyboard.press("j")
    page.wait_for_function("() => document.querySelector('.review-player audio').currentTime > 0")
    for key in "k", "y", "n", "l", *"Junk keys", "Enter", "n", "u":
        page.keyboard.press(key)
    labels = [events[0].label, "unknown", "Junk keys"]
    expected = {event.id: label for event, label in zip(events, labels, strict=False)}
    with page.expect_download() as download:
        page.get_by_role("button", name="Raven table").press("Enter")
    assert server.reader.corrections() == expected
    table = tmp_path / download.value.suggested_filename
    download.value.save_as(table)
    assert table.name.endswith("night.Table.1.selections.txt")
    (recording,) = read_recordings(table)
    assert recording.path == server.path
    assert [e.label for e in recording.events] == labels + [e.label for e in events[3:]]

    page.reload()
    expect(page.locator("#review-position")).to_contain_text(f"4 of {len(events)}")
    page.get_by_role("link", name="History").first.click()
    expect(page.locator("#totals")).to_contain_text("Junk keys")
    page.get_by_label("Export").get_by_role("checkbox", name="Join long sounds").check()
    with page.expect_download() as download:
        page.get_by_role("button", name="Raven", exact=True).click()
    assert (
        "join=true" in download.value.url and "\tJunk keys\t" in download.value.path().read_text()
    )


def test_on_a_phone_a_missing_file_and_a_failed_save_are_reported(server, events, page):
    page.set_viewport_size(PHONE)
    page.goto(f"{server.url}#token={TOKEN}")
    page.get_by_role("button", name="False alarm").click()
    wait_until(lambda: server.reader.corrections() == {events[0].id: "unknown"})
    moved = server.path.rename(server.path.with_suffix(".moved"))
    try:
        page.get_by_role("button", name="Next").click()
        expect(page.locator("#review-audio-error")).to_contain_text(f"{NAME}.flac has been moved")
    finally:
        moved.rename(server.path)
    page.get_by_label("Another label").fill("=1+1")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#review-error")).to_contain_text("was not saved")
    expect(page.locator("#review-progress")).to_contain_text("1 of")
    assert has_no_horizontal_scroll(page)


def test_the_page_and_the_command_export_the_same_files(server, events):
    server.reader.correct(events[0].id, "keys")
    response = send_http_request(server.port, "/api/review/export?format=labels", **OWNER)
    with zipfile.ZipFile(io.BytesIO(response.body)) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    directory = server.path.parent
    (directory / "quiet.txt").write_text("1\t2\tmine\n")
    command = ["history", *server.options, "--out", directory]
    assert (
        "quiet.txt exists" in run_streamfuse(*command).stderr
        and len(list(directory.glob("*.txt"))) == 1
    )
    run_streamfuse(*command, "--overwrite", check=True)
    assert {path.name: path.read_bytes() for path in directory.glob("*.txt")} == contents
    night, quiet = read_recordings(directory)
    assert (night.events[0].label, len(night.events), quiet.events) == ("keys", len(events), [])


def test_the_reports_need_no_horizontal_scrolling_on_a_small_phone(server, page, tmp_path):
    shutil.copy(server.path, tmp_path)
    (tmp_path / f"{NAME}.txt").write_text("0\t1\tbeeps\n2\t9\ta_long_label_of_no_model\n")
    run_streamfuse(
        "evaluate", tmp_path, "--model", STUB_MODEL, "--report", tmp_path / "report", check=True
    )
    page.set_viewport_size(SMALL_PHONE)
    for path in server.directory / "night.html", tmp_path / "report" / "index.html":
        page.set_content(path.read_text())
        assert has_no_horizontal_scroll(page), path.name
