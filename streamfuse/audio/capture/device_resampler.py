"""Resamples one device's packets into chunks of audio at `RATE_HZ` on the shared clock."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import soxr

from streamfuse.audio.capture.clock import MAX_DRIFT, DeviceClock, TimedPacket, Tolerances
from streamfuse.audio.capture.decimator import Decimator
from streamfuse.audio.capture.packets import AudioPacket, Packet
from streamfuse.audio.samples import sanitise_samples
from streamfuse.conventions import RATE_HZ, Array

_PADDING_S = 0.1  # longer than the resampler's delay at any rate


class AudioChunk(NamedTuple):
    start: int  # in samples since the monotonic clock's zero
    samples: Array  # (channels, n)

    @property
    def end(self) -> int:
        return self.start + self.samples.shape[1]


class DeviceResampler:
    def __init__(self, channels: Sequence[int], tolerances: Tolerances) -> None:
        """`channels` are 1-based and ascending. Those that the device lacks have no output row."""
        self.device_channels: int | None = None
        self._channels = channels
        self._clock = DeviceClock(tolerances)
        self._format: tuple[int, int] | None = None
        self._resampler: soxr.ResampleStream | None = None
        self._decimator = Decimator(RATE_HZ)
        self._columns: list[int] = []
        self._last_frame = np.zeros((0, 0), np.float32)
        self._position = self._padding_frames = 0
        self._exact_end = 0.0  # the output's end position after a flush

    def push(self, packets: Iterable[Packet]) -> list[AudioChunk]:
        timed_packets: list[TimedPacket] = []
        for packet in packets:
            layout = (packet.rate_hz, packet.channels) if isinstance(packet, AudioPacket) else None
            if layout != self._format:
                timed_packets += self._clock.interrupt()
                self._format = layout
            if isinstance(packet, AudioPacket):
                self.device_channels = packet.channels
                timed_packets += self._clock.timestamp_packet(packet)
        chunks = []
        for audio, start_s, time_scale in timed_packets:
            if start_s is not None:
                chunks.append(self._flush_resampler())
                self._start_resampler(audio, start_s)
            chunks.append(self._resample_packet(audio, time_scale))
        if self._format is None:
            chunks.append(self._flush_resampler())
        return [chunk for chunk in chunks if chunk is not None and chunk.samples.size]

    def _start_resampler(self, audio: AudioPacket, start_s: float) -> None:
        self._position = round(start_s * RATE_HZ)
        self._exact_end = float(self._position)
        self._columns = [channel - 1 for channel in self._channels if channel <= audio.channels]
        if self._columns:
            self._decimator = Decimator(audio.rate_hz)
            # Variable rate also gives a short, even delay: 10 ms from 48 kHz, not 6 to 37 ms.
            max_rate_hz = self._decimator.rate_hz * (1 + 2 * MAX_DRIFT)
            self._resampler = soxr.ResampleStream(max_rate_hz, RATE_HZ, len(self._columns), vr=True)
            self._padding_frames = round(_PADDING_S * audio.rate_hz)

    def _resample_packet(self, audio: AudioPacket, time_scale: float) -> AudioChunk | None:
        if self._resampler is None:
            return None
        frames = np.frombuffer(audio.payload, np.float32).reshape(-1, audio.channels)
        if len(self._columns) < audio.channels:
            frames = frames[:, self._columns]
        frames = sanitise_samples(frames)
        self._last_frame = frames[-1:]
        self._exact_end += len(frames) * time_scale * RATE_HZ / audio.rate_hz
        self._resampler.set_io_ratio(self._decimator.rate_hz / time_scale, RATE_HZ)
        frames = self._decimator.push(frames)
        chunk = AudioChunk(self._position, self._resampler.resample_chunk(frames).T)
        self._position = chunk.end
        return chunk

    def _flush_resampler(self) -> AudioChunk | None:
        """The resampler's buffered output, flushed by repeating the last frame."""
        resampler, self._resampler = self._resampler, None
        if resampler is None:
            return None
        padding = self._decimator.push(self._last_frame.repeat(self._padding_frames, axis=0))
        remainder = resampler.resample_chunk(padding)
        return AudioChunk(
            self._position, remainder[: max(0, round(self._exact_end) - self._position)].T
        )
