"""Synthesised voices. Singing comes from the same model, so that the model itself is no cue."""

import numpy as np
from numpy.random import Generator

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.training.augmentation.signals import (
    apply_formants,
    build_envelope,
    draw_drift,
    generate_pulses,
    interpolate_knots,
)
from streamfuse.training.augmentation.synthesis import draw_log_uniform, mix_at_onsets

_VOWELS_HZ = np.array([[750, 1250, 2600, 3600], [500, 1850, 2600, 3600], [320, 2200, 2900, 3700],
                       [500, 900, 2500, 3400], [350, 850, 2400, 3400]])  # fmt: skip


def _synthesise_voice(
    rng: Generator, pitch_hz: Array, vowels_hz: Array, breath: float, width: float
) -> Array:
    """Glides from one row of formants to the next."""
    length = len(pitch_hz)
    source = generate_pulses(pitch_hz) + breath * rng.normal(size=length)
    weights = np.eye(len(vowels_hz))
    return np.sum(
        [
            apply_formants(rng, source, formants, width) * interpolate_knots(length, weight)
            for formants, weight in zip(vowels_hz, weights, strict=True)
        ],
        axis=0,
    )


def synthesise_barks(rng: Generator) -> Array:
    pitch_hz, rough = draw_log_uniform(rng, 200, 950), draw_log_uniform(rng, 0.01, 0.12)
    formants = (
        np.array([560, 1150, 1900, 3000]) * (pitch_hz / 400) ** 0.5 * rng.lognormal(0, 0.13, 4)
    )
    length_s, gap_s, breath = (
        draw_log_uniform(rng, 0.11, 0.3),
        draw_log_uniform(rng, 0.08, 0.6),
        draw_log_uniform(rng, 0.1, 1.5),
    )
    sounds, at_s = [], 0.0
    for _ in range(rng.integers(1, 8)):
        length = int(length_s * rng.lognormal(0, 0.12) * RATE_HZ)
        arch = interpolate_knots(
            length, [rng.uniform(0.55, 0.85), 1, 1, 0.88, rng.uniform(0.5, 0.75)]
        )
        pitch = pitch_hz * rng.lognormal(0, 0.05) * arch * draw_drift(rng, length, 300, rough)
        bark = _synthesise_voice(
            rng, pitch, formants * [[0.75], [1.05], [0.95], [0.7]], breath, 0.2
        )
        sounds.append((at_s, bark * build_envelope(length, 0.13, 0.65) * rng.lognormal(0, 0.2)))
        at_s += length_s + gap_s * rng.lognormal(0, 0.4)
    return mix_at_onsets(sounds)


def synthesise_meows(rng: Generator) -> Array:
    pitch_hz, size = draw_log_uniform(rng, 380, 1100), rng.lognormal(0, 0.12, 4)
    mouth = np.array([[700, 2600, 4200, 6000], [1300, 2500, 4000, 5800], [1500, 2200, 3700, 5500],
                      [1150, 1700, 3400, 5200], [750, 1200, 3200, 5000]])  # fmt: skip
    sounds, at_s = [], 0.0
    for _ in range(rng.choice([1, 1, 2, 3])):
        length = int(draw_log_uniform(rng, 0.4, 1.4) * RATE_HZ)
        arch = np.polyval(np.polyfit([0, rng.uniform(0.3, 0.5), 1], [rng.uniform(0.7, 0.95), 1,
                          rng.uniform(0.6, 0.9)], 2), np.linspace(0, 1, length))  # fmt: skip
        pitch = (
            pitch_hz
            * arch
            * draw_drift(rng, length, 14, 0.012)
            * draw_drift(rng, length, 200, 0.006)
        )
        meow = _synthesise_voice(
            rng,
            pitch,
            mouth * size,
            draw_log_uniform(rng, 0.02, 0.25),
            draw_log_uniform(rng, 0.1, 0.3),
        )
        sounds.append(
            (at_s, meow * build_envelope(length, rng.uniform(0.1, 0.35), rng.uniform(0.3, 0.6)))
        )
        at_s += length / RATE_HZ + rng.uniform(0.25, 0.9)
    return mix_at_onsets(sounds)


