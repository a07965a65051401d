"""The components of a feature: a frame feature and an aggregator that summarises it.

A recipe names a feature `module.frame_feature:aggregator`, such as `mel.mfcc:covariance`. `module`
is a file in this package, and `frame_feature` a key of its `FRAME_FEATURES`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamfuse.conventions import Array, Arrays


class Frames(NamedTuple):
    """The next chunk of a frame feature. It may be empty."""

    values: Array  # (microphones, frames, dimensions); for audio (microphones, samples)
    weights: Array | None = None  # (microphones, frames): frame weights for aggregation
    cell_weights: Array | None = None  # shaped like `values`, for histograms


@dataclass(frozen=True)
class StageSetup:
    """The context from which a frame feature's stage is built at the onset of a sound."""

    rate_hz: int
    # The result of the frame feature's `fit`.
    fitted_parameters: Arrays = field(default_factory=dict)
    background: Array | None = None  # (microphones, samples): audio just before the onset
    yamnet_path: Path | None = None  # the YAMNet file, if one was provided


# Called with successive chunks of one sound. It keeps the context that it needs.
Stage = Callable[[Frames], Frames]


class Aggregator(Protocol):
    """Summarises frames in mergeable partial states, so that no sound is buffered in full."""

    def summarise_chunk(self, frames: Frames) -> Any:
        """The partial state for a chunk of at least one frame."""

    def merge(self, earlier: Any, later: Any) -> Any:
        """The partial state for two adjacent chunks. Mutates neither argument."""

    def finish(self, state: Any) -> Array:
        """(microphones, dimensions), or (microphones, frames, dimensions) for a sequence."""


@dataclass(frozen=True, eq=False)
class FrameFeature:
    """Frames computed from another frame feature, or from the audio if `source` is None.

    A frame feature must yield a frame for every sound of `MIN_SOUND_S`; shorter ones are padded to
    that.
    """

    source: "FrameFeature | None"
    open: Callable[[StageSetup], Stage]
    # Fits the frame feature to training clips: each one's source frames (frames, dimensions) and
    # class.
    fit: Callable[[Sequence[Array], Array], Arrays] | None = None
    # Beside those of `features.aggregators`.
    aggregators: Mapping[str, Aggregator] = field(default_factory=dict)


MIN_SOUND_S = 0.1


class SlidingWindows:
    """Overlapping windows along axis 1 of an array that arrives in chunks.

    With `pad`, the first entry is repeated before the start, so that it ends the first window.
    """

    def __init__(self, length: int, hop: int = 1, *, pad: bool = False) -> None:
        self._length, self._hop, self._pad = length, hop, pad
        self._remainder: Array | None = None

    def __call__(self, chunk: Array) -> Array:
        """A read-only view (microphones, windows, length, ...) of the windows now complete."""
        if self._remainder is not None:
            chunk = np.concatenate([self._remainder, chunk], axis=1)
        elif self._pad and chunk.shape[1]:
            padding = chunk[:, :1].repeat(self._length - 1, axis=1)
            chunk = np.concatenate([padding, chunk], axis=1)
        chunk = np.ascontiguousarray(chunk)
        window_count = max(0, (chunk.shape[1] - self._length) // self._hop + 1)
        if chunk.shape[1]:
            self._remainder = chunk[:, window_count * self._hop :].copy()
        shape = (len(chunk), window_count, self._length, *chunk.shape[2:])
        strides = (chunk.strides[0], chunk.strides[1] * self._hop, *chunk.strides[1:])
        # A tenth of the cost of `sliding_window_view`, which matters for short live blocks.
        windows = np.ndarray(shape, chunk.dtype, chunk if window_count else None, 0, strides)
        windows.flags.writeable = False
        return windows


class FrameHistory:
    """Prepends the preceding `length` entries to each chunk, along axis 1.

    The initial history is the first entry repeated or, if `silent`, zeros.
    """

    def __init__(self, length: int, *, silent: bool = False) -> None:
        self._length, self._silent = length, silent
        self._history: Array | None = None

    def __call__(self, chunk: Array) -> Array:
        history = self._history
        if history is None:
            history = np.zeros((len(chunk), self._length, *chunk.shape[2:]), chunk.dtype)
            if not chunk.shape[1]:
                return history
            if not self._silent:
                history[:] = chunk[:, :1]
        extended = np.concatenate([history, chunk], axis=1)
        self._history = extended[:, chunk.shape[1] :]
        return extended
