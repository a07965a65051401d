"""Replacing a replay, and corrections in queries and exports."""

import csv
import gzip
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from streamfuse.audio.source_files import SourceFile
from streamfuse.messaging.client import Client, HistoryReader
from streamfuse.messaging.history import History
from streamfuse.messaging.messages import Level
from streamfuse.messaging.protocol import Filter
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.storage.recordings import Recording
from streamfuse.messaging.subscriber import Subscriber
from streamfuse.outputs.label_export import build_label_files
from streamfuse.runtime.playback.inputs import find_recordings
from tests.messaging.waiting import receive_messages
from tools.support.sample_messages import build_event

START = datetime(2026, 3, 9, tzinfo=UTC)
NIGHT = Recording("night", "hall", START, 60.0, (SourceFile("/audio/night.wav", 0, 60),))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "nights.sqlite3"


@pytest.fixture
def reader(path, stack):
    return HistoryReader(stack.enter_context(History(path)))


def build_events(recording, *intervals):
    return [
        build_event(
            label,
            recording.room,
            time=recording.start + timedelta(seconds=onset),
            onset=onset,
            offset=offset,
        )
        for onset, offset, label in intervals
    ]


def store_replay(path, recording, events, is_complete=True, list_legacy_keys=tuple):
    level = Level(room=recording.room, time=START, onset=0, offset=60, leq_db=-50, max_db=-40)
    with Publisher(None, history=History(path)) as publisher:
        publisher.begin_recording(recording, list_legacy_keys)
        publisher.publish(*events, level)
        publisher.finish_recording(recording, is_complete)
    return events


def list_rows(reader, **options):
    return [(row.onset, row.label, row.corrected_label) for row in reader.iterate_rows(**options)]


def test_a_second_replay_replaces_only_its_own_messages(path, reader):
    other = NIGHT._replace(key="other", files=())
    for recording, label in [
        (NIGHT, "cough"),
        (other, "knock"),
        (NIGHT._replace(room="attic"), "sneeze"),
        (NIGHT, "speech"),
        (NIGHT._replace(key="in another time zone"), "alarm"),
    ]:
        store_replay(path, recording, build_events(recording, (1, 2, label)))
    assert [message.label for message in reader.messages()] == ["knock", "sneeze", "alarm"]
    assert [level.seconds for level in reader.levels()] == [60, 120]


def test_an_unfinished_second_replay_is_never_visible(path, reader):
    first = store_replay(path, NIGHT, build_events(NIGHT, (1, 2, "cough"), (3, 4, "cough")))
    with Publisher(None, history=History(path)) as publisher:
        publisher.begin_recording(NIGHT)
        publisher.publish(*build_events(NIGHT, (1, 2, "knock")))
        assert list(reader.messages()) == first
        assert not publisher.finish_recording(NIGHT, is_complete=False)
    assert list(reader.messages()) == first


def test_a_second_replay_that_a_read_error_ends_early_is_discarded(path, reader):
    first = store_replay(path, NIGHT, build_events(NIGHT, (1, 2, "cough"), (30, 31, "cough")))
    store_replay(path, NIGHT._replace(duration_s=10), build_events(NIGHT, (1, 2, "knock")))
    assert list(reader.messages()) == first


def test_corrections_move_to_the_same_sound_or_keep_their_event(path, reader):
    intervals = (1, 2, "cough"), (10, 11, "cough"), (20, 21, "cough"), (30, 31, "cough")
    first = store_replay(path, NIGHT, build_events(NIGHT, *intervals))
    for message, label in zip(first, ["keys", "unknown", "sneeze"], strict=False):
        reader.correct(message.id, label)
    shifted = NIGHT._replace(start=START + timedelta(hours=5))
    intervals = (1.1, 2, "knock"), (9, 14, "cough"), (15, 25, "speech")
    for _ in range(2):
        store_replay(path, shifted, build_events(shifted, *intervals))
        assert list_rows(reader, filter=Filter(since=shifted.start)) == [
            (1.1, "knock", "keys"),
            (9, "cough", "unknown"),
            (15, "speech", None),
            (20, "cough", "sneeze"),
        ]
        assert sum(group.count for group in reader.counts(Filter(corrected=True))) == 3
    assert build_label_files(reader, Filter(corrected=True), "labels") == {
        "night.txt": b"1.100\t2.000\tkeys\n9.000\t14.000\tunknown\n20.000\t21.000\tsneeze\n"
    }


