"""Subspace projection cepstral coefficients: our reading of Park et al.'s outline.

Each class has a subspace, spanned by the leading eigenvectors of its frames' loudness spectra. A
frame is projected onto each, and the projections are averaged, each weighted by its inverse
residual. A background in some class's subspace is preserved; a transient is mostly removed.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.model.features import cepstra

RANK = 4
_LOUDNESS_EXPONENT = 1 / 3
_MIN_RESIDUAL = 1e-6
_MIN_LOUDNESS = 1e-3  # of a frame of unit length; a projection can be negative


def _normalise_loudness(bands: Array) -> tuple[Array, Array]:
    loudness = bands.astype(float) ** _LOUDNESS_EXPONENT
    lengths = np.linalg.norm(loudness, axis=-1, keepdims=True)
    return loudness / lengths, lengths


def fit_subspaces(clips: Sequence[Array], targets: Array) -> Arrays:
    """The subspaces (classes, RANK, bands), from each clip's mel powers (frames, bands)."""
    subspaces = []
    for target in np.unique(targets):
        # Unit-length frames weight a spectral shape by its duration, not its loudness.
        frames = (_normalise_loudness(clip)[0] for clip in compress(clips, targets == target))
        _, vectors = np.linalg.eigh(sum(clip_frames.T @ clip_frames for clip_frames in frames))
        subspaces.append(vectors[:, -RANK:].T)
    return {"subspaces": np.array(subspaces)}


def project_bands(bands: Array, subspaces: Array) -> Array:
    """Mel powers (..., bands) projected onto `subspaces`."""
    directions, lengths = _normalise_loudness(bands)
    basis = subspaces.reshape(-1, bands.shape[-1])
    coordinates = (directions @ basis.T).reshape(*bands.shape[:-1], *subspaces.shape[:2])
    weights = 1 / np.maximum(1 - (coordinates**2).sum(axis=-1, keepdims=True), _MIN_RESIDUAL)
    weights /= weights.sum(axis=-2, keepdims=True)
    mixture = (weights * coordinates).reshape(*bands.shape[:-1], len(basis)) @ basis
    return (lengths * np.maximum(mixture, _MIN_LOUDNESS)) ** (1 / _LOUDNESS_EXPONENT)


def compute_spcc(bands: Array, parameters: Arrays) -> Array:
    """Static coefficients from positive mel powers (..., bands)."""
    return cepstra.apply_dct(np.log(project_bands(bands, parameters["subspaces"])))
