"""Embedding augmentation: runs the frame detector on sounds in simulated rooms and mixtures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.model.detector.network import DELAY_FRAMES, HOLD_FRAMES, DetectorStream
from streamfuse.model.detector.spectrum import (
    BIN_HZ,
    FRAMES_PER_OUTPUT,
    MEL_FILTERS,
    SAMPLES_PER_OUTPUT,
    compute_power_spectrum,
)
from streamfuse.training.augmentation.acoustics import (
    draw_background,
    draw_impulse_response,
    draw_microphone_response,
)

_LEAD_OUTPUTS, _TAIL_OUTPUTS = 28, 22
_SETTLING_OUTPUTS = 16  # the detector's state still holds the previous mixture
_REVERBERATION_OUTPUTS = 4
_ONSET_OUTPUTS = 12
_ACTIVE_POWER_FRACTION = 0.02  # of the loudest output frame's power
_CODES_PER_DB = 2.5
_MEL_TO_BINS = np.linalg.pinv(MEL_FILTERS)
_BINS_HZ = np.arange(FRAME_SAMPLES + 1) * BIN_HZ


class MixtureEmbeddings(NamedTuple):
    """Embeddings, (output frames, width)."""

    sound: Array  # while a label for the sound should be true
    surrounding: Array  # before it and after it


def encode_background(samples: Array) -> Array:
    """Mel bands in bytes, (frames, bands), which `EmbeddingAugmenter` mixes with a sound."""
    mel = compute_power_spectrum(samples) @ MEL_FILTERS
    level_db = 10 * np.log10(mel / mel.max() + 1e-20)
    return np.rint(255 + _CODES_PER_DB * level_db).clip(0).astype(np.uint8)


def decode_background(codes: Array) -> Array:
    """The mel power of `encode_background`'s codes, but for a constant factor."""
    return np.exp(codes * np.float32(np.log(10) / 10 / _CODES_PER_DB))


def sample_evenly_spaced(frames: Array, row_count: int) -> Array:
    """`row_count` evenly spaced rows, so that a short sound weighs as much as a long one."""
    return frames[((np.arange(row_count) + 0.5) * len(frames) / row_count).astype(int)]


class EmbeddingAugmenter:
    """`backgrounds` is (kinds of background, excerpts, frames, bands), from `encode_background`."""

    def __init__(
        self, graph: bytes, backgrounds: Sequence[Array] | Array, rng: np.random.Generator
    ) -> None:
        self._stream, self._backgrounds, self._rng = DetectorStream(graph), backgrounds, rng

    def embed_mixture(self, sound: Array, *, masked: bool) -> MixtureEmbeddings:
        rng = self._rng
        sound = self._add_reverberation(sound) if rng.random() < 0.6 else sound
        tail = _TAIL_OUTPUTS * SAMPLES_PER_OUTPUT - len(sound) % SAMPLES_PER_OUTPUT
        samples = np.pad(
            sound.astype(np.float32), (FRAME_SAMPLES + _LEAD_OUTPUTS * SAMPLES_PER_OUTPUT, tail)
        )
        frames = (
            np.square(samples[FRAME_SAMPLES:]).reshape(-1, SAMPLES_PER_OUTPUT).mean(axis=1) + 1e-20
        )
        is_active = frames > _ACTIVE_POWER_FRACTION * frames.max()
        noise_gain = np.float32(10 ** (-rng.uniform(15 if masked else 5, 40) / 20))
        samples /= np.sqrt(frames[is_active].mean())
        power = compute_power_spectrum(
            samples + noise_gain * draw_background(rng, (), len(samples))
        )
        power *= draw_microphone_response(rng, _BINS_HZ)
        if masked:
            level = power.sum(axis=1).reshape(-1, FRAMES_PER_OUTPUT).mean(axis=1)[is_active].mean()
            power += self._draw_masker(len(power)) * (level * 10 ** (-rng.uniform(0, 12) / 10))
        embeddings = self._stream.push(power * np.float32(1e-3)).embeddings

        hold, delay = HOLD_FRAMES // FRAMES_PER_OUTPUT, DELAY_FRAMES // FRAMES_PER_OUTPUT + 1
        is_positive = (
            np.convolve(is_active, np.r_[np.zeros(delay), np.ones(hold - delay)])[: len(is_active)]
            > 0
        )
        first_frame, last_frame = np.flatnonzero(is_active)[[0, -1]]
        surrounding_rows = np.r_[
            _SETTLING_OUTPUTS : min(first_frame, _LEAD_OUTPUTS),
            last_frame + hold + _REVERBERATION_OUTPUTS : len(is_active),
        ]
        return MixtureEmbeddings(embeddings[is_positive], embeddings[surrounding_rows])

    def embed_masker_onset(self) -> Array:
        """(output frames, width) of a background that begins in a quiet room."""
        rng, lead_frames = self._rng, _LEAD_OUTPUTS * FRAMES_PER_OUTPUT
        frame_count = lead_frames + _ONSET_OUTPUTS * FRAMES_PER_OUTPUT
        power = compute_power_spectrum(draw_background(rng, (), (frame_count + 1) * FRAME_SAMPLES))
        gain = power.sum(axis=1).mean() * 10 ** (rng.uniform(10, 40) / 10)
        power[lead_frames:] += self._draw_masker(frame_count - lead_frames) * gain
        return self._stream.push((power * 1e-6).astype(np.float32)).embeddings[_LEAD_OUTPUTS:]

    def _add_reverberation(self, sound: Array) -> Array:
        response = draw_impulse_response(
            self._rng, self._rng.uniform(0.15, 0.7), self._rng.uniform(-8, 15)
        )
        size = fft.next_fast_len(len(sound) + len(response), real=True)
        reverberant = fft.irfft(fft.rfft(sound, size) * fft.rfft(response, size), size)
        return reverberant[: len(sound) + RATE_HZ // 4]

    def _draw_masker(self, frame_count: int) -> Array:
        """Power spectra of one kind of background or of all, with a mean power of 1."""
        rng = self._rng
        kinds = list(self._backgrounds)
        if rng.random() >= 0.6:
            kinds = [kinds[rng.integers(len(kinds))]]
        mel = np.zeros((frame_count, len(_MEL_TO_BINS)), np.float32)
        for excerpts in kinds:
            length = excerpts.shape[1]
            codes = excerpts[rng.integers(len(excerpts), size=frame_count // length + 2)]
            codes = codes.reshape(-1, codes.shape[2])[rng.integers(length) :][:frame_count]
            part = decode_background(codes)
            mel += part * (rng.uniform(0.3, 1) / part.mean())
        power = np.maximum(mel @ _MEL_TO_BINS, 0) * draw_microphone_response(rng, _BINS_HZ)
        return power / power.sum(axis=1).mean()
