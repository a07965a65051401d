"""The detector's input. Its frames end where the segmenter's do, and are twice as long."""

import numpy as np

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.model.mel_scale import build_mel_filters, compute_mel_edges_hz

FFT_SIZE = 2 * FRAME_SAMPLES
MEL_BANDS = 64
FRAMES_PER_OUTPUT = 4  # input frames for each output frame of the detector
SAMPLES_PER_OUTPUT = FRAMES_PER_OUTPUT * FRAME_SAMPLES
BIN_HZ = RATE_HZ / FFT_SIZE

_WINDOW = np.hanning(FFT_SIZE + 1)[:-1].astype(np.float32)
_MEL_RANGE_HZ = 50, 7800
MEL_CENTRES_HZ = compute_mel_edges_hz(MEL_BANDS, *_MEL_RANGE_HZ)[1:-1]
MEL_FILTERS = build_mel_filters(RATE_HZ, FFT_SIZE, MEL_BANDS, *_MEL_RANGE_HZ)


def compute_stft(samples: Array) -> Array:
    """(..., frames, bins) of float32 (..., samples), after `FRAME_SAMPLES` of context."""
    halves = samples[..., : samples.shape[-1] // FRAME_SAMPLES * FRAME_SAMPLES].reshape(
        *samples.shape[:-1], -1, FRAME_SAMPLES
    )
    frames = np.concatenate([halves[..., :-1, :], halves[..., 1:, :]], axis=-1)
    frames *= _WINDOW
    spectrum = np.fft.rfft(frames, norm="forward")
    spectrum[..., :2] = 0  # where a DC offset would show
    return spectrum


def stft_to_power(stft: Array) -> Array:
    magnitude = np.abs(stft)
    return np.square(magnitude, out=magnitude)


def compute_power_spectrum(samples: Array) -> Array:
    return stft_to_power(compute_stft(samples))


class PowerSpectrumStream:
    """The power spectra of a mono stream, for a whole number of output frames at a time."""

    def __init__(self) -> None:
        self._remainder = np.zeros(FRAME_SAMPLES, np.float32)

    def push(self, samples: Array) -> Array:
        samples = np.concatenate([self._remainder, samples], dtype=np.float32)
        sample_count = (len(samples) - FRAME_SAMPLES) // SAMPLES_PER_OUTPUT * SAMPLES_PER_OUTPUT
        self._remainder = samples[sample_count:]
        return (
            compute_power_spectrum(samples[: sample_count + FRAME_SAMPLES])
            if sample_count
            else np.empty((0, FRAME_SAMPLES + 1))
        )
