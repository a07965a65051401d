"""Merges the chunks of several devices into the gapless blocks of one room."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from streamfuse.audio.capture.device_resampler import AudioChunk
from streamfuse.audio.source import Block
from streamfuse.conventions import RATE_HZ

_MAX_BUFFERED_SAMPLES = 40 * RATE_HZ  # more than a capture process can deliver at once
_MAX_BLOCK_SAMPLES = 2 * RATE_HZ


class DeviceBuffer:
    """One device's unread audio for one room. When full, it drops the oldest audio."""

    def __init__(self, rows: dict[int, int]) -> None:
        self.rows = rows  # maps each microphone index of the room to a row of the chunks
        self.end = 0
        self.is_awaited = False  # whether the room should wait for it
        self._chunks: deque[AudioChunk] = deque()

    def set_rows(self, rows: dict[int, int]) -> None:
        """Discards the buffered chunks, which have the previous layout."""
        self.rows = rows
        self._chunks.clear()

    def add(self, chunk: AudioChunk) -> None:
        if chunk.end <= self.end:
            return
        if chunk.start < self.end:  # the device clock stepped back
            chunk = AudioChunk(self.end, chunk.samples[:, self.end - chunk.start :])
        self._chunks.append(chunk)
        self.end = chunk.end
        self._drop_before(self.end - _MAX_BUFFERED_SAMPLES)

    def find_uniform_end(self, start: int, end: int) -> int:
        """The last position up to `end` at which the device's presence equals that at `start`."""
        self._drop_before(start)
        if not self._chunks:
            return end
        first_chunk = self._chunks[0]
        if first_chunk.start > start:
            return min(end, first_chunk.start)
        contiguous_end = first_chunk.start
        for chunk in self._chunks:
            if (
                chunk.start != contiguous_end
                or contiguous_end >= end
                or len(chunk.samples) != len(first_chunk.samples)
            ):
                break
            contiguous_end = chunk.end
        return min(end, contiguous_end)

    def fill_block(self, block: Block, start: int) -> None:
        end = start + block.samples.shape[1]
        for chunk in self._chunks:
            if chunk.start >= end:
                break
            overlap_start, overlap_end = max(start, chunk.start), min(end, chunk.end)
            overlap = chunk.samples[:, overlap_start - chunk.start : overlap_end - chunk.start]
            for microphone, row in self.rows.items():
                if row < len(overlap):
                    block.samples[microphone, overlap_start - start : overlap_end - start] = (
                        overlap[row]
                    )
                    block.present[microphone] = True

    def _drop_before(self, position: int) -> None:
        while self._chunks and self._chunks[0].end <= position:
            self._chunks.popleft()


class DeviceMerger:
    def __init__(self, buffers: Sequence[DeviceBuffer], start: int) -> None:
        microphone_count = sum(len(buffer.rows) for buffer in buffers)
        self.lost_samples = np.zeros(microphone_count, np.int64)
        self._buffers = buffers
        self._position = start
        self._was_present = np.zeros(microphone_count, bool)
        self._ever_present = np.zeros(microphone_count, bool)

    def count_readable_samples(self, fallback_end: int) -> int:
        """The readable sample count. With no awaited device, reading stops at `fallback_end`."""
        readable_end = min(
            (buffer.end for buffer in self._buffers if buffer.is_awaited), default=fallback_end
        )
        return max(0, readable_end - self._position)

    def read(self, fallback_end: int) -> Block:
        start = self._position
        end = start + min(self.count_readable_samples(fallback_end), _MAX_BLOCK_SAMPLES)
        for buffer in self._buffers:
            end = buffer.find_uniform_end(start, end)
        microphone_count = len(self.lost_samples)
        block = Block(
            np.zeros((microphone_count, end - start), np.float32), np.zeros(microphone_count, bool)
        )
        if end == start:
            block.present[:] = self._was_present
            return block
        for buffer in self._buffers:
            buffer.fill_block(block, start)
        self._position = end
        self._was_present = block.present
        self._ever_present |= block.present
        self.lost_samples[self._ever_present & ~block.present] += end - start
        return block
