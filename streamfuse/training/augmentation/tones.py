"""Synthesised telephones, melodies and electrical clicks."""

import numpy as np
from numpy.random import Generator
from scipy import signal

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.training.augmentation.signals import (
    apply_formants,
    build_envelope,
    draw_drift,
    sum_modes,
)
from streamfuse.training.augmentation.synthesis import (
    build_time_axis,
    draw_harmonics,
    draw_log_uniform,
    mix_at_onsets,
    synthesise_tone,
)


def synthesise_telephone(rng: Generator) -> Array:
    """A landline's two gongs or its electronic trill, in a single or a double ring cadence."""
    ring_s = 0.4 if rng.random() < 0.35 else rng.uniform(0.9, 2)
    if rng.random() < 0.5:
        decay_s, strike_hz = draw_log_uniform(rng, 0.2, 0.8), rng.uniform(32, 52)
        partials_hz = draw_log_uniform(rng, 800, 1800) * np.cumprod(
            np.r_[1, rng.uniform(1.3, 2.3, 4)]
        )
        gongs = [
            sum_modes(
                partials_hz * ratio, decay_s * rng.uniform(0.3, 1, 5), rng.lognormal(0, 0.7, 5), 1.5
            )
            for ratio in (1, rng.uniform(1.1, 1.3))
        ]
        for gong in gongs:
            gong[:200] += (
                draw_log_uniform(rng, 0.5, 4) * rng.normal(size=200) * np.exp(-np.arange(200) / 50)
            )
        strikes_s = np.arange(0, ring_s, 1 / strike_hz)
        ring = mix_at_onsets(
            [
                (at_s + rng.normal(0, 0.001), gongs[index % 2] * rng.lognormal(0, 0.25))
                for index, at_s in enumerate(strikes_s)
            ]
        )
    else:
        switch = (
            signal.square(2 * np.pi * draw_log_uniform(rng, 9, 24) * build_time_axis(ring_s)) > 0
        )
        pitch_hz = draw_log_uniform(rng, 600, 1900) * np.where(switch, 1, rng.uniform(1.12, 1.35))
        ring = apply_formants(
            rng,
            synthesise_tone(pitch_hz, draw_harmonics(rng)),
            [draw_log_uniform(rng, 1000, 3500)],
            1,
        )
    period_s = 3 if ring_s == 0.4 else ring_s + rng.uniform(1.5, 3)
    offsets_s = (0, 0.6) if ring_s == 0.4 else (0,)
    return mix_at_onsets(
        [(index * period_s + at_s, ring) for index in (0, 1) for at_s in offsets_s]
    )


def synthesise_melody(rng: Generator) -> Array:
    """One to three instruments in one key. Held notes otherwise occur only in alarms and cries."""
    key_hz, beat_s, notes = draw_log_uniform(rng, 110, 440), draw_log_uniform(rng, 0.14, 0.5), []
    scale = np.array([0, 2, 4, 5, 7, 9, 11] if rng.random() < 0.6 else [0, 2, 3, 5, 7, 8, 10])
    for octave in rng.permutation([0, 1, -1, 1])[: rng.integers(1, 4)]:
        harmonics, degree, at_s = draw_harmonics(rng), rng.integers(7), 0.0
        decay_s = draw_log_uniform(rng, 0.1, 1) if rng.random() < 0.45 else np.inf
        attack, vibrato = draw_log_uniform(rng, 0.01, 0.3), rng.choice([0, 0.004, 0.012])
        level, breath = rng.lognormal(0, 0.5), draw_log_uniform(rng, 0.001, 0.05)
        while at_s < 6:
            duration_s = beat_s * rng.choice([1, 1, 2, 2, 3, 4, 6])
            degree = np.clip(degree + rng.integers(-3, 4), -3, 11)
            times = build_time_axis(duration_s * 1.15)
            pitch_hz = key_hz * 2 ** (octave + degree // 7 + scale[degree % 7] / 12)
            note = synthesise_tone(
                pitch_hz * (1 + vibrato * np.sin(2 * np.pi * 5.5 * times)), harmonics
            )
            note = note + breath * rng.normal(size=len(times))
            envelope = build_envelope(len(times), 0.01 if decay_s < np.inf else attack, 0.2)
            envelope *= np.exp(-times / decay_s) * draw_drift(rng, len(times), 6, 0.1)
            notes.append((at_s, note * envelope * level * rng.lognormal(0, 0.2)))
            at_s += duration_s
    return mix_at_onsets(notes)


def synthesise_clicks(rng: Generator) -> Array:
    """The single-sample clicks of a bad contact, which are not claps."""
    samples, click_count = np.zeros(5 * RATE_HZ), rng.integers(3, 30)
    levels = rng.lognormal(0, rng.choice([0, 0.75]), click_count)
    samples[rng.integers(len(samples), size=click_count)] = levels
    return mix_at_onsets([(0, samples)])
