"""One candidate tone over the last few seconds of one channel: its envelopes and its timbre."""

from functools import cached_property

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.detection.alarm_patterns.gate import (
    EVEN_HARMONICS,
    FLANK_BINS,
    MAX_HORN_HZ,
    MIN_HORN_HZ,
    MIN_SQUARE_FRACTION,
    ODD_HARMONICS,
    POWER_FLOOR,
    RUMBLE_BINS,
    to_bins,
)
from streamfuse.detection.alarm_patterns.patterns import Pitch
from streamfuse.model.detector.spectrum import BIN_HZ

WINDOW_STEPS = 7
WINDOW_FRAMES = WINDOW_STEPS * ANALYSIS_BLOCK_FRAMES
MAX_SQUARE_HZ = 1000
MAX_SPREAD_DB = 15.0  # between one alarm's beeps, as when someone walks past

_SWEEP_BINS = 13  # a sweep of up to 800 Hz, about its centre
_CENTROID_BINS = np.arange(-2 * _SWEEP_BINS + 2, 2 * _SWEEP_BINS - 1)
_SIDE_BINS, _SPLATTER_BINS = np.array([-1, 1, -2, 2]), np.r_[-9:-2, 3:10]
_BAND_WEIGHTS = np.ones(2 * _SWEEP_BINS + 1, np.float32)
_RIVAL_BINS = slice(round(700 / BIN_HZ), round(5000 / BIN_HZ))
_MIN_HORN_FRACTION = 0.7
_RECENT_WEIGHTS = np.full(4 * ANALYSIS_BLOCK_FRAMES, 1 / (4 * ANALYSIS_BLOCK_FRAMES), np.float32)


def power_to_db(power: Array) -> Array:
    return 10 * np.log10(power + POWER_FLOOR)


