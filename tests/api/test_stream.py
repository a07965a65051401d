from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec
import numpy as np
import pytest
import soundfile
import soxr
from threadpoolctl import ThreadpoolController

import streamfuse
from streamfuse import Config, StreamfuseError
from streamfuse.detection.pipeline import Pipeline
from tests.runtime.conftest import STUB_MODEL
from tools.support import harness, signals
from tools.support.harness import strip_volatile_fields

Stream = partial(streamfuse.Stream, model=STUB_MODEL)
replay = partial(streamfuse.replay, model=STUB_MODEL)
classify = partial(streamfuse.classify, model=STUB_MODEL)


@pytest.fixture
def recorded(tmp_path, room_samples):
    """A stereo file at 44.1 kHz, and its frames as a sound card would give them."""
    path = tmp_path / "card.wav"
    soundfile.write(path, soxr.resample(room_samples[:2].T, 16_000, 44_100), 44_100, "PCM_16")
    return path, soundfile.read(path, dtype="int16")[0]


def normalise_events(messages):
    return [
        strip_volatile_fields(message) | {"seq": 0}
        for message in messages
        if message.type == "event"
    ]


@pytest.mark.parametrize("time_first", [True, False])
def test_blocks_of_any_size_give_the_events_of_the_file(recorded, time_first):
    path, frames = recorded
    sizes = np.random.default_rng(0).choice([0, 1, 2, 441, 30_000], 60)
    buffer, messages = np.empty_like(frames), []
    with Stream(44_100.0, 2, start="2027-01-03T22:30Z") as stream:
        for block in np.split(frames, np.cumsum([441, *sizes])):
            reused = buffer[: len(block)]
            reused[:] = block
            messages += stream.push(reused if time_first else reused.T)
        early = normalise_events(messages)
        messages += stream.close()
    assert normalise_events(messages) == normalise_events(replay(path)) and len(early) >= 3
    assert not harness.find_protocol_violations(msgspec.to_builtins(messages))
    assert {message.type for message in messages} == {"start", "update", "event", "level"}
    start = datetime(2027, 1, 3, 22, 30, tzinfo=UTC)
    assert messages[0].time == start + timedelta(seconds=messages[0].onset)


def test_blas_has_one_thread_in_the_pipeline_and_the_callers_count_outside(monkeypatch):
    blas, thread_counts = ThreadpoolController().select(user_api="blas"), []

    def record_thread_counts(*arguments, **options):
        thread_counts.append({library["num_threads"] for library in blas.info()})
        return []

    monkeypatch.setattr(Pipeline, "push_samples", record_thread_counts)
    with blas.limit(limits=2), Stream(16_000) as stream:
        stream.push(np.zeros(1600))
        record_thread_counts()
    assert thread_counts == [{1}, {2}]


def test_closing_ends_the_open_sound_and_stores_it(tmp_path):
    stream = Stream(16_000, history=tmp_path / "h.db", updates=False)
    (start,) = stream.push(signals.synthesise_endless_beeps(6)[0])
    assert stream.status().activity == "sounding"
    assert stream.close()[0].id == start.id and stream.close() == []
    assert harness.read_stored_ids(tmp_path / "h.db") == [start.id]
    with pytest.raises(StreamfuseError, match="closed"):
        stream.push(np.zeros(10))


def test_each_minute_has_a_level_with_the_rooms_offset():
    tone = 0.1 * np.sqrt(2) * np.sin(2 * np.pi * 1000 * np.arange(70 * 8000) / 8000)
    with Stream(8000, config=Config(level_offset_db=114)) as stream:
        levels = [m for m in stream.push(tone) + stream.close() if m.type == "level"]
    assert [round(level.offset) for level in levels] == [60, 70]
    assert all(level.calibrated and level.leq_db == pytest.approx(94, abs=1) for level in levels)


def test_status_says_how_far_a_lasting_sound_masks_a_microphone():
    def get_microphones_after(length_s, gains, seed):
        stream.push(signals.synthesise_noise(length_s, 2, seed) * np.array(gains)[:, None])
        return stream.status().microphones

    with Stream(16_000, 2) as stream:
        assert [microphone.masked_db for microphone in get_microphones_after(10, [1, 1], 0)] == [
            None,
            None,
        ]
        near, far = get_microphones_after(40, [10 ** (25 / 20), 10 ** (8 / 20)], 1)
        assert near.masked_db == pytest.approx(25, abs=3) and near.state == "ok"
        assert "raised the noise floor" in near.why
        assert (far.masked_db, far.why) == (None, "")
        assert [microphone.masked_db for microphone in get_microphones_after(20, [1, 1], 2)] == [
            None,
            None,
        ]


def test_replay_and_classify_take_an_array_with_its_rate(recorded):
    path, frames = recorded
    for samples in (frames, frames.T / 32768):
        assert normalise_events(replay(samples, 44_100)) == normalise_events(replay(path))
        assert classify(samples, 44_100).scores == pytest.approx(classify(path).scores, abs=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Stream(100), "sample rate of 100 Hz"),
        (lambda: Stream("16000"), "whole number"),
        (lambda: Stream(16_000, 0), "0 channels"),
        (lambda: Stream(16_000, room="a/b"), "cannot name a room"),
        (lambda: Stream(16_000, start="soon"), "cannot read 'soon'"),
        (lambda: next(replay(np.zeros(100))), "give rate_hz"),
        (lambda: next(replay([np.zeros(100)], 8000)), "one NumPy array"),
        (lambda: classify(np.zeros(100)), "give rate_hz"),
        (lambda: classify(np.zeros(0), 8000), "no samples"),
        (lambda: classify(np.zeros((100, 100)), 8000), "100 channels"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(StreamfuseError, match=message):
        call()


def test_a_bad_block_is_named_and_the_stream_continues():
    with Stream(16_000, 2) as stream:
        for block in np.zeros(9), np.zeros((3, 9)), np.zeros((2, 2, 2)), b"ab", [[0.0], []]:
            with pytest.raises(StreamfuseError):
                stream.push(block)
        stream.push(np.full((2, 16_000), np.nan))
        assert stream.status().position == 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_second_replay_replaces_the_first_in_a_history(room, tmp_path, workers):
    nights = [tmp_path / f"2027010{day}_223000.wav" for day in (2, 3)]
    for night in nights:
        night.write_bytes(room.read_bytes())
    replay_to_history = partial(replay, room="bed", history=tmp_path / "h.db", workers=workers)
    retained = list(replay_to_history([room, *nights]))
    retained = retained[len(retained) // 3 * 2 :] + list(replay_to_history([room, nights[0]]))
    assert sorted(harness.read_stored_ids(tmp_path / "h.db")) == sorted(
        event.id for event in retained
    )


def test_workers_take_whole_files_as_in_the_command(room, tmp_path, monkeypatch):
    expected = normalise_events(replay([room, room]))
    monkeypatch.setattr("streamfuse.runtime.playback.replay.Playback", None)
    assert (
        normalise_events(replay([room, room], workers=2, out=tmp_path, format="jsonl")) == expected
    )
    assert (tmp_path / "room.wav.jsonl").read_text().count("\n") == len(expected) / 2
