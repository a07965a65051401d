from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import fftconvolve

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, FRAME_S, FRAME_SAMPLES
from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ
from streamfuse.detection.alarm_patterns.detector import AlarmPatternDetector
from streamfuse.detection.alarm_patterns.gate import find_candidates
from streamfuse.model.detector.spectrum import compute_power_spectrum
from tools.support.alarm_matches import detect_alarms
from tools.support.signals import mix_television

ONSET_S = 2.0
DEADLINES_S = {"smoke": 10, "co": 14}
# Seconds on, seconds off, beeps in a group, seconds in a cycle.
TEMPORAL_THREE, TEMPORAL_FOUR = (0.5, 0.5, 3, 4.0), (0.1, 0.1, 4, 5.7)
PATTERNS = {"smoke": TEMPORAL_THREE, "co": TEMPORAL_FOUR}


def synthesise_beeps(duration_s, pattern, pitch_hz=3150, tempo=1.0, sweep_hz=0, drift_hz=0):
    on_s, off_s, beep_count, cycle_s = pattern
    time_s = np.arange(round(duration_s * RATE_HZ)) / RATE_HZ
    beep_index, beep_time_s = np.divmod(time_s / tempo % cycle_s, on_s + off_s)
    envelope = (np.minimum(beep_time_s, on_s - beep_time_s) / 0.002).clip(0, 1)
    frequency_hz = pitch_hz + sweep_hz * (beep_time_s / on_s - 0.5) + drift_hz * time_s / duration_s
    phase = 2 * np.pi * np.cumsum(frequency_hz) / RATE_HZ
    harmonics = range(1, 12, 2) if pitch_hz < 1000 else [1]
    wave = sum(np.sin(harmonic * phase) / harmonic for harmonic in harmonics)
    return 0.04 * wave * envelope * (beep_index < beep_count)


def mix_sounds(duration_s, *timed_sounds):
    """Takes (onset_s, samples) pairs, and adds faint noise."""
    mixture = np.random.default_rng(0).normal(0, 0.001, round(duration_s * RATE_HZ))
    for onset_s, samples in timed_sounds:
        target = mixture[round(onset_s * RATE_HZ) :][: len(samples)]
        target += samples[: len(target)]
    return mixture


def add_reverberation(samples, rt60_s, direct_db, seed):
    time_s = np.arange(round(rt60_s * RATE_HZ)) / RATE_HZ
    response = np.random.default_rng(seed).normal(size=len(time_s)) * 10 ** (-3 * time_s / rt60_s)
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response)
    response[0] = 1
    return fftconvolve(samples, response / np.linalg.norm(response))[: len(samples)]


def detect_sound(samples, onset_s=ONSET_S):
    return detect_alarms(mix_sounds(onset_s + len(samples) / RATE_HZ + 3, (onset_s, samples)))


def get_kinds(timed_matches):
    return {match.kind for _, match in timed_matches}


def assert_one_alarm(timed_matches, kind, onset_s=ONSET_S, deadline_s=None):
    assert get_kinds(timed_matches) == {kind}
    times_s, matches = zip(*timed_matches, strict=True)
    assert times_s[0] - onset_s <= (deadline_s or DEADLINES_S[kind])
    assert len({match.onset_frame for match in matches}) == 1
    assert matches[0].onset_frame * FRAME_S == pytest.approx(onset_s, abs=0.25)


def assert_never_expires(timed_matches):
    for (_, previous), (time_s, _) in pairwise(timed_matches):
        assert time_s <= previous.expiry_frame * FRAME_S


@pytest.mark.parametrize("kind", PATTERNS)
@settings(max_examples=15)
@given(
    onset_s=st.floats(0, 3),
    pitch_hz=st.one_of(st.floats(2400, 4100), st.floats(480, 560)),
    tempo=st.floats(0.9, 1.1),
)
def test_a_standard_pattern_is_one_alarm_within_its_deadline(kind, onset_s, pitch_hz, tempo):
    matches = detect_sound(synthesise_beeps(15, PATTERNS[kind], pitch_hz, tempo), onset_s)
    assert_one_alarm(matches, kind, onset_s)
    assert_never_expires(matches)


