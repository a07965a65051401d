"""Live microphones and network streams as sources."""

import selectors
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Self

from streamfuse.audio.addresses import STREAM_SCHEMES, get_device_key, is_address, redact_secrets
from streamfuse.audio.capture.clock import DEVICE_TOLERANCES, NETWORK_TOLERANCES
from streamfuse.audio.capture.device_resampler import DeviceResampler
from streamfuse.audio.capture.devices import INSTALL_PORTAUDIO
from streamfuse.audio.capture.merge import DeviceBuffer, DeviceMerger
from streamfuse.audio.capture.supervisor import NO_RESPONSE_DETAIL, CaptureSupervisor
from streamfuse.audio.source import Block, DeviceCondition, DeviceState
from streamfuse.conventions import MAX_MICROPHONES, RATE_HZ
from streamfuse.errors import StreamfuseError

_MAX_DEVICE_CHARACTERS = 2000
_FIRST_RESPONSE_TIMEOUT_S = 1.5
# Reads from many unsynchronised devices are batched, which saves CPU and adds latency.
_WAKE_INTERVAL_PER_DEVICE_S, _MAX_WAKE_INTERVAL_S = 0.004, 0.032
_MAX_WAIT_S = 0.1  # timeouts of silent devices must also be checked
_OVERDUE_S = 0.1


@dataclass(frozen=True)
class MicrophoneSpec:
    """`device` is part of a device's name, None for the default, or a stream's address."""

    name: str
    device: str | None = field(default=None, repr=False)  # it may contain a password
    channel: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.channel <= MAX_MICROPHONES:
            raise StreamfuseError(
                f"microphone {self.name!r}: channels count from 1 to {MAX_MICROPHONES}, "
                f"so there is no channel {self.channel}"
            )
        if self.device is None:
            return
        if not 0 < len(self.device.strip()) <= _MAX_DEVICE_CHARACTERS:
            raise StreamfuseError(
                f"microphone {self.name!r}: a device has 1 to {_MAX_DEVICE_CHARACTERS} characters"
            )
        scheme = self.device.split(":")[0].strip().lower()
        if is_address(self.device) and scheme not in STREAM_SCHEMES:
            raise StreamfuseError(
                f"microphone {self.name!r}: cannot listen to {redact_secrets(self.device)}; "
                f"an address starts with one of {', '.join(STREAM_SCHEMES)}"
            )


class _Input:
    """One device, opened once however many microphones and rooms use it."""

    def __init__(self, device: str | None, channels: Collection[int]) -> None:
        self.channels = sorted(channels)
        self.supervisor = CaptureSupervisor(device, self.channels[-1])
        # With the channel of each microphone index.
        self.buffers: dict[DeviceBuffer, dict[int, int]] = {}
        self._device = device
        self._tolerances = NETWORK_TOLERANCES if is_address(device) else DEVICE_TOLERANCES
        self.reset_resampler()

    def reset_resampler(self) -> None:
        self._resampler = DeviceResampler(self.channels, self._tolerances)

    def add_channels(self, channels: Collection[int]) -> CaptureSupervisor | None:
        """Returns the previous supervisor if the device had to be reopened with more channels."""
        if set(channels) <= set(self.channels):
            return None
        old_supervisor, needs_reopening = self.supervisor, max(channels) > self.channels[-1]
        self.channels = sorted({*self.channels, *channels})
        self.reset_resampler()
        for buffer, buffer_channels in self.buffers.items():
            self.add_buffer(buffer, buffer_channels)
        if needs_reopening:
            self.supervisor = CaptureSupervisor(self._device, self.channels[-1])
        return old_supervisor if needs_reopening else None

    def add_buffer(self, buffer: DeviceBuffer, channels: dict[int, int]) -> None:
        self.buffers[buffer] = channels
        buffer.set_rows(
            {index: self.channels.index(channel) for index, channel in channels.items()}
        )

    def receive_packets(self, now_s: float) -> None:
        chunks = self._resampler.push(self.supervisor.receive(now_s))
        is_delivering = self.get_channel_state(self.channels[0])[0] == "ok"
        for buffer in self.buffers:
            buffer.is_awaited = is_delivering
            for chunk in chunks:
                buffer.add(chunk)

    def get_channel_state(self, channel: int) -> tuple[DeviceCondition, str]:
        channel_count = self._resampler.device_channels
        if self.supervisor.state == "ok" and channel_count is not None and channel > channel_count:
            return "absent", f"the device has no channel {channel}, only {channel_count}"
        return self.supervisor.state, self.supervisor.detail


