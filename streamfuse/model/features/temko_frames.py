"""The measures of one frame in Temko, Macho and Nadeu's ten feature types (their section 3)."""

from functools import cache

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features.base import Frames, SlidingWindows, Stage, StageSetup
from streamfuse.model.mel_scale import build_mel_filters

FRAME_S, HOP_S = 0.016, 0.008
_SUB_BANDS, _BANDS_PER_SUB_BAND = 4, 5
_ROLL_OFF = 0.95
_BATCH_FRAMES = 192  # keeps the spectra in the processor's cache
_EPSILON = np.float32(1e-30)

# A cepstrum needs about three periods, and those of 70 Hz fill three frames.
_PITCH_FRAMES = 3
_PITCH_HZ = (70, 500)
_MAX_HARMONIC_HZ = 4000
_QUEFRENCY_RATE_HZ = 16_000
_CEPSTRUM_FLOOR = np.float32(1e-3)  # of the strongest harmonic; a pure tone has no ripple above it
_VOICED_RIPPLE = 0.25  # nepers; white noise stays below it

_SHIFTS = (
    np.arange(_BANDS_PER_SUB_BAND) - np.arange(_BANDS_PER_SUB_BAND)[:, None]
) % _BANDS_PER_SUB_BAND


@cache
def _build_hamming_window(size: int) -> Array:
    return np.hamming(size).astype(np.float32)


def compute_amplitudes(frames: Array, bins: int | None = None) -> Array:
    """The first `bins` DFT amplitudes of Hamming-windowed frames, divided by their length."""
    return np.abs(
        np.fft.rfft(frames * _build_hamming_window(frames.shape[-1]), norm="forward")[..., :bins]
    )


def compute_log_energies(power: Array, rate_hz: int, bands: int) -> Array:
    """Log mel energies of 16-bit samples, floored at 1 so that their fractions of a sum are
    positive.
    """
    size = round(FRAME_S * rate_hz)
    energies = power @ build_mel_filters(rate_hz, size, bands, 0.0, rate_hz / 2)
    return np.log(energies * np.float32((32768 * size) ** 2) + np.float32(np.e))


