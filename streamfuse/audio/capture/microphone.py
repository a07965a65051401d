"""Reads one PortAudio device. It runs in a capture process, since any call here may hang."""

import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from streamfuse.audio.capture.devices import Device, list_devices, load_portaudio, select_device
from streamfuse.audio.capture.packets import AudioPacket, FaultPacket, Packet
from streamfuse.errors import StreamfuseError

_PERIOD_S = 0.04  # wake-ups are most of the cost of a quiet room
# Headroom for a late callback. It adds no latency, as each period is delivered when full.
_DEVICE_BUFFER_S = 0.08
_MAX_ADVANCE_S = 0.001  # per period
_MAX_AGE_S = 30.0
_CHECK_INTERVAL_S = 0.5
_PROBE_INTERVAL_S = 2.0
_SEARCH_INTERVAL_S = 1.0


class TimestampEstimator:
    """Estimates when each period was complete, excluding the time that it spent in buffers.

    A sound server delivers chunks of its own size, which adds tens of milliseconds of jitter to
    the callback. PortAudio's sample age removes the jitter, but is up to one period too high
    when two periods arrive together.
    """

    def __init__(self) -> None:
        self._last_s: float | None = None

    def estimate_timestamp(self, now_s: float, age_s: float, period_s: float) -> float | None:
        """None for the first period, which has no predecessor to validate it against."""
        last_s = self._last_s
        # Some drivers report no timestamps, so `age_s` is zero or out of range.
        self._last_s = now_s - age_s + period_s if 0 < age_s < _MAX_AGE_S else now_s
        if last_s is None:
            return None
        earliest_s = last_s + period_s - _MAX_ADVANCE_S
        if earliest_s - 1.5 * period_s < self._last_s < earliest_s:
            self._last_s = earliest_s
        return self._last_s


def _wait_for_microphone(
    requested: str | None, loss_reason: str | None, report_fault: Callable[[FaultPacket], None]
) -> Device:
    """Blocks until the device is available, and returns it."""
    portaudio = load_portaudio()
    while True:
        try:
            return select_device(requested, list_devices())
        except StreamfuseError as error:
            report_fault(FaultPacket(loss_reason or str(error)))
        time.sleep(_SEARCH_INTERVAL_S)
        # PortAudio enumerates devices only at initialisation; sounddevice has no public rescan.
        portaudio._terminate()
        portaudio._initialize()


def read_microphone(
    requested: str | None,
    channels: int,
    loss_reason: str | None,
    deliver_packet: Callable[[Packet], None],
) -> None:
    """Delivers the device's first `channels` until it is removed, then raises `StreamfuseError`.

    While the device is not found, `loss_reason` is reported if it is set.
    """
    portaudio = load_portaudio()
    try:
        device = _wait_for_microphone(requested, loss_reason, deliver_packet)
        _capture_device(
            portaudio, device, min(channels, device.channels), requested is not None, deliver_packet
        )
    except portaudio.PortAudioError as error:
        raise StreamfuseError(f"the microphone cannot be opened: {error}") from None


def _capture_device(
    portaudio: ModuleType,
    device: Device,
    channels: int,
    by_name: bool,
    deliver_packet: Callable[[AudioPacket], None],
) -> None:
    estimator = TimestampEstimator()

    def on_samples(samples: Any, frames: int, times: Any, status: Any) -> None:
        # `status` misses most losses, so they are detected from the timestamps instead.
        age_s = times.currentTime - times.inputBufferAdcTime
        arrival_s = estimator.estimate_timestamp(time.monotonic(), age_s, frames / device.rate_hz)
        if arrival_s is not None:
            deliver_packet(AudioPacket(bytes(samples), device.rate_hz, channels, arrival_s))

    def can_reopen() -> bool:
        try:
            portaudio.check_input_settings(device.number, channels, samplerate=device.rate_hz)
        except portaudio.PortAudioError:
            return False
        return True

    # The stream is never stopped or closed: that can hang, and the process ends with it.
    stream = portaudio.RawInputStream(
        samplerate=device.rate_hz,
        blocksize=round(_PERIOD_S * device.rate_hz),
        device=device.number,
        channels=channels,
        dtype="float32",
        latency=_DEVICE_BUFFER_S,
        callback=on_samples,
    )
    stream.start()
    # When a microphone is removed, a sound server silently moves the stream to another; only a new
    # request for it fails. Hardware opened exclusively can be neither probed nor moved.
    may_be_moved = by_name and can_reopen()
    probed_s = time.monotonic()
    while stream.active:
        if may_be_moved and time.monotonic() - probed_s >= _PROBE_INTERVAL_S:
            probed_s = time.monotonic()
            if not can_reopen():
                break
        time.sleep(_CHECK_INTERVAL_S)
    raise StreamfuseError(f"{device.name!r} was unplugged")
