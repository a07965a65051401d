"""Makes a recording behave like a microphone: reads never block."""

import threading
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np

from streamfuse.audio.source import Block, DeviceState, Source
from streamfuse.conventions import RATE_HZ

_MAX_BUFFERED_SAMPLES = 5 * RATE_HZ


def concatenate_blocks(blocks: list[Block]) -> list[Block]:
    """The same audio in as few blocks as the changes of `present` allow."""
    groups: list[list[Block]] = []
    for block in blocks:
        if groups and groups[-1][0].present.tobytes() == block.present.tobytes():
            groups[-1].append(block)
        else:
            groups.append([block])
    return [
        Block(np.hstack([block.samples for block in group]), group[0].present)
        if group[1:]
        else group[0]
        for group in groups
    ]


class _SourceWrapper:
    def __init__(self, source: Source) -> None:
        self.microphones = source.microphones
        self.started_at = source.started_at
        self.duration_s = source.duration_s
        self._source = source
        channel_count = len(source.microphones)
        self._empty_block = Block(
            np.zeros((channel_count, 0), np.float32), np.ones(channel_count, bool)
        )

    def get_device_states(self) -> list[DeviceState]:
        return self._source.get_device_states()

    def close(self) -> None:
        self._source.close()


class ReadAheadSource(_SourceWrapper):
    """Reads in a thread: decoding runs beside the engine, and a stalled pipe blocks nothing.

    A read returns all buffered audio, so the block length grows with the speed of the pipe.
    """

    def __init__(self, source: Source, on_ready: Callable[[], None]) -> None:
        super().__init__(source)
        self._blocks: list[Block] = []
        self._sample_count = 0
        self._end: Exception | bool = False  # True at the end, or the read error
        self._condition = threading.Condition()
        self._on_ready = on_ready
        threading.Thread(target=self._read_blocks, name="reader", daemon=True).start()

    def read(self) -> Block | None:
        with self._condition:
            if not self._blocks:
                if isinstance(self._end, Exception):
                    raise self._end
                return None if self._end else self._empty_block
            block, *self._blocks = concatenate_blocks(self._blocks)
            self._sample_count -= block.samples.shape[1]
            self._condition.notify()
        return block

    def close(self) -> None:
        """The thread closes the source, since it may be inside a read."""
        with self._condition:
            self._end = True
            self._condition.notify()

    def _read_blocks(self) -> None:
        try:
            with closing(self._source):
                while not self._end and (block := self._source.read()) is not None:
                    self._enqueue_block(block)
        except Exception as error:
            self._end = error
        else:
            self._end = True
        self._on_ready()

    def _enqueue_block(self, block: Block) -> None:
        with self._condition:
            self._condition.wait_for(
                lambda: self._sample_count < _MAX_BUFFERED_SAMPLES or self._end
            )
            self._blocks.append(block)
            self._sample_count += block.samples.shape[1]
            was_empty = len(self._blocks) == 1
        if was_empty:
            self._on_ready()


class PacedSource(_SourceWrapper):
    """Limits reads to `speed` times real time, measured from the first read."""

    def __init__(self, source: Source, speed: float) -> None:
        super().__init__(source)
        self._speed = speed
        self._started_at_s: float | None = None
        self._returned_sample_count = 0
        self._remainder = self._empty_block

    @property
    def lag_s(self) -> float:
        return max(0.0, self._count_due_samples() / RATE_HZ / self._speed)

    @property
    def at_block_end(self) -> bool:
        """Whether the last read may have been truncated by the size of the source's blocks."""
        return self._remainder.samples.size == 0 and self._remainder is not self._empty_block

    def read(self) -> Block | None:
        if self._started_at_s is None:
            self._started_at_s = time.monotonic()
        if not self._remainder.samples.size:
            block = self._source.read()
            if block is None:
                return None
            self._remainder = block if block.samples.size else self._empty_block
            if not block.samples.size:
                return block
        samples, present = self._remainder
        sample_count = min(self._count_due_samples(), samples.shape[1])
        self._remainder = Block(samples[:, sample_count:], present)
        self._returned_sample_count += sample_count
        return Block(samples[:, :sample_count], present)

    def _count_due_samples(self) -> int:
        elapsed_s = 0.0 if self._started_at_s is None else time.monotonic() - self._started_at_s
        return int(elapsed_s * self._speed * RATE_HZ) - self._returned_sample_count
