"""The mixer, the training loop and the export, on two synthesised labels."""

from contextlib import suppress

import numpy as np
import pytest
from msgspec.structs import replace

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.conventions import RATE_HZ
from streamfuse.errors import StreamfuseError
from streamfuse.model.detector.network import DELAY_FRAMES, HOLD_FRAMES, DetectorStream
from streamfuse.model.detector.spectrum import FRAMES_PER_OUTPUT, MEL_FILTERS, PowerSpectrumStream
from streamfuse.training.detector.recipe import DetectorRecipe, SceneWeights, SoundClass
from streamfuse.training.detector.sounds import SoundInfo, prepare_sounds, synthesise_sounds

LABELS = ["beep", "knock"]
RECIPE = DetectorRecipe(
    steps=4,
    batch_size=3,
    mixture_s=4.1,
    bank_size=16,
    bank_steps=3,
    labels={
        "beep": SoundClass(synthesisers={"beeps": 2}),
        "knock": SoundClass(synthesisers={"knocks": 2}),
    },
    negatives={"rustle": SoundClass(background_weight=1, synthesisers={"rustle": 2})},
)


@pytest.fixture(scope="module")
def create_fit(torch):
    from streamfuse.training.detector.fit import DetectorFit

    sounds = list(synthesise_sounds(RECIPE))
    return lambda recipe=RECIPE: DetectorFit(sounds, LABELS, recipe)


@pytest.fixture(scope="module")
def finished_fit(create_fit):
    fit = create_fit()
    fit.run_steps(None)
    return fit


def test_training_uses_the_spectrum_of_the_monitor(torch):
    from streamfuse.training.detector.spectrogram_cache import compute_power

    samples = np.random.default_rng(0).normal(size=16 * FRAME_SAMPLES).astype(np.float32)
    power = compute_power(torch.from_numpy(samples)[None])[0].numpy() / (2 * FRAME_SAMPLES) ** 2
    np.testing.assert_allclose(power, PowerSpectrumStream().push(samples), rtol=1e-3, atol=1e-8)


def test_a_label_is_true_from_the_delay_until_the_hold_ends(torch):
    from streamfuse.training.detector.loss import MASK_OUTPUTS
    from streamfuse.training.detector.mixer import Mixer

    burst = np.random.default_rng(0).normal(size=RATE_HZ // 5)
    sounds = prepare_sounds(burst, SoundInfo("burst", "burst"), SoundClass())
    recipe = replace(RECIPE, batch_size=40)
    batch = Mixer(sounds, recipe, ["burst", *MASK_OUTPUTS], torch.device("cpu")).draw_batch(0)
    delays, durations = [], []
    for mel, targets in zip(batch.mel.numpy(), batch.targets[..., 0].numpy(), strict=True):
        levels = mel.sum(axis=1)
        edges = np.flatnonzero(np.diff(targets, prepend=False, append=False))
        if len(edges) and levels[:100].max() > 100 * levels[:8].mean():
            onset = np.argmax(levels > 5 * levels[:8].mean())
            delays.append(edges[0] * FRAMES_PER_OUTPUT + FRAMES_PER_OUTPUT - 1 - onset)
            durations.append((edges[1] - edges[0]) * FRAMES_PER_OUTPUT)
    assert len(delays) >= 5
    assert DELAY_FRAMES <= np.median(delays) < DELAY_FRAMES + FRAMES_PER_OUTPUT
    expected_duration = len(burst) / FRAME_SAMPLES + HOLD_FRAMES - DELAY_FRAMES
    assert np.median(durations) == pytest.approx(expected_duration, abs=FRAMES_PER_OUTPUT)


@pytest.mark.parametrize("scene", SceneWeights.__struct_fields__)
def test_only_scenes_with_events_have_true_labels(create_fit, scene):
    weights = dict.fromkeys(SceneWeights.__struct_fields__, 0) | {"calm": 1e-9, scene: 1}
    batch = create_fit(replace(RECIPE, scenes=SceneWeights(**weights))).mixer.draw_batch(0)
    assert batch.mel.isfinite().all()
    assert batch.targets[..., : len(LABELS)].any() == (scene in ("calm", "television", "noisy"))


def test_a_resumed_run_equals_an_uninterrupted_one(
    torch, create_fit, finished_fit, tmp_path, monkeypatch
):
    def interrupt(_, step, total):
        if step == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr("streamfuse.training.detector.fit._CHECKPOINT_INTERVAL_S", 0)
    path, steps = tmp_path / "checkpoint", []
    with suppress(KeyboardInterrupt):
        create_fit().run_steps(path, interrupt)
    resumed = create_fit()
    resumed.run_steps(path, lambda _, step, total: steps.append(step))
    assert steps == [3, 4]
    expected = finished_fit.trainer.average.state_dict()
    torch.testing.assert_close(resumed.trainer.average.state_dict(), expected, rtol=0, atol=0)

    with pytest.raises(StreamfuseError, match="other data, options or recipe"):
        create_fit(replace(RECIPE, seed=1)).run_steps(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(StreamfuseError, match="is not a checkpoint"):
        resumed.run_steps(path)


def test_the_weights_read_from_a_graph_give_its_outputs(torch, shared, starter):
    from streamfuse.audio.files import read_loudest_channel
    from streamfuse.training.detector.graph_weights import load_graph_weights

    power = PowerSpectrumStream().push(
        read_loudest_channel(shared / "data/esc50/audio/1-30226-A-0.ogg")
    )
    expected = DetectorStream(starter.detector_graph).push(power).logits
    with torch.no_grad():
        network = load_graph_weights(starter.detector_graph).eval()
        logits = network(torch.from_numpy(power @ MEL_FILTERS)[None])[0][0].numpy()
    assert np.abs(logits - expected).mean() < 0.1 * expected.std()
