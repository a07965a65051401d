"""Frequency-filtered band energies (Nadeu, Macho and Hernando) and their time derivatives.

Each coefficient is the log energy of the mel band above less that of the band below, with zeros
beyond the ends. Frames are those of Temko's features.
"""

import numpy as np

from streamfuse.model.features.base import FrameFeature, Frames, SlidingWindows, Stage, StageSetup
from streamfuse.model.features.temko_frames import (
    FRAME_S,
    HOP_S,
    compute_amplitudes,
    compute_log_energies,
)

_BANDS = 13
_FILTER = np.eye(_BANDS, k=-1, dtype=np.float32) - np.eye(_BANDS, k=1, dtype=np.float32)
_SLOPE = np.arange(-2, 3, dtype=np.float32) / 10  # least squares over five frames


def _open_static(setup: StageSetup) -> Stage:
    windows = SlidingWindows(round(FRAME_S * setup.rate_hz), round(HOP_S * setup.rate_hz))

    def process_chunk(audio: Frames) -> Frames:
        power = np.square(compute_amplitudes(windows(audio.values)))
        return Frames(compute_log_energies(power, setup.rate_hz, _BANDS) @ _FILTER)

    return process_chunk


def _open_both(setup: StageSetup) -> Stage:
    context = SlidingWindows(len(_SLOPE), pad=True)

    def process_chunk(static: Frames) -> Frames:
        neighbours = context(static.values)
        return Frames(
            np.concatenate([neighbours[:, :, len(_SLOPE) // 2], _SLOPE @ neighbours], axis=2)
        )

    return process_chunk


def _open_delta(setup: StageSetup) -> Stage:
    return lambda both: Frames(both.values[..., _BANDS:])


_STATIC = FrameFeature(None, _open_static)
_BOTH = FrameFeature(_STATIC, _open_both)
FRAME_FEATURES = {"static": _STATIC, "delta": FrameFeature(_BOTH, _open_delta), "both": _BOTH}
