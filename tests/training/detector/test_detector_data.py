"""The parts of detector training that need no PyTorch."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from streamfuse.conventions import RATE_HZ, ignore_progress
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.errors import StreamfuseError
from streamfuse.model.detector.spectrum import MEL_FILTERS, compute_power_spectrum
from streamfuse.training.detector.recipe import (
    FINE_TUNE_RECIPE,
    SCRATCH_RECIPE,
    DetectorRecipe,
    SoundClass,
    check_recipe_labels,
    load_detector_recipe,
)
from streamfuse.training.detector.sampling import (
    INTELLIGIBLE_SPEECH,
    build_target_tables,
    compute_role_probabilities,
)
from streamfuse.training.detector.sounds import SYNTHESISED, SoundInfo, prepare_sounds
from streamfuse.training.detector.synthesisers import SYNTHESISERS
from streamfuse.training.detector.user_sounds import (
    exempt_similar_negatives,
    invert_mel,
    read_sounds,
)
from tools.builders import corpora


def generate_noise(duration_s, level=1.0):
    return np.random.default_rng(0).normal(0, 0.1 * level, round(duration_s * RATE_HZ))


def test_a_recipe_overrides_keys_and_classes_of_earlier_ones(tmp_path):
    path = tmp_path / "own.toml"
    path.write_text("\ufeffseed = 3\r\n[negatives.thud]\r\nweight = 0\r\n", "utf-8")
    base = load_detector_recipe(SCRATCH_RECIPE, FINE_TUNE_RECIPE)
    recipe = load_detector_recipe(SCRATCH_RECIPE, FINE_TUNE_RECIPE, path)
    assert (recipe.seed, recipe.steps) == (3, base.steps)
    assert recipe.negatives == base.negatives | {"thud": SoundClass(weight=0)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("steps = 0", "steps"),
        ("step = 5", "unknown field `step`"),
        ("steps = ", "line 1"),
        ("labels = 3", "labels"),
        ("[labels.door]\nweight = nan", "weight"),
        ("[labels.door]\nsynthesisers = { thudd = 3 }", "did you mean 'thud'"),
        ("[labels.dor]", "did you mean 'door'"),
        ("[negatives.fan]\nuncertain = ['dor']", "did you mean 'door'"),
        ("[labels.door]\nweight = 0", "every label the weight 0"),
        ("[scenes]\ntv = 1", "unknown field `tv`"),
        ("[scenes]\ncalm = 0\ntelevision = 0\nnoisy = 0", "must have a weight above 0"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(tmp_path, text, expected):
    (path := tmp_path / "own.toml").write_text(text + "\n")
    with pytest.raises(StreamfuseError, match=expected):
        check_recipe_labels(load_detector_recipe(path), ["door"])


@pytest.mark.parametrize("name", SYNTHESISERS)
def test_every_synthesiser_gives_an_active_sound(name):
    samples = SYNTHESISERS[name](np.random.default_rng(0))
    [sound] = prepare_sounds(samples, SoundInfo(None, name, SYNTHESISED), SoundClass())
    assert np.isfinite(sound.samples).all()
    assert sound.active.any() and len(sound.start_frames)


def test_a_clips_own_noise_floor_is_trimmed():
    floor = generate_noise(2, 0.05)
    samples = np.r_[floor, generate_noise(0.5), floor]
    [sound] = prepare_sounds(samples, SoundInfo("burst", "burst"), SoundClass())
    assert sound.active.sum() * 0.016 == pytest.approx(0.5, abs=0.05)
    assert len(sound.samples) < 0.85 * RATE_HZ


@pytest.mark.parametrize("samples", [np.zeros(0), np.zeros(9000), np.ones(9000), np.ones(9)])
def test_silence_gives_no_sound(samples):
    assert prepare_sounds(samples, SoundInfo(None, "hum"), SoundClass()) == []


def test_labels_are_drawn_by_weight_and_sources_by_the_root_of_their_size():
    infos = [SoundInfo("dog", "dog", "large")] * 100 + [SoundInfo("dog", "dog", "small")] * 4
    infos += [SoundInfo("cat", "cat"), SoundInfo(None, "fan")]
    recipe = DetectorRecipe(labels={"dog": SoundClass(weight=3)})
    roles = compute_role_probabilities(infos, recipe)
    assert set(roles) == {"labelled", "negative"}
    expected = [0.75 * 10 / 12, 0.75 * 2 / 12, 0.25, 0]
    assert np.add.reduceat(roles["labelled"], [0, 100, 104, 105]) == pytest.approx(expected)


def test_a_source_factor_shifts_weight_within_its_class():
    infos = [SoundInfo("dog", "dog", "large")] * 100 + [SoundInfo("dog", "dog", "small")] * 4
    infos += [SoundInfo("cat", "cat", "small")]
    recipe = DetectorRecipe(labels={"dog": SoundClass(source_factors={"small": 5})})
    probabilities = compute_role_probabilities(infos, recipe)["labelled"]
    assert np.add.reduceat(probabilities, [0, 100, 104]) == pytest.approx([0.25, 0.25, 0.5])


def test_speech_implies_intelligible_speech():
    infos = [SoundInfo("speech", "talk"), SoundInfo("dog", "dog", uncertain=("speech",))]
    outputs = ["dog", "speech", INTELLIGIBLE_SPEECH]
    positive, uncertain = build_target_tables(infos, DetectorRecipe(), outputs)
    assert positive.tolist() == [[False, True, True], [True, False, False]]
    assert uncertain.tolist() == [[False, False, False], [False, True, True]]


def test_a_recording_gives_its_events_and_its_gaps(tmp_path):
    soundfile.write(path := tmp_path / "room.wav", generate_noise(12), RATE_HZ)
    clips = [LabelledClip(path, "dog", None, 3, 5), LabelledClip(path, "cat", None, 4, 6)]
    dog, _, *gaps = read_sounds(clips, DetectorRecipe(), ignore_progress, map)
    assert (dog.info.label, "cat" in dog.info.uncertain) == ("dog", True)
    assert [gap.info.kind for gap in gaps] == ["background"] * 2
    assert [len(gap.samples) / RATE_HZ for gap in gaps] == pytest.approx([2.5, 5.5], abs=0.02)


def test_inverted_mel_has_the_original_spectrogram():
    samples = SYNTHESISERS["singing"](np.random.default_rng(0))[: 2 * RATE_HZ]
    mel = compute_power_spectrum(samples) @ MEL_FILTERS
    [inverted] = invert_mel(mel[None], np.random.default_rng(0))
    rebuilt = compute_power_spectrum(inverted.astype(np.float32)) @ MEL_FILTERS
    assert np.corrcoef(np.sqrt(mel[1:-1]).ravel(), np.sqrt(rebuilt).ravel())[0, 1] > 0.95


def test_synthesised_knocks_are_no_negatives_of_real_ones(shared, starter):
    paths = [clip.path for clip in corpora.list_clips("train") if clip.label == "knock"]
    clips = [LabelledClip(path, "visitor") for path in paths[:6]]
    sounds = read_sounds(clips, DetectorRecipe(), ignore_progress, map)
    for name in ("knocks", "beeps", "meows", "rustle", "singing", "shatter"):
        samples = SYNTHESISERS[name](np.random.default_rng(0))
        sounds += prepare_sounds(samples, SoundInfo(None, name, SYNTHESISED), SoundClass())
    sounds = exempt_similar_negatives(sounds, starter.detector_graph)
    uncertain = {sound.info.kind: sound.info.uncertain for sound in sounds}
    assert (uncertain["knocks"], uncertain["beeps"]) == (("visitor",), ())


def test_no_group_is_both_trained_on_and_held_out(shared):
    trained = {clip.group for clip in corpora.list_clips("train")}
    assert not trained & {clip.group for clip in corpora.list_clips() if clip.split != "train"}
    assert {clip.label for clip in corpora.list_clips("validation")} == {*corpora.LABELS, None}


def test_the_open_model_has_no_restricted_licence(shared):
    credits = " ".join(corpora.build_credits(corpora.list_clips(commercial_only=True)))
    for restricted in ("-NC", "-ND", "Sampling", "not stated", "unnamed", "ESC-50", "some non-"):
        assert restricted not in credits


def test_the_builders_recipe_weights_only_sources_that_exist(shared):
    recipe = load_detector_recipe(Path(corpora.__file__).with_name("from_open.toml"))
    weighted = {(label, name) for label, c in recipe.labels.items() for name in c.source_factors}
    assert weighted and weighted <= {(c.label, c.source) for c in corpora.list_clips("train")}
