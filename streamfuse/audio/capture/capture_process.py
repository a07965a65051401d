"""The child process that reads one device or stream, and sends packets to the monitor."""

import os
import signal
import socket
import threading
from collections import deque
from typing import NoReturn

from streamfuse.audio.addresses import is_address
from streamfuse.audio.capture.packets import FaultPacket, Packet, encode_packet
from streamfuse.errors import StreamfuseError

_MAX_QUEUED_PACKETS = 750  # 30 s of device audio, in case the monitor stalls


class _PacketQueue:
    """A non-blocking queue. When full it drops the oldest packet; `DeviceClock` detects the gap."""

    def __init__(self) -> None:
        self._packets: deque[Packet | None] = deque(maxlen=_MAX_QUEUED_PACKETS)
        self._not_empty = threading.Event()

    def put(self, packet: Packet | None) -> None:
        """None terminates the process after all earlier packets have been sent."""
        self._packets.append(packet)
        self._not_empty.set()

    def send_all(self, monitor: socket.socket) -> None:
        while True:
            self._not_empty.wait()
            self._not_empty.clear()
            while self._packets:
                packet = self._packets.popleft()
                if packet is None:
                    return
                monitor.sendall(encode_packet(packet))


def _read_device(
    device: str | None, channels: int, loss_reason: str | None, packet_queue: _PacketQueue
) -> None:
    try:
        if device is not None and is_address(device):
            from streamfuse.audio.capture.streams import read_stream

            read_stream(device, packet_queue.put)
        else:
            from streamfuse.audio.capture.microphone import read_microphone

            read_microphone(device, channels, loss_reason, packet_queue.put)
    except StreamfuseError as error:
        packet_queue.put(FaultPacket(str(error)))
    except Exception as error:  # its message might contain a password
        packet_queue.put(FaultPacket(f"capture failed with {type(error).__name__}"))
    finally:
        packet_queue.put(None)


def run_capture(
    monitor: socket.socket, device: str | None, channels: int, loss_reason: str | None
) -> NoReturn:
    # A service manager may signal the whole group. The monitor kills this process once it has
    # flushed.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    packet_queue = _PacketQueue()
    try:
        threading.Thread(
            target=_read_device, args=[device, channels, loss_reason, packet_queue]
        ).start()
        packet_queue.send_all(monitor)
    finally:
        os._exit(0)  # a normal exit would hang on a frozen sound server
