"""Statistics of sound texture, for scenes. All frames have equal weight, since a scene spans all of
them.

They are taken from log spectra at three resolutions: mel bands, a fine spectrum that resolves hum
and harmonics, and a coarse one fast enough for crackle. Only `level` depends on gain.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features.aggregators import Covariance
from streamfuse.model.features.base import (
    Aggregator,
    FrameFeature,
    Frames,
    SlidingWindows,
    Stage,
    StageSetup,
)
from streamfuse.model.features.mel import build_dct_matrix
from streamfuse.model.features.patterns import SLANTED, build_patterns
from streamfuse.model.mel_scale import build_mel_filters

BANDS = 48
_NOISE_POWER = 1e-10  # of full scale, about the rounding error of 16 bits
_CEPSTRA = 16
_PATTERN_THRESHOLD = 0.3  # by how much a neighbour's log power must be higher
_OCTAVES = 7  # of modulation, from 50 Hz down
_CHANGE_ZONES = 8
_RIPPLE_GROUPS = (0, 1, 2, 4, 7, 12, 20, 32)  # first cepstral coefficients
_FLUTTER_GROUPS = (0, 5, 12, 28)  # first bins, of 2 Hz each from 6 Hz
_FINE_WINDOW_S = 0.096
_FINE_ZONES_HZ = (0, 60, 150, 375, 625, 1000, 1500, 2250, 3250, 4700, 6250)
_FINE_LAGS = (0, 1, 3, 8)
_PEAK_BINS = 2  # a tone stands above the bins this far to either side
_RUMBLE_BINS = 24


class Means:
    """A function of each dimension's mean."""

    def __init__(self, finish: Callable[[Array], Array]) -> None:
        self._finish = finish

    def summarise_chunk(self, frames: Frames) -> tuple[int, Array]:
        return frames.values.shape[1], frames.values.sum(axis=1, dtype=float)

    def merge(self, earlier: tuple[int, Array], later: tuple[int, Array]) -> tuple[int, Array]:
        return earlier[0] + later[0], earlier[1] + later[1]

    def finish(self, state: tuple[int, Array]) -> Array:
        return self._finish(state[1] / state[0]).reshape(len(state[1]), -1)


class Shape(Means):
    """Each dimension's deviation, skewness and kurtosis about zero, on compressed scales."""

    def __init__(self) -> None:
        super().__init__(self._compute_moments)

    def summarise_chunk(self, frames: Frames) -> tuple[int, Array]:
        microphone_count, frame_count = frames.values.shape[:2]
        values = np.ascontiguousarray(np.moveaxis(frames.values, 1, -1)).reshape(
            microphone_count, -1, frame_count
        )
        squares = values * values
        sums = [np.vecdot(values, values), np.vecdot(squares, values), np.vecdot(squares, squares)]
        return frame_count, np.stack(sums, axis=1, dtype=float)

    @staticmethod
    def _compute_moments(means: Array) -> Array:
        variance = means[:, 0] + 1e-4
        skewness, kurtosis = means[:, 1] / variance**1.5, means[:, 2] / variance**2
        return np.hstack([np.log(variance) / 2, np.arcsinh(skewness), np.log(kurtosis + 1e-2)])


class Powers(Means):
    """A function of each dimension's mean square."""

    def summarise_chunk(self, frames: Frames) -> tuple[int, Array]:
        return frames.values.shape[1], np.einsum("mf...,mf...->m...", frames.values, frames.values)


class Contrast(Means):
    """Arithmetic over geometric mean of log powers: high where the power comes in bursts."""

    def __init__(self) -> None:
        super().__init__(self._compute_excess)

    def summarise_chunk(self, frames: Frames) -> tuple[int, Array]:
        sums = [frames.values.sum(axis=1), np.exp(frames.values).sum(axis=1)]
        return frames.values.shape[1], np.array(sums, float).swapaxes(0, 1)

    @staticmethod
    def _compute_excess(means: Array) -> Array:
        excess = np.log(means[:, 1]) - means[:, 0]
        return np.log(excess @ _build_averaging_matrix(BANDS, tuple(range(0, BANDS, 2))) + 1e-2)


