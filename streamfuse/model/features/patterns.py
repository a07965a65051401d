"""Local binary patterns of a log spectrogram: which neighbours of a cell exceed a level difference.

They encode edges and ridges at any level, so a microphone's frequency response has little effect.
"""

from collections.abc import Sequence

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features.aggregators import Histogram
from streamfuse.model.features.base import FrameFeature, FrameHistory, Frames, Stage, StageSetup
from streamfuse.model.features.mel import LOG_MEL, LOG_MEL_20_MS, LOG_MEL_40_MS

Neighbours = Sequence[tuple[int, int]]  # as (frames, bands) from the cell

SLANTED: Neighbours = ((-2, 0), (2, 0), (0, 1), (0, -1), (2, 1), (-2, -1))
_CROSS: Neighbours = ((-1, 0), (1, 0), (0, 1), (0, -1), (0, 2), (0, -2))
_ZONES = 3
_THRESHOLD = 0.75  # in natural logarithms of power


def _compute_codes(levels: Array, neighbours: Neighbours, threshold: float) -> Array:
    """A code for each cell that has all its neighbours, beginning with its zone of frequencies.

    A bit is set for a neighbour that is `threshold` higher or, if that is negative, so much lower.
    """
    time_margin, band_margin = np.abs(neighbours).max(axis=0).tolist()
    microphone_count, frame_count, band_count = levels.shape
    # As one row, each neighbour is a shifted copy. Wrapped cells are cropped at the end.
    flat = levels.ravel()
    margin = time_margin * band_count + band_margin
    cell_count = len(flat) - 2 * margin
    limit = flat[margin : margin + cell_count] + np.float32(threshold)
    compare = np.greater if threshold > 0 else np.less
    codes = np.zeros(len(flat), np.uint8)
    bits = codes[margin : margin + cell_count]
    for frame, band in neighbours if frame_count > 2 * time_margin else ():
        start = margin + frame * band_count + band
        bits += bits
        bits += compare(flat[start : start + cell_count], limit).view(np.uint8)
    inner_band_count = band_count - 2 * band_margin
    zones = (np.arange(inner_band_count) * _ZONES // inner_band_count << len(neighbours)).astype(
        np.uint8
    )
    return (
        codes.reshape(microphone_count, frame_count, band_count)[
            :, time_margin:-time_margin, band_margin:-band_margin
        ]
        + zones
    )


def build_patterns(source: FrameFeature, neighbours: Neighbours, threshold: float) -> FrameFeature:
    """The codes of a frame feature of log levels, for the aggregator `histogram`."""
    time_margin, band_margin = np.abs(neighbours).max(axis=0).tolist()

    def open_stage(setup: StageSetup) -> Stage:
        history, weight_history = FrameHistory(2 * time_margin), FrameHistory(time_margin)

        def process_chunk(mel: Frames) -> Frames:
            codes = _compute_codes(history(mel.values), neighbours, threshold)
            if mel.cell_weights is None:
                return Frames(codes)
            weights = weight_history(mel.cell_weights)[
                :, : codes.shape[1], band_margin:-band_margin
            ]
            return Frames(codes, cell_weights=weights)

        return process_chunk

    return FrameFeature(
        source, open_stage, aggregators={"histogram": Histogram(_ZONES << len(neighbours))}
    )


FRAME_FEATURES = {
    "fast": build_patterns(LOG_MEL, SLANTED, _THRESHOLD),
    "ridges": build_patterns(LOG_MEL_20_MS, _CROSS, -_THRESHOLD),
    "slow": build_patterns(LOG_MEL_40_MS, SLANTED, _THRESHOLD),
}
