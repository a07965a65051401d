"""Lessons on the starter's frame detector."""

from dataclasses import replace

import numpy as np
import pytest

from streamfuse.conventions import RATE_HZ
from streamfuse.detection.pipeline import Pipeline
from streamfuse.model.detector.network import DetectorStream
from streamfuse.model.detector.spectrum import PowerSpectrumStream
from streamfuse.model.fitted import OFFSET_THRESHOLD, logits_to_probabilities
from streamfuse.training import teach as teaching
from streamfuse.training.augmentation.segments import SoundWithBackground
from streamfuse.training.lesson_edits import forget_label, relabel_correction
from streamfuse.training.lessons import LessonStore
from streamfuse.training.teach import Example, teach
from tests.sounds import (
    classify_requests,
    detect_events,
    load_clips,
    run_pipeline,
    simulate_room,
    synthesise_whistle,
)
from tools.support import signals

ONSETS_S = (14, 20, 26)


def teach_sounds(model, label, sounds):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(teaching, "_AUGMENTED_PER_LABEL", 240)
        examples = [Example(label, SoundWithBackground(sound.astype("f4"))) for sound in sounds]
        return teach(model, examples).model


def mix_with_television(shared, sounds):
    """Each 6 dB over it."""
    samples = signals.mix_television(shared, 32, seed=1)
    level = 2 * samples.std()
    for onset_s, sound in zip(ONSETS_S, sounds, strict=True):
        samples[0, onset_s * RATE_HZ :][: len(sound)] += sound * level / sound.std()
    return samples


def get_onsets(label, events):
    return [event.onset_s for event in events if event.label == label]


@pytest.fixture(scope="module")
def kettle(starter):
    return teach_sounds(starter, "kettle", map(synthesise_whistle, range(6)))


@pytest.fixture(scope="module")
def whistling(shared):
    return mix_with_television(shared, map(synthesise_whistle, (7, 8, 9)))


def test_a_taught_sound_is_found_under_the_television_whatever_the_block_size(kettle, whistling):
    events = detect_events(kettle, whistling)
    assert get_onsets("kettle", events) == pytest.approx(ONSETS_S, abs=0.6)
    assert all((event.decided_by == "lesson") == (event.label == "kettle") for event in events)
    assert detect_events(kettle, whistling, block=777) == events


def test_forgetting_restores_the_detector(starter, kettle, whistling):
    assert detect_events(forget_label(kettle, "kettle"), whistling) == detect_events(
        starter, whistling
    )


def test_a_running_engine_loads_and_unloads_a_lesson(starter, kettle, whistling):
    pipeline, events = Pipeline(starter, 1), []
    parts = np.split(whistling, [18 * RATE_HZ, 24 * RATE_HZ], axis=1)
    for model, samples in zip((starter, kettle, starter), parts, strict=True):
        pipeline.model = model
        events += classify_requests(kettle, pipeline.push_samples(samples))
    assert get_onsets("kettle", events) == pytest.approx([20], abs=0.6)


def test_a_false_alarm_of_the_detector_alone_is_suppressed_by_its_event_features(starter, shared):
    samples = mix_with_television(
        shared, [load_clips(shared, "esc50", "dog")[3][: 2 * RATE_HZ]] * 3
    )
    events = classify_requests(starter, run_pipeline(starter, samples), with_event_features=True)
    barks = [event for event in events if event.label == "dog_bark"]
    assert len(barks) >= 3 and all(bark.decided_by == "detector" for bark in barks)
    model = teach(starter, [Example("unknown", barks[0].event_features, "1.wav")]).model
    assert not get_onsets("dog_bark", detect_events(model, samples))
    renamed = relabel_correction(model, "1.wav", "our_dog")
    assert LessonStore(renamed).count_examples() == {"our_dog": 1}
    assert get_onsets("our_dog", detect_events(renamed, samples))
    assert relabel_correction(renamed, "1.wav", None).labels == starter.labels


@pytest.mark.parametrize("label", ["washer_done", "unknown"])
def test_a_lesson_on_beeps_takes_no_alarm(starter, shared, label):
    beeps = [
        0.1 * signals.synthesise_beep_pattern(2.4, 0.3, 0.6, 4, 9, hz)
        for hz in range(2880, 2920, 5)
    ]
    model = teach_sounds(starter, label, beeps)
    (lesson,) = LessonStore(model).lessons
    assert lesson.narrowed and lesson.takes.get("smoke alarms", 0) <= 0.02

    def detect_in_room(model, sound):
        return detect_events(
            model, simulate_room(6 + len(sound) / RATE_HZ, (3, sound), microphones=1)
        )

    assert [event.label for event in detect_in_room(model, beeps[3])] == [label]
    for kind, pattern in signals.PATTERNS.items():
        assert kind in [
            event.kind
            for event in detect_in_room(model, signals.synthesise_beep_pattern(8, *pattern, 2900))
        ]
    for sound in load_clips(shared, "field", "alarm")[::2]:
        before, after = (
            get_onsets("alarm", detect_in_room(m, sound[:96_000])) for m in (starter, model)
        )
        assert after or not before


def test_a_second_lesson_raises_no_other_label_in_any_frame(kettle, whistling):
    model = teach_sounds(
        kettle, "unknown", [synthesise_whistle(seed)[::-1][::2] for seed in range(3)]
    )
    outputs = DetectorStream(kettle.detector_graph).push(PowerSpectrumStream().push(whistling[0]))
    before, after = (m.detector.compute_logits(outputs) for m in (kettle, model))
    assert (after <= before + 1e-4).all()


def test_a_head_lowers_other_labels_only_where_it_is_active(starter, kettle, whistling):
    outputs = DetectorStream(kettle.detector_graph).push(PowerSpectrumStream().push(whistling[0]))
    before, after = (
        logits_to_probabilities(model.detector.compute_logits(outputs))
        for model in (starter, kettle)
    )
    is_active = after[:, -1] >= OFFSET_THRESHOLD
    assert (after[~is_active, -1] > 0.1).any()
    assert after[~is_active, :-1] == pytest.approx(before[~is_active], abs=1e-5)
    alarm_index = starter.detector.labels.index("alarm")
    assert (after[is_active, alarm_index] < 0.7 * before[is_active, alarm_index]).all()


def test_a_reference_for_another_detector_is_not_used(starter):
    model = replace(starter, lesson_reference=replace(starter.lesson_reference, basis=0))
    model = teach_sounds(model, "kettle", map(synthesise_whistle, range(6)))
    assert model.detector.heads is None and model.classify(synthesise_whistle(9)).label == "kettle"
