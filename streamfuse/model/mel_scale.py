"""Triangular filter banks on the mel scale."""

from functools import cache

import numpy as np

from streamfuse.conventions import Array

_BREAK_HZ = 700  # mel is proportional to log(_BREAK_HZ + frequency_hz)


def compute_mel_edges_hz(band_count: int, low_hz: float, high_hz: float) -> Array:
    """`low_hz`, the centre of each band, and `high_hz`."""
    return np.geomspace(_BREAK_HZ + low_hz, _BREAK_HZ + high_hz, band_count + 2) - _BREAK_HZ


@cache
def build_mel_filters(
    rate_hz: int, fft_size: int, band_count: int, low_hz: float, high_hz: float, htk: bool = False
) -> Array:
    """(bins, bands) triangles of height 1, linear in Hz or, with `htk`, linear in mel."""
    edges = compute_mel_edges_hz(band_count, low_hz, high_hz)
    bins = np.fft.rfftfreq(fft_size, 1 / rate_hz)
    if htk:
        edges, bins = np.log1p(edges / _BREAK_HZ), np.log1p(bins / _BREAK_HZ)
    bands = [np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(band_count)]
    return np.stack(bands, axis=1).astype(np.float32)
