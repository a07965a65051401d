"""Sounds that are simple enough to make from scratch, in more variety than any corpus has."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy import signal

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.names import UNKNOWN
from streamfuse.training.augmentation.variations import apply_fades


def build_time_axis(duration_s: float) -> Array:
    return np.arange(max(16, int(duration_s * RATE_HZ))) / RATE_HZ


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Uniform on a logarithmic scale."""
    return float(low * (high / low) ** rng.random())


def draw_harmonics(rng: Generator) -> Array:
    """The amplitudes of a buzzer's harmonics: nearly a sine, a square wave or a saw."""
    numbers = np.arange(1, 13)
    amplitudes = numbers ** -rng.uniform(0.5, 4) * rng.lognormal(0, 0.6, len(numbers))
    amplitudes[1::2] *= rng.choice([0.05, 1])
    return amplitudes


def synthesise_tone(pitch_hz: Array, harmonics: Array) -> Array:
    phase = np.cumsum(pitch_hz) * (2 * np.pi / RATE_HZ)
    wave = np.zeros(len(phase))
    for number, amplitude in enumerate(harmonics, 1):
        if number * pitch_hz.min() < 7800:
            wave += amplitude * np.sin(number * phase) * (number * pitch_hz < 7800)
    return wave


def mix_at_onsets(sounds: list[tuple[float, Array]]) -> Array:
    starts = [int(max(0, start_s) * RATE_HZ) for start_s, _ in sounds]
    mix = np.zeros(
        max(start + len(sound) for start, (_, sound) in zip(starts, sounds, strict=True))
    )
    for start, (_, sound) in zip(starts, sounds, strict=True):
        mix[start : start + len(sound)] += sound
    return (0.5 * mix / np.abs(mix).max()).astype(np.float32)


