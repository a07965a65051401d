import gc
import json
import pickle
import subprocess
import sys
import tracemalloc
from unittest.mock import patch

import msgspec
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from streamfuse.audio.files import read_clip
from streamfuse.datasets.clips import read_clips
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.detection.scene_tracker import SceneTracker
from streamfuse.errors import StreamfuseError
from streamfuse.fusion.rules import FusionOptions
from streamfuse.model.file import SCENE_STARTER, STARTER, load_scene_model, save_model
from streamfuse.model.model import Model
from streamfuse.model.recipe import load_recipe
from streamfuse.training.train import train

RATE = 16_000
POLES = {"rumble": 0.97, "hiss": -0.3, "surf": 0.7}


def synthesise_scene(label, duration_s, seed=100):
    rng = np.random.default_rng(seed)
    noise = lfilter([1], [1, -POLES[label]], rng.normal(size=round(duration_s * RATE)))
    if label == "surf":
        noise *= 1.2 + np.sin(np.arange(len(noise)) * 6 / RATE + rng.uniform(0, 6))
    return (noise / noise.std() * rng.uniform(0.01, 0.03)).astype("f4")


def synthesise_whistle(duration_s):
    time = np.arange(round(duration_s * RATE)) / RATE
    return (0.4 * np.sin(9000 * time + 300 * np.sin(9 * time)) * (time % 0.4 < 0.3)).astype("f4")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    directory, clips = tmp_path_factory.mktemp("scenes"), []
    for seed, label in enumerate(list(POLES) * 6):
        clips.append(LabelledClip(directory / f"{seed}.wav", label))
        soundfile.write(clips[-1].path, synthesise_scene(label, 5, seed), RATE)
    return clips


@pytest.fixture(scope="module")
def model(clips):
    return train(clips, "scene")


@pytest.fixture(scope="module")
def starter():
    return load_scene_model("starter")


def track_scenes(model, samples, boundaries=(), present=None, reliability=None):
    samples = np.atleast_2d(samples).astype("f4")
    present = np.ones(len(samples), bool) if present is None else np.array(present)
    tracker = SceneTracker(model, len(samples))
    blocks = np.split(samples, boundaries, axis=1) if boundaries else [samples]
    return [
        s for block in blocks for s in tracker.push(block, present, reliability)
    ] + tracker.finish()


def list_changes(scenes):
    return [report.label for report in scenes if report.changed]


def test_a_scene_is_reported_once_and_then_periodically(model):
    scenes = track_scenes(model, synthesise_scene("hiss", 35))
    assert [(s.label, s.at_s, s.since_s, s.changed) for s in scenes] == [
        ("hiss", 12.5, 0, True),
        ("hiss", 22.5, 0, False),
        ("hiss", 32.5, 0, False),
    ]
    assert sum(scenes[0].scores.values()) == pytest.approx(1)
    assert scenes[0].score == scenes[0].scores["hiss"] > 0.5


def test_while_a_scene_lasts_one_window_in_four_is_classified(model):
    with patch.object(Model, "score", autospec=True, side_effect=Model.score) as score:
        track_scenes(model, synthesise_scene("hiss", 12.5 + 40))
    assert score.call_count == 4 + 4


@settings(max_examples=8)
@given(st.floats(13, 18), st.permutations(list(POLES)))
def test_a_real_change_shows_within_15_s(model, at_s, labels):
    scenes = track_scenes(
        model, np.r_[synthesise_scene(labels[0], at_s), synthesise_scene(labels[1], 15)]
    )
    assert list_changes(scenes) == labels[:2]
    assert scenes[-1].since_s == pytest.approx(at_s, abs=5)


@settings(max_examples=8)
@given(st.floats(13, 18), st.floats(0.2, 2.4))
def test_a_loud_passing_sound_changes_nothing(model, at_s, duration_s):
    samples, sound = synthesise_scene("rumble", 30), synthesise_whistle(duration_s)
    samples[round(at_s * RATE) :][: len(sound)] += sound
    assert list_changes(track_scenes(model, samples)) == ["rumble"]


def test_an_out_of_distribution_scene_is_unknown(model):
    assert list_changes(
        track_scenes(model, np.r_[synthesise_scene("surf", 15), synthesise_whistle(15)])
    ) == ["surf", "unknown"]


@settings(max_examples=4)
@given(st.lists(st.integers(0, 14 * RATE), min_size=1, max_size=30))
def test_any_block_size_gives_the_same_scenes(model, boundaries):
    samples = synthesise_scene("surf", 14)
    assert track_scenes(model, samples, sorted(boundaries)) == track_scenes(model, samples)


def test_microphones_count_by_their_number_and_reliability(model):
    room = [
        synthesise_scene("hiss", 13),
        synthesise_scene("hiss", 13, 101),
        synthesise_scene("rumble", 13),
    ]
    assert list_changes(track_scenes(model, room)) == ["hiss"]
    assert list_changes(track_scenes(model, room, reliability=np.array([0.1, 0.1, 1]))) == [
        "rumble"
    ]
    assert list_changes(track_scenes(model, room, reliability=np.zeros(3))) == ["hiss"]


def test_dead_and_absent_microphones_are_left_out(model):
    samples = synthesise_scene("surf", 13)
    room = [0 * samples, samples, synthesise_scene("hiss", 13)]
    (fused,), (alone,) = (
        track_scenes(model, room, present=[True, True, False]),
        track_scenes(model, samples),
    )
    assert fused.scores == pytest.approx(alone.scores, abs=1e-4)


