"""Temko, Macho and Nadeu's ten feature types: 22 measures of 16 ms frames every 8 ms.

`temko.all:temko` gives the paper's 88 statistics, and `temko.zcr:temko` those of one type.
"""

from streamfuse.model.features.base import FrameFeature, Frames
from streamfuse.model.features.temko_frames import open_measures
from streamfuse.model.features.temko_statistics import EventStatistics, Grid

# In the paper's order, with a histogram grid for each measure.
_TYPES = {
    "zcr": [Grid(1.1, 280, logarithmic=True)],
    "energy": [Grid(1e-9, 1e3, logarithmic=True)],
    "pitch": [Grid(0, 512)],
    "band_energy": [Grid(0, 160)] * 4,
    "band_distribution": [Grid(9.5, 41.5)] * 4,
    "band_correlation": [Grid(0, 1)] * 4,
    "band_difference": [Grid(-33, 31)] * 4,
    "centroid": [Grid(60, 15_360, logarithmic=True)],
    "roll_off": [Grid(60, 15_360, logarithmic=True)],
    "bandwidth": [Grid(30, 7680, logarithmic=True)],
}
_VARIANT = {"plain_band_correlation": [Grid(-1, 1)] * 4}  # type 6 as in the paper's section 4.4
TYPES = tuple(_TYPES)

_MEASURES = FrameFeature(None, open_measures)


def _select_columns(first_column: int, grids: list[Grid]) -> FrameFeature:
    def process_chunk(frames: Frames) -> Frames:
        return Frames(frames.values[..., first_column : first_column + len(grids)])

    return FrameFeature(
        _MEASURES, lambda setup: process_chunk, aggregators={"temko": EventStatistics(grids)}
    )


def _build_frame_features() -> dict[str, FrameFeature]:
    frame_features = {
        "all": _select_columns(0, [grid for grids in _TYPES.values() for grid in grids])
    }
    first_column = 0
    for name, grids in (_TYPES | _VARIANT).items():
        frame_features[name] = _select_columns(first_column, grids)
        first_column += len(grids)
    return frame_features


FRAME_FEATURES = _build_frame_features()
