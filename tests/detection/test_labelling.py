import numpy as np
import pytest

from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ
from streamfuse.detection.microphones import compute_channel_weights
from tests.sounds import (
    classify_requests,
    collect_requests,
    detect_events,
    load_clips,
    simulate_room,
    synthesise_sound,
)


def has_event(results, label, onset_s):
    return any(result.label == label and abs(result.onset_s - onset_s) < 0.25 for result in results)


def test_a_knock_10_db_over_speech_is_mostly_two_events(starter, shared):
    pairs = zip(
        load_clips(shared, "speech", "speech")[:20],
        load_clips(shared, "office", "knock"),
        strict=False,
    )
    split_count = 0
    for seed, (speech, knock) in enumerate(pairs):
        samples = simulate_room(10, (3, speech), (5, knock, 0.1), microphones=4, seed=seed)
        results = detect_events(starter, samples)
        split_count += any(
            result.label == "speech" and result.onset_s < 4 for result in results
        ) and has_event(results, "knock", 5)
    assert split_count >= 12


def test_speech_alone_is_not_split(starter, shared):
    speeches = load_clips(shared, "office", "speech")
    results = [
        result
        for speech in speeches
        for result in detect_events(starter, simulate_room(9, (3, speech)))
    ]
    assert sum(result.label not in ("speech", "unknown") for result in results) <= 1
    assert sum(result.label == "speech" for result in results) >= len(speeches) - 2


def test_a_cough_over_a_running_vacuum_cleaner_is_detected(starter, shared):
    vacuum = read_clip(shared / "data/noise/test/vacuuming_0.ogg")[0]
    vacuum = np.resize(np.r_[vacuum, vacuum[::-1]], 25 * RATE_HZ)
    detected_count = 0
    for cough in load_clips(shared, "office", "cough")[:10]:
        results = detect_events(starter, simulate_room(28, (3, vacuum, 0.01), (22, cough, 0.03)))
        assert any(abs(result.onset_s - 22) < 0.5 for result in results)
        detected_count += any(result.label == "cough" for result in results)
    assert detected_count >= 6


@pytest.mark.parametrize(
    ("kind", "label"), [("beeps", "alarm"), ("claps", "clapping"), ("knocks", "knock")]
)
def test_the_starter_names_most_synthesised_sounds(starter, kind, label):
    results = [
        detect_events(starter, simulate_room(7, (3, synthesise_sound(kind, seed))))
        for seed in range(20)
    ]
    assert (
        sum({result.label for result in seed_results} == {label} for seed_results in results) >= 16
    )


def test_provisional_labels_come_while_a_sound_continues_and_change_nothing(format_1_model):
    samples = simulate_room(12, (3, np.tile(synthesise_sound("beeps"), 3)))
    requests = collect_requests(format_1_model, samples, 640, with_updates=True)
    assert [request.is_final for request in requests] == [False] * 4 + [True]
    assert requests[0].offset_s - requests[0].onset_s < 0.6
    *early, final = classify_requests(format_1_model, requests)
    assert [final] == detect_events(format_1_model, samples)
    assert {result.label for result in early} == {"beeps"}


def test_the_microphone_with_the_highest_snr_has_the_largest_weight():
    scores = np.log([[0.7, 0.3], [0.4, 0.6], [0.5, 0.5]])
    snr_db = np.array([30.0, 12.0, 5.0])
    weights = compute_channel_weights(scores, np.arange(3), snr_db, np.ones(3), None)
    assert weights.sum(axis=0) == pytest.approx([1, 1])
    assert (weights[0] > 0.6).all() and (weights[1] > weights[2]).all()
