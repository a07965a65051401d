"""Simulated rooms and microphones, cheap enough to draw a new one for every example."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import fft

from streamfuse.conventions import RATE_HZ, Array

_LEAD_SAMPLES = 35_000  # background before the sound: a little more than the segmenter's warm-up
_TAIL_SAMPLES = 6_000
_GRID_HZ = np.r_[0, np.geomspace(40, RATE_HZ / 2, 47)]
_RIPPLE_OCTAVES = np.log2((np.geomspace(750, 8700, 12) - 700) / 1000)  # evenly spaced in mel


def _draw_gains(rng: np.random.Generator, tilt_db: float, ripple_db: float) -> Array:
    """A smooth random frequency response on `_GRID_HZ`; `tilt_db` is for each octave."""
    octaves = np.log2(np.maximum(_GRID_HZ, 40) / 1000)
    ripple = np.interp(octaves, np.linspace(-4.7, 3, 10), rng.normal(0, ripple_db, 10))
    return 10 ** ((tilt_db * octaves + ripple) / 20)


def _interpolate_gains(gains: Array, size: int) -> Array:
    return np.interp(fft.rfftfreq(size, 1 / RATE_HZ), _GRID_HZ, gains).astype(np.float32)


def _apply_gains(samples: Array, gains: Array) -> Array:
    return fft.irfft(fft.rfft(samples) * _interpolate_gains(gains, len(samples)), len(samples))


def draw_microphone_response(
    rng: np.random.Generator,
    frequencies_hz: Array,
    *,
    max_ripple_db: float = 4.5,
    low_pass_probability: float = 0.3,
) -> Array:
    """Power gains of a random microphone and codec: tilt, ripple and perhaps band limits."""
    frequencies_hz = np.maximum(frequencies_hz, 40)
    octaves = np.log2(frequencies_hz / 1000)
    ripple_db = rng.normal(0, rng.uniform(0, max_ripple_db), len(_RIPPLE_OCTAVES))
    gains_db = rng.normal(0, 1.4) * octaves + np.interp(octaves, _RIPPLE_OCTAVES, ripple_db)
    gains = 10 ** (gains_db / 10)
    if rng.random() < 0.35:
        gains /= 1 + (rng.uniform(80, 450) / frequencies_hz) ** 4
    if rng.random() < low_pass_probability:
        # Half of the cut-offs are those of 8 kHz audio.
        cutoff_hz = rng.uniform(3400, 4000) if rng.random() < 0.5 else rng.uniform(3000, 7500)
        gains /= 1 + np.minimum((frequencies_hz / cutoff_hz) ** rng.uniform(12, 90), 1e7)
    return gains.astype(np.float32)


def draw_impulse_response(rng: np.random.Generator, decay_s: float, direct_db: float) -> Array:
    """A direct path, then reflections that grow denser and lose treble. `decay_s` is for 60 dB."""
    times = np.arange(8192, dtype=np.float32) / RATE_HZ
    density = np.minimum(1, (times / rng.uniform(0.02, 0.08)) ** 2 + 0.01)
    echoes = rng.standard_normal(len(times), np.float32) * (rng.random(len(times)) < density)
    echoes /= np.sqrt(density)
    low_passed = _apply_gains(echoes, 1 / np.hypot(1, _GRID_HZ / 2000))
    decay = np.exp(-6.9 * times / np.float32(decay_s))
    response = low_passed * decay + (echoes - low_passed) * decay ** np.float32(rng.uniform(1, 1.8))
    response[:24] = 0
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response)
    response[0] = 1
    return response


@cache
def _synthesise_noises() -> list[Array]:
    """Fans, hiss and rumble, some with a hum."""
    rng = np.random.default_rng(0)
    noises = []
    for _ in range(48):
        noise = _apply_gains(
            rng.standard_normal(2**17, np.float32), _draw_gains(rng, rng.uniform(-7, 0), 3)
        )
        noise /= noise.std()
        if rng.random() < 0.3:
            phase = np.arange(len(noise)) * (2 * np.pi * rng.uniform(45, 300) / RATE_HZ)
            noise += rng.uniform(0.1, 1) * np.tanh(rng.uniform(0.5, 4) * np.sin(phase))
        noises.append(noise)
    return noises


def draw_background(rng: np.random.Generator, noises: Sequence[Array], length: int) -> Array:
    """Noise of unit level, from `noises` two times in three if there are any."""
    choices = noises if noises and rng.random() < 2 / 3 else _synthesise_noises()
    noise = choices[int(rng.integers(len(choices)))]
    # Mirrored at its ends, so that the loop has no discontinuity.
    excerpt = noise[rng.integers(len(noise)) :][:length]
    if len(excerpt) < length:
        loop = np.r_[noise[::-1][:length], noise[:length]]
        excerpt = np.r_[excerpt, np.resize(loop, length - len(excerpt))]
    return excerpt / (excerpt.std() + np.float32(1e-12))


def _apply_automatic_gain(samples: Array, rng: np.random.Generator) -> Array:
    hop = RATE_HZ // 100
    levels = samples[: len(samples) // hop * hop].reshape(-1, hop).std(axis=1)
    # Instant attack and slow release.
    recovery = np.arange(len(levels)) * rng.uniform(0.005, 0.08)
    envelope = np.maximum.accumulate(np.log(levels + 1e-9) + recovery) - recovery
    excess = np.maximum(0, envelope - envelope.max() + rng.uniform(1, 3))
    gains = np.exp(-rng.uniform(0.4, 0.9) * excess)
    return samples * np.interp(np.arange(len(samples)) / hop, np.arange(len(gains)), gains)


def _simulate_codec(samples: Array, rng: np.random.Generator) -> Array:
    """Coarse transform coefficients, as a low bit rate leaves them: weak ones become zero."""
    blocks = fft.dct(samples[: len(samples) // 320 * 320].reshape(-1, 320)).reshape(-1, 4, 80)
    steps = blocks.std(axis=2, keepdims=True) * rng.uniform(0.1, 0.7) + 1e-12
    return fft.idct((np.round(blocks / steps) * steps).reshape(-1, 320)).ravel()


def simulate_recording(sound: Array, rng: np.random.Generator, noises: Sequence[Array]) -> Array:
    """A simulated microphone signal: background noise, then `sound` in a room."""
    direct_db = rng.uniform(8, 25) if rng.random() < 0.3 else rng.uniform(-12, 6)
    response = draw_impulse_response(rng, rng.uniform(0.15, 0.75), direct_db)
    response = _apply_gains(
        np.roll(response, 128), np.sqrt(draw_microphone_response(rng, _GRID_HZ))
    )
    size = fft.next_fast_len(len(sound) + len(response), real=True)
    reverberant = fft.irfft(fft.rfft(sound, size) * fft.rfft(response, size), size)[
        : len(sound) + _TAIL_SAMPLES
    ]
    snr_db = rng.uniform(2, 32) if rng.random() < 0.75 else rng.uniform(30, 55)
    level = reverberant[: len(sound) + 256].std() + np.float32(1e-12)
    stream = draw_background(rng, noises, _LEAD_SAMPLES + len(reverberant)) * np.float32(
        10 ** (-snr_db / 20)
    )
    stream[_LEAD_SAMPLES:] += reverberant / level
    if rng.random() < 0.2:
        stream = _apply_automatic_gain(stream, rng)
    if rng.random() < 0.1:
        limit = np.abs(stream).max() * rng.uniform(0.15, 0.7)
        stream = np.clip(stream, -limit, limit)
    if rng.random() < 0.1:
        stream = _simulate_codec(stream, rng)
    return (stream / np.abs(stream).max() / 2).astype(np.float32)
