"""A room's spatial state, and the running statistics of each of its open events."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamfuse.conventions import Array
from streamfuse.detection.results import Location
from streamfuse.detection.spatial.background import Background, BackgroundEstimator
from streamfuse.detection.spatial.direction import DirectionEstimator, DirectionStatistics
from streamfuse.detection.spatial.layout import MicrophoneLayout
from streamfuse.detection.spatial.onset_bins import (
    BAND,
    BAND_BIN_COUNT,
    FRAME_STRIDE,
    select_onset_bins,
    sum_onset_magnitudes,
)
from streamfuse.detection.spatial.zones import Zone
from streamfuse.model.detector.spectrum import FFT_SIZE

_BIN_COUNT = FFT_SIZE // 2 + 1
_UPDATE_FRAMES = 128  # between estimates of the background
_UPDATE_STRIDE = 8
_BLOCK_FRAMES = 128  # an event is accumulated in blocks, counted from its onset
_PRE_ROLL_FRAMES = 6
_MAX_LAG_FRAMES = 512  # older frames are accumulated even if they may be after the event's end
_RETAINED_FRAMES = 1280  # that lag, two blocks, and as far as the spectra run ahead
# After `_DENSE_BLOCKS`, only every `_SPARSE_BLOCK_STRIDE`th block of an event is analysed.
_DENSE_BLOCKS, _SPARSE_BLOCK_STRIDE = 8, 4


class SpatialAnalyzer:
    """Takes a room's spectrum in chunks of any size. Frames count from the start of the stream."""

    def __init__(
        self, layout: MicrophoneLayout, zones: Sequence[Zone] = (), first_frame: int = 0
    ) -> None:
        self.array_channels = list(layout.array_channels)
        self._other_channels = sorted({*range(layout.channel_count)} - {*self.array_channels})
        self.usable = np.ones(layout.channel_count, bool)  # the engine clears faulty channels
        positions_m = layout.positions_m
        self.direction = None if positions_m is None else DirectionEstimator(positions_m)
        self.phase_signatures = {
            zone.name: zone.phase
            for zone in zones
            if zone.phase and zone.phase.channels == layout.array_channels
        }
        self.level_signatures = {
            zone.name: zone.levels for zone in zones if zone.name not in self.phase_signatures
        }
        self._estimator = BackgroundEstimator(layout.channel_count, self.array_channels, _BIN_COUNT)
        self._backgrounds = deque(
            [(self._estimator.background, self.usable)], _RETAINED_FRAMES // _UPDATE_FRAMES
        )
        ring_shape = layout.channel_count, _RETAINED_FRAMES // FRAME_STRIDE, _BIN_COUNT
        self._ring = np.zeros(ring_shape, np.complex64)
        self._frame_count = first_frame

    def push_spectrum(self, spectrum: Array, power: Array) -> Array:
        """Returns `power` summed over the channels, with the array steered off the background.

        The number of frames must be a multiple of `FRAME_STRIDE`, as that of a detector input is.
        """
        remainder, gains = spectrum[:, FRAME_STRIDE - 1 :: FRAME_STRIDE], []
        while remainder.shape[1]:
            # A chunk lies within one update interval, so it does not wrap around the ring.
            count = (_UPDATE_FRAMES - self._frame_count % _UPDATE_FRAMES) // FRAME_STRIDE
            count = min(count, remainder.shape[1])
            index = self._frame_count % _RETAINED_FRAMES // FRAME_STRIDE
            chunk = self._ring[:, index : index + count]
            chunk[:], remainder = remainder[:, :count], remainder[:, count:]
            self._frame_count += count * FRAME_STRIDE
            gains.append(self._estimator.background.compute_gain(self.select_array(chunk)))
            if self._frame_count % _UPDATE_FRAMES == 0:
                frames = self._frame_count - _UPDATE_FRAMES, self._frame_count, _UPDATE_STRIDE
                self._estimator.update(self.read_frames(*frames), self.usable)
                self._backgrounds.append((self._estimator.background, self.usable))
        array_power = self.select_array(power).sum(axis=0)
        array_power *= np.concatenate(gains).repeat(FRAME_STRIDE, axis=0)
        return sum((power[channel] for channel in self._other_channels), array_power)

    def select_array(self, values: Array) -> Array:
        """The rows of the array's channels."""
        return values if len(values) == len(self.array_channels) else values[self.array_channels]

    def read_frames(self, start_frame: int, stop_frame: int, stride: int = FRAME_STRIDE) -> Array:
        """One of each `stride` frames in this range, which must still be retained."""
        bounds = max(0, start_frame), min(stop_frame, self._frame_count), stride
        return self._ring.take(np.arange(*np.floor_divide(bounds, FRAME_STRIDE)), 1, mode="wrap")

    def get_background(self, frame: int) -> tuple[Background, Array]:
        """The last estimate before `frame`, and the room's usable channels at that time."""
        age = self._frame_count // _UPDATE_FRAMES - frame // _UPDATE_FRAMES
        return self._backgrounds[-1 - min(max(age, 0), len(self._backgrounds) - 1)]