class CapturedRoom:
    """A room's source, whose stream begins at construction. `Capture` connects it to devices."""

    duration_s: float | None = None

    def __init__(self, specs: Sequence[MicrophoneSpec], start_s: float | None = None) -> None:
        start_s = time.monotonic() if start_s is None else start_s
        self.specs = specs
        self.microphones = [spec.name for spec in specs]
        since_start = timedelta(seconds=time.monotonic() - start_s)
        self.started_at: datetime | None = datetime.now(UTC) - since_start
        self._start_s = start_s
        self._channel_map: list[tuple[_Input, int]] = []
        self._buffers: dict[_Input, DeviceBuffer] = {}
        self._merger = DeviceMerger([], 0)

    def connect(self, inputs: Mapping[str | None, _Input]) -> None:
        self._channel_map = [
            (inputs[get_device_key(spec.device)], spec.channel) for spec in self.specs
        ]
        channels: dict[_Input, dict[int, int]] = {}
        for index, (device, channel) in enumerate(self._channel_map):
            channels.setdefault(device, {})[index] = channel
        self._buffers = {device: DeviceBuffer({}) for device in channels}
        for device, buffer in self._buffers.items():
            device.add_buffer(buffer, channels[device])
        self._merger = DeviceMerger(list(self._buffers.values()), round(self._start_s * RATE_HZ))

    def has_backlog(self) -> bool:
        """Whether the last `read` left audio buffered."""
        return (
            bool(self._buffers)
            and self._merger.count_readable_samples(_get_sample_index_ago(3 * _MAX_WAIT_S)) > 0
        )

    def read(self) -> Block | None:
        if not self._buffers:
            return None
        now_s = time.monotonic()
        for device in self._buffers:
            device.receive_packets(now_s)
        return self._merger.read(_get_sample_index_ago(_OVERDUE_S))

    def get_device_states(self) -> list[DeviceState]:
        if not self._channel_map:  # before `connect`
            return [DeviceState("absent", NO_RESPONSE_DETAIL) for _ in self.specs]
        return [
            DeviceState(*device.get_channel_state(channel), int(lost))
            for (device, channel), lost in zip(
                self._channel_map, self._merger.lost_samples, strict=True
            )
        ]

    def close(self) -> None:
        for device, buffer in self._buffers.items():
            del device.buffers[buffer]
            if not device.buffers:
                device.supervisor.stop()
        self._buffers = {}


def _get_sample_index_ago(age_s: float) -> int:
    return round((time.monotonic() - age_s) * RATE_HZ)


