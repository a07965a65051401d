"""Timestamps a device's packets on the machine's monotonic clock.

A packet always arrives after its last sample. The minimum arrival delay over a window therefore
gives the offset of the device's sample clock: a slow change is drift, which a PI controller
corrects, and a step is sample loss.
"""

from collections import deque
from typing import NamedTuple

from streamfuse.audio.capture.packets import AudioPacket

MAX_DRIFT = 0.002  # crystals are within 0.0002; the margin is for correcting an offset
_LOOP_TIME_CONSTANT_S = 10.0  # of the PI controller
_MAX_PENDING_S = 30.0
_MAX_SETTLING_S = 3.0  # the room's reads are delayed for this long


class Tolerances(NamedTuple):
    """The tolerated jitter of packet arrival times."""

    late_s: float  # a later packet is buffered until a loss is confirmed or excluded
    settle_s: float  # how long the delay must be stable to count as a loss
    window_s: float  # the window of the minimum delay
    step_s: float  # the smallest loss that is distinguished from jitter


DEVICE_TOLERANCES = Tolerances(late_s=0.1, settle_s=0.15, window_s=1.0, step_s=0.009)
NETWORK_TOLERANCES = Tolerances(late_s=0.5, settle_s=0.6, window_s=4.0, step_s=0.15)


class TimedPacket(NamedTuple):
    audio: AudioPacket
    start_s: float | None  # the time of its first sample, or None if it follows the previous one
    time_scale: float  # the duration of one device second on the monotonic clock


class DeviceClock:
    def __init__(self, tolerances: Tolerances) -> None:
        self._tolerances = tolerances
        self._drift = 0.0
        self._time_scale = 1.0
        self._end_s: float | None = None  # of the last timestamped packet
        self._pending: deque[AudioPacket] = deque()
        self._pending_s = 0.0
        self._pending_start_s = float("inf")  # the upper bound of the pending packets' start
        self._pending_since_s = self._stable_since_s = 0.0
        self._window_end_s = 0.0
        self._delays_s: list[float] = []

    def interrupt(self) -> list[TimedPacket]:
        """Marks a discontinuity, and returns any pending packets."""
        timed_packets = self._release_pending(jump=True) if self._pending else []
        self._end_s = None
        return timed_packets

    def timestamp_packet(self, audio: AudioPacket) -> list[TimedPacket]:
        """The packets whose time is now known, in order."""
        self._enqueue_packet(audio)
        tolerances = self._tolerances
        if self._end_s is not None and self._pending_start_s - self._end_s <= tolerances.late_s:
            self._delays_s.append(self._pending_start_s - self._end_s)
            return self._release_pending(
                jump=audio.arrival_s >= self._window_end_s and self._correct_drift()
            )
        is_stable = audio.arrival_s - self._stable_since_s >= tolerances.settle_s
        if is_stable or audio.arrival_s - self._pending_since_s >= _MAX_SETTLING_S:
            return self._release_pending(jump=True)
        return []

    def _compute_duration_s(self, audio: AudioPacket) -> float:
        return audio.frames / audio.rate_hz * self._time_scale

    def _enqueue_packet(self, audio: AudioPacket) -> None:
        if not self._pending:
            self._pending_since_s = audio.arrival_s
        self._pending.append(audio)
        self._pending_s += self._compute_duration_s(audio)
        start_s = audio.arrival_s - self._pending_s
        if start_s < self._pending_start_s - self._tolerances.step_s:
            self._stable_since_s = audio.arrival_s  # a backlog is still arriving
        self._pending_start_s = min(self._pending_start_s, start_s)
        while self._pending_s > _MAX_PENDING_S:
            dropped_s = self._compute_duration_s(self._pending.popleft())
            self._pending_s -= dropped_s
            self._pending_start_s += dropped_s
            self._end_s = None

    def _correct_drift(self) -> bool:
        """Updates the controller from a full window. True if the clock must step instead."""
        assert self._end_s is not None
        delay_s, tolerances = min(self._delays_s), self._tolerances
        # Where packets come in bursts, as from a busy sound server, even the minimum is uncertain.
        jitter_s = sum(self._delays_s) / len(self._delays_s) - delay_s
        # Early packets imply no loss, so a backward step needs a larger error.
        if delay_s > tolerances.step_s + jitter_s or delay_s < -tolerances.late_s:
            self._pending_start_s = self._end_s + delay_s
            return True
        # Proportional and integral, critically damped. A large error is not drift, and integrating
        # it would cause an overshoot that resembles a loss.
        if abs(delay_s) <= tolerances.step_s:
            integral_term = delay_s * tolerances.window_s / (4 * _LOOP_TIME_CONSTANT_S**2)
            self._drift = _clamp_magnitude(self._drift + integral_term, MAX_DRIFT / 2)
        self._time_scale = 1 + _clamp_magnitude(
            self._drift + delay_s / _LOOP_TIME_CONSTANT_S, MAX_DRIFT
        )
        self._open_window()
        return False

    def _open_window(self) -> None:
        self._window_end_s = self._pending[-1].arrival_s + self._tolerances.window_s
        self._delays_s.clear()

    def _release_pending(self, jump: bool) -> list[TimedPacket]:
        timed_packets = [TimedPacket(audio, None, self._time_scale) for audio in self._pending]
        if jump or self._end_s is None:
            self._end_s = self._pending_start_s
            timed_packets[0] = timed_packets[0]._replace(start_s=self._end_s)
            self._open_window()
        self._end_s += sum(map(self._compute_duration_s, self._pending))
        self._pending.clear()
        self._pending_s, self._pending_start_s = 0.0, float("inf")
        return timed_packets


def _clamp_magnitude(value: float, limit: float) -> float:
    return max(-limit, min(limit, value))
