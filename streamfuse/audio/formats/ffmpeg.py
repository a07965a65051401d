"""MP3, M4A, video, compressed pipes and everything else, through FFmpeg's libraries."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta
from io import FileIO
from itertools import chain

import av
import numpy as np
from av.container import InputContainer

from streamfuse.audio.formats.base import (
    DecodedAudio,
    MissingFrames,
    PeekableReader,
    Seek,
    compute_chunk_frames,
    make_corruption_error,
    make_truncation_error,
)
from streamfuse.audio.samples import sanitise_samples
from streamfuse.conventions import Array
from streamfuse.errors import StreamfuseError

_OPTIONS = {"protocol_whitelist": "none"}  # a playlist must not open other files or addresses
_MIN_GAP_S = 0.1  # timestamp jitter is smaller
_MAX_GAP_S = 600.0  # a longer jump is a new timeline, not a loss
_DURATION_TOLERANCE_S = 0.5
_SEEK_PREROLL_S = 1.0  # a decoder needs earlier packets
_PIPE_CHUNK_S = 0.1  # a pipe may be live


def open_ffmpeg(
    source: PeekableReader, block_s: float, cleanup: ExitStack, seek: Seek | None = None
) -> DecodedAudio:
    seekable = source.file.seekable()
    try:
        duration_s = _measure_duration_s(source.file) if seekable and not seek else None
        container = _open_container(source.file if seekable else source)
    except (av.FFmpegError, OSError):
        hint = "" if seekable else "; through a pipe, send WAV (`arecord -t wav`, `ffmpeg -f wav`)"
        raise StreamfuseError(f"is not audio in a known format, or is damaged{hint}") from None
    cleanup.enter_context(container)
    if not container.streams.audio:
        raise StreamfuseError("has no sound track")
    stream = _AudioStream(container, seek)
    frames = stream.decode_frames()
    first_frame = next(frames, None)
    if first_frame is None:
        hint = "" if seekable else "; MP4 and M4A may need to be read from a file, not a pipe"
        raise StreamfuseError(f"holds no sound that can be decoded{hint}")
    rate_hz, channels = first_frame.sample_rate, first_frame.layout.nb_channels
    min_frames = compute_chunk_frames(
        block_s if seekable else min(block_s, _PIPE_CHUNK_S), rate_hz, channels
    )
    chunks = _merge_frames(
        stream.convert_frames(chain([first_frame], frames), first_frame), min_frames
    )
    return DecodedAudio(rate_hz, channels, duration_s, chunks)


def read_tags(file: FileIO) -> dict[str, str]:
    """The metadata of the container and its audio stream. `creation_time` is that of the start."""
    tags: dict[str, str] = {}
    with suppress(av.FFmpegError, KeyError, ValueError), _open_container(file) as container:
        for metadata in [*(s.metadata for s in container.streams.audio[:1]), container.metadata]:
            tags |= {name.lower(): value for name, value in metadata.items()}
        # FFmpeg joins the values of a tag that occurs twice.
        tags["creation_time"] = tags["creation_time"].partition(";")[0]
        if container.duration and any(name.startswith("com.android.") for name in tags):
            # Android's MPEG4Writer reads the clock when it finalises the file.
            end = datetime.fromisoformat(tags["creation_time"])
            tags["creation_time"] = (end - timedelta(microseconds=container.duration)).isoformat()
    return tags


def _open_container(source: FileIO | PeekableReader) -> InputContainer:
    if isinstance(source, FileIO):
        source.seek(0)
    return av.open(source, "r", options=_OPTIONS)


def _measure_duration_s(file: FileIO) -> float | None:
    """The length that decoding will give, from the packets.

    The container's own figure is its last timestamp minus its first, or an estimate from the bit
    rate. It can be wrong by hours if timestamps wrap or jump.
    """
    with _open_container(file) as container:
        timeline = _Timeline(container)
        with suppress(av.FFmpegError, IndexError):  # decoding reports the damage
            for packet in container.demux(container.streams.audio[0]):
                timeline.skip_packet(packet)
        stated_s = (container.duration or 0) / av.time_base
    # Where they agree, the stated one is more exact: it excludes the codec's padding.
    is_consistent = stated_s and abs(stated_s - timeline.position_s) <= _DURATION_TOLERANCE_S
    return stated_s if is_consistent else timeline.position_s or None


class _Timeline:
    """Maps timestamps to a continuous position. A jump is a gap only if it is short and forward."""

    def __init__(self, container: InputContainer) -> None:
        self.position_s = 0.0
        self.origin_s = (container.start_time or 0) / av.time_base

    def skip_packet(self, packet: av.Packet) -> None:
        if packet.size and (time_base := packet.time_base):
            time_base_s = time_base.numerator / time_base.denominator
            time_s = None if packet.pts is None else packet.pts * time_base_s
            self.advance(time_s, (packet.duration or 0) * time_base_s)

    def advance(self, time_s: float | None, duration_s: float) -> float:
        """Adds a packet or frame, and returns the length of the gap before it."""
        jump_s = 0.0 if time_s is None else time_s - self.origin_s - self.position_s
        gap_s = jump_s if _MIN_GAP_S <= jump_s <= _MAX_GAP_S else 0.0
        if abs(jump_s) >= _MIN_GAP_S:
            self.origin_s += jump_s - gap_s
        self.position_s += gap_s + duration_s
        return gap_s


class _AudioStream:
    """The first audio stream of a container, on the container's timeline."""

    def __init__(self, container: InputContainer, seek: Seek | None) -> None:
        self._container = container
        self._stream = container.streams.audio[0]
        self._timeline = _Timeline(container)
        self._demuxed_s = 0.0
        self._damaged_at_s: float | None = None
        self._did_seek = False
        if seek and seek.position_s > _SEEK_PREROLL_S:
            with suppress(av.FFmpegError, IndexError):
                self._skip_to(seek.position_s - _SEEK_PREROLL_S, seek.file_duration_s)

    def _skip_to(self, position_s: float, file_duration_s: float) -> None:
        """Timestamps are positions only if they have no discontinuity. Else packets are counted."""
        container, timeline = self._container, self._timeline
        stated_s = self._get_stated_duration_s()
        if stated_s and abs(stated_s - file_duration_s) <= _DURATION_TOLERANCE_S:
            container.seek(round((timeline.origin_s + position_s) * av.time_base))
            self._did_seek = True
            return
        for packet in container.demux(self._stream):
            timeline.skip_packet(packet)
            if timeline.position_s >= position_s:
                break

    def decode_frames(self) -> Iterator[av.AudioFrame]:
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._demuxed_s = max(self._demuxed_s, end_s)
                if packet.stream_index == self._stream.index:
                    try:
                        yield from self._stream.decode(packet)
                    except av.FFmpegError:
                        self._record_damage()
        except (av.FFmpegError, IndexError):  # PyAV cannot index a stream that appears late
            self._record_damage()

    def convert_frames(
        self, frames: Iterator[av.AudioFrame], first_frame: av.AudioFrame
    ) -> Iterator[Array | MissingFrames]:
        """Converts `frames` to the rate and channel layout of `first_frame`."""
        rate_hz, channels = first_frame.sample_rate, first_frame.layout.nb_channels
        converters: dict[tuple[str, str, int], av.AudioResampler] = {}
        if self._did_seek and first_frame.time is not None:
            self._timeline.position_s = max(0.0, first_frame.time - self._timeline.origin_s)
        if self._timeline.position_s:
            yield MissingFrames(round(self._timeline.position_s * rate_hz))
        for frame in frames:
            if gap_s := self._timeline.advance(frame.time, frame.samples / frame.sample_rate):
                yield MissingFrames(round(gap_s * rate_hz))
            frame_format = (frame.format.name, frame.layout.name, frame.sample_rate)
            if frame_format not in converters:
                converters = {frame_format: av.AudioResampler("flt", first_frame.layout, rate_hz)}
            frame.pts = None
            try:
                for part in converters[frame_format].resample(frame):
                    yield part.to_ndarray().reshape(-1, channels)
            except av.FFmpegError:
                self._record_damage()
        stated_duration_s = self._get_stated_duration_s()
        if (
            stated_duration_s is not None
            and self._demuxed_s < stated_duration_s - _DURATION_TOLERANCE_S
        ):
            raise make_truncation_error(self._timeline.position_s, stated_duration_s)
        if self._damaged_at_s is not None:
            raise make_corruption_error(self._damaged_at_s)

    def _record_damage(self) -> None:
        if self._damaged_at_s is None:
            self._damaged_at_s = self._timeline.position_s

    def _get_stated_duration_s(self) -> float | None:
        """The length, where the header states it. For other formats FFmpeg only estimates it."""
        format_name = self._container.format.name.split(",")[0]
        # An MP3 starts late exactly when it has the header that also holds its length.
        is_stated = format_name in ("mov", "matroska", "flac") or (
            format_name == "mp3" and self._stream.start_time
        )
        duration = self._container.duration
        return duration / av.time_base if is_stated and duration else None


def _merge_frames(
    parts: Iterator[Array | MissingFrames], min_frames: int
) -> Iterator[Array | MissingFrames]:
    """A codec's short frames, joined into chunks of at least `min_frames`."""
    buffered: list[Array] = []
    size = 0
    failure = None
    try:
        for part in parts:
            if not isinstance(part, MissingFrames):
                buffered.append(part)
                size += len(part)
            if buffered and (size >= min_frames or isinstance(part, MissingFrames)):
                yield sanitise_samples(np.concatenate(buffered))
                buffered, size = [], 0
            if isinstance(part, MissingFrames):
                yield part
    except StreamfuseError as error:
        failure = error
    if buffered:
        yield sanitise_samples(np.concatenate(buffered))
    if failure is not None:
        raise failure
