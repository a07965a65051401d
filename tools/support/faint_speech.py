"""The speech probability of sounds that are mixed with a quieter voice."""

import numpy as np

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.model.model import Model
from streamfuse.model.trimming import trim_silence
from tools.support.labelled_requests import collect_requests
from tools.support.signals import synthesise_noise

_LEAD_IN_SAMPLES = 4 * RATE_HZ


def measure_min_speech(
    model: Model, sounds: list[Array], voices: list[Array], under_db: float | None
) -> Array:
    """For each sound, the lowest `speech` among its events. With no `under_db` it has no voice."""
    from render_homes import at_level

    rng, min_scores = np.random.default_rng(0), []
    for clip in sounds:
        sound, samples = trim_silence(clip, RATE_HZ)[: 4 * RATE_HZ], synthesise_noise(10, 1)
        samples[0, _LEAD_IN_SAMPLES:][: len(sound)] += at_level(sound, -30)
        if under_db is not None:
            voice = trim_silence(voices[rng.integers(len(voices))], RATE_HZ)
            voice = np.resize(voice, max(len(sound), RATE_HZ))
            samples[0, _LEAD_IN_SAMPLES:][: len(voice)] += at_level(voice, -30 - under_db)
        requests = collect_requests(model, samples)
        min_scores.append(min((request.speech for request in requests), default=1.0))
    return np.array(min_scores)
