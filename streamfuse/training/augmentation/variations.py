"""Random variations of a clip: a single burst, another rhythm, or another speed and pitch."""

import numpy as np
import soxr

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.model.trimming import compute_frame_power

_HOP = RATE_HZ // 100
_MAX_SAMPLES = 5 * RATE_HZ
_SPEEDS = np.array([0.76, 0.84, 0.9, 0.95, 1.05, 1.12, 1.2, 1.32])
_OUT_OF_DISTRIBUTION_SPEEDS = np.array([0.62, 0.7, 1.4, 1.6])


def apply_fades(samples: Array) -> Array:
    rise, fall = min(48, len(samples) // 4), min(480, len(samples) // 3)
    samples = samples.copy()
    samples[:rise] *= np.linspace(0, 1, rise)
    samples[len(samples) - fall :] *= np.linspace(1, 0, fall)
    return samples


def _split_bursts(clip: Array, depth_db: float, pause_s: float) -> tuple[list[Array], Array]:
    """Runs within `depth_db` of the peak, and the probability of drawing each."""
    power = compute_frame_power(clip, RATE_HZ)
    active_frames = np.flatnonzero(power > power.max(initial=0) * 10 ** (-depth_db / 10))
    if not len(active_frames):
        return [clip], np.ones(1)
    runs = np.split(active_frames, np.flatnonzero(np.diff(active_frames) > pause_s * 100) + 1)
    energies = np.array([power[run].sum() for run in runs], float) ** 0.8
    bursts = [clip[max(0, run[0] - 2) * _HOP : (run[-1] + 7) * _HOP] for run in runs]
    return bursts, energies / energies.sum()


def _draw_excerpt(samples: Array, length: int, rng: np.random.Generator) -> Array:
    """The louder of two random excerpts."""
    starts = rng.integers(max(1, len(samples) - length), size=2)
    return max(
        (samples[start : start + length] for start in starts), key=lambda part: float(part @ part)
    )


def _resequence_bursts(clip: Array, rng: np.random.Generator) -> Array:
    bursts, probabilities = _split_bursts(clip, rng.uniform(12, 22), 0.04)
    gap_s = rng.uniform(0.0, 0.3)
    sequence = []
    for index in rng.choice(len(bursts), rng.integers(2, 7), p=probabilities):
        pause = np.zeros(int(gap_s * rng.uniform(0.6, 1.3) * RATE_HZ), np.float32)
        sequence += [apply_fades(bursts[index]) * np.float32(rng.uniform(0.6, 1)), pause]
    return np.concatenate(sequence[:-1])[:_MAX_SAMPLES]


def draw_variation(clip: Array, rng: np.random.Generator) -> Array:
    kind = rng.random()
    if kind < 0.15:
        sound = _resequence_bursts(clip, rng)
    elif kind < 0.3:
        bursts, probabilities = _split_bursts(clip, rng.uniform(18, 28), 0.12)
        sound = bursts[rng.choice(len(bursts), p=probabilities)]
    else:
        bursts, probabilities = _split_bursts(clip, rng.uniform(22, 40), rng.uniform(0.3, 0.7))
        sound = bursts[rng.choice(len(bursts), p=probabilities)]
    length = _MAX_SAMPLES if rng.random() < 0.5 else int(rng.uniform(1, 4) * RATE_HZ)
    sound = apply_fades(_draw_excerpt(sound, length, rng))
    if rng.random() < 0.7:
        sound = soxr.resample(sound, round(RATE_HZ * rng.choice(_SPEEDS)), RATE_HZ, "LQ")
    return sound


def draw_out_of_distribution(clip: Array, rng: np.random.Generator) -> Array:
    """Often a different sound altogether, which is as good an example of `unknown`."""
    kind = rng.random()
    if kind < 0.25:
        return soxr.resample(
            clip, round(RATE_HZ * rng.choice(_OUT_OF_DISTRIBUTION_SPEEDS)), RATE_HZ, "LQ"
        )
    if kind < 0.45:
        bursts, probabilities = _split_bursts(clip, rng.uniform(8, 18), 0.05)
        burst = bursts[rng.choice(len(bursts), p=probabilities)][
            : round(rng.uniform(0.3, 1.2) * RATE_HZ)
        ]
        return burst * np.exp(np.linspace(0, -rng.uniform(0, 4), len(burst), dtype=np.float32))
    return clip
