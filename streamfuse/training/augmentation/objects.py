"""Synthesised devices, bells, glass and water, and sequences of single recorded blows."""

from collections.abc import Sequence

import numpy as np
import soxr
from numpy.random import Generator
from scipy import signal

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.training.augmentation.signals import (
    apply_formants,
    build_envelope,
    draw_drift,
    generate_pulses,
    sum_modes,
)
from streamfuse.training.augmentation.synthesis import (
    build_time_axis,
    draw_harmonics,
    draw_log_uniform,
    mix_at_onsets,
    synthesise_tone,
)


def synthesise_sounder(rng: Generator) -> Array:
    """Smoke and fire alarms: a piezo disc or a rasping horn, steady or in a standard cadence."""
    on_s, off_s, group, rest_s = [
        (0.5, 0.5, 3, 1.0), (0.1, 0.1, 4, 2.0), (5, 0, 1, 0),
        (draw_log_uniform(rng, 0.06, 0.6), draw_log_uniform(rng, 0.03, 0.4), 99, 0),
    ][rng.choice(4, p=[0.35, 0.1, 0.15, 0.4])]  # fmt: skip
    times = build_time_axis(on_s * rng.uniform(0.85, 1.15))
    if rng.random() < 0.7:
        pitch_hz = rng.uniform(2600, 3900) if rng.random() < 0.85 else rng.uniform(480, 1000)
        settling = 1 + rng.normal(0, 0.015) * np.exp(-times / 0.04)
        note = synthesise_tone(pitch_hz * settling, draw_harmonics(rng))
    else:
        horn_hz = [draw_log_uniform(rng, 900, 3300), draw_log_uniform(rng, 2000, 4500)]
        note = apply_formants(
            rng,
            generate_pulses(np.full(len(times), draw_log_uniform(rng, 100, 800))),
            horn_hz,
            0.06,
        )
    note *= np.minimum(1, np.minimum(times, times[::-1]) / 0.004)
    starts = [n * (times[-1] + off_s) + n // group * rest_s for n in range(60)]
    return mix_at_onsets([(onset_s, note) for onset_s in starts if onset_s < 5])


def synthesise_whoop(rng: Generator) -> Array:
    """An evacuation alarm: a sweep that rises and starts again."""
    times = build_time_axis(draw_log_uniform(rng, 0.15, 3.5))
    pitch_hz = draw_log_uniform(rng, 350, 1200) * (1 + rng.uniform(0.3, 1.5) * times / times[-1])
    note, period_s = (
        synthesise_tone(pitch_hz, draw_harmonics(rng)),
        times[-1] * rng.choice([1, 1.15, 1.5]),
    )
    return mix_at_onsets([(onset_s, note) for onset_s in np.arange(0, 4.5, period_s)])


def synthesise_vehicle_siren(rng: Generator) -> Array:
    """Wail, yelp or two-tone, passing by."""
    times, kind = build_time_axis(7), rng.choice(["wail", "wail", "yelp", "two-tone"])
    rate_hz = draw_log_uniform(
        rng, *{"wail": (0.1, 0.4), "yelp": (2, 7), "two-tone": (0.5, 1.2)}[kind]
    )
    square = signal.square(2 * np.pi * (rate_hz * times + rng.random()), rng.uniform(0.4, 0.6))
    smooth = np.exp(-rate_hz * (200 if kind == "two-tone" else rng.uniform(2, 6)) / RATE_HZ)
    shape = signal.lfilter([1 - smooth], [1, -smooth], square)
    span = rng.uniform(1.2, 1.35) if kind == "two-tone" else rng.uniform(1.7, 2.5)
    pitch_hz = draw_log_uniform(rng, 400, 750) * span ** ((shape - shape.min()) / np.ptp(shape))
    sound = synthesise_tone(
        pitch_hz * draw_drift(rng, len(times), 0.3, 0.02), draw_harmonics(rng)[:7]
    )
    sound = apply_formants(rng, sound, [draw_log_uniform(rng, 900, 1600), 2800], 0.8)
    traffic = apply_formants(rng, rng.normal(size=len(times)), [100, 800], 2) * draw_log_uniform(
        rng, 0.02, 0.7
    )
    return mix_at_onsets([(0, sound * draw_drift(rng, len(times), 6, 0.3) + traffic)])


def _draw_partials(rng: Generator) -> tuple[Array, Array]:
    """The ratios and strengths of a chime's partials: a bar, a bell, or an electronic tone."""
    ratios = [[1, 2.76, 5.4, 8.93, 13.3], [1, 2.3, 3.9, 5.7, 7.6], [1, 2, 3, 4, 5], [1, 3, 5, 7, 9]]
    strengths = rng.lognormal(0, 0.8, 5) * np.arange(1, 6) ** -rng.uniform(0.3, 2.5)
    return np.array(ratios[rng.choice(4, p=[0.45, 0.15, 0.2, 0.2])], float), strengths


def synthesise_door_chime(rng: Generator) -> Array:
    third = -rng.uniform(2.7, 5)
    tunes = [[0, third]] * 5 + [[0], [0, third] * 2, [0, -4, -7], [4, 0, 2, -5, -5, 2, 4, 0]]
    tune, (ratios, strengths) = tunes[rng.integers(len(tunes))], _draw_partials(rng)
    pitch_hz, step_s, decay_s = (
        draw_log_uniform(rng, 450, 1500),
        draw_log_uniform(rng, 0.2, 0.8),
        draw_log_uniform(rng, 0.25, 1.3),
    )
    decays_s, click = decay_s * ratios ** -rng.uniform(0.2, 1.3), draw_log_uniform(rng, 0.01, 0.8)
    sounds = []
    for index, note in enumerate(tune):
        ring = sum_modes(pitch_hz * 2 ** (note / 12) * ratios, decays_s, strengths, 4 * decay_s)
        ring[:400] += click * strengths.max() * rng.normal(size=400) * np.exp(-np.arange(400) / 70)
        sounds.append((index * step_s, ring))
    return mix_at_onsets(sounds)


def synthesise_door_ringer(rng: Generator) -> Array:
    """A clapper that beats a gong for as long as the button is held."""
    decay_s = draw_log_uniform(rng, 0.15, 0.9)
    hz = draw_log_uniform(rng, 700, 2200) * np.cumprod(np.r_[1, rng.uniform(1.25, 2, 5)])
    ring = sum_modes(hz, decay_s * rng.uniform(0.3, 1, 6), rng.lognormal(0, 0.7, 6), 3 * decay_s)
    ring[:300] += (
        draw_log_uniform(rng, 0.5, 6) * rng.normal(size=300) * np.exp(-np.arange(300) / 60)
    )
    strikes_s = np.arange(0, draw_log_uniform(rng, 0.25, 1.6), 1 / rng.uniform(12, 45))
    return mix_at_onsets(
        [(onset_s + rng.normal(0, 0.001), ring * rng.lognormal(0, 0.3)) for onset_s in strikes_s]
    )


def synthesise_wind_chimes(rng: Generator) -> Array:
    ratios, strengths = _draw_partials(rng)
    base_hz, decay_s = draw_log_uniform(rng, 300, 2500), draw_log_uniform(rng, 0.3, 1.5)
    tubes = [
        sum_modes(
            base_hz * 2 ** (note / 12) * ratios, decay_s * ratios**-0.5, strengths, 4 * decay_s
        )
        for note in (0, 2, 4, 7, 9, 12)
    ]
    strikes_s = rng.uniform(0, 10, rng.integers(18, 70))
    sound = mix_at_onsets(
        [(onset_s, tubes[rng.integers(6)] * rng.lognormal(0, 0.8)) for onset_s in strikes_s]
    )
    return sound[2 * RATE_HZ : 10 * RATE_HZ]


def synthesise_shatter(rng: Generator) -> Array:
    """A crash, and shards that ring as they land."""
    length_s = draw_log_uniform(rng, 0.4, 1.5)
    times = build_time_axis(length_s)
    crash = apply_formants(rng, rng.normal(size=len(times)), rng.uniform(1500, 7000, 4), 0.4)
    crash *= np.exp(-times / draw_log_uniform(rng, 0.04, 0.3)) * draw_drift(
        rng, len(times), 90, 0.5
    )
    blow = apply_formants(rng, rng.normal(size=1500), [draw_log_uniform(rng, 120, 700)], 1)
    sounds = [
        (0.0, crash),
        (0.0, blow * np.exp(-np.arange(1500) / 300) * draw_log_uniform(rng, 0.1, 2)),
    ]
    lowest_hz, decay_s = draw_log_uniform(rng, 900, 3000), draw_log_uniform(rng, 0.01, 0.06)
    for onset_s in rng.exponential(length_s / 3, rng.integers(20, 90)).clip(0, 1.5 * length_s):
        hz = rng.uniform(lowest_hz, 7700, 4)
        shard = sum_modes(hz, decay_s * rng.lognormal(0, 0.5, 4), rng.lognormal(0, 0.6, 4), 0.2)
        shard[:40] += rng.normal(size=40) * 2
        sounds.append(
            (onset_s, shard * 0.3 * rng.lognormal(0, 0.7) * np.exp(-2 * onset_s / length_s))
        )
    return mix_at_onsets(sounds)


def synthesise_running_water(rng: Generator) -> Array:
    """Bubbles, each a short rising tone, over the hiss of the jet and the ring of the basin."""
    length, lowest_hz = 6 * RATE_HZ, draw_log_uniform(rng, 250, 900)
    times, rate_hz, sound = (
        build_time_axis(0.04),
        draw_log_uniform(rng, 80, 1500),
        np.zeros(length + 640),
    )
    for hz in lowest_hz * (6500 / lowest_hz) ** rng.random(60):
        damping = 0.043 * hz + 0.0014 * hz**1.5
        bubble = np.sin(2 * np.pi * hz * times * (1 + 0.05 * damping * times)) * np.exp(
            -damping * times
        )
        starts = rng.integers(length, size=1 + int(rate_hz / 10 * (hz / 1500) ** 0.5))
        levels = rng.lognormal(0, 0.8, (len(starts), 1)) * (hz / 1000) ** -0.3
        np.add.at(sound, starts[:, None] + np.arange(640), bubble * levels)
    jet = rng.normal(size=length) * draw_drift(
        rng, length, draw_log_uniform(rng, 30, 300), rng.uniform(0.2, 0.7)
    )
    hiss = apply_formants(
        rng, jet, [draw_log_uniform(rng, 1500, 6000), draw_log_uniform(rng, 700, 3000)], 1.2
    )
    basin = apply_formants(
        rng, jet, [draw_log_uniform(rng, 150, 500), draw_log_uniform(rng, 400, 900)], 0.3
    )
    mix = (
        sound[:length] / sound.std()
        + hiss * draw_log_uniform(rng, 0.1, 1.5)
        + basin * draw_log_uniform(rng, 0.05, 1)
    )
    return mix_at_onsets([(0, mix * build_envelope(length, 0.02, 0.02))])


def synthesise_walk(rng: Generator, steps: Sequence[Array]) -> Array:
    """Neighbouring `steps` are recordings on the same floor."""
    first_index, period_s = rng.integers(len(steps) - 1), rng.uniform(0.4, 0.8)
    toe_s, toe = rng.uniform(0.05, 0.14), rng.choice([0, 0.2, 0.5])
    sounds = []
    for index in range(rng.integers(5, 11)):
        step = steps[int(first_index + rng.integers(2))] * rng.lognormal(0, 0.3)
        at_s = period_s * (index + rng.normal(0, 0.04))
        sounds += [(at_s, step), (at_s + toe_s * rng.lognormal(0, 0.2), step * toe)]
    return mix_at_onsets(sounds)


def synthesise_two_tone_alarm(rng: Generator) -> Array:
    """An electronic sounder: a harsh chord, held, pulsed, or switched between two pitches."""
    times = build_time_axis(5)
    switch = signal.square(2 * np.pi * draw_log_uniform(rng, 0.7, 3) * times) > 0
    pitch_hz = draw_log_uniform(rng, 450, 1400) * np.where(
        switch, 1, rng.choice([1, rng.uniform(1.1, 1.35)])
    )
    sound = apply_formants(
        rng,
        generate_pulses(pitch_hz),
        [draw_log_uniform(rng, 1500, 3500), draw_log_uniform(rng, 900, 4500)],
        0.2,
    )
    return mix_at_onsets(
        [(0, sound * (switch if np.ptp(pitch_hz) == 0 and rng.random() < 0.7 else 1))]
    )


def synthesise_door_buzzer(rng: Generator) -> Array:
    """An intercom's quick warble, a tune of plain tones, or a mains buzzer."""
    times, kind = (
        build_time_axis(draw_log_uniform(rng, 0.6, 2.2)),
        rng.choice(["warble", "tune", "buzz"]),
    )
    if kind == "buzz":
        rattle = generate_pulses(
            rng.choice([50, 60, 100, 120]) * draw_drift(rng, len(times), 200, 0.01)
        )
        rattle *= 1 + rng.normal(0, draw_log_uniform(rng, 0.1, 1), len(times))
        return mix_at_onsets(
            [
                (
                    0,
                    apply_formants(
                        rng,
                        rattle,
                        draw_log_uniform(rng, 400, 1200) * np.array([1, 1.9, 3.2, 5]),
                        0.2,
                    ),
                )
            ]
        )
    if kind == "warble":
        notes = rng.uniform(2.5, 6) * (
            signal.square(2 * np.pi * draw_log_uniform(rng, 4, 14) * times) > 0
        )
        return mix_at_onsets(
            [
                (
                    0,
                    synthesise_tone(
                        draw_log_uniform(rng, 500, 1100) * 2 ** (notes / 12), draw_harmonics(rng)
                    ),
                )
            ]
        )
    pitch_hz, step_s, harmonics = (
        draw_log_uniform(rng, 500, 1300),
        draw_log_uniform(rng, 0.15, 0.45),
        draw_harmonics(rng),
    )
    tune, times = (
        rng.choice([0, 4, 7, 12, 5], rng.integers(2, 5), replace=False),
        build_time_axis(1.2),
    )
    notes = [
        synthesise_tone(np.full(len(times), pitch_hz * 2 ** (note / 12)), harmonics)
        * np.exp(-times * 3.5)
        for note in tune
    ]
    return mix_at_onsets(
        [
            (n * step_s, note if n == len(tune) - 1 else note[: int(step_s * RATE_HZ)])
            for n, note in enumerate(notes)
        ]
    )


def synthesise_splashing(rng: Generator) -> Array:
    """A stream that breaks up on hands or in a basin, in quick gushes."""
    water = synthesise_running_water(rng)
    bands = (
        apply_formants(rng, water, [hz], 0.7) * draw_log_uniform(rng, 0.4, 1)
        for hz in (450, 1000, 2200, 4800)
    )
    rate_hz, depth = draw_log_uniform(rng, 15, 60), rng.uniform(0.4, 1)
    gushes = draw_drift(rng, len(water), rate_hz, depth * rng.random())
    return mix_at_onsets(
        [
            (
                0,
                gushes
                * sum(band * draw_drift(rng, len(water), rate_hz, depth * 0.7) for band in bands),
            )
        ]
    )


def synthesise_patter(rng: Generator) -> Array:
    """Rain on a roof or a window, or a fire: dense clicks with no rhythm."""
    length, times = 8 * RATE_HZ, build_time_axis(0.02)
    sound = rng.normal(size=length) * draw_log_uniform(rng, 0.003, 0.1)
    for _ in range(4):
        hits = (rng.random(length) < draw_log_uniform(rng, 3, 60) / RATE_HZ) * rng.lognormal(
            0, 0.8, length
        )
        click = apply_formants(
            rng,
            rng.normal(size=len(times)),
            [draw_log_uniform(rng, 400, 5000)],
            draw_log_uniform(rng, 0.3, 3),
        )
        sound += signal.oaconvolve(
            hits, click * np.exp(-times / draw_log_uniform(rng, 0.0005, 0.005))
        )[:length]
    return mix_at_onsets([(0, sound)])


def synthesise_air_horn_siren(rng: Generator) -> Array:
    """Two reed horns a fourth apart, each doubled, in traffic."""
    times = build_time_axis(7)
    high = signal.square(2 * np.pi * (rng.uniform(0.4, 1.1) * times + rng.random())) > 0
    pitch_hz = (
        rng.uniform(370, 520)
        * np.where(high, rng.uniform(1.2, 1.36), 1)
        * draw_drift(rng, len(times), 0.3, 0.02)
    )
    horns = generate_pulses(pitch_hz) + rng.random() * generate_pulses(
        pitch_hz * rng.uniform(1.005, 1.03)
    )
    sound = apply_formants(
        rng, horns, [draw_log_uniform(rng, 600, 1400), draw_log_uniform(rng, 1500, 3500)], 0.7
    )
    traffic = apply_formants(rng, rng.normal(size=len(times)), [100, 800], 2) * draw_log_uniform(
        rng, 0.1, 1.2
    )
    return mix_at_onsets([(0, sound * draw_drift(rng, len(times), 2, 0.25) + traffic)])


def synthesise_warbling_sounder(rng: Generator) -> Array:
    """A smoke alarm whose pitch is swept quickly, to be audible in every corner."""
    times = build_time_axis(rng.uniform(0.4, 0.75))
    sweep = 1 + rng.uniform(0.01, 0.09) * signal.sawtooth(
        2 * np.pi * draw_log_uniform(rng, 8, 120) * times
    )
    note, period_s = (
        synthesise_tone(rng.uniform(2600, 3700) * sweep, draw_harmonics(rng)),
        rng.uniform(0.9, 1.15),
    )
    return mix_at_onsets(
        [(period_s * slot, note) for slot in (0, 1, 2, 4, 5, 6)[rng.integers(3) :]]
    )


def synthesise_small_chimes(rng: Generator) -> Array:
    """Short rods or shells, high and bright, that click as they touch."""
    lowest_hz, decay_s = draw_log_uniform(rng, 1200, 4000), draw_log_uniform(rng, 0.08, 0.7)
    rods = []
    for hz in lowest_hz * (7500 / lowest_hz) ** rng.random(rng.integers(4, 9)):
        rod = sum_modes(
            hz * np.array([1, 2.76]),
            decay_s * np.array([1, 0.5]),
            rng.lognormal(0, 0.6, 2),
            4 * decay_s,
        )
        rod[:60] += rng.normal(size=60) * draw_log_uniform(rng, 0.2, 3)
        rods.append(rod)
    strikes_s = np.cumsum(draw_log_uniform(rng, 0.1, 0.4) * rng.exponential(1, 90))
    return mix_at_onsets(
        [
            (onset_s, rods[rng.integers(len(rods))] * rng.lognormal(0, 0.8))
            for onset_s in strikes_s
            if onset_s < 8
        ]
    )


def synthesise_heels(rng: Generator) -> Array:
    """Shoes on a hard floor: a heel's click and thud, then the sole's scuff."""
    times, steps = build_time_axis(0.25), []
    body_hz, click_hz, decay_s = (
        draw_log_uniform(rng, 90, 500),
        draw_log_uniform(rng, 600, 2500),
        draw_log_uniform(rng, 0.006, 0.03),
    )
    thud, scuff = draw_log_uniform(rng, 0.2, 2), draw_log_uniform(rng, 0.02, 0.25)
    for _ in range(3):
        noise = rng.normal(size=len(times))
        step = apply_formants(
            rng, noise, click_hz * rng.lognormal(0, 0.2, 2) * [1, 2.2], 0.5
        ) * np.exp(-times / decay_s)
        step += apply_formants(rng, noise, [body_hz], 0.6) * np.exp(-times / 0.03) * thud
        steps.append(
            step
            + apply_formants(rng, noise, [2500], 2) * build_envelope(len(times), 0.4, 0.6) * scuff
        )
    sound = soxr.resample(
        synthesise_walk(rng, steps), round(RATE_HZ * rng.choice([1, 1, 1.4])), RATE_HZ, "LQ"
    )
    hall = apply_formants(rng, rng.normal(size=len(sound)), [150, 900], 2)
    return mix_at_onsets([(0, sound / sound.std() + hall * draw_log_uniform(rng, 0.03, 0.5))])


def synthesise_hum(rng: Generator) -> Array:
    """Mains hum, or a motor's: a steady buzz that is no music."""
    times = build_time_axis(10)
    pitch_hz = rng.choice([50, 60, 100, 120, draw_log_uniform(rng, 40, 400)])
    buzz = np.tanh(
        draw_log_uniform(rng, 0.5, 12) * np.sin(2 * np.pi * pitch_hz * times) + rng.choice([0, 0.7])
    )
    return mix_at_onsets([(0, buzz + rng.normal(0, draw_log_uniform(rng, 0.01, 0.5), len(times)))])