def synthesise_laugh(rng: Generator) -> Array:
    pitch_hz, period_s = draw_log_uniform(rng, 130, 480), rng.uniform(0.15, 0.27)
    formants = _VOWELS_HZ[rng.choice([0, 0, 0, 1, 2, 3])] * rng.uniform(0.95, 1.25)
    fall, voiced, breath = (
        rng.uniform(0.94, 1),
        rng.uniform(0.35, 0.7),
        draw_log_uniform(rng, 0.08, 0.8),
    )
    sounds, at_s = [], 0.0
    for index in range(rng.integers(4, 14)):
        length = int(period_s * voiced * rng.lognormal(0, 0.15) * RATE_HZ)
        pitch = (
            pitch_hz
            * fall**index
            * interpolate_knots(length, rng.lognormal(0, 0.05, 3) * [1, 1.08, 0.85])
        )
        vowel = _synthesise_voice(
            rng, pitch * draw_drift(rng, length, 200, 0.015), formants[None], breath, 0.12
        )
        air = apply_formants(rng, rng.normal(size=length), formants, 0.2) * draw_log_uniform(
            rng, 0.04, 0.3
        )
        level = fall ** (2.5 * index) * rng.lognormal(0, 0.2)
        sounds.append((at_s, air * build_envelope(length, 0.6, 0.3) * level))
        sounds.append((at_s + period_s * 0.3, vowel * build_envelope(length, 0.2, 0.6) * level))
        at_s += period_s * 1.015**index * rng.lognormal(0, 0.06) + 0.35 * (rng.random() < 0.06)
    return mix_at_onsets(sounds)


def synthesise_snore(rng: Generator) -> Array:
    """The soft palate flaps on a breath, and chops the rush of air."""
    length = int(rng.uniform(0.8, 1.9) * RATE_HZ)
    flaps_hz = (
        draw_log_uniform(rng, 22, 140)
        * draw_drift(rng, length, 3, 0.08)
        * draw_drift(rng, length, 60, 0.03)
    )
    cycle = np.cumsum(flaps_hz) / RATE_HZ % 1
    formants = [
        draw_log_uniform(rng, 90, 350),
        draw_log_uniform(rng, 400, 1000),
        draw_log_uniform(rng, 1100, 2000),
        3200,
    ]
    buzz = apply_formants(
        rng, generate_pulses(flaps_hz, 5000) * draw_drift(rng, length, 50, 0.25), formants, 0.25
    )
    air = rng.normal(size=length) * (
        np.exp(-cycle * rng.uniform(2, 8)) + draw_log_uniform(rng, 0.02, 0.2)
    )
    nose = [
        draw_log_uniform(rng, 500, 1400),
        draw_log_uniform(rng, 1800, 3200),
        draw_log_uniform(rng, 3500, 6000),
    ]
    sound = buzz + apply_formants(
        rng, air, nose, draw_log_uniform(rng, 0.12, 0.5)
    ) * draw_log_uniform(rng, 0.05, 1.2)
    envelope = build_envelope(length, rng.uniform(0.15, 0.6), rng.uniform(0.1, 0.35))
    return mix_at_onsets([(0, sound * envelope * draw_drift(rng, length, 5, 0.2))])