def synthesise_beeps(rng: Generator) -> Array:
    """Alarm clocks, timers and smoke alarms: a pitch or two, switched on and off."""
    pitch_hz = rng.uniform(2700, 3600) if rng.random() < 0.3 else draw_log_uniform(rng, 450, 4200)
    second_pitch_ratio = rng.choice([1, 1, 1, rng.uniform(0.7, 1.35)])
    on_s = draw_log_uniform(rng, 0.04, 0.7) if rng.random() < 0.85 else rng.uniform(1, 4.5)
    off_s = min(0.55, on_s * draw_log_uniform(rng, 0.3, 1.6))
    group, pause_s, harmonics = (
        rng.integers(2, 6),
        rng.choice([0, rng.uniform(0.15, 0.5)]),
        draw_harmonics(rng),
    )
    times = build_time_axis(on_s)
    modulation = 1 + rng.choice([0, 0, 0.08]) * signal.sawtooth(
        2 * np.pi * rng.uniform(5, 35) * times
    )
    edges = np.minimum(1, np.minimum(times, times[::-1]) / draw_log_uniform(rng, 0.001, 0.01))
    notes = [
        synthesise_tone(pitch_hz * ratio * modulation, harmonics) * edges
        for ratio in (1, second_pitch_ratio)
    ]
    starts = [n * (on_s + off_s) + n // group * pause_s for n in range(80)]
    return mix_at_onsets(
        [(onset_s, notes[n % 2]) for n, onset_s in enumerate(starts) if onset_s < 4.2]
    )


def synthesise_siren(rng: Generator) -> Array:
    """Burglar and fire alarms: a sweep, a warble or two alternating tones."""
    cycle = 2 * np.pi * draw_log_uniform(rng, 0.7, 18) * build_time_axis(4)
    shape = signal.square(cycle) if rng.random() < 0.35 else signal.sawtooth(cycle, rng.random())
    pitch_hz = draw_log_uniform(rng, 700, 3300) * (1 + rng.uniform(0.05, 0.3) * shape)
    return mix_at_onsets([(0, apply_fades(synthesise_tone(pitch_hz, draw_harmonics(rng))))])


def synthesise_ringtone(rng: Generator) -> Array:
    """A phone's alarm: a short tune of struck or held notes, repeated."""
    base_hz, step_s = draw_log_uniform(rng, 400, 1700), draw_log_uniform(rng, 0.08, 0.35)
    tune = rng.choice([0, 2, 4, 5, 7, 9, 12, 16], rng.integers(2, 9))
    struck = rng.random() < 0.7
    times = build_time_axis(3 * step_s if struck else step_s * rng.uniform(0.6, 1))
    envelope = np.minimum(1, times / 0.003) * np.exp(
        -struck * times / draw_log_uniform(rng, 0.04, 0.4)
    )
    harmonics, pause_s = draw_harmonics(rng), rng.choice([0, rng.uniform(0.1, 0.5)])
    pitches_hz = [np.full(len(times), base_hz * 2 ** (note / 12)) for note in tune]
    notes = [
        apply_fades(synthesise_tone(pitch_hz, harmonics) * envelope) for pitch_hz in pitches_hz
    ]
    starts = [n * step_s + n // len(tune) * pause_s for n in range(60)]
    return mix_at_onsets(
        [(onset_s, notes[n % len(tune)]) for n, onset_s in enumerate(starts) if onset_s < 4]
    )


def _apply_resonance(excitation: Array, centre_hz: float, quality: float) -> Array:
    quality = max(quality, centre_hz / 6000)  # any wider, and the filter is unstable
    return signal.lfilter(*signal.iirpeak(min(centre_hz, 7000), quality, RATE_HZ), excitation)


def synthesise_claps(rng: Generator) -> Array:
    """One to three people clapping: a burst of noise through the cavity between the hands."""
    sounds = []
    times, duration_s = build_time_axis(0.12), rng.uniform(1.2, 4.5)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        cavity_hz, quality = draw_log_uniform(rng, 700, 2600), rng.uniform(1.5, 6)
        decay_s, period_s = draw_log_uniform(rng, 0.002, 0.009), draw_log_uniform(rng, 0.17, 0.6)
        slap = draw_log_uniform(rng, 0.08, 0.6)
        for onset_s in np.arange(rng.uniform(0, period_s), duration_s, period_s):
            burst = rng.normal(size=len(times)) * (
                np.exp(-times / decay_s) + 0.02 * np.exp(-times / 0.03)
            )
            ring = _apply_resonance(burst, cavity_hz * rng.lognormal(0, 0.08), quality)
            clap = ring + slap * _apply_resonance(burst, 3000, 0.6)
            sounds.append((onset_s + rng.normal(0, 0.04 * period_s), clap * rng.lognormal(0, 0.25)))
    return mix_at_onsets(sounds)


def synthesise_knocks(rng: Generator) -> Array:
    """Knuckles on a door or a table: a few quick blows on the same damped modes."""
    times = build_time_axis(0.3)
    modes_hz = draw_log_uniform(rng, 70, 260) * np.cumprod(np.r_[1, rng.uniform(1.08, 1.4, 17)])
    modes_hz = modes_hz[modes_hz < 6000, None]
    decays_s = draw_log_uniform(rng, 0.012, 0.05) * (modes_hz / 200) ** -rng.uniform(0.3, 0.7)
    modes = np.sin(2 * np.pi * modes_hz * times) * np.exp(-times / decays_s)
    amplitudes = rng.lognormal(0, 0.6, len(modes)) / np.hypot(
        1, (modes_hz[:, 0] / draw_log_uniform(rng, 350, 1600)) ** 1.5
    )
    period_s = draw_log_uniform(rng, 0.13, 0.33)
    sounds = []
    for number in range(rng.integers(2, 7)):
        contact = 0.1 * amplitudes.max() * rng.normal(size=len(times)) * np.exp(-times / 0.002)
        impact = (amplitudes * rng.lognormal(0, 0.2, len(modes))) @ modes + contact
        sounds.append((period_s * (number + rng.normal(0, 0.04)), impact * rng.lognormal(0, 0.15)))
    return mix_at_onsets(sounds)


def synthesise_thud(rng: Generator) -> Array:
    """A door or a drawer shutting: perhaps a slide, one heavy blow, and a rattle."""
    times = build_time_axis(0.9)
    noise = rng.normal(size=(3, len(times)))
    body = _apply_resonance(noise[0], draw_log_uniform(rng, 60, 300), rng.uniform(0.7, 4))
    impact = body / body.std() * np.exp(-times / draw_log_uniform(rng, 0.03, 0.2))
    latch = _apply_resonance(noise[1], draw_log_uniform(rng, 800, 4000), rng.uniform(0.5, 3))
    latch *= draw_log_uniform(rng, 0.1, 2) * np.exp(-times / draw_log_uniform(rng, 0.008, 0.08))
    slide_s = rng.choice([0, rng.uniform(0.2, 0.9)])
    slide = _apply_resonance(noise[2], draw_log_uniform(rng, 150, 1500), rng.uniform(0.5, 3))
    slide *= (
        draw_log_uniform(rng, 0.2, 3)
        * _draw_modulation(rng, len(times))
        * (times < slide_s)
        * times
    )
    rattles = [(slide_s + rng.uniform(-0.08, 0.12), latch * rng.random()) for _ in range(2)]
    return mix_at_onsets([(0, slide), (slide_s, impact + latch), *rattles])


def _draw_modulation(rng: Generator, length: int) -> Array:
    knots = rng.lognormal(0, rng.uniform(0.3, 1), 2 + int(length / RATE_HZ * rng.uniform(4, 30)))
    return np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots)


def synthesise_rustle(rng: Generator) -> Array:
    """Paper, cloth or a bag: swelling noise with crackles in it."""
    length = len(build_time_axis(draw_log_uniform(rng, 0.4, 2.5)))
    crackles = (rng.random(length) < draw_log_uniform(rng, 20, 800) / RATE_HZ) * draw_log_uniform(
        rng, 2, 30
    )
    noise = rng.normal(size=length) * (1 + crackles) * _draw_modulation(rng, length)
    noise *= np.hanning(length) ** rng.uniform(0.3, 1.5)
    return mix_at_onsets(
        [(0, _apply_resonance(noise, draw_log_uniform(rng, 700, 5000), rng.uniform(0.3, 1)))]
    )


def synthesise_jingle(rng: Generator) -> Array:
    """Keys, coins or cutlery: a few pieces of metal that land and strike each other."""
    times = build_time_axis(0.25)
    pieces = [
        np.sin(2 * np.pi * rng.uniform(2000, 7800, (rng.integers(2, 7), 1)) * times).sum(axis=0)
        * np.exp(-times / draw_log_uniform(rng, 0.005, 0.04))
        for _ in range(rng.integers(2, 7))
    ]
    landing = _apply_resonance(rng.normal(size=len(times)), draw_log_uniform(rng, 100, 900), 1.5)
    sounds = [(0.0, landing * np.exp(-times / 0.025) * draw_log_uniform(rng, 0.5, 15))]
    duration_s = draw_log_uniform(rng, 0.08, 0.9)
    for onset_s in rng.uniform(0, duration_s, rng.integers(4, 30)):
        click = rng.normal(size=len(times)) * np.exp(-times / 0.002) * rng.uniform(0.5, 3)
        level = rng.lognormal(0, 0.6) * np.exp(-2 * onset_s / duration_s)
        sounds.append((onset_s, (pieces[rng.integers(len(pieces))] + click) * level))
    return mix_at_onsets(sounds)


SYNTHESISERS: dict[str, list[Callable[[Generator], Array]]] = {
    "alarm": [
        synthesise_beeps,
        synthesise_beeps,
        synthesise_ringtone,
        synthesise_ringtone,
        synthesise_siren,
    ],
    "clapping": [synthesise_claps],
    "knock": [synthesise_knocks],
    UNKNOWN: [synthesise_thud, synthesise_rustle, synthesise_jingle],
}
