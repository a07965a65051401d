"""A model from `train` detects continuously, by heads on a frozen frame detector."""

import re

import numpy as np
import pytest

import streamfuse
from streamfuse import StreamfuseError, load_model, save_model
from streamfuse.conventions import RATE_HZ
from streamfuse.training import backgrounds
from tests.sounds import (
    detect_events,
    load_clips,
    simulate_room,
    synthesise_whistle,
    write_clip_set,
)
from tests.training.test_heads import ONSETS_S, get_onsets, mix_with_television, teach_sounds
from tools.support import signals


@pytest.fixture(scope="module")
def clips(shared):
    return {label: load_clips(shared, "office", label) for label in ("keysDrop", "knock")}


@pytest.fixture(scope="module")
def model(clips, shared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("heads")
    data = write_clip_set(
        directory / "sounds", {label: sounds[:6] for label, sounds in clips.items()}
    )
    background = signals.write_audio(
        directory / "room.wav", signals.mix_television(shared, 24, seed=2)
    )
    save_model(streamfuse.train(data, background=background), directory / "m")
    return load_model(directory / "m")


def test_its_sounds_are_found_in_quiet_and_under_a_television(model, clips, shared):
    for label, sounds in clips.items():
        (event,) = detect_events(model, simulate_room(8, (3, sounds[-1])))
        assert event.label == label and {"svm", "hmm", "detector"} <= {*event.channels[0].systems}
        events = detect_events(model, mix_with_television(shared, sounds[-3:]))
        assert get_onsets(label, events) == pytest.approx(ONSETS_S, abs=1)
        assert {event.label for event in events} <= {label, "unknown"}


def test_speech_gets_no_label_though_no_unknown_was_trained(model, shared):
    voices = load_clips(shared, "speech", "speech")[-4:]
    events = detect_events(
        model, simulate_room(32, *((3 + 7 * n, voice) for n, voice in enumerate(voices)))
    )
    assert {event.label for event in events} == {"unknown"}
    assert all(event.speech > 0.5 for event in events)


def test_it_takes_on_the_terms_of_its_base_model(model):
    base = load_model("open")
    assert model.detector_graph == base.detector_graph
    assert "commercial use is allowed" in model.card["licence"]
    assert all(model.card[key] == base.card[key] for key in ("licence", "data"))


def test_open_credits_no_source_that_forbids_commercial_use():
    credits = " ".join(load_model("open").card["data"])
    assert "LibriSpeech" in credits and not re.search(r"\bN[CD]\b|ESC-50|not stated", credits)


def test_its_lessons_work_under_a_television_too(model, shared):
    kettle = teach_sounds(model, "kettle", map(synthesise_whistle, range(6)))
    events = detect_events(kettle, mix_with_television(shared, map(synthesise_whistle, (7, 8, 9))))
    assert get_onsets("kettle", events) == pytest.approx(ONSETS_S, abs=0.6)


def test_long_background_audio_is_sampled_throughout(tmp_path, monkeypatch):
    monkeypatch.setattr(backgrounds, "MAX_EXCERPTS", 8)
    levels = np.repeat([0.01, 0.0, 0.1], 12 * backgrounds.EXCERPT_S * RATE_HZ)
    samples = levels * np.random.default_rng(0).normal(size=(1, len(levels)))
    excerpts = backgrounds.read_backgrounds([signals.write_audio(tmp_path / "day.wav", samples)])
    assert len(excerpts) == 8 and {round(float(x.std()), 2) for x in excerpts} == {0.01, 0.1}
    with pytest.raises(StreamfuseError, match="4 s of audio that is not silent"):
        backgrounds.read_backgrounds(
            [signals.write_audio(tmp_path / "short.wav", samples[:, :9000])]
        )
