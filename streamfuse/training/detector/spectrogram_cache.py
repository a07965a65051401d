"""Renders a cache of augmented excerpts as mel spectrograms, batched on the training device.

Each excerpt has its own speed, room, formants, distortion, noise reduction, codec and dynamics.
Mixing spectrograms costs a tenth of mixing audio, so that a CPU can also draw every mixture anew.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.conventions import Array
from streamfuse.model.detector.spectrum import FFT_SIZE, MEL_FILTERS
from streamfuse.training.augmentation.acoustics import draw_impulse_response
from streamfuse.training.detector.recipe import DetectorRecipe
from streamfuse.training.detector.sampling import Role, compute_role_probabilities
from streamfuse.training.detector.sounds import Sound
from streamfuse.training.detector.tensors import copy_to_device, select_rows

REVERB_FRAMES = 32  # the length of an impulse response, which follows each excerpt
_MAX_FRAMES = 512 - REVERB_FRAMES
_MIN_EXCERPT_FRAMES = 64
_FRAME_MULTIPLE = 64  # of a batch's length
_SPEED_STEPS = 64  # a speed is a multiple of its inverse, so sample positions are exact integers
_ROLE_FRACTIONS: dict[Role, float] = {
    "labelled": 0.44,
    "negative": 0.24,
    "speech": 0.12,
    "music": 0.09,
    "singing": 0.02,
    "background": 0.09,
}


class SpectrogramCache(NamedTuple):
    """Excerpts end to end. The last frame is silent."""

    mel: Tensor  # (frames, bands) of power; each excerpt's loud frames have a mean sum of 1
    active: Tensor  # (frames,) of bool
    spectra: Tensor  # (excerpts, bands): each excerpt's mean spectrum, with a sum of 1
    offsets: Array  # each excerpt's first frame
    lengths: Array  # in frames, without the `REVERB_FRAMES` that follow
    sounds: Array  # each excerpt's index among the sounds
    roles: dict[Role, Array]  # indices of excerpts


def compute_power(samples: Tensor) -> Tensor:
    """The power spectrum of each row, up to a constant factor. Frame n ends with block n."""
    frames = functional.pad(samples, (FRAME_SAMPLES, 0)).unfold(1, FFT_SIZE, FRAME_SAMPLES)
    spectrum = torch.fft.rfft(frames * torch.hann_window(FFT_SIZE, device=samples.device))
    power = spectrum.real.square() + spectrum.imag.square()
    power[..., :2] = 0
    return power


def _build_interpolation_taps() -> Array:
    """Catmull-Rom weights of four samples, for each fractional position."""
    powers = (np.arange(_SPEED_STEPS)[:, None] / _SPEED_STEPS) ** np.arange(4)
    return powers @ np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2


class CacheRenderer:
    def __init__(
        self, sounds: Sequence[Sound], recipe: DetectorRecipe, device: torch.device
    ) -> None:
        self._device, self._size = device, recipe.bank_size
        self._start_frames = [sound.start_frames for sound in sounds]
        self._batch_size = 16 if device.type == "cpu" else 256
        infos = [sound.info for sound in sounds]
        self._probabilities = compute_role_probabilities(infos, recipe)
        self._speed_deviations = np.array(
            [recipe.get_class(info.label, info.kind).speed_deviation for info in infos]
        )
        self._lengths = np.array([len(sound.active) for sound in sounds])
        self._offsets = np.cumsum(self._lengths) - self._lengths
        samples = np.concatenate([sound.samples for sound in sounds])
        self._samples = torch.from_numpy(samples).to(device)
        self._active = self._copy(np.concatenate([sound.active for sound in sounds]))
        self._taps, self._mel_filters = (
            self._copy(_build_interpolation_taps()),
            self._copy(MEL_FILTERS),
        )
        rng = np.random.default_rng(recipe.seed)
        self._responses = self._copy(
            np.array(
                [
                    draw_impulse_response(rng, rng.uniform(0.12, 0.9), rng.uniform(-10, 14))
                    for _ in range(self._size)
                ],
                np.float32,
            )
        )
        bins = np.arange(FRAME_SAMPLES + 1)
        smoothing = np.exp(-0.5 * np.square((bins[:, None] - bins) / 9))
        self._smoothing = self._copy(smoothing / smoothing.sum(axis=0))

    def _copy(self, values: ArrayLike) -> Tensor:
        return copy_to_device(values, self._device)

    def render_cache(self, rng: Generator) -> SpectrogramCache:
        fractions = np.array([_ROLE_FRACTIONS[role] for role in self._probabilities])
        counts = 1 + np.floor((self._size - len(fractions)) * fractions / fractions.sum()).astype(
            int
        )
        counts[0] += self._size - counts.sum()
        roles = np.repeat(list(self._probabilities), counts)
        sounds = np.concatenate(
            [
                rng.choice(len(probabilities), count, p=probabilities)
                for probabilities, count in zip(self._probabilities.values(), counts, strict=True)
            ]
        )
        starts, speeds, lengths = self._draw_excerpts(
            sounds, np.isin(roles, ("labelled", "negative")), rng
        )
        order = np.argsort(lengths, kind="stable")  # a batch is as long as its longest excerpt
        roles, sounds, starts, speeds, lengths = (
            column[order] for column in (roles, sounds, starts, speeds, lengths)
        )
        mels, actives, frame_counts = [], [], []
        for start_index in range(0, self._size, self._batch_size):
            rows = slice(start_index, start_index + self._batch_size)
            samples, active = self._read_excerpts(starts[rows], speeds[rows], lengths[rows])
            power = compute_power(self._augment_samples(samples, rng))
            mel = self._augment_power(power, rng) @ self._mel_filters
            mels.append(self._augment_mel(mel, lengths[rows], roles[rows] == "background", rng))
            actives.append(active.flatten())
            frame_counts += [mel.shape[1]] * len(mel)
        spectra = torch.cat([mel.sum(dim=1) for mel in mels]) + 1e-12
        return SpectrogramCache(
            torch.cat([*(mel.flatten(0, 1) for mel in mels), torch.zeros_like(spectra[:1])]),
            functional.pad(torch.cat(actives), (0, 1)),
            spectra / spectra.sum(dim=1, keepdim=True),
            np.cumsum(frame_counts) - frame_counts,
            lengths,
            sounds,
            {role: np.flatnonzero(roles == role) for role in self._probabilities},
        )

    def _draw_excerpts(self, sounds: Array, is_event: Array, rng: Generator) -> tuple[Array, ...]:
        """Start frames, speeds in `_SPEED_STEPS`, and lengths in frames at those speeds."""
        count = len(sounds)
        speeds = np.exp(self._speed_deviations[sounds] * rng.normal(size=count).clip(-2.2, 2.2))
        speeds = np.rint(_SPEED_STEPS * speeds).astype(int)
        candidates = [self._start_frames[index] for index in sounds]
        starts = np.array(
            [
                frames[int(position * len(frames))]
                for frames, position in zip(candidates, rng.random(count), strict=True)
            ]
        )
        max_lengths = np.where(
            is_event & (rng.random(count) < 0.7),
            rng.integers(_MIN_EXCERPT_FRAMES, 300, count),
            _MAX_FRAMES,
        )
        remaining = self._lengths[sounds] - starts
        min_remaining = np.where(is_event, _MIN_EXCERPT_FRAMES // 2, 3 * _MIN_EXCERPT_FRAMES)
        starts[(rng.random(count) < 0.35) | (remaining < min_remaining)] = 0
        lengths = ((self._lengths[sounds] - starts) * _SPEED_STEPS // speeds).clip(1, max_lengths)
        return self._offsets[sounds] + starts, speeds, lengths

    def _read_excerpts(self, starts: Array, speeds: Array, lengths: Array) -> tuple[Tensor, Tensor]:
        """Resampled and faded audio, and its activity, padded with silence."""
        frame_count = -(-(lengths.max() + REVERB_FRAMES) // _FRAME_MULTIPLE) * _FRAME_MULTIPLE
        start, speed, length = self._copy([starts, speeds, lengths])[..., None]
        times = torch.arange((frame_count - REVERB_FRAMES) * FRAME_SAMPLES, device=self._device)
        positions = times * speed
        indices = (start * FRAME_SAMPLES + positions // _SPEED_STEPS).clamp_(
            max=len(self._samples) - 4
        )
        # The positions' fractional parts repeat after `_SPEED_STEPS` samples.
        taps = self._taps[positions[:, None, :_SPEED_STEPS] % _SPEED_STEPS]
        samples = torch.zeros(indices.shape, device=self._device).view(len(start), -1, _SPEED_STEPS)
        for tap in range(4):
            samples.addcmul_(self._samples[tap:].take(indices).view_as(samples), taps[..., tap])
        fade = ((length * FRAME_SAMPLES).float() - times) / (length * FRAME_SAMPLES / 3).clamp(
            max=480
        )
        samples = samples.flatten(1) * fade.clamp_(0, 1) * (times / 48).clamp(max=1)
        frames = torch.arange(frame_count, device=self._device)
        active = self._active[
            (start + frames * speed // _SPEED_STEPS).clamp(max=len(self._active) - 1)
        ]
        return functional.pad(samples, (0, REVERB_FRAMES * FRAME_SAMPLES)), active & (
            frames < length
        )

    def _augment_samples(self, samples: Tensor, rng: Generator) -> Tensor:
        """Reverberation, then the saturation of an overloaded microphone."""
        rows, size = self._copy(select_rows(rng, len(samples), 0.55)), samples.shape[1]
        responses = self._responses[self._copy(rng.integers(len(self._responses), size=len(rows)))]
        spectra = torch.fft.rfft(samples[rows]) * torch.fft.rfft(responses, size)
        samples[rows] = torch.fft.irfft(spectra, size)
        samples /= samples.abs().amax(dim=1, keepdim=True) + 1e-9
        rows = self._copy(select_rows(rng, len(samples), 0.12))
        samples[rows] = torch.tanh(samples[rows] * self._copy(rng.uniform(1, 6, (len(rows), 1))))
        return samples

    def _augment_power(self, power: Tensor, rng: Generator) -> Tensor:
        """Formants that move apart from the pitch, and the spectral holes of a low bit rate."""
        rows = self._copy(select_rows(rng, len(power), 0.35))
        selected = power[rows]
        envelope = selected.sqrt() @ self._smoothing + 1e-6
        bins = np.arange(FRAME_SAMPLES + 1) * np.exp(rng.normal(0, 0.1, (len(rows), 1, 1)))
        bins = self._copy(np.rint(bins).clip(0, FRAME_SAMPLES).astype(np.int64)).expand_as(envelope)
        power[rows] = selected * (envelope.gather(2, bins) / envelope).clamp(0.2, 4).square()

        rows = self._copy(select_rows(rng, len(power), 0.15))
        selected = power[rows]
        local_ratio, frame_ratio = self._copy(rng.uniform(0, 1, (2, len(rows), 1, 1)))
        threshold = local_ratio * (selected @ self._smoothing)
        threshold += 10 ** (-4 + 2.3 * frame_ratio) * selected.mean(dim=2, keepdim=True)
        power[rows] = torch.where(selected > threshold, selected, selected * 0.03)
        return power

    def _augment_mel(
        self, mel: Tensor, lengths: Array, is_background: Array, rng: Generator
    ) -> Tensor:
        """Noise reduction, a lower variance, and compression or expansion, at unit level."""
        count = len(mel)
        # Without noise reduction, a network can identify a scarce recording by its noise floor.
        blocks = mel.view(count, -1, 8, mel.shape[2]).mean(dim=2)
        inside = self._copy(np.arange(blocks.shape[1]) < np.maximum(1, lengths[:, None] // 8 - 1))
        floor = blocks.masked_fill(~inside[..., None], torch.inf).amin(dim=1, keepdim=True)
        factors = rng.uniform(2, 10, count) * (rng.random(count) < 0.3) * ~is_background
        mean = mel.sum(dim=1, keepdim=True) / self._copy(lengths)[:, None, None]
        floor = torch.minimum(floor * self._copy(factors)[:, None, None], mean / 4)
        mel = torch.maximum(mel - floor, mel / 50)

        # The mean of several microphones' spectra varies less in diffuse noise.
        averaged = self._copy(is_background & (rng.random(count) < 0.2))[:, None, None]
        mel = torch.where(averaged, (mel + mel.roll(2, 1) + mel.roll(4, 1)) / 3, mel)

        mel = normalise_level(mel)
        exponents = rng.uniform(-0.5, 0.25, count) * (rng.random(count) < 0.3)
        gains = (mel.sum(dim=2, keepdim=True) + 0.003) ** self._copy(exponents)[:, None, None]
        return normalise_level(mel * gains)


def normalise_level(mel: Tensor) -> Tensor:
    """Scales each (frames, bands) so that its frames within 20 dB of the peak have a mean of 1."""
    totals = mel.sum(dim=2, keepdim=True)
    loud = totals >= totals.amax(dim=1, keepdim=True) / 100
    return mel / ((totals * loud).sum(dim=1, keepdim=True) / loud.sum(dim=1, keepdim=True) + 1e-20)
