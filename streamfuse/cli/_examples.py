"""Captures examples for `teach` from a microphone. No audio is stored."""

import logging
import time
from collections.abc import Iterator
from itertools import islice

from streamfuse.audio.live import Capture, MicrophoneSpec
from streamfuse.cli.output import log_info
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.errors import StreamfuseError
from streamfuse.runtime.wakeup import stop_on_signals
from streamfuse.training.augmentation.segments import SoundWithBackground, segment_sounds

log = logging.getLogger(__name__)

_EXAMPLE_TIMEOUT_S = 30.0  # for the next example; capture then ends early
_DEVICE_TIMEOUT_S = 5.0
_WARM_UP_S = 2.5
_MIN_PEAK_RATIO = 2.0  # over the background's peak; quieter sounds are probably accidental


def capture_examples(device: str | None, count: int) -> Iterator[SoundWithBackground]:
    """Up to `count` sounds. Ctrl-C, a long pause or the loss of the microphone ends it early."""
    example_count = 0
    deadline_s = time.monotonic() + _EXAMPLE_TIMEOUT_S

    def read_blocks() -> Iterator[Array]:
        source, captured_s, last_present_s = capture.sources["room"], 0.0, time.monotonic()
        while not stop.requested and time.monotonic() < deadline_s:
            capture.wait(0.1)
            (state,) = source.get_device_states()
            if state.state == "ok":
                last_present_s = time.monotonic()
            elif time.monotonic() - last_present_s > _DEVICE_TIMEOUT_S:
                problem = f"the microphone is {state.state}: {state.detail}"
                if not example_count:
                    raise StreamfuseError(problem)
                log.warning("%s. The examples so far are learnt", problem)
                return
            if (block := source.read()) and block.present[0]:
                previous_s, captured_s = captured_s, captured_s + block.samples.shape[1] / RATE_HZ
                if previous_s < _WARM_UP_S <= captured_s:
                    log_info(f"Now make the sound {count} times, with pauses. Ctrl-C ends early.")
                yield block.samples[0]

    rooms = {"room": [MicrophoneSpec("microphone", device)]}
    with stop_on_signals() as stop, Capture(rooms) as capture:
        log_info("Listening to the room: keep quiet for a moment.")
        for sound in islice(filter(_exceeds_background, segment_sounds(read_blocks())), count):
            deadline_s = time.monotonic() + _EXAMPLE_TIMEOUT_S
            example_count += 1
            yield sound
    if not example_count:
        raise StreamfuseError(
            "no sound was detected, so nothing was learnt; `streamfuse monitor` shows the "
            "microphone's level"
        )


def _exceeds_background(sound: SoundWithBackground) -> bool:
    assert sound.background is not None
    peak, background = (abs(part - part.mean()).max() for part in (sound.samples, sound.background))
    return bool(peak > _MIN_PEAK_RATIO * background)
