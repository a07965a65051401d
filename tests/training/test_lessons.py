import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import streamfuse
from streamfuse import StreamfuseError, disk, load_model, save_model
from streamfuse.conventions import RATE_HZ
from streamfuse.defaults import get_taught_starter_path
from streamfuse.messaging.storage.event_audio import EventAudioStore
from streamfuse.model import starter_notice
from streamfuse.model.locking import lock_model_file
from streamfuse.runtime.config import Config
from streamfuse.runtime.models import ModelWatch
from streamfuse.training import teach as teaching
from streamfuse.training.augmentation.segments import SoundWithBackground
from streamfuse.training.lesson_edits import forget_label, rename_label
from streamfuse.training.lessons import LessonStore
from streamfuse.training.spelling import find_similar_label
from streamfuse.training.teach import Example, teach
from tests.commands import build_teach_command, call_streamfuse
from tests.model.test_file import rewrite_archive
from tests.sounds import load_clips, synthesise_sound, write_clip_set, write_synthetic_set
from tools.support import signals
from tools.support.harness import BackgroundCommand

# Release 0.1.0 taught it low, high and low again, and noted its scores before and after each.
FIRST_RELEASE = Path(__file__).with_name("taught_0.1.0.sfm")
TIME_S = np.arange(RATE_HZ) / RATE_HZ


def synthesise_glide(start_hz):
    tone = np.sin(2 * np.pi * start_hz * (TIME_S + TIME_S**2)) * np.exp(-8 * (TIME_S % 0.5))
    return tone + 0.01 * np.sin(np.arange(RATE_HZ) ** 2 / 7.3)


def synthesise_buzz(pitch_hz):
    return ((TIME_S * pitch_hz) % 1 - 0.5) * np.hanning(RATE_HZ)


def build_examples(label, sounds):
    return [Example(label, SoundWithBackground(0.3 * sound.astype("f4"))) for sound in sounds]


GLIDES = build_examples("glide", map(synthesise_glide, (280, 300, 330)))
BUZZES = build_examples("buzz", map(synthesise_buzz, (100, 105, 110)))


def compute_scores(model):
    return [
        model.classify(sound).scores
        for sound in (synthesise_glide(310), synthesise_glide(1520), synthesise_buzz(102))
    ]


def save_and_load(model, tmp_path):
    save_model(model, tmp_path / "m.sfm")
    return load_model(tmp_path / "m.sfm")


@pytest.fixture
def few_augmentations(monkeypatch):
    monkeypatch.setattr(teaching, "_AUGMENTED_PER_LABEL", 60)


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small")
    (directory / "small.toml").write_text(
        'copies = 12\n[[systems]]\nname = "only"\nclassifier = "ridge"\n'
        'features = ["mel.mfcc:moments", "voicing.harmonics:statistics"]\n'
    )
    model = streamfuse.train(
        write_synthetic_set(directory / "sounds", 5), recipe=directory / "small.toml"
    )
    return save_and_load(model, directory)