class Capture:
    """Captures the microphones of `rooms`, from entering the context until leaving it.

    Call `wait`, then `read` on every source, in a loop and from one thread. A microphone that is
    missing is no error: its `DeviceState` gives the reason, and it is captured once it appears.
    """

    def __init__(self, rooms: Mapping[str, Sequence[MicrophoneSpec]]) -> None:
        for room, specs in rooms.items():
            if not 1 <= len(specs) <= MAX_MICROPHONES:
                raise StreamfuseError(
                    f"room {room!r} has {len(specs)} microphones; it needs 1 to {MAX_MICROPHONES}"
                )
        self.sources: dict[str, CapturedRoom] = {}
        self._specs = rooms
        self._inputs: dict[str | None, _Input] = {}
        self._stopped_supervisors: list[CaptureSupervisor] = []
        self._last_wake_s = float("-inf")
        self._open_inputs(spec for specs in rooms.values() for spec in specs)

    def __enter__(self) -> Self:
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._wait_for_first_responses()
            supervisors = [device.supervisor for device in self._inputs.values()]
            if supervisors and all(
                supervisor.detail == INSTALL_PORTAUDIO for supervisor in supervisors
            ):
                raise StreamfuseError(INSTALL_PORTAUDIO)
            start_s = time.monotonic()
            self.replace_rooms(
                {name: CapturedRoom(specs, start_s) for name, specs in self._specs.items()}
            )
            on_failure.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for room in self.sources.values():
            room.close()
        for supervisor in [
            *self._stopped_supervisors,
            *(device.supervisor for device in self._inputs.values()),
        ]:
            supervisor.close()
        for device in self._inputs.values():
            device.reset_resampler()  # soxr reports any stream that is still alive at exit

    def replace_rooms(self, rooms: Mapping[str, CapturedRoom | None]) -> None:
        """Adds or replaces rooms, or with None removes them. A device still in use stays open."""
        new_rooms = {name: room for name, room in rooms.items() if room}
        self._remove_unused_inputs()
        self._open_inputs(spec for room in new_rooms.values() for spec in room.specs)
        for room in new_rooms.values():
            room.connect(self._inputs)
        for name in rooms.keys() & self.sources.keys():
            self.sources.pop(name).close()
        self.sources |= new_rooms
        self._remove_unused_inputs()

    def wait(self, timeout_s: float, also: Sequence[int] = ()) -> None:
        """Returns when there may be audio, a descriptor in `also` is readable, or on timeout."""
        self._stopped_supervisors = [
            supervisor
            for supervisor in self._stopped_supervisors
            if not supervisor.reap_processes()
        ]
        if any(room.has_backlog() for room in self.sources.values()):
            return
        deadline_s = time.monotonic() + min(timeout_s, _MAX_WAIT_S)
        wake_interval_s = min(
            _MAX_WAKE_INTERVAL_S, _WAKE_INTERVAL_PER_DEVICE_S * (len(self._inputs) - 1)
        )
        if _wait_readable(also, min(deadline_s, self._last_wake_s + wake_interval_s)):
            return
        sockets = [device.supervisor.socket for device in self._inputs.values()]
        descriptors = [socket.fileno() for socket in sockets if socket is not None]
        if _wait_readable([*descriptors, *also], deadline_s).difference(also):
            self._last_wake_s = time.monotonic()

    def _open_inputs(self, specs: Iterable[MicrophoneSpec]) -> None:
        specs_by_device: dict[str | None, list[MicrophoneSpec]] = {}
        for spec in specs:
            specs_by_device.setdefault(get_device_key(spec.device), []).append(spec)
        for key, device_specs in specs_by_device.items():
            channels = {spec.channel for spec in device_specs}
            if key not in self._inputs:
                self._inputs[key] = _Input(device_specs[0].device, channels)
            elif old_supervisor := self._inputs[key].add_channels(channels):
                old_supervisor.stop()
                self._stopped_supervisors.append(old_supervisor)

    def _remove_unused_inputs(self) -> None:
        for key in [key for key, device in self._inputs.items() if device.supervisor.is_stopped]:
            self._stopped_supervisors.append(self._inputs.pop(key).supervisor)

    def _wait_for_first_responses(self) -> None:
        deadline_s = time.monotonic() + _FIRST_RESPONSE_TIMEOUT_S
        while (now_s := time.monotonic()) < deadline_s:
            for device in self._inputs.values():
                device.receive_packets(now_s)
            if all(device.supervisor.has_responded for device in self._inputs.values()):
                return
            self.wait(deadline_s - now_s)


def _wait_readable(descriptors: Sequence[int], deadline_s: float) -> set[int]:
    if not descriptors:  # Windows cannot select on an empty set
        time.sleep(max(0, deadline_s - time.monotonic()))
        return set()
    # Where there is `poll`, `select` fails on descriptors from 1,024 up.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        for descriptor in descriptors:
            selector.register(descriptor, selectors.EVENT_READ)
        return {key.fd for key, _ in selector.select(deadline_s - time.monotonic())}