@cache
def _build_window(size: int) -> Array:
    """Hann, scaled so that white noise has its variance in every bin of `_compute_power`."""
    window = np.hanning(size + 1)[:-1]
    return (size * window / np.linalg.norm(window)).astype(np.float32)


def _compute_power(windows: Array) -> Array:
    spectrum = np.fft.rfft(windows * _build_window(windows.shape[-1]), norm="forward")
    magnitude = np.abs(spectrum)
    return np.square(magnitude, out=magnitude)


@cache
def _build_averaging_matrix(size: int, starts: tuple[int, ...]) -> Array:
    """(size, groups): the means of the runs that begin at `starts`."""
    members = np.searchsorted(starts, np.arange(size), "right")[:, None] - 1 == range(len(starts))
    return (members / np.maximum(members.sum(axis=0), 1)).astype(np.float32)


def _build_spectra(
    window_s: float, hop_s: float, bands: int | None, low_hz: float = 0
) -> FrameFeature:
    def open_stage(setup: StageSetup) -> Stage:
        size = round(window_s * setup.rate_hz)
        windows = SlidingWindows(size, round(hop_s * setup.rate_hz))
        high_hz = min(7800, setup.rate_hz / 2)

        def process_chunk(audio: Frames) -> Frames:
            power = _compute_power(windows(audio.values))
            if bands:
                power = power @ build_mel_filters(setup.rate_hz, size, bands, low_hz, high_hz)
            return Frames(np.log(power + np.float32(_NOISE_POWER)))

        return process_chunk

    return FrameFeature(None, open_stage)


def _map_frames(
    source: FrameFeature, compute: Callable[[Array], Array], **aggregators: Aggregator
) -> FrameFeature:
    """A frame feature whose every frame is a function of the source's."""
    return FrameFeature(
        source, lambda _: lambda frames: Frames(compute(frames.values)), aggregators=aggregators
    )


def _map_windows(
    source: FrameFeature,
    length: int,
    compute: Callable[[Array], Array],
    hop: int = 1,
    **aggregators: Aggregator,
) -> FrameFeature:
    """A frame feature computed from (microphones, frames, length, dimensions): each frame and its
    past.
    """

    def open_stage(setup: StageSetup) -> Stage:
        context = SlidingWindows(length, hop, pad=True)
        return lambda frames: Frames(compute(context(frames.values)))

    return FrameFeature(source, open_stage, aggregators=aggregators)


def _build_octaves(
    source: FrameFeature, octave_count: int, **aggregators: Aggregator
) -> FrameFeature:
    """Haar wavelet details over time, (microphones, frames, octave_count, bands), the fastest
    first.
    """

    def open_stage(setup: StageSetup) -> Stage:
        histories = [SlidingWindows(2**octave + 1, pad=True) for octave in range(octave_count)]

        def process_chunk(frames: Frames) -> Frames:
            smooth = frames.values
            details = np.empty((octave_count, *smooth.shape), np.float32)
            for history, detail in zip(histories, details, strict=True):
                np.subtract(smooth, history(smooth)[:, :, 0], out=detail)
                smooth = smooth - 0.5 * detail
            return Frames(details.transpose(1, 2, 0, 3))

        return process_chunk

    return FrameFeature(source, open_stage, aggregators=aggregators)


def _compute_cepstra(context: Array) -> Array:
    cosines = build_dct_matrix(BANDS, _CEPSTRA)
    return np.dstack([context[:, :, 1] @ cosines, (context[:, :, 2] - context[:, :, 0]) @ cosines])


