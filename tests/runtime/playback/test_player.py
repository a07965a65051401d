import gc
import json
import signal
import subprocess
import time
from functools import partial

import msgspec
import numpy as np
import pytest

import streamfuse
from streamfuse.audio.files import read_clip
from streamfuse.detection.pipeline import Pipeline
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.publisher import Publisher
from streamfuse.runtime.config import Config, RoomSettings
from streamfuse.runtime.models import load_models
from streamfuse.runtime.playback.inputs import find_recordings
from streamfuse.runtime.playback.player import Playback
from tests.runtime.conftest import STUB_MODEL
from tests.sounds import detect_events
from tools.support import harness, signals
from tools.support.harness import BackgroundCommand, MessageCollector, strip_volatile_fields
from tools.support.waiting import wait_until

replay = partial(streamfuse.replay, model=STUB_MODEL)
COMMAND = ["replay", "--model", STUB_MODEL]


def play_recording(path, workers, block_s=None, speed=None):
    config = Config(model=STUB_MODEL, workers=workers, scene_model="starter")
    options = {
        "block_s": block_s,
        "speed": speed,
        "open_publisher": partial(Publisher, harness.EPHEMERAL_ENDPOINT),
    }
    with Playback(find_recordings([path]), load_models(config), config, **options) as playback:
        messages = [
            strip_volatile_fields(item)
            for _, item in playback.run()
            if item and item.type != "status"
        ]
    return sorted(messages, key=lambda message: {"scene": 1, "level": 2}.get(message["type"], 0))


@pytest.mark.parametrize(
    "kinds", [{"start", "event", "scene", "level"}, {"update"}], ids=["final", "early"]
)
def test_messages_do_not_depend_on_block_size_workers_or_speed(room, kinds):
    def select_messages(**options):
        return [message for message in play_recording(room, **options) if message["type"] in kinds]

    expected = select_messages(workers=0)
    assert {message["type"] for message in expected} == kinds
    assert select_messages(workers=1, block_s=0.0137) == expected
    assert select_messages(workers=2, block_s=0.7) == expected
    assert select_messages(workers=0, speed=20) == expected


def test_replay_finds_what_the_bare_engine_finds(room):
    engine_detections = detect_events(streamfuse.load_model(STUB_MODEL), read_clip(room))
    expected = [(detection.label, round(detection.onset_s, 3)) for detection in engine_detections]
    assert [(event.label, event.onset) for event in replay(room)] == expected
    assert len(expected) >= 3


def test_a_finished_recording_frees_its_buffers_at_once(room):
    def count_pipelines():
        return sum(type(instance) is Pipeline for instance in gc.get_objects())

    gc.disable()
    try:
        initial_count = count_pipelines()
        assert list(replay([room, room])) and count_pipelines() <= initial_count
    finally:
        gc.enable()


def test_files_together_are_the_channels_of_one_room(room, room_samples, tmp_path):
    files = [
        signals.write_audio(tmp_path / f"m{index}.wav", room_samples[index : index + 1])
        for index in range(4)
    ]
    events = list(replay(files, together=True, room="hall"))
    assert [(record.label, record.score) for record in events] == [
        (record.label, record.score) for record in replay(room)
    ]
    assert events[0].room == "hall"
    assert [microphone.name for microphone in events[0].microphones] == ["m0", "m1", "m2", "m3"]


def test_the_api_does_the_good_files_and_then_names_the_bad_one(room, tmp_path):
    events = []
    with pytest.raises(StreamfuseError, match=r"missing\.wav"):
        events.extend(replay([tmp_path / "missing.wav", room]))
    assert len(events) == len(list(replay(room)))


def test_a_sound_that_is_not_to_be_reported_still_ends_its_start(room):
    config = Config(
        model=STUB_MODEL, workers=0, labels=["Beeps"], rooms={"strict": RoomSettings(min_score=1)}
    )
    assert {event.label for event in replay(room, config=config)} == {"beeps"}
    assert all(event.score == 1 for event in replay(room, config=config, room="strict"))
    with Playback(find_recordings([room]), load_models(config), config) as playback:
        messages = [message for _, message in playback.run() if message]
    assert {item.label for item in messages if item.type == "event"} == {"beeps", "unknown"}
    assert not harness.find_protocol_violations(msgspec.to_builtins(messages))
    with pytest.raises(StreamfuseError, match="no label 'beps'; did you mean 'beeps'"):
        next(replay(room, config=Config(labels=["beps"])))


def test_paced_rooms_play_concurrently_and_no_faster_than_requested(room, room_samples, tmp_path):
    other = signals.write_audio(tmp_path / "other.wav", room_samples)
    started_at_s = time.monotonic()
    rooms = [event.room for event in replay([room, other], speed=16)]
    assert time.monotonic() - started_at_s >= room_samples.shape[1] / signals.RATE_HZ / 16
    assert set(rooms[: len(rooms) // 2]) == {"room", "other"}


def test_a_waiting_subscriber_gets_every_event_in_order(tmp_path, room_samples):
    path = signals.write_audio(tmp_path / "long.wav", np.tile(room_samples, 4))
    endpoint = harness.find_free_endpoint()
    with MessageCollector(endpoint) as listener:
        result = harness.run_streamfuse(*COMMAND, path, "--publish", endpoint, "--format", "jsonl")
        listener.wait_until_idle()
    printed = [json.loads(line) for line in result.stdout.splitlines()]
    assert [event["id"] for event in listener.get_messages("event")] == [
        event["id"] for event in printed
    ]
    assert len(printed) >= 12 and listener.messages[0]["order"] == 1
    assert not harness.find_protocol_violations(listener.messages)
    assert listener.messages[-1]["events"] == len(printed)


def test_a_stalled_pipe_shows_its_events_and_sigterm_ends_the_open_one(room_samples):
    samples = np.hstack([room_samples[:2], signals.synthesise_endless_beeps(6)])
    endpoint = harness.find_free_endpoint()
    arguments = [*COMMAND, "-", "--format", "jsonl", "--publish", endpoint]
    with (
        MessageCollector(endpoint) as listener,
        BackgroundCommand(*arguments, stdin=subprocess.PIPE) as running,
    ):
        running.popen.stdin.write(signals.build_pipe_header(2) + signals.encode_pcm(samples))
        running.popen.stdin.flush()
        listener.wait_for_message(
            "status", lambda status: status["position"] > 21.9 and status["activity"] == "sounding"
        )
        wait_until(lambda: running.output.count("\n") >= 3)
        assert running.stop() == 128 + signal.SIGTERM
        listener.wait_until_idle()
        assert json.loads(running.output.splitlines()[-1])["offset"] > 21.5
        running.popen.stdin.close()
    assert not harness.find_protocol_violations(listener.messages)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_worker_loses_and_doubles_no_event(room, room_samples, signal_number):
    pcm_bytes = signals.encode_pcm(room_samples)
    with BackgroundCommand(*COMMAND, "-", "--format", "jsonl", stdin=subprocess.PIPE) as running:
        with running.popen.stdin as pipe:
            pipe.write(signals.build_pipe_header(4) + pcm_bytes[: len(pcm_bytes) // 2])
            wait_until(lambda: running.output)
            running.get_workers()[0].send_signal(signal_number)
            pipe.write(pcm_bytes[len(pcm_bytes) // 2 :])
        assert running.popen.wait(60) == 0
        events = [json.loads(line) for line in running.output.splitlines()]
        assert "being redone" in running.log
    assert [(record["label"], record["onset"]) for record in events] == [
        (record.label, record.onset) for record in replay(room)
    ]
