"""Draws batches of labelled mixtures. A batch depends only on the seed and the step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.conventions import RATE_HZ
from streamfuse.model.detector.network import DELAY_FRAMES, HOLD_FRAMES
from streamfuse.model.detector.spectrum import (
    FRAMES_PER_OUTPUT,
    MEL_BANDS,
    MEL_CENTRES_HZ,
    MEL_FILTERS,
)
from streamfuse.training.augmentation.acoustics import draw_microphone_response
from streamfuse.training.detector.recipe import DetectorRecipe
from streamfuse.training.detector.sampling import INTELLIGIBLE_SPEECH, build_target_tables
from streamfuse.training.detector.scenes import Lanes, ScenePlanner
from streamfuse.training.detector.sounds import Sound
from streamfuse.training.detector.spectrogram_cache import (
    CacheRenderer,
    SpectrogramCache,
    compute_power,
)
from streamfuse.training.detector.tensors import copy_to_device

MASK_BANDS = 16
_TABLE_FRAMES = 8192
_MICROPHONE_COUNTS, _MICROPHONE_PROBABILITIES = np.array([1, 2, 4, 8]), (0.72, 0.1, 0.12, 0.06)


class Batch(NamedTuple):
    mel: Tensor  # (mixtures, frames, bands) of power
    targets: Tensor  # (mixtures, output frames, outputs) of bool
    known: Tensor  # likewise; False where the target is uncertain
    event_mask: Tensor  # (mixtures, output frames, `MASK_BANDS`): the events' fraction of the power


def _pool_recent(activity: Tensor, min_lag: int, max_lag: int) -> Tensor:
    """For each output frame, whether (..., frames) was active `min_lag` to `max_lag` frames ago."""
    counts = functional.pad(activity, (max_lag + 1, 0)).cumsum(dim=-1, dtype=torch.int16)
    frame_count, window = activity.shape[-1], max_lag + 1 - min_lag
    ends = counts[..., window : window + frame_count][
        ..., FRAMES_PER_OUTPUT - 1 :: FRAMES_PER_OUTPUT
    ]
    return (ends > counts[..., FRAMES_PER_OUTPUT - 1 : frame_count : FRAMES_PER_OUTPUT]).float()


def _pool_bands(mel: Tensor) -> Tensor:
    """The power in `MASK_BANDS` over the `HOLD_FRAMES` before each output frame."""
    padded = functional.pad(mel[:, None], (0, 0, HOLD_FRAMES - FRAMES_PER_OUTPUT, 0))
    blocks = functional.avg_pool2d(padded, (FRAMES_PER_OUTPUT, MEL_BANDS // MASK_BANDS))
    return functional.avg_pool2d(blocks, (HOLD_FRAMES // FRAMES_PER_OUTPUT, 1), 1)[:, 0]


class Mixer:
    def __init__(
        self,
        sounds: Sequence[Sound],
        recipe: DetectorRecipe,
        outputs: Sequence[str],
        device: torch.device,
    ) -> None:
        """`outputs` are the network's, of which the last `MASK_BANDS` estimate the event mask."""
        outputs = outputs[:-MASK_BANDS]
        self._recipe, self._device = recipe, device
        self._frame_count = (
            round(recipe.mixture_s * RATE_HZ / FRAME_SAMPLES / FRAMES_PER_OUTPUT)
            * FRAMES_PER_OUTPUT
        )
        self._frames = torch.arange(self._frame_count, device=device)
        self._renderer = CacheRenderer(sounds, recipe, device)
        self._banks: dict[int, SpectrogramCache] = {}
        tables = build_target_tables([sound.info for sound in sounds], recipe, outputs)
        self._positive, self._uncertain = map(self._copy, tables)
        self._true_when_faint = self._copy([name == INTELLIGIBLE_SPEECH for name in outputs])
        rng = np.random.default_rng(recipe.seed)
        self._responses = self._copy(
            [
                draw_microphone_response(
                    rng, MEL_CENTRES_HZ, max_ripple_db=6, low_pass_probability=0.35
                )
                for _ in range(4096)
            ]
        )
        self._build_noise_tables(rng)

    def _copy(self, values: ArrayLike) -> Tensor:
        return copy_to_device(values, self._device)

    def _build_noise_tables(self, rng: Generator) -> None:
        white = self._copy(
            rng.standard_normal((1, (_TABLE_FRAMES + 1) * FRAME_SAMPLES), np.float32)
        )
        hiss = compute_power(white)[0, 1:] @ self._copy(MEL_FILTERS)
        hiss /= hiss.sum(dim=1).mean()
        shifted = torch.stack(
            [hiss.roll(1000 * index, 0) for index in range(_MICROPHONE_COUNTS[-1])]
        )
        self._hiss = torch.stack([shifted[:count].mean(dim=0) for count in _MICROPHONE_COUNTS])
        self._white_spectrum = hiss.mean(dim=0)
        # The powers of two sounds add only on average; the cross term is largest in narrow bands.
        bin_counts = MEL_FILTERS.sum(axis=0) ** 2 / np.square(MEL_FILTERS).sum(axis=0)
        phases = rng.uniform(0, 2 * np.pi, (_TABLE_FRAMES, MEL_BANDS))
        self._cross_terms = self._copy(2 * np.cos(phases) / np.maximum(1, bin_counts / 1.7) ** 0.5)

    def draw_batch(self, step: int) -> Batch:
        recipe, bank_index = self._recipe, step // self._recipe.bank_steps
        if bank_index not in self._banks:
            self._banks.clear()
            bank_rng = np.random.default_rng([recipe.seed, 0, bank_index])
            self._banks[bank_index] = self._renderer.render_cache(bank_rng)
        cache, rng = self._banks[bank_index], np.random.default_rng([recipe.seed, 1, step])
        planner = ScenePlanner(cache, self._frame_count, rng)
        lanes = planner.plan_lanes(recipe.batch_size, recipe.scenes)
        lane_mel, slots, present, active = self._render_lanes(cache, lanes, rng)
        mixtures = self._copy(lanes.mixtures)

        microphones = rng.choice(
            len(_MICROPHONE_COUNTS), recipe.batch_size, p=_MICROPHONE_PROBABILITIES
        )
        tone = self._draw_room_tone(microphones, rng)
        total = tone.index_add(0, mixtures, lane_mel)
        squares = tone.square().index_add_(0, mixtures, lane_mel.square())
        event_lanes = self._copy(np.flatnonzero(lanes.is_event))
        events = torch.zeros_like(total).index_add_(0, mixtures[event_lanes], lane_mel[event_lanes])
        event_mask = (_pool_bands(events) / (_pool_bands(total) + 1e-20)).clamp(0, 1)
        cross = (total.square() - squares).clamp_(min=0)
        cross /= self._copy(2.0 * _MICROPHONE_COUNTS[microphones])[:, None, None]
        cross = cross.sqrt_() * self._cross_terms[self._draw_table_frames(rng)]
        mel = self._simulate_channel(torch.maximum(total + cross, total / 100), rng)
        return Batch(mel, *self._compute_targets(cache, lanes, slots, present, active), event_mask)

    def _draw_table_frames(self, rng: Generator) -> Tensor:
        firsts = rng.integers(_TABLE_FRAMES - self._frame_count, size=(self._recipe.batch_size, 1))
        return self._copy(firsts) + self._frames

    def _draw_responses(self, shape: int | tuple[int, ...], rng: Generator) -> Tensor:
        return self._responses[self._copy(rng.integers(len(self._responses), size=shape))]

    def _render_lanes(
        self, cache: SpectrogramCache, lanes: Lanes, rng: Generator
    ) -> tuple[Tensor, ...]:
        """The lanes' mel power, and each frame's slot and whether it is filled and active."""
        excerpts, starts, lengths, offsets = self._copy(
            [lanes.excerpts, lanes.starts, lanes.lengths, cache.offsets[lanes.excerpts]]
        )
        tempos, levels = self._copy([lanes.tempos, 10 ** (lanes.levels_db / 10)])
        frames = self._frames.repeat(len(starts), 1)
        slots = (torch.searchsorted(starts, frames, right=True) - 1).clamp_(min=0)
        elapsed = frames - starts.gather(1, slots)
        present = (elapsed >= 0) & (elapsed < lengths.gather(1, slots))
        indices = offsets.gather(1, slots) + (elapsed * tempos.gather(1, slots)).long()
        indices = indices.masked_fill_(~present, len(cache.mel) - 1)
        gains = self._draw_responses(lanes.excerpts.shape, rng)
        gains *= (levels / ((gains * cache.spectra[excerpts]).sum(dim=2) + 1e-3))[..., None]
        rows = torch.arange(len(slots), device=self._device)[:, None] * gains.shape[1] + slots
        mel = functional.embedding(indices, cache.mel).mul_(
            functional.embedding(rows, gains.flatten(0, 1))
        )
        return mel, slots, present, cache.active[indices]

    def _draw_room_tone(self, microphones: np.ndarray, rng: Generator) -> Tensor:
        """Coloured noise of unit level, or sometimes digital silence."""
        count = len(microphones)
        slopes = self._copy((MEL_CENTRES_HZ / 1000) ** rng.uniform(-2.8, -0.1, (count, 1)))
        shapes = slopes * self._draw_responses(count, rng) + 1e-4
        levels = self._copy(np.where(rng.random((count, 1)) < 0.03, 1e-6, 1))
        shapes *= levels / (shapes * self._white_spectrum).sum(dim=1, keepdim=True)
        hiss = self._hiss[self._copy(microphones)[:, None], self._draw_table_frames(rng)]
        return hiss * shapes[:, None]

    def _simulate_channel(self, mel: Tensor, rng: Generator) -> Tensor:
        """Automatic gain control, the 8 kHz mu-law channel of a camera, and the overall level."""
        count = len(mel)
        camera = rng.random((count, 1, 1)) < 0.22
        totals = mel.sum(dim=2, keepdim=True)
        mel = mel + totals * self._white_spectrum * self._copy(
            camera * 10 ** rng.uniform(-4.2, -3.2, camera.shape)
        )
        low_pass = 1 / (
            1 + np.minimum((MEL_CENTRES_HZ / rng.uniform(3500, 3950, camera.shape)) ** 70, 1e7)
        )
        gains = np.where(camera, low_pass, 1) * 10 ** rng.uniform(-8, -5, camera.shape)
        # The gain control attacks at once and releases slowly.
        release = self._frames[:, None] * self._copy(rng.uniform(0.015, 0.25, camera.shape))
        envelope = (torch.log(totals + 1e-9) + release).cummax(dim=1).values - release
        excess = (
            envelope
            - envelope.amax(dim=1, keepdim=True)
            + self._copy(rng.uniform(2, 6, camera.shape))
        )
        ratios = rng.uniform(0.4, 0.9, camera.shape) * (rng.random(camera.shape) < 0.15)
        return mel * self._copy(gains) * torch.exp(-self._copy(ratios) * excess.clamp(min=0))

    def _compute_targets(
        self, cache: SpectrogramCache, lanes: Lanes, slots: Tensor, present: Tensor, active: Tensor
    ) -> tuple[Tensor, Tensor]:
        sounds, mixtures = self._copy(cache.sounds[lanes.excerpts]), self._copy(lanes.mixtures)
        in_slot = slots[:, None] == torch.arange(sounds.shape[1], device=self._device)[:, None]

        def spread_outputs(frames: Tensor, min_lag: int, max_lag: int, outputs: Tensor) -> Tensor:
            """(mixtures, output frames, outputs): where a slot's `frames` reach its `outputs`."""
            by_lane = _pool_recent(in_slot & frames[:, None], min_lag, max_lag).mT @ outputs.float()
            total = by_lane.new_zeros(self._recipe.batch_size, *by_lane.shape[1:])
            return total.index_add_(0, mixtures, by_lane) > 0

        positive = self._positive[sounds]
        audible = positive & (self._true_when_faint | ~self._copy(lanes.is_faint)[:, None, None])
        targets = spread_outputs(active, DELAY_FRAMES, HOLD_FRAMES, audible)
        uncertain = spread_outputs(active, 0, HOLD_FRAMES + DELAY_FRAMES, positive)
        uncertain |= spread_outputs(present, 0, HOLD_FRAMES, self._uncertain[sounds])
        return targets, targets | ~uncertain
