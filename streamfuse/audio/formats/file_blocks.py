"""Reads files as blocks, and concatenates them in time or stacks their channels."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from streamfuse.audio.addresses import is_address, redact_secrets
from streamfuse.audio.formats.base import MissingFrames
from streamfuse.audio.formats.opening import STANDARD_INPUT, open_audio
from streamfuse.audio.formats.recorded import decode_blocks, parse_metadata
from streamfuse.audio.resampling import Resampler
from streamfuse.audio.source import Block, IncompleteAudioError
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.errors import StreamfuseError

_ABSENT_BLOCK_SAMPLES = 2 * RATE_HZ
_CACHED_SAMPLES = 1 << 15


def get_display_name(path: Path | str) -> str:
    return "standard input" if str(path) == STANDARD_INPUT else str(path)


class OpenedFile:
    """One opened file. Its errors name it."""

    def __init__(self, path: Path | str, block_s: float, rate_hz: int, cleanup: ExitStack) -> None:
        address = str(path).replace(":/", "://", 1).replace(":///", "://", 1)  # a Path drops one
        if is_address(address) and not Path(path).exists():
            raise StreamfuseError(
                f"{redact_secrets(address)} is not a file; `streamfuse monitor` listens to streams"
            )
        self.path = path
        self._rate_hz = rate_hz
        with self._prefix_errors(StreamfuseError):
            self._decoded = decoded = open_audio(path, block_s, cleanup)
            self.metadata = (
                parse_metadata(decoded.metadata, decoded.rate_hz, decoded.channels)
                if decoded.metadata
                else None
            )
        self.channels, self.duration_s = decoded.channels, decoded.duration_s

    def read_blocks(self) -> Iterator[Block]:
        with self._prefix_errors(IncompleteAudioError):
            for chunk in self._resample_chunks():
                if isinstance(chunk, MissingFrames):
                    sample_count = round(chunk.frames * self._rate_hz / self._decoded.rate_hz)
                    yield from generate_absent_blocks(self.channels, sample_count)
                elif len(chunk):
                    samples = _transpose_frames(chunk)
                    if self.metadata is None:
                        yield Block(samples, np.ones(self.channels, bool))
                    else:
                        yield from decode_blocks(samples)

    def _resample_chunks(self) -> Iterator[Array | MissingFrames]:
        if self._decoded.rate_hz == self._rate_hz:
            yield from self._decoded.chunks
            return
        settings = (self._decoded.rate_hz, self._rate_hz, self.channels)
        resampler = Resampler(*settings)
        try:
            for chunk in self._decoded.chunks:
                if isinstance(chunk, MissingFrames):
                    yield from (resampler.finish(), chunk)
                    resampler = Resampler(*settings)
                else:
                    yield resampler.push(chunk)
        except (StreamfuseError, OSError):
            yield resampler.finish()
            raise
        yield resampler.finish()

    @contextmanager
    def _prefix_errors(self, error_type: type[StreamfuseError]) -> Iterator[None]:
        try:
            yield
        except StreamfuseError as error:
            raise error_type(f"{get_display_name(self.path)} {error}") from None
        except OSError as error:
            raise error_type(
                f"{get_display_name(self.path)} cannot be read: {error.strerror}"
            ) from None


def _transpose_frames(frames: Array) -> Array:
    """Transposes in chunks that stay in the cache: five times as fast for 64 channels."""
    if frames.T.flags.c_contiguous:
        return frames.T
    samples = np.empty(frames.shape[::-1], frames.dtype)
    chunk_length = _CACHED_SAMPLES // frames.shape[1]
    for start in range(0, len(frames), chunk_length):
        samples[:, start : start + chunk_length] = frames[start : start + chunk_length].T
    return samples


def generate_absent_blocks(microphone_count: int, sample_count: int) -> Iterator[Block]:
    for start in range(0, sample_count, _ABSENT_BLOCK_SAMPLES):
        shape = (microphone_count, min(_ABSENT_BLOCK_SAMPLES, sample_count - start))
        yield Block(np.zeros(shape, np.float32), np.zeros(microphone_count, bool))


def _raise_errors(errors: Sequence[StreamfuseError]) -> None:
    if errors:
        raise IncompleteAudioError("; ".join(map(str, errors)))


def concatenate_files(
    files: Sequence[tuple[Path | str, int]], block_s: float
) -> Generator[Block, None, None]:
    """A recorder's files, each given with its first sample. Gaps between them are absent blocks."""
    position = files[0][1]
    errors = []
    for path, first_sample in files:
        try:
            with ExitStack() as cleanup:
                opened = OpenedFile(path, block_s, RATE_HZ, cleanup)
                yield from generate_absent_blocks(opened.channels, first_sample - position)
                position = first_sample
                for block in opened.read_blocks():
                    position += block.samples.shape[1]
                    yield block
        except StreamfuseError as error:
            errors.append(error)
    _raise_errors(errors)


def stack_streams(
    streams: Sequence[Iterator[Block]], channel_counts: Sequence[int]
) -> Iterator[Block]:
    """Stacks the channels of all `streams`. The channels of a stream that has ended are absent."""
    errors = []

    def read_next_block(stream: Iterator[Block]) -> Block | None:
        try:
            return next(stream, None)
        except IncompleteAudioError as error:
            errors.append(error)
            return None

    starts = np.cumsum([0, *channel_counts])
    pending = [read_next_block(stream) for stream in streams]
    while sample_count := min((block.samples.shape[1] for block in pending if block), default=0):
        stacked = Block(
            np.zeros((starts[-1], sample_count), np.float32), np.zeros(starts[-1], bool)
        )
        for index, block in enumerate(pending):
            if block is not None:
                rows = slice(starts[index], starts[index + 1])
                stacked.samples[rows], stacked.present[rows] = (
                    block.samples[:, :sample_count],
                    block.present,
                )
                pending[index] = Block(block.samples[:, sample_count:], block.present)
        yield stacked
        pending = [
            read_next_block(stream) if block and not block.samples.size else block
            for stream, block in zip(streams, pending, strict=True)
        ]
    _raise_errors(errors)
