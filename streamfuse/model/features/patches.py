"""Similarity of a sound to a dictionary of spectrogram patches, fitted without labels.

A patch is 8 mel bands by 320 ms. Its match with each atom is the maximum over a zone of
frequencies, so it is invariant to small pitch shifts.
"""

from collections.abc import Sequence

import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.model.features.base import FrameFeature, Frames, SlidingWindows, Stage, StageSetup
from streamfuse.model.features.mel import BANDS, LOG_MEL_40_MS

_PATCH_SIZE = 8
_ZONES = 3
_ATOMS = 64
_BAND_STARTS = np.linspace(0, BANDS - _PATCH_SIZE, 12).round().astype(int)
_BANDS_OF_PATCHES = _BAND_STARTS[:, None] + np.arange(_PATCH_SIZE)
_TRAINING_PATCHES = 40_000
_MIN_VARIANCE = 0.5  # so that a flat patch is not amplified to full contrast
_MEAN = np.full(_PATCH_SIZE**2, 1 / _PATCH_SIZE**2, np.float32)


def _extract_patches(windows: SlidingWindows, levels: Array) -> tuple[Array, Array]:
    """Patches, (microphones, positions, times, cells), and the contrast of each."""
    strips = levels[..., _BANDS_OF_PATCHES].swapaxes(1, 2).reshape(-1, levels.shape[1], _PATCH_SIZE)
    patches = windows(strips).reshape(len(levels), len(_BAND_STARTS), -1, _PATCH_SIZE**2).copy()
    variance = np.vecdot(patches, patches) / _PATCH_SIZE**2 - np.square(patches @ _MEAN)
    return patches, np.sqrt(variance + _MIN_VARIANCE)[..., None]


def _fit_dictionary(clips: Sequence[Array], targets: Array) -> Arrays:
    rng = np.random.default_rng(0)
    patches_per_clip = _TRAINING_PATCHES // len(clips)
    sampled = []
    for levels in clips:
        patches, contrast = _extract_patches(SlidingWindows(_PATCH_SIZE, pad=True), levels[None])
        loudness = np.exp(patches[0]).sum(axis=(0, 2)) ** 0.3
        times = rng.choice(len(loudness), patches_per_clip, p=loudness / loudness.sum())
        sampled.append(
            (patches / contrast)[0, rng.integers(len(_BAND_STARTS), size=patches_per_clip), times]
        )
    return {"atoms": _fit_atoms(np.concatenate(sampled), _ATOMS)}


def _fit_atoms(patches: Array, atom_count: int) -> Array:
    """Spherical k-means on whitened patches; the result applies to raw ones."""
    centring = np.eye(_PATCH_SIZE**2) - 1 / _PATCH_SIZE**2
    variances, axes = np.linalg.eigh(centring @ (patches.T @ patches / len(patches)) @ centring)
    scales = (np.abs(variances) + 0.1 * np.abs(variances).mean() + 1e-6) ** -0.5
    whitening = (centring @ (axes * scales) @ axes.T).astype(np.float32)
    whitened = patches @ whitening
    atoms = np.random.default_rng(0).normal(size=(_PATCH_SIZE**2, atom_count)).astype(np.float32)
    for _ in range(12):
        matches = whitened @ atoms
        atoms += whitened.T @ np.where(matches == matches.max(axis=1, keepdims=True), matches, 0)
        atoms /= np.linalg.norm(atoms, axis=0)
    return whitening @ atoms


def _open_matches(setup: StageSetup) -> Stage:
    windows, weight_windows = (
        SlidingWindows(_PATCH_SIZE, pad=True),
        SlidingWindows(_PATCH_SIZE, pad=True),
    )

    def process_chunk(mel: Frames) -> Frames:
        assert mel.weights is not None
        microphone_count, frame_count = mel.weights.shape
        if not frame_count:
            return mel
        patches, contrast = _extract_patches(windows, mel.values)
        patches *= 1 / contrast
        matches = patches.reshape(-1, _PATCH_SIZE**2) @ setup.fitted_parameters["atoms"]
        max_matches = matches.reshape(microphone_count, _ZONES, -1, frame_count, _ATOMS).max(
            axis=2, initial=0
        )
        values = max_matches.swapaxes(1, 2).reshape(microphone_count, frame_count, -1)
        return Frames(values, weight_windows(mel.weights).sum(axis=2))

    return process_chunk


FRAME_FEATURES = {"long": FrameFeature(LOG_MEL_40_MS, _open_matches, _fit_dictionary)}
