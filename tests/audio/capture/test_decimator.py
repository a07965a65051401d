import numpy as np
import pytest

from streamfuse.audio.capture.decimator import Decimator


def synthesise_tone(hz, rate_hz, sample_count):
    return np.cos(2 * np.pi * hz * np.arange(sample_count) / rate_hz)[:, None].astype(np.float32)


@pytest.mark.parametrize("rate_hz", [44_100, 48_000, 96_000, 192_000])
def test_the_passband_has_no_delay_and_no_aliasing(rate_hz):
    decimator = Decimator(rate_hz)
    tones = np.hstack(
        [synthesise_tone(hz, rate_hz, 9000) for hz in (7900, decimator.rate_hz - 7900)]
    )
    chunks = np.split(tones, [1, 4, 500, 501, 4000])
    output = np.vstack([decimator.push(chunk) for chunk in chunks])
    expected = synthesise_tone(7900, decimator.rate_hz, len(output)) * [1, 0]
    assert len(output) > 1000 and np.abs(output - expected)[20:].max() < 1e-4
