from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfuse.conventions import RATE_HZ
from streamfuse.detection.results import EventStart, ScoreRequest
from tests.sounds import detect_events, run_pipeline, simulate_room, synthesise_sound
from tools.support.signals import PATTERNS, mix_television, synthesise_beep_pattern


@pytest.mark.parametrize("kind", PATTERNS)
@settings(max_examples=12)
@given(
    start=st.floats(0, 1),
    pitch_hz=st.one_of(st.floats(2900, 3500), st.floats(490, 550)),
    slowness=st.floats(0.92, 1.08),
)
def test_a_pattern_is_named_by_its_second_whole_group_from_any_moment(
    format_1_model, kind, start, pitch_hz, slowness
):
    cycle_s = PATTERNS[kind][-1]
    length_s = 3 * cycle_s * slowness + 1.6
    alarm = synthesise_beep_pattern(length_s, *PATTERNS[kind], pitch_hz, start * cycle_s, slowness)
    samples = simulate_room(length_s, microphones=1) + (0.05 * alarm).astype(np.float32)
    results = detect_events(format_1_model, samples)
    assert {(result.label, result.kind) for result in results if result.kind} == {("alarm", kind)}


@pytest.mark.parametrize("kind", PATTERNS)
@pytest.mark.parametrize("pitch_hz", [3100, 520])
def test_a_pattern_is_named_5_db_under_the_television(model, shared, kind, pitch_hz):
    for seed in range(3):
        samples = mix_television(shared, 20, seed)
        alarm = synthesise_beep_pattern(14, *PATTERNS[kind], pitch_hz, start_s=seed)
        samples[0, 6 * RATE_HZ :] += alarm * samples.std() * 10 ** (-5 / 20)
        assert {result.kind for result in detect_events(model, samples)} - {None} == {kind}


def test_an_alarm_that_continues_is_one_chain_of_chunks(model):
    samples = simulate_room(70, (5, synthesise_beep_pattern(60, *PATTERNS["smoke"])), microphones=2)
    chunks = detect_events(model, samples)
    assert {chunk.kind for chunk in chunks[1:]} == {"smoke"}
    assert [result.continues for result in chunks[1:]] == [
        result.event_index for result in chunks[:-1]
    ]
    assert chunks[0].onset_s == pytest.approx(5, abs=0.1)
    assert all(later.onset_s >= chunk.offset_s for chunk, later in pairwise(chunks))
    assert chunks[-1].offset_s == pytest.approx(63.5, abs=0.6)


@pytest.mark.parametrize(
    "pattern",
    [(0.3, 0.6, 4, 6.0, 2900), (0.5, 1.0, 3, 4.0, 2000), (0.06, 0.125, 4, 1.0, 3100)],
    ids=["washer", "microwave", "alarm clock"],
)
def test_other_beeps_have_no_kind(starter, pattern):
    results = detect_events(starter, simulate_room(25, (3, synthesise_beep_pattern(20, *pattern))))
    assert results and not any(result.kind for result in results)


@pytest.mark.parametrize("seed", [36, 115, 195])
def test_four_knocks_that_ring_near_520_hz_are_no_co_alarm(format_1_model, seed):
    results = detect_events(
        format_1_model, simulate_room(8, (2, synthesise_sound("knocks", seed)), microphones=1)
    )
    assert results and not any(result.kind for result in results)


def test_an_oven_has_no_kind_and_the_alarm_after_it_is_one_chain_without_overlap(starter):
    oven, fire = (
        synthesise_beep_pattern(3, *PATTERNS["smoke"], 2950),
        synthesise_beep_pattern(23, *PATTERNS["smoke"], 3150),
    )
    samples = simulate_room(60, microphones=1)
    samples[0, 5 * RATE_HZ :][: len(oven)] += 0.07 * oven
    samples[0, 33 * RATE_HZ :][: len(fire)] += 0.07 * fire
    oven_event, *chain = detect_events(starter, samples)
    assert (oven_event.label, oven_event.kind) == ("alarm", None)
    assert [event.kind for event in chain] == [None] + ["smoke"] * (len(chain) - 1)
    assert [event.continues for event in chain] == [None] + [e.event_index for e in chain[:-1]]
    assert all(later.onset_s >= event.offset_s for event, later in pairwise(chain))


def test_continuous_beeping_is_smoke(starter):
    results = detect_events(
        starter, simulate_room(20, (3, synthesise_beep_pattern(15, 0.25, 0.4, 1, 0.4, 3200)))
    )
    assert {result.label for result in results} == {"alarm"} and results[-1].kind == "smoke"


def test_a_failing_battery_is_named_from_its_third_chirp(model):
    results = detect_events(
        model, simulate_room(135, (4, synthesise_beep_pattern(125, 0.08, 1, 1, 40, 3200), 0.003))
    )
    onsets_s = [result.onset_s for result in results if result.kind == "low_battery"]
    assert onsets_s == pytest.approx([84, 124], abs=0.2)


def test_every_onset_has_one_final_request_for_any_block_size(starter, shared):
    samples = mix_television(shared, 40, 0)
    samples[0, 15 * RATE_HZ : 30 * RATE_HZ] += (
        synthesise_beep_pattern(15, *PATTERNS["smoke"]) * samples.std()
    )
    results = run_pipeline(starter, samples, with_updates=True)
    finals = [result for result in results if isinstance(result, ScoreRequest) and result.is_final]
    onsets = [result.event_index for result in results if isinstance(result, EventStart)]
    assert sorted(request.event_index for request in finals) == onsets == list(range(len(onsets)))
    assert any(request.prediction and request.prediction.kind for request in finals)
    whole = detect_events(starter, samples, samples.shape[1], with_updates=True)
    for block in (640, 7001):
        assert detect_events(starter, samples, block, with_updates=True) == whole
