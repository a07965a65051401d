"""Opens microphones or streams briefly, to show their levels or to test them."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from streamfuse.audio.capture.supervisor import NO_RESPONSE_DETAIL
from streamfuse.audio.live import Capture, MicrophoneSpec

PROBE_TIMEOUT_S = 30.0
_DECAY_DB_PER_S = 40.0
_FLOOR_DB = -120.0


class DeviceLevel(NamedTuple):
    level_db: float | None  # peak, in dB full scale; None while no audio arrives
    problem: str = ""


def stream_levels(devices: Sequence[str | None]) -> Generator[list[DeviceLevel], None, None]:
    """The level of each device's first channel, at least ten times a second, until closed."""
    rooms = {str(index): [MicrophoneSpec("input", device)] for index, device in enumerate(devices)}
    peaks_db: dict[str, float] = {}
    with Capture(rooms) as capture:
        previous_s = time.monotonic()
        while True:
            capture.wait(0.1)
            now_s, levels = time.monotonic(), []
            for name, source in capture.sources.items():
                block, (device,) = source.read(), source.get_device_states()
                if device.state != "ok":
                    peaks_db.pop(name, None)
                elif block is not None and block.samples.size and block.present.any():
                    peak = max(float(np.abs(block.samples).max()), 10 ** (_FLOOR_DB / 20))
                    decay_db = _DECAY_DB_PER_S * (now_s - previous_s)
                    held_db = peaks_db.get(name, _FLOOR_DB) - decay_db
                    peaks_db[name] = max(20 * float(np.log10(peak)), held_db)
                levels.append(DeviceLevel(peaks_db.get(name), device.detail))
            previous_s = now_s
            yield levels


def find_device_problem(device: str | None) -> str | None:
    """The reason why `device` delivers no audio. None as soon as it delivers any."""
    deadline_s = time.monotonic() + PROBE_TIMEOUT_S
    with closing(stream_levels([device])) as updates:
        while time.monotonic() < deadline_s:
            (level,) = next(updates)
            if level.level_db is not None:
                return None
            if level.problem not in ("", NO_RESPONSE_DETAIL):
                return level.problem
    return f"it sent no audio within {PROBE_TIMEOUT_S:g} s"