def test_replaying_the_first_of_several_files_keeps_the_others(path, reader):
    both = NIGHT._replace(duration_s=130, files=(*NIGHT.files, SourceFile("/audio/b.wav", 70, 60)))
    store_replay(path, both, build_events(both, (1, 2, "cough"), (59, 72, "water")))
    store_replay(path, both, build_events(both, (59, 72, "water"), (80, 81, "knock")))
    assert build_label_files(reader, Filter(), "labels") == {
        "night.txt": b"59.000\t60.000\twater\n",
        "b.txt": b"0.000\t2.000\twater\n10.000\t11.000\tknock\n",
    }
    store_replay(path, NIGHT, build_events(NIGHT, (59, 60, "water")))
    assert list_rows(reader) == [(59, "water", None), (80, "knock", None)]


def test_totals_filters_and_exports_use_the_corrected_label(publisher):
    monitor = publisher()
    events = [build_event(count=count, onset=count, offset=count + 0.5) for count in (1, 2, 4)]
    monitor.publish(*events)
    client = Client(monitor.endpoint)
    client.correct(events[0].id, "keys")
    client.correct(events[1].id, "cough")
    for by in (["label"], ["label", "room", "day"]):
        totals = [(group.label, group.count, group.bursts) for group in client.counts(by=by)]
        assert totals == [("cough", 2, 6), ("keys", 1, None)]
    assert client.names().labels == ["cough", "keys"]
    assert list(client.messages(Filter(labels=("keys",), corrected=True))) == events[:1]
    expected = [("cough", "keys"), ("cough", "cough"), ("cough", None)]
    for rows in map(json.loads, client.export(format="jsonl")), csv.DictReader(client.export()):
        assert [(row["label"], row["corrected_label"] or None) for row in rows] == expected
    raven = csv.DictReader(client.export(format="raven"), delimiter="\t")
    assert next((row["Annotation"], row["Detected Label"]) for row in raven) == ("keys", "cough")
    assert next(client.export(format="labels")) == "1.000\t1.500\tkeys\n"
    with Subscriber("event/cough", monitor.endpoint, since="1m") as subscriber:
        assert receive_messages(subscriber, 3) == events  # a catch-up repeats what was published
    client.correct(events[0].id, None)
    assert [(group.label, group.bursts) for group in client.counts()] == [("cough", 7)]


def test_an_export_joins_continuations_with_equal_labels(path, reader):
    intervals = (0, 8, "water"), (3, 4, "knock"), (8, 16, "music"), (16, 20, "water")
    events = build_events(NIGHT, *intervals, (20, 25, "speech"), (200, 201, "water"))
    for index, previous_index in (2, 0), (3, 2), (4, 3):
        events[index].continues = events[previous_index].id
    store_replay(path, NIGHT, events)
    assert len(list_rows(reader, join=True)) == 6
    reader.correct(events[2].id, "water")
    expected = [(0, 20, "water"), (3, 4, "knock"), (20, 25, "speech"), (200, 201, "water")]
    rows = map(json.loads, reader.export(format="jsonl", join=True))
    assert [(row["onset"], row["offset"], row["label"]) for row in rows] == expected
    assert next(reader.export(format="labels", join=True)) == "0.000\t20.000\twater\n"


@pytest.fixture
def released_path(path):
    """Release 0.2.0 replayed a file with the content `audio`, and one event was corrected."""
    archive = Path(__file__).with_name("history_0.2.0.sqlite3.gz")
    path.write_bytes(gzip.decompress(archive.read_bytes()))
    return path


@pytest.mark.parametrize("is_writable", [True, False])
def test_the_corrections_of_release_0_2_count(released_path, is_writable, monkeypatch):
    content = released_path.read_bytes()
    monkeypatch.setattr(os, "access", lambda path, mode: is_writable)  # root may write any file
    with History(released_path, create=False) as history:
        reader = HistoryReader(history)
        assert list_rows(reader) == [(1, "cough", "keys"), (3, "cough", None)]
        totals = [(group.label, group.count, group.bursts) for group in reader.counts()]
        assert totals == [("cough", 1, 2), ("keys", 1, None)]
    assert is_writable or released_path.read_bytes() == content


def test_a_replay_of_release_0_2_is_replaced_though_its_start_is_now_found(released_path, reader):
    audio = released_path.with_name("2026-03-09-birdnet-17:30:00.wav")
    audio.write_bytes(b"audio")
    (source,) = find_recordings([audio])
    recording = NIGHT._replace(key=source.compute_fingerprint())
    events = build_events(NIGHT, (1, 1.5, "knock"))
    store_replay(released_path, recording, events, True, source.list_legacy_fingerprints)
    assert list_rows(reader) == [(1, "knock", "keys")]