@settings(max_examples=12)
@given(onset_s=st.floats(0, 3), pitch_hz=st.floats(2400, 4080), rate_hz=st.floats(1, 10))
def test_regular_pulses_are_smoke(onset_s, pitch_hz, rate_hz):
    pattern = (0.6 / rate_hz, 0.4 / rate_hz, 1, 1 / rate_hz)
    matches = detect_sound(synthesise_beeps(11, pattern, pitch_hz), onset_s)
    assert_one_alarm(matches, "smoke", onset_s)
    assert_never_expires(matches)


@settings(max_examples=10)
@given(onset_s=st.floats(0, 3), sweep_hz=st.floats(-700, 700), tempo=st.floats(0.9, 1.1))
def test_swept_beeps_are_smoke(onset_s, sweep_hz, tempo):
    beeps = synthesise_beeps(12, TEMPORAL_THREE, tempo=tempo, sweep_hz=sweep_hz)
    assert_one_alarm(detect_sound(beeps, onset_s), "smoke", onset_s)


@pytest.mark.parametrize("kind", PATTERNS)
@pytest.mark.parametrize(("delay_s", "detuning_hz"), [(1.5, 20), (2.0, -50), (2.7, 300)])
def test_two_alarms_out_of_phase_are_one_alarm(kind, delay_s, detuning_hz):
    first = synthesise_beeps(16, PATTERNS[kind])
    second = 0.6 * synthesise_beeps(16, PATTERNS[kind], 3150 + detuning_hz)
    samples = mix_sounds(20, (ONSET_S, first), (ONSET_S + delay_s, second))
    assert_one_alarm(detect_alarms(samples), kind)


@pytest.mark.parametrize("kind", PATTERNS)
@pytest.mark.parametrize("pitch_hz", [520, 3100, 3300])  # 3,100 Hz has an alias at 500 Hz
@pytest.mark.parametrize(("rt60_s", "direct_db", "gain"), [(0.7, -6, 1), (0.3, 3, 150)])
def test_reverberation_and_clipping_keep_the_kind(kind, pitch_hz, rt60_s, direct_db, gain):
    beeps = add_reverberation(synthesise_beeps(13, PATTERNS[kind], pitch_hz), rt60_s, direct_db, 0)
    assert_one_alarm(detect_alarms((gain * mix_sounds(17, (ONSET_S, beeps))).clip(-1, 1)), kind)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("kind", "sweep_hz"), [("smoke", 650), ("co", 0)])
def test_a_very_reverberant_room_does_not_delay_an_alarm(kind, sweep_hz, seed):
    beeps = synthesise_beeps(11, PATTERNS[kind], 3000 + 70 * seed, sweep_hz=sweep_hz)
    assert_one_alarm(detect_sound(add_reverberation(beeps, 0.9, -8, seed)), kind)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("beep_count", [3, 5])
def test_reverberation_does_not_make_other_beep_counts_co(beep_count, seed):
    beeps = synthesise_beeps(7, (0.1, 0.1, beep_count, 5.5))
    assert not detect_sound(add_reverberation(beeps, 0.9, -8, seed))


@given(
    rate_hz=st.floats(9, 24),
    duty=st.floats(0.4, 0.7),
    pitch_hz=st.floats(2400, 4100),
    rt60_s=st.floats(0.02, 0.9),
    seed=st.integers(0, 1000),
)
def test_a_trill_as_long_as_four_beeps_is_no_alarm(rate_hz, duty, pitch_hz, rt60_s, seed):
    pattern = (duty / rate_hz, (1 - duty) / rate_hz, round(0.8 * rate_hz), 5.5)
    trill = synthesise_beeps(7, pattern, pitch_hz)
    assert not detect_sound(add_reverberation(trill, rt60_s, 0, seed))


def test_four_struck_notes_are_no_alarm():
    notes = synthesise_beeps(13, (0.2, 0, 4, 5.6))
    assert not detect_sound(notes * np.exp(-20 * (np.arange(len(notes)) / RATE_HZ % 0.2)))


@pytest.mark.parametrize("kind", PATTERNS)
def test_pitch_drift_and_a_passing_person_do_not_split_an_alarm(kind):
    beeps = synthesise_beeps(40, PATTERNS[kind], drift_hz=-150)
    beeps *= 10 ** (6 * np.sin(np.arange(len(beeps)) / RATE_HZ * 1.7) / 20)
    matches = detect_sound(beeps)
    assert_one_alarm(matches, kind)
    assert_never_expires(matches)


