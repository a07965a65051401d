"""A short synthetic room on four microphones, for `streamfuse demo`."""

import numpy as np
from scipy.signal import fftconvolve

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.training.augmentation import objects, synthesis
from streamfuse.training.augmentation.acoustics import draw_background, draw_impulse_response

_MICROPHONE_COUNT = 4
_DURATION_S = 16
_SCRIPT = [
    (2.5, "knock", synthesis.synthesise_knocks),
    (5.0, "alarm", synthesis.synthesise_beeps),
    (8.5, "clapping", synthesis.synthesise_claps),
    (12.0, "doorbell", objects.synthesise_door_chime),
]


def synthesise_demo_room() -> tuple[Array, list[tuple[float, float, str]]]:
    """(microphones, samples), and each sound's onset, offset and label."""
    rng = np.random.default_rng(2)
    room = 0.002 * np.array(
        [draw_background(rng, (), _DURATION_S * RATE_HZ) for _ in range(_MICROPHONE_COUNT)]
    )
    events = []
    for onset_s, label, synthesise in _SCRIPT:
        sound = synthesise(rng)[: 2 * RATE_HZ]
        for channel, distance in zip(room, rng.uniform(1, 3, _MICROPHONE_COUNT), strict=True):
            reverberant = fftconvolve(sound, draw_impulse_response(rng, 0.35, 6 - 4 * distance))
            start_index = int(onset_s * RATE_HZ)
            channel[start_index : start_index + len(reverberant)] += (
                0.4 / distance * reverberant / np.abs(reverberant).max()
            )
        events.append((onset_s, onset_s + len(sound) / RATE_HZ, label))
    return room.astype(np.float32), events