def compute_moving_mean(values: Array, length: int) -> Array:
    """Element i is the mean of `values[..., i : i + length]`."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1), np.float32)
    np.add.accumulate(values, axis=-1, out=sums[..., 1:])
    return (sums[..., length:] - sums[..., :-length]) / length


def compute_moving_max(values: Array, length: int) -> Array:
    """Element i is the maximum of `values[..., i : i + length]`."""
    width = 1
    while width < length:
        shift = min(width, length - width)
        values, width = np.maximum(values[..., shift:], values[..., :-shift]), width + shift
    return values


class Tone:
    """`power` is (WINDOW_FRAMES, bins), and its row 0 is `first_frame` of the stream."""

    def __init__(self, power: Array, first_frame: int, pitch_hz: float) -> None:
        self.power, self.first_frame, self.pitch_hz = power, first_frame, pitch_hz
        self.is_square_wave = pitch_hz < MAX_SQUARE_HZ
        self._bin = round(pitch_hz / BIN_HZ)

    @cached_property
    def _mean_spectrum(self) -> Array:
        return _RECENT_WEIGHTS @ self.power[-len(_RECENT_WEIGHTS) :] + POWER_FLOOR

    @cached_property
    def band(self) -> slice:
        """The bins of a horn tone. The peak of a sweep may lie at either end of them."""
        weights = self._mean_spectrum[self._bin + _CENTROID_BINS]
        shift = round(float(_CENTROID_BINS @ weights / weights.sum()))
        centre = self._bin + max(2 - _SWEEP_BINS, min(_SWEEP_BINS - 2, shift))
        return slice(centre - _SWEEP_BINS, centre + _SWEEP_BINS + 1)

    @cached_property
    def is_clipped(self) -> bool:
        """Clipping adds a third harmonic to a horn tone, aliased if it is over 8 kHz."""
        spectrum, third_hz = self._mean_spectrum, 3 * self.pitch_hz
        third_bin = int(to_bins(min(third_hz, RATE_HZ - third_hz)))
        return not self.is_square_wave and bool(
            abs(third_bin - self._bin) > 4
            and spectrum[third_bin - 2 : third_bin + 3].max() > spectrum[self._bin] / 30
        )

    @cached_property
    def level_db(self) -> Array:
        """The level at the pitch."""
        if self.is_square_wave:
            return power_to_db(self.power[:, to_bins(ODD_HARMONICS * self.pitch_hz)]).mean(axis=1)
        power, centre = self.power, self._bin
        return power_to_db(power[:, centre - 1] + power[:, centre] + power[:, centre + 1])

    @cached_property
    def splatter_db(self) -> Array:
        """The level beside the tone, which peaks when it is switched on or off."""
        if self.is_square_wave:
            bins = (to_bins(ODD_HARMONICS * self.pitch_hz)[:, None] + [-5, -3, 3, 5]).ravel()
        else:
            bins = self._bin + _SPLATTER_BINS
        return power_to_db(self.power.T[bins]).mean(axis=0)

    @cached_property
    def swept_db(self) -> Array:
        """The level of a horn tone whose pitch moves."""
        return power_to_db(self.power[:, self.band] @ _BAND_WEIGHTS)

    @cached_property
    def unclipped_db(self) -> Array:
        """The level over the noise floor, which clipping attenuates as much as the tone."""
        return self.level_db - power_to_db(self.power[:, 16:256:3]).mean(axis=1)

    @cached_property
    def envelopes_db(self) -> Array:
        """(envelopes, frames). Each survives another interference; the most reliable is first."""
        if self.is_square_wave:
            bins = to_bins(ODD_HARMONICS * self.pitch_hz)
            flanks = self.power[:, bins - FLANK_BINS] + self.power[:, bins + FLANK_BINS]
            return np.array([self.level_db, self.level_db - power_to_db(flanks).mean(axis=1)])
        if not self.has_fixed_pitch:
            return np.array([self.swept_db, self.level_db])
        # A bin on one side attenuates a second alarm whose pitch is slightly to the other.
        sides_db = power_to_db(self.power.T[self._bin + _SIDE_BINS])
        return np.concatenate([self.level_db[None], sides_db])

    def measure_pitch(self, spectrum: Array) -> Pitch:
        if self.is_square_wave:
            return Pitch(self.pitch_hz, 0.0)
        weights = spectrum[self.band] + POWER_FLOOR
        weights /= weights.sum()
        frequencies_hz = np.arange(self.band.start, self.band.stop) * BIN_HZ
        centre_hz = float(frequencies_hz @ weights)
        return Pitch(centre_hz, float(np.sqrt(np.square(frequencies_hz - centre_hz) @ weights)))

    @cached_property
    def has_fixed_pitch(self) -> bool:
        weights = np.square(self._mean_spectrum)  # suppresses broadband interference
        return bool(weights[self._bin - 2 : self._bin + 3].sum() >= 0.9 * weights[self.band].sum())

    def measure_common_spectrum(self, beep_rows: Array) -> Array:
        """The power in the (beeps, frames) of `beep_rows` that is least affected by other sound."""
        beeps = self.power[beep_rows]
        if self.is_square_wave:  # the geometric mean keeps the flanks of each harmonic smooth
            return np.exp(np.log(beeps + POWER_FLOOR).mean(axis=(0, 1)))
        spectrum = beeps.mean(axis=1).min(axis=0)  # interference only adds power
        # What sounded before the first beep is no partial of the horn.
        background = self.power[beep_rows[0, 0] - 12 : beep_rows[0, 0] - 4].mean(axis=0)
        background[self.band] = 0  # it may be a second alarm
        return np.maximum(spectrum - background, spectrum / 4)

    def has_alarm_timbre(self, spectrum: Array) -> bool:
        """`spectrum` is the power that all the beeps have in common."""
        spectrum = spectrum + POWER_FLOOR
        return self._is_square_wave(spectrum) if self.is_square_wave else self._is_horn(spectrum)

    def _is_square_wave(self, spectrum: Array) -> bool:
        odd_bins = to_bins(ODD_HARMONICS * self.pitch_hz)
        if spectrum[odd_bins].sum() < MIN_SQUARE_FRACTION * spectrum[RUMBLE_BINS:].sum():
            return False
        # Two partials of a bell can fall on odd harmonics of a fundamental that is not there.
        if spectrum[odd_bins[0]] < spectrum[odd_bins].max() / 300:
            return False
        odd_db = _measure_prominence(spectrum, odd_bins)
        even_db = _measure_prominence(spectrum, to_bins(EVEN_HARMONICS * self.pitch_hz))
        # Voices and most instruments have even harmonics too.
        return bool(np.median(odd_db) >= 9 and even_db.mean() <= 0.5 * odd_db.mean())

    def _is_horn(self, spectrum: Array) -> bool:
        """A piezo horn oscillates at its resonance, so there is no partial below its tone."""
        tone_power = spectrum[self.band].sum()
        if tone_power < _MIN_HORN_FRACTION * spectrum[_RIVAL_BINS].sum():
            return False
        pitch_hz = self.measure_pitch(spectrum).centre_hz
        if not MIN_HORN_HZ <= pitch_hz <= MAX_HORN_HZ:
            return False
        if self.is_clipped:  # its aliases fall at arbitrary frequencies
            return True
        bins = to_bins(pitch_hz * np.array([1 / 2, 1 / 3, 2 / 3, 3 / 4]))
        is_partial = (_measure_prominence(spectrum, bins) > 10) & (
            spectrum[bins] > tone_power / 150
        )
        return not is_partial.any()


def _measure_prominence(spectrum: Array, bins: Array) -> Array:
    flanks = (spectrum[bins - FLANK_BINS] + spectrum[bins + FLANK_BINS]) / 2
    return 10 * np.log10(spectrum[bins] / flanks)