@pytest.mark.parametrize(("kind", "cycle_s"), [("smoke", 6.0), ("co", 7.0)])
def test_a_voice_may_speak_between_the_groups(shared, kind, cycle_s):
    voice = read_clip(min((shared / "data/speech").rglob("*.ogg")))[0][RATE_HZ : 3 * RATE_HZ]
    beeps = synthesise_beeps(3 * cycle_s, (*PATTERNS[kind][:3], cycle_s))
    voices = [(ONSET_S + 3 + index * cycle_s, 0.03 * voice / voice.std()) for index in range(3)]
    matches = detect_alarms(mix_sounds(24, (ONSET_S, beeps), *voices))
    assert_one_alarm(matches, kind, deadline_s=cycle_s + 4.6)
    assert_never_expires(matches)


@pytest.mark.parametrize("kind", PATTERNS)
def test_an_alarm_is_found_on_the_channel_that_television_does_not_mask(shared, kind):
    clear = mix_sounds(16, (ONSET_S, synthesise_beeps(13, PATTERNS[kind])))
    masked = 10 * mix_television(shared, 16, 0)[0] + 0.01 * clear
    matches = detect_alarms(np.array([masked, np.zeros_like(clear), clear]))
    assert_one_alarm(matches, kind)
    assert {match.channel for _, match in matches} == {2}


def test_groups_on_different_channels_add_up_and_copies_of_one_group_do_not():
    group = synthesise_beeps(3, TEMPORAL_THREE)
    first, second = mix_sounds(12, (ONSET_S, group)), mix_sounds(12, (ONSET_S + 4, group))
    assert_one_alarm(detect_alarms(np.array([first, second])), "smoke")
    assert not detect_alarms(np.array([first] * 4))


@pytest.mark.parametrize("name", ["0005", "0008", "0009", "0014", "0015", "0016"])
def test_real_smoke_alarms_are_recognised_when_looped(shared, name):
    clip = read_clip(shared / f"data/field/alarm/{name}.opus")[0]
    matches = detect_sound(np.resize(clip, 20 * RATE_HZ))
    assert get_kinds(matches) == {"smoke"}
    assert len({match.onset_frame for _, match in matches}) == 1


def test_one_co_group_a_minute_confirms_and_continues_an_alarm():
    group = synthesise_beeps(1, TEMPORAL_FOUR)
    matches = detect_alarms(mix_sounds(246, *[(onset_s, group) for onset_s in (2, 62, 122, 242)]))
    assert_one_alarm(matches, "co", deadline_s=64)
    group_onsets_s = [match.group_onset_frame * FRAME_S for _, match in matches]
    assert group_onsets_s == pytest.approx([62, 122, 242], abs=0.1)
    assert all((match.expiry_frame - match.offset_frame) * FRAME_S < 10 for _, match in matches)


@pytest.mark.parametrize("chirp_s", [0.01, 0.1])
def test_the_third_evenly_spaced_chirp_is_a_low_battery(chirp_s):
    chirp = synthesise_beeps(0.5, (chirp_s, 1, 1, 2))
    matches = detect_alarms(mix_sounds(126, *[(2 + 40.1 * index, chirp) for index in range(4)]))
    assert_one_alarm(matches, "low_battery", deadline_s=83)
    chirp_onsets_s = [match.group_onset_frame * FRAME_S for _, match in matches]
    assert chirp_onsets_s == pytest.approx([82.2, 122.3], abs=0.05)


def test_unevenly_spaced_chirps_are_no_alarm():
    chirp = synthesise_beeps(0.5, (0.05, 1, 1, 2))
    assert not detect_alarms(mix_sounds(90, *[(onset_s, chirp) for onset_s in (2, 27, 62, 86)]))


def test_a_steady_tone_has_no_kind():
    assert_one_alarm(detect_sound(synthesise_beeps(12, (12, 1, 1, 13))), None, deadline_s=5.2)


