"""Reports each microphone's health: in `status`, and at each change in the log."""

import logging
import time
from collections.abc import Sequence

from streamfuse.audio.source import DeviceState
from streamfuse.detection.results import ChannelLevels
from streamfuse.messaging.messages import MicrophoneStatus

log = logging.getLogger(__name__)

_REASONS_BY_STATE = {
    "ok": "",
    "silent": "it gives no signal: is it muted?",
    "humming": "a hum or tone masks other sounds",
    "crackling": "it records clicks that the others do not: check its cable",
    "clipping": "it is clipping: lower its gain",
}
_MASKED_REASON = (
    "a continuous sound has raised the noise floor by {:.0f} dB, which hides softer sounds"
)
# A microphone with a noise gate changes state with every sound.
_RATE_LIMIT_WINDOW_S = 600.0
_MAX_LOGGED_CHANGES = 6


def build_device_status(name: str, device: DeviceState) -> MicrophoneStatus:
    """A microphone's status from its device state alone, without signal levels."""
    return MicrophoneStatus(
        name=name, state=device.state, why=device.detail, lost_samples=device.lost_samples
    )


def build_microphone_status(
    name: str, device: DeviceState, levels: ChannelLevels
) -> MicrophoneStatus:
    if device.state != "ok":
        return build_device_status(name, device)
    return MicrophoneStatus(
        name=name,
        state=levels.state,
        why=_REASONS_BY_STATE[levels.state]
        or (_MASKED_REASON.format(levels.masked_db) if levels.masked_db else ""),
        masked_db=levels.masked_db,
        level_db=levels.level_db,
        noise_floor_db=levels.floor_db,
        threshold_db=levels.threshold_db,
        lost_samples=device.lost_samples,
    )


class HealthLog:
    """Logs each change of one room's microphones, with a rate limit for one that flaps."""

    def __init__(self, room: str) -> None:
        self._room = room
        self._logged_states: dict[str, str] = {}
        self._changes_s: dict[str, list[float]] = {}

    def log_changes(self, microphones: Sequence[MicrophoneStatus]) -> None:
        now_s = time.monotonic()
        for microphone in microphones:
            name, state = microphone.name, microphone.state
            previous_state = self._logged_states.get(name, "ok")
            if state == previous_state:
                continue
            if not {state, previous_state} & {"absent", "frozen"}:
                recent_s = [
                    time_s
                    for time_s in self._changes_s.get(name, [])
                    if time_s > now_s - _RATE_LIMIT_WINDOW_S
                ]
                if len(recent_s) >= _MAX_LOGGED_CHANGES:
                    continue
                self._changes_s[name] = [*recent_s, now_s]
            self._logged_states[name] = state
            if state == "ok":
                log.info("%s: microphone %s is ok again", self._room, name)
            else:
                log.warning("%s: microphone %s is %s: %s", self._room, name, state, microphone.why)
