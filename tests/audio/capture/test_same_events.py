"""The detected events do not depend on the storage format."""

from contextlib import closing

import numpy as np
import pytest
import soundfile
import soxr

import streamfuse
from streamfuse.audio.capture.recorder import Recorder
from streamfuse.audio.files import open_recording
from streamfuse.audio.source import Block
from streamfuse.errors import StreamfuseError
from streamfuse.model.file import load_model
from streamfuse.runtime import offline
from streamfuse.training.augmentation.demo_room import synthesise_demo_room
from tests.audio.capture.helpers import run_ffmpeg
from tests.audio.capture.test_recorder import START
from tests.runtime.conftest import STUB_MODEL
from tools.support.harness import read_stored_ids


def detect_source_events(source):
    events = offline.iterate_events(source, load_model(STUB_MODEL))
    return [(event.label, event.onset, event.offset) for event in events]


def detect_file_events(*paths):
    with closing(open_recording(paths)) as source:
        return detect_source_events(source)


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    path = tmp_path_factory.mktemp("room") / "room.wav"
    soundfile.write(path, synthesise_demo_room()[0].T, 16_000, "FLOAT")
    return path


@pytest.fixture(scope="module")
def expected(room):
    events = detect_file_events(room)
    assert len(events) >= 3
    return events


def assert_same_events(events, expected):
    assert [event[0] for event in events] == [event[0] for event in expected]
    assert [event[1] for event in events] == pytest.approx(
        [event[1] for event in expected], abs=0.05
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", "-ar 96000 -c:a pcm_s24le"),
        ("a.flac", "-ar 44100"),
        ("a.m4a", "-ar 32000 -b:a 384k"),
    ],
)
def test_other_formats_and_rates(room, expected, tmp_path, name, options):
    run_ffmpeg("-i", room, *options.split(), tmp_path / name)
    assert_same_events(detect_file_events(tmp_path / name), expected)


def test_a_dc_offset_and_values_that_are_not_numbers(room, expected, tmp_path):
    frames = soxr.resample(soundfile.read(room)[0], 16_000, 48_000)
    frames[:, :3] += [0.2, -0.1, 0.05]
    frames[30_000:30_003, 3] = [np.nan, np.inf, -np.inf]
    soundfile.write(tmp_path / "a.wav", frames, 48_000, "FLOAT")
    assert_same_events(detect_file_events(tmp_path / "a.wav"), expected)


def test_one_file_for_each_microphone(room, expected, tmp_path):
    for number, channel in enumerate(soundfile.read(room)[0].T):
        soundfile.write(tmp_path / f"{number}.wav", channel, 16_000, "FLOAT")
    assert detect_file_events(*sorted(tmp_path.iterdir())) == expected


class IntermittentSource:
    """A recording as a live room would give it, with a microphone that drops out for a while."""

    def __init__(self, source):
        self.source, self.microphones, self.started_at = source, source.microphones, START
        self.get_device_states = source.get_device_states
        self.recorder, self.count = None, 0

    def read(self):
        if (block := self.source.read()) is not None:
            self.count += 1
            present = np.array([True, True, not 70 < self.count < 150, True])
            block = Block(block.samples * present[:, None], present)
            self.recorder.write(block)
        return block


def test_a_recording_that_rotates_in_the_middle_of_sounds(room, tmp_path):
    with closing(open_recording([room], block_s=0.04)) as source:
        live = IntermittentSource(source)
        with Recorder(tmp_path, "hall", live, file_s=1) as live.recorder:
            live_events = detect_source_events(live)
    assert len(live_events) >= 3
    assert detect_file_events(*tmp_path.glob("hall/*")) == live_events


def test_no_part_of_a_recording_counts_twice_in_a_history(room, tmp_path):
    def replay_ids(files):
        return [event.id for event in streamfuse.replay(files, model=STUB_MODEL, history=history)]

    with closing(open_recording([room], block_s=0.04)) as source:
        live = IntermittentSource(source)
        with Recorder(tmp_path, "hall", live, file_s=8) as live.recorder:
            detect_source_events(live)
    history, (first, second) = tmp_path / "past.sqlite3", sorted(tmp_path.glob("hall/*"))
    earlier, later = replay_ids(first), replay_ids(second)
    assert earlier and later and read_stored_ids(history) == earlier + later
    again = replay_ids(first)
    with pytest.raises(StreamfuseError, match="already holds room 'hall'"):
        replay_ids(tmp_path / "hall")
    assert read_stored_ids(history) == again + later