@dataclass
class _Statistics:
    direction: DirectionStatistics | None
    onset_power: float
    matching_power: dict[str, float]  # by zone
    magnitudes: Array  # (channels, bins)

    def copy(self) -> "_Statistics":
        direction = self.direction and self.direction.copy()
        return _Statistics(
            direction, self.onset_power, dict(self.matching_power), self.magnitudes.copy()
        )


class SpatialAccumulator:
    """The evidence of one event, measured against the background before its onset.

    The continuation of a long sound takes the background of its `previous` part.
    """

    def __init__(
        self,
        analyzer: SpatialAnalyzer,
        onset_frame: int,
        current_frame: int,
        previous: "SpatialAccumulator | None" = None,
    ) -> None:
        self._analyzer = analyzer
        self._first_frame = max(onset_frame - _PRE_ROLL_FRAMES, current_frame - _MAX_LAG_FRAMES)
        self._stop_frame = self._first_frame
        self._block_count = 0
        self._background: Background = (
            previous._background if previous else analyzer.get_background(self._first_frame)[0]
        )
        self._statistics = _Statistics(
            analyzer.direction.create_statistics() if analyzer.direction else None,
            0.0,
            dict.fromkeys(analyzer.phase_signatures, 0.0),
            np.zeros((len(analyzer.usable), BAND_BIN_COUNT), np.float32),
        )

    def advance(self, stop_frame: int, current_frame: int) -> None:
        """Adds the whole blocks before `stop_frame`. Call it at least once in `_BLOCK_FRAMES`."""
        self._stop_frame = stop_frame
        stop_frame = max(stop_frame, current_frame - _MAX_LAG_FRAMES)
        while (start_frame := self._get_next_frame()) + _BLOCK_FRAMES <= stop_frame:
            if self._block_count < _DENSE_BLOCKS or self._block_count % _SPARSE_BLOCK_STRIDE == 0:
                self._add_frames(self._statistics, start_frame, start_frame + _BLOCK_FRAMES)
            self._block_count += 1

    def estimate_location(self) -> Location:
        """For the event up to the last `stop_frame`. The event may go on afterwards."""
        statistics = self._statistics.copy()
        self._add_frames(statistics, self._get_next_frame(), self._stop_frame)
        azimuth_deg = None
        if self._analyzer.direction and statistics.direction:
            azimuth_deg = self._analyzer.direction.estimate_azimuth(statistics.direction)
        return Location(azimuth_deg, self._match_zone(statistics))

    def _get_next_frame(self) -> int:
        return self._first_frame + self._block_count * _BLOCK_FRAMES

    def _add_frames(self, statistics: _Statistics, start_frame: int, stop_frame: int) -> None:
        analyzer = self._analyzer
        spectrum = analyzer.read_frames(start_frame - FRAME_STRIDE, stop_frame)[..., BAND]
        background_power = self._background.power[:, BAND]
        usable = analyzer.get_background(start_frame)[1]
        if analyzer.level_signatures:
            statistics.magnitudes[usable] += sum_onset_magnitudes(spectrum, background_power)[
                usable
            ]
        if not (analyzer.direction or analyzer.phase_signatures):
            return
        usable = self._background.usable & analyzer.select_array(usable)
        array_spectrum, array_power = map(analyzer.select_array, (spectrum, background_power))
        if not (bins := select_onset_bins(array_spectrum, array_power, usable)):
            return
        if analyzer.direction and statistics.direction:
            beamformer = self._background.beamformer[:, BAND]
            analyzer.direction.accumulate(statistics.direction, bins, beamformer)
        if analyzer.phase_signatures:
            products = bins.compute_products()
            statistics.onset_power += float(bins.onset_power.sum())
            for name, signature in analyzer.phase_signatures.items():
                statistics.matching_power[name] += signature.sum_matching_power(bins, products)

    def _match_zone(self, statistics: _Statistics) -> str | None:
        """The best of the zones that match. A match by phase outranks one by level."""
        analyzer = self._analyzer
        scores = {
            name: power
            for name, power in statistics.matching_power.items()
            if power > analyzer.phase_signatures[name].threshold * statistics.onset_power
        }
        if not scores and analyzer.level_signatures:
            usable = statistics.magnitudes.sum(axis=1) > 0
            scores = {
                name: score
                for name, signature in analyzer.level_signatures.items()
                if (score := signature.score_match(statistics.magnitudes, usable)) is not None
            }
        return max(scores, key=scores.__getitem__, default=None)
