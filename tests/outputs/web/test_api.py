import csv
import io
from datetime import UTC, datetime, timedelta

import numpy as np
import soundfile
from prometheus_client.parser import text_string_to_metric_families

from streamfuse.messaging.messages import Drops, MicrophoneStatus
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.storage.event_audio import list_corrected_clips
from tests.outputs.web.conftest import BEEP, OWNER
from tools.support.sample_messages import build_event, build_scene
from tools.support.waiting import wait_until

NOON = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0) - timedelta(days=1)


def fetch_metrics(site):
    families = text_string_to_metric_families(site.fetch("/metrics").body.decode())
    return {
        (sample.name.removeprefix("streamfuse_"), *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }


def test_history_is_paged_filtered_counted_and_exported(monitor, site):
    events = [
        build_event(
            "knock" if n % 3 else "cough", "Küche & hall", time=NOON + timedelta(seconds=2 * n)
        )
        for n in range(2400)
    ]
    monitor.publish(*events, build_event("cough", "attic", score=0.4))
    coughs = [sent_event.id for sent_event in events if sent_event.label == "cough"]
    filter_query = "label=cough&room=K%C3%BCche+%26+hall"

    first = site.fetch(f"/api/events?{filter_query}&limit=500").json()
    second = site.fetch(f"/api/events?{filter_query}&limit=500&cursor={first['cursor']}").json()
    assert [row["id"] for row in first["events"] + second["events"]] == coughs[::-1]
    assert second["cursor"] is None

    # Hours begin at :30 UTC.
    counts = site.fetch(f"/api/counts?{filter_query}&zone=Asia/Kolkata").json()
    assert [row["count"] for row in counts] == [300, 500]
    assert site.fetch("/api/names").json()["rooms"] == ["Küche & hall", "attic"]

    export = site.fetch("/api/export?min_score=0.5")
    assert "attachment" in export.headers["content-disposition"]
    rows = csv.DictReader(io.StringIO(export.body.decode("utf-8-sig")))
    assert [row["id"] for row in rows] == [sent_event.id for sent_event in events]


def test_a_new_page_gets_the_whole_last_hour_or_is_told_how_much(monitor, site, monkeypatch):
    now = datetime.now(UTC)
    monitor.publish(*(build_event(time=now - timedelta(seconds=3 * n)) for n in range(1100)))
    recent = site.fetch("/api/recent").json()
    assert (len(recent["events"]), recent["complete_s"]) == (1100, 3600)
    monkeypatch.setattr("streamfuse.outputs.web.recent.MAX_RETAINED_EVENTS", 500)
    assert 1497 <= site.fetch("/api/recent?find=KIT").json()["complete_s"] < 3300
    assert site.fetch("/api/recent?find=attic").json()["events"] == []


def test_a_clip_is_played_drawn_and_corrected(monitor, site):
    sent_event = build_event()
    monitor.publish(sent_event, audio={sent_event.id: BEEP})
    path = f"/api/events/{sent_event.id}"
    samples, _ = soundfile.read(io.BytesIO(site.fetch(f"{path}/clip.wav", **OWNER).body))
    assert len(samples) == len(BEEP)
    spectrogram = site.fetch(f"{path}/spectrogram", **OWNER).json()
    assert spectrogram["frequencies_hz"][np.argmax(np.mean(spectrogram["power_db"], 1))] == 2000

    assert (
        site.fetch(f"{path}/correction", "PUT", '{"label": "alarm"}', **OWNER).json()["label"]
        == "alarm"
    )
    assert [(clip.stem, label) for clip, label in list_corrected_clips(monitor.clips)] == [
        (sent_event.id, "alarm")
    ]
    for body in ['{"label": "../out"}', '{"label": 3}', "{", b"\xff", "[" * 4000]:
        assert site.fetch(f"{path}/correction", "PUT", body, **OWNER).status == 400
    assert site.fetch("/api/corrections").json() == {sent_event.id: "alarm"}


def test_bad_queries_are_rejected_with_their_cause(site):
    for path, cause in {
        "/api/events?since=yesterday": "since",
        "/api/events?limit=1000000": "limit",
        "/api/events?cursor=x": "cursor",
        "/api/events?lable=cough": "lable",
        "/api/counts?zone=Mars/Olympus": "time zone",
        "/api/export?format=xls": "format",
        "/api/events/abc": "no event",
        "/api/events/abc/clip.wav": "no clip",
    }.items():
        response = site.fetch(path, **OWNER)
        assert (response.status, cause in response.json()["error"]) == (400, True), path


def test_metrics_and_health_follow_the_rooms(monitor, site):
    assert site.fetch("/healthz").json()["status"] == "ok"
    monitor.publish(build_event(), build_event(), build_scene("rain"))
    microphones = [
        MicrophoneStatus(name="door", state="absent", lost_samples=32000),
        MicrophoneStatus(name="desk", state="ok", level_db=-41.0),
    ]
    monitor.rooms["kitchen"] = {"microphones": microphones, "drops": Drops(scenes=3)}
    wait_until(lambda: site.fetch("/healthz").json()["status"] == "degraded")
    expected = {
        ("events_total", "cough", "kitchen"): 2,
        ("events_total", "alarm", "kitchen"): 0,
        ("sound_seconds_total", "cough", "kitchen"): 1,
        ("scene", "kitchen", "rain"): 1,
        ("room_up", "kitchen"): 1,
        ("room_healthy", "kitchen"): 0,
        ("dropped_total", "kitchen", "scenes"): 3,
        ("microphone_state", "absent", "door", "kitchen"): 1,
        ("microphone_lost_seconds_total", "door", "kitchen"): 2,
        ("microphone_level_dbfs", "desk", "kitchen"): -41,
    }
    actual = fetch_metrics(site)
    assert {key: actual[key] for key in expected} == expected
    assert ("microphone_level_dbfs", "door", "kitchen") not in actual

    monitor.rooms["kitchen"] = {"activity": "no_input"}
    wait_until(lambda: site.fetch("/healthz").status == 503)


def test_a_recent_event_opens_though_the_publisher_keeps_no_history(start_site):
    with Publisher("tcp://127.0.0.1:0") as publisher:
        site = start_site(publisher.endpoint)
        assert publisher.wait_for_subscribers(30)
        sent_event = build_event()
        publisher.publish(sent_event)
        wait_until(lambda: site.fetch("/api/live").json()["events"])
        assert site.fetch(f"/api/events/{sent_event.id}").json()["scores"] == sent_event.scores
        assert "keeps no history" in site.fetch("/api/export").json()["error"]
