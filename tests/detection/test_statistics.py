from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.conventions import RATE_HZ
from streamfuse.model.detector.network import DetectorStream
from streamfuse.model.features.extractor import (
    Extractor,
    extract_features,
    finalise_features,
    merge_states,
)
from tests.sounds import collect_requests, simulate_room, synthesise_sound

BEEPS = simulate_room(16, (3, np.tile(synthesise_sound("beeps"), 5)), microphones=3)


@settings(max_examples=8)
@given(boundaries=st.sets(st.integers(1, 3 * RATE_HZ - 1), max_size=6))
def test_running_statistics_equal_those_of_the_whole_sound(model, boundaries):
    background, sound = np.split(
        simulate_room(5, (2, synthesise_sound("claps"))), [2 * RATE_HZ], axis=1
    )
    names, parts = model.audio_feature_names, {}
    extractor = model.build_extractor(names, background)
    for block in np.split(sound, sorted(boundaries), axis=1):
        parts = merge_states(parts, extractor.push(block))
    expected = extract_features(
        sound, names, RATE_HZ, model.feature_parameters, background=background
    )
    running = finalise_features(parts)
    assert running.keys() == expected.keys()
    for name, values in expected.items():
        assert running[name] == pytest.approx(values, rel=1e-3, abs=2e-3), name


def test_provisional_labels_do_not_change_the_final_statistics(model):
    with_updates, without = (
        [
            finalise_features(r.feature_parts)
            for r in collect_requests(model, BEEPS, **options)
            if r.is_final
        ]
        for options in ({"with_updates": True}, {})
    )
    assert len(without) == len(with_updates) > 0
    for features, expected in zip(with_updates, without, strict=True):
        for name, values in expected.items():
            assert features[name] == pytest.approx(values, rel=1e-3, abs=2e-3), name


def test_no_frame_is_processed_twice(starter, monkeypatch):
    frame_counts, detector_frames = Counter(), []
    push_features, push_power = Extractor.push, DetectorStream.push

    def count_frames(self, samples, **options):
        frame_counts.update(frame.tobytes() for frame in samples.reshape(-1, FRAME_SAMPLES))
        return push_features(self, samples, **options)

    def count_spectra(self, power):
        detector_frames.append(len(power))
        return push_power(self, power)

    monkeypatch.setattr(Extractor, "push", count_frames)
    monkeypatch.setattr(DetectorStream, "push", count_spectra)
    requests = collect_requests(starter, BEEPS, 640, with_updates=True)
    assert sum(not request.is_final for request in requests) >= 4
    duration_s = sum(r.offset_s - r.onset_s for r in requests if r.is_final and r.feature_parts)
    assert len(frame_counts) >= 2 * duration_s * RATE_HZ // FRAME_SAMPLES > 0
    assert set(frame_counts.values()) == {1}
    assert sum(detector_frames) == BEEPS.shape[1] // FRAME_SAMPLES


def test_the_short_end_of_a_long_sound_is_scored_with_the_chunk_before_it(format_1_model):
    beeps = np.resize(synthesise_sound("beeps"), round(7.6 * RATE_HZ))
    first, last = collect_requests(format_1_model, simulate_room(14, (3, beeps)))
    assert last.continues == first.event_index and last.offset_s - last.onset_s < 1.5
    (name,) = (name for name in first.feature_parts if name.endswith(":sequence"))
    first_count, last_count = (
        finalise_features(request.feature_parts)[name].shape[1] for request in (first, last)
    )
    assert last_count > first_count