@pytest.fixture(scope="module")
def stages(small_model):
    """Before any lesson, after the first and after the second."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(teaching, "_AUGMENTED_PER_LABEL", 60)
        first = teach(small_model, GLIDES).model
        return small_model, first, teach(first, BUZZES).model


@pytest.fixture
def path(stages, tmp_path):
    save_model(stages[2], tmp_path / "home.sfm")
    return tmp_path / "home.sfm"


def test_forgetting_restores_the_earlier_scores_exactly(stages, tmp_path, few_augmentations):
    untaught, first, both = stages
    assert [
        both.classify(sound).label for sound in (synthesise_glide(310), synthesise_buzz(102))
    ] == [
        "glide",
        "buzz",
    ]
    both = save_and_load(both, tmp_path)
    assert compute_scores(forget_label(both, "buzz")) == compute_scores(first)
    assert compute_scores(forget_label(both, "Glide")) == compute_scores(
        teach(untaught, BUZZES).model
    )
    assert compute_scores(forget_label(forget_label(both, "glide"), "buzz")) == compute_scores(
        untaught
    )


def test_undo_steps_back_through_every_kind_of_change(stages, tmp_path):
    models = [*stages, rename_label(stages[2], "buzz", "fridge")]
    model = forget_label(models[-1], "glide")
    for earlier in reversed(models):
        model = LessonStore(save_and_load(model, tmp_path)).undo_change()
        assert compute_scores(model) == compute_scores(earlier)
    assert save_and_load(model, tmp_path).id == save_and_load(stages[0], tmp_path).id
    with pytest.raises(StreamfuseError, match="no change to undo"):
        LessonStore(model).undo_change()


def test_a_forgotten_lesson_leaves_the_file_after_ten_more_changes(stages):
    model, name = forget_label(stages[2], "glide"), "buzz"
    for number in range(10):
        assert len(model.lessons.data) == 2
        model, name = rename_label(model, name, f"buzz{number}"), f"buzz{number}"
    assert len(model.lessons.data) == 1


def test_renaming_keeps_the_scores_or_joins_a_known_label(stages):
    renamed = rename_label(stages[2], "glide", "Glide")
    assert renamed.labels[-2:] == ["Glide", "buzz"]
    assert [[*a.values()] for a in compute_scores(renamed)] == [
        [*a.values()] for a in compute_scores(stages[2])
    ]
    merged = rename_label(stages[2], "buzz", "Knocks")
    assert "buzz" not in merged.labels and merged.classify(synthesise_buzz(102)).label == "knocks"


def test_examples_are_a_set(stages, few_augmentations):
    both = stages[2]
    assert teach(both, GLIDES + BUZZES + GLIDES).model is both
    moved = teach(both, [example._replace(label="fridge") for example in BUZZES])
    assert (moved.added_counts, moved.removed) == ({"fridge": 3}, 3)
    assert (
        "buzz" not in moved.model.labels
        and moved.model.classify(synthesise_buzz(102)).label == "fridge"
    )


def test_a_lesson_that_would_replace_an_earlier_one_is_refused(stages, few_augmentations):
    with pytest.raises(StreamfuseError, match=r"hum would take \d+% of buzz \(taught\)"):
        teach(stages[2], build_examples("hum", map(synthesise_buzz, (101, 104, 109))))


def test_a_lesson_that_would_replace_a_trained_label_is_refused(small_model, few_augmentations):
    with pytest.raises(StreamfuseError, match=r"door would take \d+% of knocks"):
        teach(
            small_model,
            build_examples("door", [synthesise_sound("knocks", seed) for seed in range(5)]),
        )


def test_real_coughs_under_another_name_are_narrowed_and_take_few_others(starter, shared, tmp_path):
    write_clip_set(tmp_path, {"ahem": load_clips(shared, "office", "cough")[:8]})
    result = call_streamfuse("teach", "ahem", tmp_path / "ahem", "--out", tmp_path / "m.sfm")
    assert result.returncode == 0 and "ahem was narrowed" in result.stdout
    model = load_model(tmp_path / "m.sfm")
    (lesson,) = LessonStore(model).lessons
    assert f"{lesson.takes['cough']:.0%} of cough" in result.stdout and lesson.takes["cough"] <= 0.1
    other_items = load_clips(shared, "field", "cough")
    assert [model.classify(clip).label for clip in other_items].count("ahem") <= 0.1 * len(
        other_items
    )


def test_a_label_without_exemplars_is_reported_as_unmeasured(small_model, few_augmentations):
    exemplars = small_model.exemplars.select(small_model.exemplars.targets != 2)
    model = teach(replace(small_model, exemplars=exemplars), GLIDES).model
    assert LessonStore(model).unmeasured_labels == ["knocks"]


def test_the_lessons_of_the_first_release_can_be_undone_and_forgotten(tmp_path, few_augmentations):
    recorded = json.loads(FIRST_RELEASE.with_suffix(".json").read_text())

    def has_recorded_scores(model, stage):
        return compute_scores(model)[:2] == [
            pytest.approx(row, abs=0.003) for row in recorded[stage]
        ]

    def get_best_labels(rows):
        return [max(scores, key=scores.get) for scores in rows]

    model = old = load_model(FIRST_RELEASE)
    assert has_recorded_scores(old, 3) and LessonStore(old).count_examples() == {
        "low": 3,
        "high": 2,
    }
    for stage in (2, 1, 0):  # these refit the classifiers, by this release's method
        model = save_and_load(LessonStore(model).undo_change(), tmp_path)
        assert get_best_labels(compute_scores(model)[:2]) == get_best_labels(recorded[stage])
    assert has_recorded_scores(model, 0)
    assert has_recorded_scores(forget_label(forget_label(old, "low"), "high"), 0)
    more = teach(old, build_examples("claps", [synthesise_sound("claps", 7)])).model
    assert has_recorded_scores(forget_label(save_and_load(more, tmp_path), "claps"), 3)


@pytest.mark.parametrize("label", ["unknown", "chirp", "knocks"])
def test_a_lesson_moves_no_sound_between_two_other_labels(stages, few_augmentations, label):
    before = stages[2]
    after = teach(before, build_examples(label, map(synthesise_glide, (1400, 1500)))).model
    other_items = [name for name in before.labels if name != label]
    for sound in (
        synthesise_glide(310),
        synthesise_glide(900),
        synthesise_glide(1520),
        synthesise_buzz(102),
        synthesise_buzz(160),
        synthesise_sound("beeps"),
    ):
        old, new = (
            np.array([model.classify(sound).scores[name] for name in other_items])
            for model in (before, after)
        )
        assert new / new.sum() == pytest.approx(old / old.sum(), abs=1e-6)


def test_corrections_are_taught_once_replaced_and_removed(small_model, tmp_path, few_augmentations):
    out, clips, event = tmp_path / "m.sfm", tmp_path / "clips", "0123456789ab-1"
    save_model(small_model, out)
    store = EventAudioStore(clips)
    signals.write_audio(clips / f"{event}.wav", 0.3 * synthesise_glide(300)[None])

    def teach_corrections():
        result = call_streamfuse("teach", "--corrections", "--clips-folder", clips, "--out", out)
        assert result.returncode == 0, result.stderr
        return load_model(out)

    store.set_correction(event, "phone")
    assert teach_corrections().classify(synthesise_glide(300)).label == "phone"
    written = out.stat().st_mtime_ns
    assert teach_corrections() and out.stat().st_mtime_ns == written
    store.set_correction(event, "telephone")
    assert teach_corrections().labels == [*small_model.labels, "telephone"]
    store.set_correction(event, None)
    assert compute_scores(teach_corrections()) == compute_scores(small_model)


def test_a_correction_whose_clip_was_moved_away_stays(stages, few_augmentations):
    model = teach(stages[0], [GLIDES[0]._replace(correction="1.wav")]).model
    assert teach(model, [], undone_corrections=["2.wav"]).model is model


def test_the_command_lists_and_changes_lessons_in_place(stages, path):
    before = path.read_bytes()
    listed = [line.split()[:2] for line in call_streamfuse("lessons", path).stdout.splitlines()]
    assert listed == [["label", "examples"], ["glide", "3"], ["buzz", "3"]]
    assert "fridge" in call_streamfuse("lessons", path, "--rename", "buzz", "fridge").stdout
    assert "undo rename buzz to fridge" in call_streamfuse("lessons", path, "--undo").stderr
    assert path.read_bytes() == before
    assert call_streamfuse("lessons", path, "--forget", "buzz").returncode == 0
    assert compute_scores(load_model(path)) == compute_scores(stages[1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--forget", "buz"], "did you mean 'buzz'"),
        (["--forget", "knocks"], "comes from the model's training"),
        (["--rename", "buzz", "a/b"], "cannot name a label"),
        (["--rename", "buzz", "knock"], "did you mean 'knocks'"),
        (["--undo", "--forget", "buzz"], "only one"),
    ],
)
def test_a_bad_change_is_refused(path, options, cause):
    before = path.read_bytes()
    result = call_streamfuse("lessons", path, *options)
    assert result.returncode == 1 and cause in result.stderr and path.read_bytes() == before


def test_a_damaged_list_of_lessons_is_named(path, tmp_path):
    damaged = rewrite_archive(
        tmp_path / "m", lambda _, data: data.replace(b'"data_key": "', b'"data_key": "0'), path
    )
    with pytest.raises(StreamfuseError, match="list of lessons is damaged"):
        load_model(damaged)


def test_concurrent_commands_keep_both_changes_and_leave_no_temporary_file(path, tmp_path, stack):
    clip = signals.write_audio(tmp_path / "clip.wav", 0.3 * synthesise_glide(1500)[None])
    arguments = ("teach", "chirp", clip, "--out", path), ("lessons", path, "--forget", "buzz")
    with lock_model_file(path):
        path.with_name(f"{disk._get_temporary_prefix(path)}killed.part").touch()
        commands = [
            stack.enter_context(BackgroundCommand(*command_line, command=build_teach_command(60)))
            for command_line in arguments
        ]
        for command in commands:
            command.wait_for_log("Waiting for another process")
    assert [command.popen.wait() for command in commands] == [0, 0]
    assert LessonStore(load_model(path)).count_examples() == {"glide": 3, "chirp": 1}
    assert not list(tmp_path.glob(".*.part"))


def test_lessons_on_an_earlier_starter_are_kept_and_the_user_is_told_once(
    stages, path, monkeypatch, caplog
):
    monkeypatch.setattr(starter_notice, "_EARLIER_STARTERS", {stages[0].basis: "0.2.0"})
    get_taught_starter_path().parent.mkdir(parents=True)
    shutil.copy(path, get_taught_starter_path())
    for _ in range(2):
        assert ModelWatch(Config()).load().taught_labels == ["glide", "buzz"]
    assert caplog.text.count("newer starter") == 1


def test_a_label_one_edit_from_a_known_one_is_detected():
    known = ["cough", "dog_bark", "door1"]
    typos = dict.fromkeys(["cuogh", "Coughs", "coug", "couhh", "ccough"], "cough")
    typos |= {"dogbark": "dog_bark", "unkown": "unknown"}
    distinct_labels = dict.fromkeys(["COUGH", "Dog bark", "door2", "door12", "laugh", "unknown"])
    assert {
        label: find_similar_label(label, known) for label in typos | distinct_labels
    } == typos | distinct_labels


def test_a_similar_label_is_confirmed_at_a_terminal_and_refused_elsewhere(
    path, tmp_path, few_augmentations
):
    recording = signals.write_audio(tmp_path / "take.wav", 0.3 * synthesise_glide(320)[None])
    refused = call_streamfuse("teach", "gilde", recording, "--out", path)
    assert refused.returncode == 1 and "did you mean 'glide'" in refused.stderr
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as typed, os.fdopen(terminal) as stdin:
        typed.write(b"y\n")
        assert (
            call_streamfuse("teach", "gilde", recording, "--out", path, stdin=stdin).returncode == 0
        )
    assert LessonStore(load_model(path)).count_examples() == {"glide": 4, "buzz": 3}
    copy = shutil.copy(path, tmp_path / "copy.sfm")
    assert (
        "glider" in call_streamfuse("lessons", copy, "--rename", "buzz", "glider", "--new").stdout
    )
