"""Band power of short frames: the only analysis that runs while a room is quiet.

Frames do not overlap. A block is 16 frames, the unit of the noise floor. An analysis block is 64
frames, after which the noise floor and the signal faults are updated.
"""

import numpy as np

from streamfuse.conventions import RATE_HZ, Array

FRAME_SAMPLES = 256
FRAME_S = FRAME_SAMPLES / RATE_HZ
BLOCK_FRAMES = 16
ANALYSIS_BLOCK_FRAMES = 64

_EDGE_BINS = np.array([1, 2, 3, 5, 7, 10, 13, 17, 22, 28, 35, 44, 55, 70, 88, 105, 124])
BAND_COUNT = len(_EDGE_BINS) - 1
CENTRES_HZ = (_EDGE_BINS[:-1] + _EDGE_BINS[1:] - 1) / 2 * RATE_HZ / FRAME_SAMPLES
_WINDOW = np.hanning(FRAME_SAMPLES + 1)[:-1].astype(np.float32)
# Sums the squares of real and imaginary parts, scaled so that the bands add up to the mean square.
_BINS = np.arange(FRAME_SAMPLES + 2)[:, None] // 2
_BAND_MATRIX = ((_EDGE_BINS[:-1] <= _BINS) & (_EDGE_BINS[1:] > _BINS)) * (
    2 / np.square(_WINDOW).mean()
)

# White noise just under that of 16-bit audio. Any lower power is digital silence.
SILENT_POWER = (np.diff(_EDGE_BINS) * 2 / FRAME_SAMPLES * 10**-10.5).astype(np.float32)


def compute_band_power(samples: Array) -> Array:
    """(microphones, frames, BAND_COUNT) for a whole number of frames."""
    frames = samples.reshape(len(samples), -1, FRAME_SAMPLES) * _WINDOW
    spectrum = np.fft.rfft(frames, norm="forward").view(np.float32)
    # Low-frequency impacts are mostly in bin 1. This cancels the leakage of a DC offset into it.
    spectrum[..., 2] += 0.5 * spectrum[..., 0]
    return np.square(spectrum, out=spectrum) @ _BAND_MATRIX


def power_to_db(power: Array | float) -> Array:
    return 10 * np.log10(np.maximum(power, 1e-12))


def seconds_to_frames(duration_s: float) -> int:
    return round(duration_s / FRAME_S)


def frames_to_seconds(frame: int) -> float:
    return round(frame * FRAME_S, 3)