@cache
def _build_cepstrum_basis(rate_hz: int, size: int) -> tuple[Array, Array]:
    """(bins, pitches) cosines that turn a log spectrum into its cepstrum, and each one's pitch."""
    bins_hz = np.fft.rfftfreq(size, 1 / rate_hz)
    bins_hz = bins_hz[bins_hz <= _MAX_HARMONIC_HZ]
    max_period, min_period = (_QUEFRENCY_RATE_HZ // pitch_hz for pitch_hz in _PITCH_HZ)
    pitches_hz = _QUEFRENCY_RATE_HZ / np.arange(min_period, max_period + 1)
    # Low harmonics count most: noise and a gliding pitch blur the high ones.
    taper = np.cos(np.pi / 2 * bins_hz / _MAX_HARMONIC_HZ)[:, None]
    cosines = np.cos(2 * np.pi * bins_hz[:, None] / pitches_hz)
    cosines -= (taper * cosines).sum(0) / taper.sum()  # invariant to the level
    cosines *= (pitches_hz / 200) ** 0.1  # prefers one period to two
    return (taper * cosines / taper.sum()).astype(np.float32), pitches_hz.astype(np.float32)


def _estimate_pitch_hz(windows: Array, rate_hz: int) -> Array:
    basis, pitches_hz = _build_cepstrum_basis(rate_hz, windows.shape[-1])
    spectrum = compute_amplitudes(windows, len(basis))
    spectrum += spectrum.max(-1, keepdims=True) * _CEPSTRUM_FLOOR + _EPSILON
    cepstrum = np.log(spectrum, out=spectrum) @ basis
    peak_index = cepstrum.argmax(-1)[..., None]
    return pitches_hz[peak_index] * (np.take_along_axis(cepstrum, peak_index, -1) > _VOICED_RIPPLE)


def _compute_spectral_shape(amplitude: Array, power: Array, bins_hz: Array) -> list[Array]:
    """Centroid, roll-off and bandwidth."""
    cumulative = amplitude.cumsum(-1)
    total = cumulative[..., -1:]
    centroid = amplitude @ bins_hz[:, None] / (total + _EPSILON)
    roll_off = bins_hz[(cumulative >= _ROLL_OFF * total).argmax(-1)][..., None]
    spread = np.vecdot(np.square(bins_hz - centroid), power) / (power.sum(-1) + _EPSILON)
    return [centroid, roll_off, np.sqrt(spread)[..., None]]


def _compute_correlations(bands: Array) -> Array:
    """(microphones, sub-bands, delays, frames - 1): each frame against the one before it.

    `bands` has frames last, as NumPy is slow along an axis of five.
    """
    centred = bands - bands.mean(2, keepdims=True)
    centred /= np.sqrt(np.square(centred).sum(2, keepdims=True) + np.float32(1e-8))
    return np.einsum("mjkt,mjdkt->mjdt", centred[..., 1:], centred[:, :, _SHIFTS, :-1])


def open_measures(setup: StageSetup) -> Stage:
    """The 22 measures in the paper's order, then the four of its variant of type 6."""
    rate_hz = setup.rate_hz
    size = round(FRAME_S * rate_hz)
    lead_samples = (_PITCH_FRAMES - 1) * size
    windows = SlidingWindows(_PITCH_FRAMES * size, round(HOP_S * rate_hz))
    bins_hz = np.fft.rfftfreq(size, 1 / rate_hz).astype(np.float32)
    started = False
    previous: Array | None = None
    pending_pitch: Array | None = None  # of the last frame, if the next one shares it

    def process_chunk(audio: Frames) -> Frames:
        nonlocal started
        samples = np.asarray(audio.values, np.float32)
        if not started:  # the pitch window ends with its frame, so the first one begins in silence
            samples, started = (
                np.hstack([np.zeros((len(samples), lead_samples), np.float32), samples]),
                True,
            )
        pitch_windows = windows(samples)
        if not pitch_windows.shape[1]:
            return Frames(np.empty((len(samples), 0, 26), np.float32))
        starts = range(0, pitch_windows.shape[1], _BATCH_FRAMES)
        return Frames(
            np.hstack(
                [
                    compute_measures(pitch_windows[:, start : start + _BATCH_FRAMES])
                    for start in starts
                ]
            )
        )

    def compute_measures(pitch_windows: Array) -> Array:
        nonlocal previous, pending_pitch
        frames = pitch_windows[..., lead_samples:]
        amplitude = compute_amplitudes(frames)
        power = np.square(amplitude)

        energies = compute_log_energies(power, rate_hz, _SUB_BANDS * _BANDS_PER_SUB_BAND).swapaxes(
            1, 2
        )
        before = energies[..., :1] if previous is None else previous
        energies = np.ascontiguousarray(np.concatenate([before, energies], axis=2))
        previous = energies[..., -1:].copy()
        bands = energies.reshape(len(pitch_windows), _SUB_BANDS, _BANDS_PER_SUB_BAND, -1)
        sums, correlations = bands.sum(2), _compute_correlations(bands)
        by_sub_band = [
            sums[..., 1:],
            100 * sums[..., 1:] / sums[..., 1:].sum(1, keepdims=True),
            np.abs(correlations).max(2),
            np.diff(sums),
        ]
        # Windows this long overlap by two thirds even so: two frames share each pitch.
        frame_count = pitch_windows.shape[1]
        pitch = _estimate_pitch_hz(
            pitch_windows[:, int(pending_pitch is not None) :: 2], rate_hz
        ).repeat(2, axis=1)
        if pending_pitch is not None:
            pitch = np.hstack([pending_pitch, pitch])
        pending_pitch = pitch[:, frame_count:] if pitch.shape[1] > frame_count else None
        measures = [
            (frames * pitch_windows[..., lead_samples - 1 : -1] < 0).sum(-1, np.int16)[..., None],
            np.vecdot(frames, frames)[..., None],
            pitch[:, :frame_count],
            *(values.swapaxes(1, 2) for values in by_sub_band),
            *_compute_spectral_shape(amplitude, power, bins_hz),
            correlations[:, :, 0].swapaxes(1, 2),
        ]
        return np.concatenate(measures, axis=2, dtype=np.float32)

    return process_chunk