@cache
def _build_zone_dct_matrix() -> Array:
    zones = _build_averaging_matrix(BANDS, tuple(range(0, BANDS, BANDS // _CHANGE_ZONES)))
    return np.hstack([zones, build_dct_matrix(BANDS, BANDS)])


def _compute_ripples(powers: Array) -> Array:
    """Modulation power by its rate in time and its density across the bands."""
    return np.log(powers @ _build_averaging_matrix(BANDS, _RIPPLE_GROUPS) + 1e-4)


def _open_tonality(setup: StageSetup) -> Stage:
    """How much of each zone's fine structure persists some frames later."""
    histories = SlidingWindows(max(_FINE_LAGS) + 1)
    starts = tuple(round(hz * _FINE_WINDOW_S) for hz in _FINE_ZONES_HZ)
    lead = max(_FINE_LAGS)

    def process_chunk(frames: Frames) -> Frames:
        nonlocal lead
        bins = frames.values
        sides = bins[..., : -2 * _PEAK_BINS] + bins[..., 2 * _PEAK_BINS :]
        fine = bins[..., _PEAK_BINS:-_PEAK_BINS] - sides / 2
        # Zeros before the start: a repeated first frame would look like a steady tone.
        context, lead = (
            histories(np.hstack([np.zeros((len(fine), lead, fine.shape[2]), np.float32), fine])),
            0,
        )
        zones = _build_averaging_matrix(fine.shape[2], starts)
        return Frames(np.stack([(fine * context[:, :, -1 - lag]) @ zones for lag in _FINE_LAGS], 2))

    return process_chunk


def _compute_persistence(products: Array) -> Array:
    variance = products[:, :1] + 1e-3
    return np.hstack([np.log(variance), np.arcsinh(20 * products[:, 1:] / variance)])


def _compute_flutter(envelopes: Array) -> Array:
    """Each band's modulation spectrum."""
    return _compute_power((envelopes - envelopes.mean(axis=2, keepdims=True)).swapaxes(2, 3))


@cache
def _build_prominence_matrix(size: int) -> Array:
    distances = abs(np.arange(size)[:, None] - np.arange(3, size - 3))
    return (distances == 0) - (distances <= 3) / 7


def _compute_periodicity(power: Array) -> Array:
    """How far the highest peak stands above its neighbours, in each range of rates."""
    levels = np.log(power + 1e-4)
    heights = np.maximum.reduceat(
        levels @ _build_prominence_matrix(levels.shape[2]), _FLUTTER_GROUPS, 2
    )
    return np.log(np.maximum(heights, 0.01))


def _subtract_mean(levels: Array) -> Array:
    return levels - levels.mean(axis=1, keepdims=True)


_MEL = _build_spectra(0.032, 0.010, BANDS, 30)
_FINE = _build_spectra(_FINE_WINDOW_S, _FINE_WINDOW_S, None)
_FAST = _build_spectra(0.004, 0.004, 6, 100)
_MODULATION = _build_octaves(
    _map_frames(_MEL, lambda bands: bands @ _build_zone_dct_matrix()), _OCTAVES
)
_SLOW_MEL = _map_windows(_MEL, 4, lambda near: near.mean(axis=2), hop=4)

FRAME_FEATURES = {
    "spectrum": _map_frames(
        _MEL, lambda bands: bands, shape=Means(_subtract_mean), level=Means(np.array)
    ),
    "rumble": _map_frames(
        _FINE, lambda bins: bins[..., 1 : 1 + _RUMBLE_BINS], shape=Means(_subtract_mean)
    ),
    "cepstra": _map_windows(_MEL, 3, _compute_cepstra, covariance=Covariance(shrinkage=1e-3)),
    "patterns": build_patterns(_MEL, SLANTED, _PATTERN_THRESHOLD),
    "slow_patterns": build_patterns(_SLOW_MEL, SLANTED, _PATTERN_THRESHOLD),
    "changes": _map_frames(_MODULATION, lambda both: both[..., :_CHANGE_ZONES], shape=Shape()),
    "ripples": _map_frames(
        _MODULATION, lambda both: both[..., _CHANGE_ZONES:], power=Powers(_compute_ripples)
    ),
    "crackle": _build_octaves(_FAST, 3, shape=Shape()),
    "bursts": _map_frames(_MEL, lambda bands: bands, contrast=Contrast()),
    "flutter": _map_windows(
        _FAST, 128, _compute_flutter, hop=64, periodicity=Means(_compute_periodicity)
    ),
    "tonality": FrameFeature(
        _FINE, _open_tonality, aggregators={"persistence": Means(_compute_persistence)}
    ),
}
