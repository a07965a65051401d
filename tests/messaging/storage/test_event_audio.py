import io
import os
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import soundfile

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import Client
from streamfuse.messaging.endpoints import Endpoint
from streamfuse.messaging.storage.event_audio import EventAudioStore, list_corrected_clips
from streamfuse.messaging.tokens import find_token
from tools.support.sample_messages import build_event, build_status

AUDIO = np.random.default_rng(0).normal(0, 1e-4, (4, 8000)).astype(np.float32)  # 16 kB a clip


def publish_with_audio(monitor, *events):
    monitor.publish(*events, audio={message.id: AUDIO for message in events})
    return [message.clip for message in events]


def test_nothing_is_saved_by_default(publisher, tmp_path):
    monitor = publisher()
    message = build_event()
    assert publish_with_audio(monitor, message) == [False]
    with pytest.raises(StreamfuseError, match="saves no clips"):
        Client(monitor.endpoint).clip(message.id)


def test_a_clip_is_the_highest_weighted_microphone_in_a_private_file(publisher, tmp_path):
    monitor = publisher(clips=EventAudioStore(tmp_path / "clips"))
    publish_with_audio(monitor, message := build_event())
    client = Client(monitor.endpoint)
    samples, rate_hz = soundfile.read(io.BytesIO(client.clip(message.id)))
    assert rate_hz == 16000 and np.corrcoef(samples, AUDIO[1])[0, 1] > 0.9999
    assert client.event(message.id).clip
    client.correct(message.id, "knock")
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.rglob("*"))


@pytest.mark.parametrize("keep_speech", [False, True])
def test_possible_speech_is_not_saved(keep_speech, publisher, tmp_path):
    monitor = publisher(None, clips=EventAudioStore(tmp_path / "clips", keep_speech=keep_speech))
    possible_speech = [
        build_event("speech", "a"),
        build_event("unknown", "b"),
        build_event("cough", "c", scores={"cough": 0.9, "speech": 0.05}),
        build_event("cough", "d", scores={"cough": 1.0}),  # a model that does not know speech
        build_event("knock", "e"),
        build_event("speech", "e"),
    ]
    assert publish_with_audio(monitor, *possible_speech) == [keep_speech] * 6
    later = build_event("knock", "e", time=datetime.now(UTC) + timedelta(seconds=10))
    assert publish_with_audio(monitor, later, build_event("knock", "f")) == [True, True]
    assert len(list((tmp_path / "clips").iterdir())) == 2 + 6 * keep_speech


def test_limits_delete_the_oldest_but_not_corrections_and_other_files(tmp_path):
    store = EventAudioStore(tmp_path, max_mb=0.05)
    (tmp_path / "holiday.wav").write_bytes(b"mine")
    events = [build_event() for _ in range(6)]
    store.save(events[0], AUDIO)
    store.set_correction(events[0].id, "knock")
    for message in events[1:]:
        store.save(message, AUDIO)
    assert {path.stem for path in tmp_path.glob("*.wav")} == {
        "holiday",
        *(message.id for message in events[3:]),
    }
    for path in tmp_path.rglob("*.wav"):
        if path.stem != events[5].id:
            os.utime(path, (0, time.time() - 8 * 86400))
    EventAudioStore(tmp_path, keep_days=7)
    assert {path.stem for path in tmp_path.rglob("*.wav")} == {
        "holiday",
        events[0].id,
        events[5].id,
    }


def test_a_correction_can_be_changed_and_removed(publisher, tmp_path):
    monitor = publisher(clips=EventAudioStore(tmp_path / "clips"))
    publish_with_audio(monitor, message := build_event())
    client = Client(monitor.endpoint)
    clip = client.clip(message.id)
    for label in ("knock", "door bell", None):
        client.correct(message.id, label)
        assert client.correction(message.id) == label and client.clip(message.id) == clip
        corrected_clips = [
            (path.read_bytes(), name) for path, name in list_corrected_clips(tmp_path / "clips")
        ]
        assert corrected_clips == ([(clip, label)] if label else [])
    with pytest.raises(StreamfuseError, match="cannot name a label"):
        client.correct(message.id, "../out")
    with pytest.raises(StreamfuseError, match="has no event"):
        client.correct("other", "knock")


def test_a_directory_that_cannot_be_written_stops_no_event(publisher, tmp_path):
    monitor = publisher(clips=EventAudioStore(tmp_path / "clips"))
    (tmp_path / "clips").rmdir()
    (tmp_path / "clips").touch()
    message = build_event()
    assert publish_with_audio(monitor, message) == [False]
    monitor.publish(heartbeat := build_status())
    assert "cannot use clips" in heartbeat.problems[0]
    assert Client(monitor.endpoint).event(message.id) == message


def test_the_detector_decides_where_there_is_one(publisher, tmp_path):
    monitor = publisher(None, clips=EventAudioStore(tmp_path / "clips"))
    events = [
        build_event("unknown", speech=0.01),
        build_event("cough", scores={"cough": 0.9, "speech": 0.05}, speech=0.01),
        build_event("cough", speech=0.6),
        build_event("speech", speech=0.01),
    ]
    assert publish_with_audio(monitor, *events) == [True, True, False, False]
    assert [message.no_clip for message in events] == [None, None, "speech", "speech"]


def test_another_user_reads_events_but_needs_the_token_for_more(publisher, tmp_path, monkeypatch):
    pauses = []
    clips = EventAudioStore(tmp_path / "clips")
    monitor = publisher(clips=clips, on_pause=lambda *request: pauses.append(request))
    publish_with_audio(monitor, message := build_event())
    client = Client(monitor.endpoint)
    token = find_token(Endpoint.parse(monitor.endpoint))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "other"))
    owner_requests = [
        lambda: client.clip(message.id),
        lambda: client.correct(message.id, "knock"),
        lambda: client.pause("kitchen", for_s=60),
    ]
    for wrong_token in ("", "wrong", "é"):
        monkeypatch.setenv("STREAMFUSE_REQUEST_TOKEN", wrong_token)
        for request in [
            *owner_requests,
            lambda: client.teach(message.id),
            lambda: client.forget("knock"),
        ]:
            with pytest.raises(StreamfuseError, match="only the user who runs"):
                request()
    assert (client.event(message.id), client.corrections(), pauses) == (message, {}, [])
    monkeypatch.setenv("STREAMFUSE_REQUEST_TOKEN", token)
    for request in owner_requests:
        request()
    assert (client.correction(message.id), pauses) == ("knock", [("kitchen", True, 60)])
