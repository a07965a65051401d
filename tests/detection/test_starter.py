"""The starter's labels for the sounds that `test_segments` detects with a fixed model."""

import numpy as np
import pytest

from streamfuse.conventions import RATE_HZ
from tests.detection.test_segments import FAULTS, THREE_SOUNDS, synthesise_fan_and_knock
from tests.sounds import detect_events, simulate_room, synthesise_sound
from tools.support.signals import synthesise_noise


def detect_labels(model, samples):
    return [result.label for result in detect_events(model, samples)]


def test_three_sounds_on_four_microphones(starter):
    results = detect_events(starter, THREE_SOUNDS)
    assert [result.label for result in results] == ["knock", "alarm", "clapping"]
    assert [result.onset_s for result in results] == pytest.approx([3, 6, 11.4], abs=0.1)


def test_a_fan_is_unknown_and_a_knock_over_it_a_knock(starter):
    fan, knock = detect_events(starter, synthesise_fan_and_knock())
    assert (fan.label, knock.label) == ("unknown", "knock")
    assert fan.onset_s == pytest.approx(5, abs=0.1) and fan.offset_s < 12


@pytest.mark.parametrize("onset_s", [0, 5])
@pytest.mark.parametrize("duty_cycle", [0.5, 1])
def test_an_alarm_of_ten_minutes_is_reported_for_ten_minutes(starter, onset_s, duty_cycle):
    samples = synthesise_noise(610, 1)
    time_s = np.arange(600 * RATE_HZ) / RATE_HZ
    alarm = 0.1 * np.sin(2 * np.pi * 3100 * time_s) * (time_s % 0.8 < 0.8 * duty_cycle)
    samples[:, onset_s * RATE_HZ :][:, : len(alarm)] += alarm
    results = detect_events(starter, samples, 10 * RATE_HZ)
    assert {chunk.label for chunk in results} == {"alarm"}
    assert [chunk.continues for chunk in results] == [None] + [
        chunk.event_index for chunk in results[:-1]
    ]
    assert results[0].onset_s == pytest.approx(onset_s, abs=0.2)
    assert results[-1].offset_s == pytest.approx(onset_s + 600, abs=0.6)


def test_a_knock_on_the_nearest_microphone_alone(starter):
    samples = simulate_room(8, (4, synthesise_sound("knocks"), [0, 0, 0.01, 0]), microphones=4)
    (results,) = detect_events(starter, samples)
    assert results.label == "knock" and results.channels[2].weight > 0.8


def test_a_knock_between_digital_silences(starter):
    assert detect_labels(starter, np.pad(synthesise_sound("knocks"), 4 * RATE_HZ)[None]) == [
        "knock"
    ]


@pytest.mark.parametrize("state", FAULTS)
def test_claps_beside_a_faulty_microphone(starter, state):
    samples = simulate_room(24, (20, synthesise_sound("claps"), [0.06, 0.03, 0.03]), microphones=3)
    assert detect_events(starter, samples)[0].channels[0].weight > 0.4
    samples[0] = FAULTS[state](samples[0])
    (results,) = detect_events(starter, samples)
    assert results.label == "clapping" and results.channels[0].weight < 0.1


def test_beeps_are_mostly_an_alarm_from_their_first_label_and_always_from_the_second(starter):
    first_labels = []
    for seed in range(10):
        samples = simulate_room(6, (3, np.tile(synthesise_sound("beeps", seed), 3)))
        first, *later = detect_events(starter, samples, with_updates=True)
        assert later and {event.label for event in later} == {"alarm"}
        assert later[-1:] == detect_events(starter, samples)
        first_labels.append(first.label)
    assert first_labels.count("alarm") >= 9
