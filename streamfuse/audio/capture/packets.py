"""The wire format from a capture process to the monitor. It avoids NumPy to save memory."""

import struct
from typing import NamedTuple

BYTES_PER_SAMPLE = 4
_HEADER = struct.Struct("=IIId")  # payload bytes, rate (0: a fault), channels, arrival


class AudioPacket(NamedTuple):
    """Unprocessed samples from the device."""

    payload: bytes  # interleaved float32
    rate_hz: int
    channels: int
    arrival_s: float  # of its last sample, by `time.monotonic()`, which all processes share

    @property
    def frames(self) -> int:
        return len(self.payload) // (BYTES_PER_SAMPLE * self.channels)


class FaultPacket(NamedTuple):
    """The reason for missing audio. The next packet is not contiguous with the previous one."""

    reason: str


Packet = AudioPacket | FaultPacket


def encode_packet(packet: Packet) -> bytes:
    if isinstance(packet, FaultPacket):
        text = packet.reason.encode(errors="replace")
        return _HEADER.pack(len(text), 0, 0, 0) + text
    return _HEADER.pack(len(packet.payload), *packet[1:]) + packet.payload


def pop_packets(received: bytearray) -> list[Packet]:
    """Removes the complete packets from the front of `received`."""
    packets: list[Packet] = []
    while len(received) >= _HEADER.size:
        size, rate_hz, channels, arrival_s = _HEADER.unpack_from(received)
        end = _HEADER.size + size
        if len(received) < end:
            break
        payload = bytes(received[_HEADER.size : end])
        del received[:end]
        packets.append(
            AudioPacket(payload, rate_hz, channels, arrival_s)
            if rate_hz
            else FaultPacket(payload.decode())
        )
    return packets
