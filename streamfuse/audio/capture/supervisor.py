"""The monitor's end of a capture process: starts it, receives its packets, and replaces it."""

import socket

from streamfuse.audio.addresses import is_address
from streamfuse.audio.capture.capture_process import run_capture
from streamfuse.audio.capture.packets import AudioPacket, FaultPacket, Packet, pop_packets
from streamfuse.audio.source import DeviceCondition
from streamfuse.child_process import ChildProcess

NO_RESPONSE_DETAIL = "it has not answered yet"
_FROZEN_AFTER_S = 1.5
_RESTART_INTERVAL_S = 1.0
_OPEN_TIMEOUT_S = 15.0  # a small, busy machine is slow to start Python
# Longer than the stream's own timeout, before which delayed packets may still arrive.
_STREAM_TIMEOUT_S = 8.0
_DEVICE_TIMEOUT_S = 3.0
_RECEIVE_BYTES = 1 << 18


class CaptureSupervisor:
    """One device or stream. No call but `close` blocks."""

    def __init__(self, device: str | None, channels: int) -> None:
        self.state: DeviceCondition = "absent"
        self.detail = NO_RESPONSE_DETAIL
        self.has_responded = False
        self.socket: socket.socket | None = None
        self._device, self._channels = device, channels
        self._loss_reason: str | None = None
        self._timeout_s = _STREAM_TIMEOUT_S if is_address(device) else _DEVICE_TIMEOUT_S
        self._process: ChildProcess | None = None
        self._killed_processes: list[ChildProcess] = []
        self._received = bytearray()
        self._last_packet_s = self._start_at_s = self._deadline_s = float("-inf")

    @property
    def is_stopped(self) -> bool:
        return self._start_at_s == float("inf")

    def receive(self, now_s: float) -> list[Packet]:
        """The packets received since the last call. A `FaultPacket` marks each discontinuity."""
        if self.socket is None:
            if now_s >= self._start_at_s:
                self._start_process(now_s)
            return []
        is_closed = self._drain_socket(self.socket)
        packets = pop_packets(self._received)
        if packets:
            self._last_packet_s, self.has_responded = now_s, True
            if isinstance(packets[-1], AudioPacket):
                self.state, self.detail = "ok", ""
                self._deadline_s = now_s + self._timeout_s
                self._loss_reason = None
            else:
                if self.state != "absent" or any(
                    isinstance(packet, AudioPacket) for packet in packets
                ):
                    self._loss_reason = packets[-1].reason
                self.state, self.detail = "absent", packets[-1].reason
                self._deadline_s = now_s + _OPEN_TIMEOUT_S
        if is_closed and (self.state == "ok" or not self.has_responded):
            self.state, self.detail = "absent", "its capture process ended unexpectedly"
            self.has_responded = True
        elif self.state == "ok" and now_s - self._last_packet_s > _FROZEN_AFTER_S:
            self.state, self.detail = "frozen", "it has stopped sending samples"
        if is_closed or now_s > self._deadline_s:
            self._kill_process()
            self._start_at_s = now_s + _RESTART_INTERVAL_S
            packets.append(FaultPacket(self.detail))
        return packets

    def stop(self) -> None:
        """As `close`, but leaves the killed process for `reap_processes`."""
        self._kill_process()
        self._start_at_s = float("inf")

    def reap_processes(self) -> bool:
        """True if every killed process has exited."""
        for process in [
            process for process in self._killed_processes if process.get_exit_code() is not None
        ]:
            process.close()
            self._killed_processes.remove(process)
        return not self._killed_processes

    def close(self) -> None:
        self.stop()
        for process in self._killed_processes:
            process.close()

    def _start_process(self, now_s: float) -> None:
        self.reap_processes()
        self._deadline_s = now_s + _OPEN_TIMEOUT_S
        try:
            # Quiet, because ALSA writes to stderr and FFmpeg may print passwords there.
            self._process = ChildProcess(
                run_capture, self._device, self._channels, self._loss_reason, quiet=True
            )
            self.socket = self._process.connection
            self.socket.setblocking(False)
        except OSError as error:
            self._kill_process()
            self._start_at_s = now_s + _RESTART_INTERVAL_S
            self.state, self.detail = "absent", f"its capture process cannot start: {error}"
            self.has_responded = True

    def _drain_socket(self, connection: socket.socket) -> bool:
        """Reads all available bytes. True if the peer has closed the connection."""
        try:
            while received := connection.recv(_RECEIVE_BYTES):
                self._received += received
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        return True

    def _kill_process(self) -> None:
        if self._process is not None:
            self._process.kill()
            # Reaped later: it may be blocked in a driver.
            self._killed_processes.append(self._process)
        self._process = self.socket = None
        self._received.clear()