@pytest.mark.parametrize(
    ("duration_s", "pattern", "pitch_hz"),
    [
        pytest.param(3, TEMPORAL_THREE, 3150, id="oven"),
        pytest.param(125, (0.5, 0.5, 3, 60), 3150, id="oven each minute"),
        pytest.param(50, (0.5, 0.5, 3, 15), 3150, id="oven each 15 s"),
        pytest.param(6, (0.5, 0.5, 6, 9), 3150, id="microwave"),
        pytest.param(30, (0.5, 0.5, 5, 9), 3150, id="repeating microwave"),
        pytest.param(45, (0.1, 0.1, 4, 20), 3150, id="keypad"),
        pytest.param(20, (0.1, 0.1, 4, 2.5), 3150, id="timer"),
        pytest.param(20, (0.1, 0.1, 3, 5.5), 3150, id="three short beeps"),
        pytest.param(20, (0.1, 0.1, 5, 5.5), 3150, id="five short beeps"),
        pytest.param(20, (0.05, 0.05, 8, 5.5), 3150, id="trill"),
        pytest.param(20, (0.7, 0.1, 1, 5.5), 3150, id="refrigerator door"),
        pytest.param(15, (0.0625, 0.0625, 4, 1), 3150, id="alarm clock"),
        pytest.param(15, (0.0625, 0.0625, 1, 0.125), 4096, id="crystal buzzer"),
        pytest.param(15, (0.5, 0.5, 1, 1), 1100, id="reversing truck"),
    ],
)
@pytest.mark.parametrize("rt60_s", [0.02, 0.4])
def test_an_appliance_is_no_alarm(duration_s, pattern, pitch_hz, rt60_s):
    beeps = synthesise_beeps(duration_s, pattern, pitch_hz)
    assert get_kinds(detect_sound(add_reverberation(beeps, rt60_s, 3, 0))) <= {None}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("rt60_s", "direct_db", "gain"), [(0.8, -8, 1), (0.3, 3, 200)])
def test_reverberation_and_clipping_keep_an_alarm_clock_apart_from_slow_pulses(
    rt60_s, direct_db, gain, seed
):
    def detect_pattern(pattern):
        beeps = synthesise_beeps(11, pattern, 3000 + 90 * seed)
        samples = mix_sounds(15, (ONSET_S, add_reverberation(beeps, rt60_s, direct_db, seed)))
        return detect_alarms((gain * samples).clip(-1, 1))

    assert get_kinds(detect_pattern((0.0625, 0.0625, 4, 1))) <= {None}
    assert_one_alarm(detect_pattern((0.5, 0.5, 1, 1)), "smoke")


def test_a_harmonic_of_a_lower_buzzer_is_no_alarm():
    pattern = (0.25, 0.25, 1, 0.5)
    buzzer = synthesise_beeps(15, pattern, 3200) + 0.3 * synthesise_beeps(15, pattern, 1600)
    assert not detect_sound(buzzer)


def test_odd_harmonics_without_their_fundamental_are_no_alarm():
    partials = [synthesise_beeps(15, TEMPORAL_FOUR, number * 540) for number in (3, 5, 7)]
    assert not detect_sound(sum(partials))


@pytest.mark.parametrize("oven_hz", [2950, 3150])
def test_an_oven_is_not_part_of_the_smoke_alarm_that_follows_it(oven_hz):
    oven, fire = synthesise_beeps(3, TEMPORAL_THREE, oven_hz), synthesise_beeps(16, TEMPORAL_THREE)
    assert_one_alarm(detect_alarms(mix_sounds(56, (5, oven), (38, fire))), "smoke", onset_s=38)


def test_the_score_rises_and_a_later_alarm_has_a_new_onset():
    fire = synthesise_beeps(16, TEMPORAL_THREE)
    matches = [match for _, match in detect_alarms(mix_sounds(58, (2, fire), (40, fire)))]
    onsets_s = [match.onset_frame * FRAME_S for match in matches]
    assert onsets_s == pytest.approx([2] * 3 + [40] * 3, abs=0.15)
    assert 0.9 < matches[0].score < matches[1].score < matches[2].score < 1
    assert matches[3].score == pytest.approx(matches[0].score)
    assert matches[2].offset_frame * FRAME_S == pytest.approx(16.5, abs=0.15)


@pytest.mark.filterwarnings("error")
def test_digital_silence_around_an_alarm_raises_no_warning():
    assert not AlarmPatternDetector(2).push_step(
        np.zeros((2, ANALYSIS_BLOCK_FRAMES, FRAME_SAMPLES + 1), np.float32)
    )
    for kind, pattern in PATTERNS.items():
        assert_one_alarm(detect_alarms(np.pad(synthesise_beeps(12, pattern), 2 * RATE_HZ)), kind)


def test_the_gate_rejects_most_steps_of_television(shared):
    power = compute_power_spectrum(mix_television(shared, 64, 0)[0])
    steps = power[: 60 * ANALYSIS_BLOCK_FRAMES].reshape(60, ANALYSIS_BLOCK_FRAMES, -1)
    assert sum(len(find_candidates(step, 0)) for step in steps) <= 12