def test_shed_audio_keeps_the_scene_and_the_time(model):
    tracker, samples = SceneTracker(model, 1), synthesise_scene("hiss", 14)[None]
    assert list_changes(tracker.push(samples, np.array([True]))) == ["hiss"]
    assert tracker.push(np.zeros((1, 60 * RATE), "f4"), np.array([False])) == []
    first, *_ = tracker.push(samples, np.array([True]))
    assert (first.label, first.changed, first.at_s) == ("hiss", False, 80)


@pytest.mark.parametrize("level", [0, 0.5])
@pytest.mark.parametrize("duration_s", [1, 13])
def test_silence_and_a_constant_are_unknown(model, level, duration_s):
    (report,) = track_scenes(model, np.full(duration_s * RATE, level))
    assert (report.label, report.score) == ("unknown", 1)


@pytest.mark.parametrize("duration_s", [0.001, 0.5, 2.5, 2.501, 4.9, 5, 9])
def test_a_stream_shorter_than_the_window_gets_one_report(model, duration_s):
    (report,) = track_scenes(model, synthesise_scene("hiss", duration_s))
    assert report.at_s == pytest.approx(duration_s)
    assert sum(report.scores.values()) == pytest.approx(1)
    assert report.label in (["hiss"] if duration_s > 4 else ["hiss", "unknown"])


def test_no_audio_gives_no_scene(model):
    assert track_scenes(model, np.zeros(0)) == []


def test_memory_is_flat(model):
    tracker, minute, allocated_bytes = (
        SceneTracker(model, 1),
        synthesise_scene("surf", 60)[None],
        [],
    )
    tracemalloc.start()
    for _ in range(5):
        tracker.push(minute, np.array([True]))
        gc.collect()
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[-1] - allocated_bytes[1] < 100_000


@pytest.mark.parametrize(("rule", "rate_hz"), [("confidence", RATE), ("choquet", 8000)])
def test_park_is_trained_saved_and_run_in_a_stream(clips, tmp_path, rule, rate_hz):
    changed = {"fusion": FusionOptions(rule), "rate_hz": rate_hz}
    save_model(
        train(clips[:9], msgspec.structs.replace(load_recipe("park"), **changed)), tmp_path / "m"
    )
    park = pickle.loads(pickle.dumps(load_scene_model(tmp_path / "m")))
    assert park.classify(np.zeros(100)).label in POLES
    stream = np.r_[synthesise_scene("rumble", 15, 0), synthesise_scene("hiss", 15, 1)]
    assert list_changes(track_scenes(park, stream)) == ["rumble", "hiss"]


def test_parks_parts_serve_an_event_recipe(clips):
    short = [LabelledClip(clip.path, clip.label, None, 0, 0.5) for clip in clips]
    events = train(short, msgspec.structs.replace(load_recipe("park"), kind="event", copies=1))
    assert events.classify(synthesise_scene("rumble", 0.5)).label == "rumble"


def test_a_model_of_events_is_refused():
    with pytest.raises(StreamfuseError, match="model of events"):
        load_scene_model(STARTER)


def test_the_starter_is_small_and_says_what_it_is(starter):
    assert SCENE_STARTER.stat().st_size <= 2_000_000
    assert len(set(starter.labels) - {"quiet_room", "unknown"}) == 12
    assert "not DCASE's places" in starter.card["about"]


def test_the_starter_tells_a_quiet_room_from_a_loud_tone(starter):
    room = synthesise_scene("rumble", 30) / 50
    room[15 * RATE :] += 0.1 * np.sin(0.4 * np.arange(15 * RATE))
    assert list_changes(track_scenes(starter, room)) == ["quiet_room", "unknown"]


def test_the_starter_still_fits_the_features_that_it_was_trained_on(starter, shared):
    clips = {clip.label: clip for clip in read_clips(shared / "data/esc50/scenes.csv")}
    is_correct = [starter.classify(read_clip(c.path)).label == label for label, c in clips.items()]
    assert sum(is_correct) >= 11


def test_real_coughs_do_not_change_the_starters_scene(starter, shared):
    vacuum = np.resize(read_clip(shared / "data/noise/test/vacuuming_0.ogg")[0], 60 * RATE)
    (undisturbed,) = list_changes(track_scenes(starter, vacuum))
    coughs = [c for c in read_clips(shared / "data/office/clips.csv") if c.label == "cough"]
    for at_s, clip in zip((16, 31, 47), coughs, strict=False):
        cough = read_clip(clip.path)[0, : 2 * RATE]
        vacuum[at_s * RATE :][: len(cough)] += cough * (10 * vacuum.std() / cough.std())
    assert list_changes(track_scenes(starter, vacuum)) == [undisturbed] != ["unknown"]


def test_replay_prints_scenes(tmp_path):
    room = np.stack([synthesise_scene("rumble", 14, seed) / 50 for seed in (1, 2)], axis=1)
    soundfile.write(tmp_path / "study.flac", room, RATE, "PCM_24")
    command = ["replay", tmp_path / "study.flac", "--scene-model", "starter", "--format", "jsonl"]
    output = subprocess.check_output([sys.executable, "-m", "streamfuse", *command], text=True)
    (message,) = map(json.loads, output.splitlines())
    assert (message["type"], message["label"], message["room"]) == ("scene", "quiet_room", "study")
