"""These assert what a lesson changes relative to its base model, so they hold for any starter."""

import numpy as np
import pytest
import soundfile

import streamfuse
from streamfuse.conventions import RATE_HZ
from streamfuse.defaults import get_default_clips_directory
from streamfuse.model.room_measure import load_room_measure
from streamfuse.training import teach as teaching
from tests.commands import build_teach_command, call_streamfuse
from tests.detection.test_alarms import PATTERNS, synthesise_beep_pattern
from tests.sounds import (
    SOUND_SYNTHESISERS,
    detect_events,
    load_clips,
    simulate_room,
    synthesise_sound,
    synthesise_whistle,
    write_clip_set,
)
from tools.support import signals
from tools.support.harness import BackgroundCommand, run_streamfuse


def detect_labels(model, sounds):
    """For each sound, the label of the first event in it, or `unknown`."""
    samples = simulate_room(
        3 + 5 * len(sounds), *((3 + 5 * n, sound) for n, sound in enumerate(sounds))
    )
    labels = {
        int((event.onset_s - 2) // 5): event.label for event in detect_events(model, samples)[::-1]
    }
    return [labels.get(index, "unknown") for index in range(len(sounds))]


def detects_whistles(model):
    """Whether it finds most whistles that it was not taught."""
    return (
        detect_labels(model, [synthesise_whistle(seed) for seed in range(10, 15)]).count("whistle")
        >= 4
    )


def render_sequence(sounds):
    return simulate_room(
        4 + 2 * len(sounds), *((4 + 2 * n, s) for n, s in enumerate(sounds)), microphones=1
    )


def test_real_sounds_are_taught_one_after_another_and_nothing_is_forgotten(
    tmp_path, shared, starter
):
    new = {label: load_clips(shared, "office", label) for label in ("keysDrop", "pageturn")}
    old = [
        clip for kind in ("keyboard", "speech") for clip in load_clips(shared, "office", kind)[:3]
    ]
    write_clip_set(tmp_path, {label: clips[:8] for label, clips in new.items()})
    model = starter
    for label in new:
        model = streamfuse.teach(label, tmp_path / label, model=model)
    for label, clips in new.items():
        assert detect_labels(model, clips[-6:]).count(label) >= 5
    assert detect_labels(model, old) == detect_labels(starter, old)


def test_one_recording_is_segmented_into_examples_and_a_second_lesson_keeps_the_first(
    tmp_path, starter
):
    recording = signals.write_audio(
        tmp_path / "take.wav", render_sequence([synthesise_whistle(seed) for seed in range(6)])
    )
    out = tmp_path / "mine.sfm"
    result = call_streamfuse("teach", "whistle", recording, "--out", out)
    assert result.returncode == 0 and result.stdout.count("take.wav at") == 6

    sounds = [synthesise_sound(kind, seed) for kind in SOUND_SYNTHESISERS for seed in range(3)]
    before = detect_labels(starter, sounds)
    index = next(index for index, label in enumerate(before) if label != "unknown")
    write_clip_set(tmp_path, {"oven": [sounds[index] * level for level in (0.3, 1)]})
    assert call_streamfuse("teach", "Unknown", tmp_path / "oven", "--out", out).returncode == 0
    model = streamfuse.load_model(out)
    after = detect_labels(model, sounds)
    assert after[index] == "unknown" and detects_whistles(model)
    other_kinds = [n for n in range(len(sounds)) if n // 3 != index // 3]
    assert [after[n] for n in other_kinds] == [before[n] for n in other_kinds]


def test_a_smoke_alarm_stays_one_after_a_lesson_on_beeps_of_its_pitch(tmp_path, starter):
    def synthesise_washer(pitch_hz):
        return 0.1 * synthesise_beep_pattern(2.2, 0.3, 0.6, 4, 6.0, pitch_hz)

    def detect_alarm_events(model, samples):
        return [
            (e.label, e.kind, e.onset_s, e.offset_s)
            for e in detect_events(model, samples)
            if e.kind
        ]

    write_clip_set(tmp_path, {"washer": map(synthesise_washer, (2880, 2890, 2900, 2910, 2920))})
    model = streamfuse.teach("washer", tmp_path / "washer")
    assert detect_labels(model, [synthesise_washer(2905)]) == ["washer"]
    for pitch_hz in (2900, 3100):
        samples = simulate_room(20, (3, synthesise_beep_pattern(15, *PATTERNS["smoke"], pitch_hz)))
        segments = detect_alarm_events(model, samples)
        assert segments == detect_alarm_events(starter, samples)
        assert {segment[:2] for segment in segments} == {("alarm", "smoke")}
        assert segments[0][2] < 8 and segments[-1][3] == pytest.approx(17.5, abs=0.6)


def test_corrections_from_the_dashboard_are_taught(tmp_path, monkeypatch):
    monkeypatch.setattr(teaching, "_AUGMENTED_PER_LABEL", 240)
    out = tmp_path / "mine.sfm"
    assert "no corrections" in call_streamfuse("teach", "--corrections", "--out", out).stderr
    write_clip_set(
        get_default_clips_directory() / "corrected", {"whistle": map(synthesise_whistle, range(5))}
    )
    assert call_streamfuse("teach", "--corrections", "--out", out).returncode == 0
    assert detects_whistles(streamfuse.load_model(out))


def test_a_sound_is_taught_at_the_microphone(tmp_path, microphones):
    recording = signals.write_audio(
        tmp_path / "take.wav", render_sequence([synthesise_whistle(seed) for seed in range(4)])
    )
    microphones.add("desk")
    out = tmp_path / "mine.sfm"
    arguments = ["teach", "whistle", "--device", "desk", "--count", 4, "--out", out]
    with BackgroundCommand(*arguments, command=build_teach_command(240)) as process:
        process.wait_for_log("keep quiet")
        microphones.play("desk", recording).wait()
        process.wait_for_log("4 new examples")
    assert detects_whistles(streamfuse.load_model(out))


def test_examples_outlast_the_loss_of_the_microphone(tmp_path, microphones):
    recording = signals.write_audio(tmp_path / "take.wav", render_sequence([synthesise_whistle(0)]))
    microphones.add("desk")
    arguments = ["teach", "whistle", "--device", "desk", "--out", tmp_path / "m.sfm"]
    with BackgroundCommand(*arguments, command=build_teach_command(60)) as process:
        process.wait_for_log("keep quiet")
        microphones.play("desk", recording).wait()
        microphones.unplug("desk")
        process.wait_for_log("so far are learnt")
        process.wait_for_log("1 new example")


@pytest.mark.parametrize(
    ("label", "samples", "cause"),
    [
        ("a/b", synthesise_whistle(0), "cannot name a label"),
        ("", synthesise_whistle(0), "cannot name a label"),
        ("first.wav", synthesise_whistle(0), "the label comes first"),
        ("bell", np.zeros(9000), "is silent"),
    ],
)
def test_a_bad_lesson_is_refused_and_writes_nothing(tmp_path, label, samples, cause):
    soundfile.write(tmp_path / "take.wav", samples, RATE_HZ)
    result = call_streamfuse("teach", label, tmp_path / "take.wav", "--out", tmp_path / "m.sfm")
    assert result.returncode == 1 and cause in result.stderr
    assert not (tmp_path / "m.sfm").exists()


def test_a_room_gives_low_weight_to_a_microphone_with_other_sounds(tmp_path):
    kinds, names = list(SOUND_SYNTHESISERS) * 5, ["alarm", "clapping", "knock"] * 5
    matching = [
        (3 + 4 * n, synthesise_sound(kind, n), [0.03, 0.03, 0]) for n, kind in enumerate(kinds)
    ]
    mismatched = [
        (3 + 4 * n, synthesise_sound(kinds[n - 1], n), [0, 0, 0.03]) for n in range(len(kinds))
    ]
    signals.write_audio(
        tmp_path / "ward.wav", simulate_room(64, *matching, *mismatched, microphones=3)
    )
    lines = [f"{3 + 4 * n}\t{5 + 4 * n}\t{name}\n" for n, name in enumerate(names)]
    (tmp_path / "ward.txt").write_text("".join(lines))
    assert (
        run_streamfuse("calibrate", tmp_path, "--out", tmp_path / "new/ward.json").returncode == 0
    )
    importances = load_room_measure(tmp_path / "new/ward.json").moebius.sum(axis=1)
    assert importances[2] < 0.5 * importances[:2].min()


def test_a_room_is_not_calibrated_on_labels_that_the_model_lacks(tmp_path):
    signals.write_audio(tmp_path / "ward.wav", simulate_room(6, (3, synthesise_sound("knocks"))))
    (tmp_path / "ward.txt").write_text("3\t5\tKlopfen\n")
    result = call_streamfuse("calibrate", tmp_path, "--out", tmp_path / "ward.json")
    assert result.returncode == 1 and "'Klopfen'" in result.stderr