def synthesise_singing(rng: Generator) -> Array:
    key_hz, beat_s, size = (
        draw_log_uniform(rng, 130, 520),
        rng.uniform(0.18, 0.45),
        rng.uniform(0.95, 1.25),
    )
    sounds, at_s, vibrato = [], 0.0, rng.choice([0.004, 0.015, 0.035])
    while at_s < 6:
        notes = np.repeat(rng.choice([0, 2, 4, 5, 7, 9, 12], 3), rng.integers(1, 9, 3) * 2)
        length = int(beat_s * rng.choice([1, 1, 2, 3, 5]) * RATE_HZ)
        notes = np.r_[notes[0] - rng.uniform(0, 2), notes[: 4 + length // 1000]]
        wobble = 1 + vibrato * np.sin(np.arange(length) * 2 * np.pi * rng.uniform(5, 6.5) / RATE_HZ)
        pitch = (
            key_hz
            * 2 ** (interpolate_knots(length, notes) / 12)
            * wobble
            * draw_drift(rng, length, 20, 0.005)
        )
        vowels = _VOWELS_HZ[rng.integers(5, size=3)] * size
        syllable = _synthesise_voice(rng, pitch, vowels, draw_log_uniform(rng, 0.02, 0.2), 0.12)
        sounds.append((at_s, syllable * build_envelope(length, 0.1, 0.2)))
        if rng.random() < 0.3:
            hiss = apply_formants(
                rng, rng.normal(size=1400), [draw_log_uniform(rng, 3000, 7000)], 0.5
            )
            sounds.append((at_s - 0.07, 0.3 * hiss * build_envelope(1400, 0.4, 0.4)))
        at_s += length / RATE_HZ + rng.choice([0, 0, 0.03, beat_s])
    return mix_at_onsets(sounds)


def synthesise_birdsong(rng: Generator) -> Array:
    pitch_hz, sounds, at_s = draw_log_uniform(rng, 1500, 5500), [], 0.0
    while at_s < 5:
        length = int(draw_log_uniform(rng, 0.03, 0.4) * RATE_HZ)
        pitch = np.minimum(pitch_hz * interpolate_knots(length, rng.lognormal(0, 0.16, 4)), 7500)
        for _ in range(rng.choice([1, 2, 4, 9])):
            note = generate_pulses(pitch * rng.lognormal(0, 0.02), 0) * build_envelope(
                length, 0.3, 0.5
            )
            sounds.append((at_s, note * rng.lognormal(0, 0.4)))
            at_s += length / RATE_HZ * rng.uniform(1.2, 1.8)
        at_s += rng.exponential(0.4)
    return mix_at_onsets(sounds)


def synthesise_throat_clearing(rng: Generator) -> Array:
    """A scrape of air, then a rough grunt through a nearly closed mouth."""
    pitch_hz, rough = draw_log_uniform(rng, 100, 330), draw_log_uniform(rng, 0.04, 0.25)
    formants = np.array(
        [rng.uniform(280, 650), rng.uniform(900, 1600), 2500, 3600]
    ) * rng.lognormal(0.05, 0.08, 4)
    sounds, at_s = [], 0.0
    for _ in range(rng.choice([1, 2, 2, 2, 3])):
        length = int(draw_log_uniform(rng, 0.14, 0.42) * RATE_HZ)
        pitch = pitch_hz * interpolate_knots(length, rng.lognormal(0, 0.1, 4) * [1.1, 1.15, 1, 0.8])
        grunt = _synthesise_voice(
            rng,
            pitch * draw_drift(rng, length, 250, rough),
            formants[None],
            draw_log_uniform(rng, 0.2, 1.2),
            0.18,
        )
        scrape = apply_formants(rng, rng.normal(size=length), formants * 1.2, 0.3) * draw_drift(
            rng, length, 90, 0.5
        )
        sound = (
            grunt
            * draw_drift(rng, length, 70, 0.35)
            * build_envelope(length, rng.uniform(0.05, 0.3), 0.6)
        )
        sound += scrape * build_envelope(length, 0.03, 0.97) ** 2 * draw_log_uniform(rng, 0.3, 1.5)
        sounds.append((at_s, sound * rng.lognormal(0, 0.3)))
        at_s += length / RATE_HZ + rng.uniform(0.02, 0.22)
    return mix_at_onsets(sounds)


def synthesise_sneeze(rng: Generator) -> Array:
    """Perhaps a voiced breath in, a stop, a hissing burst and a falling vowel."""
    pitch_hz, size = draw_log_uniform(rng, 190, 560), rng.uniform(0.95, 1.25)
    before, burst, after = (
        int(rng.uniform(*s) * RATE_HZ) for s in ((0.1, 0.35), (0.15, 0.35), (0.12, 0.35))
    )
    rise = pitch_hz * interpolate_knots(before, [0.8, 1, 1.1]) * draw_drift(rng, before, 150, 0.02)
    intake = _synthesise_voice(
        rng, rise, _VOWELS_HZ[[rng.integers(2)]] * size, draw_log_uniform(rng, 0.2, 2), 0.15
    )
    hiss = apply_formants(
        rng,
        rng.normal(size=burst),
        [draw_log_uniform(rng, 2200, 4500), draw_log_uniform(rng, 4000, 7000), 1500],
        0.5,
    )
    fall = (
        pitch_hz * interpolate_knots(after, [1.25, 1.1, 0.65]) * draw_drift(rng, after, 200, 0.04)
    )
    vowel = _synthesise_voice(
        rng,
        fall,
        _VOWELS_HZ[[2, rng.choice([2, 3, 4])]] * size,
        draw_log_uniform(rng, 0.3, 2),
        0.15,
    )
    at_s = before / RATE_HZ + rng.uniform(0.02, 0.12)
    vowel_s = at_s + burst / RATE_HZ * 0.4
    return mix_at_onsets([
        (0, intake * build_envelope(before, 0.6, 0.15) * rng.choice([0.02, 0.2, 0.7])),
        (at_s, hiss * build_envelope(burst, 0.12, 0.7)),
        (vowel_s, vowel * build_envelope(after, 0.2, 0.7) * draw_log_uniform(rng, 0.1, 1.3)),
    ])  # fmt: skip


def synthesise_howl(rng: Generator) -> Array:
    """A bark that is held, and sinks slowly."""
    length = int(draw_log_uniform(rng, 1.2, 3.8) * RATE_HZ)
    course = np.interp(
        np.arange(length), [0, 2500, length], [rng.uniform(0.7, 1), 1.05, rng.uniform(0.7, 0.92)]
    )
    pitch = (
        draw_log_uniform(rng, 330, 750)
        * course
        * draw_drift(rng, length, 5, 0.02)
        * draw_drift(rng, length, 100, 0.006)
    )
    formants = np.array([[750, 1250, 2300], [600, 1100, 2200], [480, 900, 2100]]) * rng.lognormal(
        0, 0.12, 3
    )
    sound = _synthesise_voice(rng, pitch, formants, draw_log_uniform(rng, 0.02, 0.2), 0.15)
    return mix_at_onsets(
        [(0, sound * build_envelope(length, 0.04, 0.4) * draw_drift(rng, length, 4, 0.25))]
    )


def synthesise_yowl(rng: Generator) -> Array:
    """A long, level meow, bright with harmonics."""
    length = int(draw_log_uniform(rng, 0.5, 1.8) * RATE_HZ)
    arch = interpolate_knots(
        length, [rng.uniform(0.8, 1), 1, 1.02, 1, 0.97, rng.uniform(0.8, 0.97)]
    )
    pitch = (
        draw_log_uniform(rng, 260, 750)
        * arch
        * draw_drift(rng, length, 10, 0.012)
        * draw_drift(rng, length, 300, 0.012)
    )
    formants = (
        np.array([1300, 2200, 3400, 4800])
        * rng.lognormal(0, 0.15, 4)
        * [[0.8], [1.1], [1.1], [0.8]]
    )
    sound = _synthesise_voice(
        rng, pitch, formants, draw_log_uniform(rng, 0.05, 0.6), draw_log_uniform(rng, 0.2, 0.5)
    )
    return mix_at_onsets(
        [(0, sound * build_envelope(length, rng.uniform(0.15, 0.4), rng.uniform(0.2, 0.4)))]
    )


def synthesise_drawn_sneeze(rng: Generator) -> Array:
    """A long, faint breath in, a stop, and one explosive burst that is voiced as it begins."""
    inhale, burst = (int(rng.uniform(*s) * RATE_HZ) for s in ((0.3, 0.8), (0.22, 0.5)))
    formants = _VOWELS_HZ[rng.integers(3)] * rng.uniform(0.95, 1.25)
    breath = apply_formants(rng, rng.normal(size=inhale), formants, 0.25) * build_envelope(
        inhale, 0.6, 0.15
    )
    pitch = (
        draw_log_uniform(rng, 170, 480)
        * interpolate_knots(burst, [0.9, 1.25, 1.1, 0.7])
        * draw_drift(rng, burst, 200, 0.04)
    )
    voiced = _synthesise_voice(
        rng, pitch, np.array([formants, _VOWELS_HZ[2]]), draw_log_uniform(rng, 0.3, 1.5), 0.2
    )
    hiss = apply_formants(
        rng, rng.normal(size=burst), [draw_log_uniform(rng, 2500, 4500), 6000, 1700], 0.6
    )
    sound = voiced * interpolate_knots(burst, [0, 1, 0.8, rng.random(), 0.3, 0])
    sound += (
        hiss * interpolate_knots(burst, [0, 0.3, 0.5, 1, 0.5, 0]) * draw_log_uniform(rng, 0.3, 1.5)
    )
    at_s = inhale / RATE_HZ + rng.uniform(0.05, 0.3)
    return mix_at_onsets([(0, breath * draw_log_uniform(rng, 0.01, 0.15)), (at_s, sound)])


def synthesise_ahem(rng: Generator) -> Array:
    """Throat clearing that is mostly voice: a catch, then a hum that falls."""
    pitch_hz = draw_log_uniform(rng, 130, 380)
    formants = np.array(
        [rng.uniform(250, 500), rng.uniform(1000, 1500), 2400, 3500]
    ) * rng.lognormal(0.05, 0.08, 4)
    sounds, at_s = [], 0.0
    for _ in range(rng.choice([1, 2, 2, 4])):
        length = int(draw_log_uniform(rng, 0.15, 0.45) * RATE_HZ)
        rough = draw_drift(rng, length, 250, draw_log_uniform(rng, 0.05, 0.2)) ** interpolate_knots(
            length, [1, 0.3, 0.1, 0.2]
        )
        pitch = (
            pitch_hz
            * interpolate_knots(length, rng.lognormal(0, 0.07, 4) * [1.15, 1.1, 0.95, 0.75])
            * rough
        )
        hum = _synthesise_voice(
            rng, pitch, formants[None], draw_log_uniform(rng, 0.1, 0.5), 0.15
        ) * draw_drift(rng, length, 60, 0.2)
        catch = apply_formants(rng, rng.normal(size=length), formants * 1.3, 0.4) * np.exp(
            -np.arange(length) / draw_log_uniform(rng, 400, 1500)
        )
        sounds.append(
            (
                at_s,
                hum * build_envelope(length, 0.08, 0.5) + catch * draw_log_uniform(rng, 0.4, 1.5),
            )
        )
        at_s += length / RATE_HZ + rng.uniform(0.05, 0.3)
    return mix_at_onsets(sounds)
