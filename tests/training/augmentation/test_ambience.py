import numpy as np
import pytest

from streamfuse.training.augmentation.ambience import augment_scene


@pytest.mark.parametrize("rate_hz", [16_000, 44_100])
def test_a_long_clip_gives_windows_from_all_over_it(rate_hz):
    ramp, rng = np.linspace(1, 31, 30 * rate_hz, dtype="f4"), np.random.default_rng(0)
    examples = [augment_scene(ramp, rate_hz, rng) for _ in range(12)]
    assert [len(example) for example in examples] == pytest.approx([5 * rate_hz] * 12, abs=2)
    starts_s = [
        4 * example[500] / (example[500 + 4 * rate_hz] - example[500]) for example in examples
    ]
    assert min(starts_s) < 8 and max(starts_s) > 18


@pytest.mark.parametrize("length", [0, 1, 1000])
def test_a_short_clip_stays_short(length):
    example = augment_scene(np.ones(length, "f4"), 16_000, np.random.default_rng(0))
    assert len(example) == pytest.approx(length, rel=0.12)
