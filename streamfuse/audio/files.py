"""Recordings as sources."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamfuse.audio.formats.alignment import (
    NO_LAG,
    compensate_lag,
    compute_onset_strength,
    find_lag,
)
from streamfuse.audio.formats.file_blocks import (
    OpenedFile,
    concatenate_files,
    get_display_name,
    stack_streams,
)
from streamfuse.audio.formats.recorded import RecorderMetadata, peek_metadata
from streamfuse.audio.source import Block, DeviceState, Source
from streamfuse.conventions import MAX_MICROPHONES, RATE_HZ, Array
from streamfuse.disk import walk_files
from streamfuse.errors import StreamfuseError
from streamfuse.names import MAX_NAME_CHARACTERS, sanitise_name

log = logging.getLogger(__name__)

# For finding audio in a directory. An explicit file is identified by its content, not its suffix.
AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".aifc"}
    | {".au", ".caf", ".mp3", ".m4a", ".aac", ".wma", ".amr", ".mka"}
    | {".webm", ".mp4", ".m4v", ".mkv", ".mov", ".avi", ".3gp", ".ts", ".mts", ".m2ts", ".flv"}
)
_MAX_BRIDGED_SAMPLES = 600 * RATE_HZ  # recorder's files further apart are separate recordings
MAX_CLIP_S = 600.0
MAX_CLIP_SAMPLES = 80_000_000  # over all channels: 320 MB, and as much again during concatenation
_CLIP_BLOCK_S = 30.0


class _File(NamedTuple):
    path: Path | str
    metadata: RecorderMetadata | None = None
    first_sample: int = 0
    end_sample: int = 0


def _group_runs(paths: Sequence[Path | str]) -> list[list[_File]]:
    """One run per file, except that consecutive recorder files form a single run."""
    streams: dict[object, list[_File]] = {}
    for index, path in enumerate(paths):
        if peeked := peek_metadata(path):
            metadata, length = peeked
            file = _File(path, metadata, metadata.first_sample, metadata.first_sample + length)
            key = (metadata.room, metadata.microphones, metadata.stream_started_at)
            streams.setdefault(key, []).append(file)
        else:
            streams[index] = [_File(path)]
    runs: list[list[_File]] = []
    for files in streams.values():
        files.sort(key=lambda file: file.first_sample)
        for index, file in enumerate(files):
            gap = file.first_sample - files[index - 1].end_sample
            if index and 0 <= gap <= _MAX_BRIDGED_SAMPLES:
                runs[-1].append(file)
            else:
                runs.append([file])
    return runs


def _list_audio_files(directory: Path) -> list[Path]:
    matches = [path for path in walk_files(directory) if path.suffix.lower() in AUDIO_SUFFIXES]
    if not matches:
        raise StreamfuseError(f"{directory} is a directory with no audio files")
    return matches


def expand_audio_paths(paths: Sequence[Path | str]) -> list[Path | str]:
    """The paths, with each directory replaced by the audio files below it."""
    files: list[Path | str] = []
    for path in paths:
        files += (
            _list_audio_files(Path(path)) if str(path) != "-" and Path(path).is_dir() else [path]
        )
    return files


def group_recordings(paths: Sequence[Path | str]) -> list[list[Path | str]]:
    """The recordings among files and directories, each as the paths to give to `open_recording`."""
    return [[file.path for file in run] for run in _group_runs(expand_audio_paths(paths))]


def list_first_run(paths: Sequence[Path | str]) -> list[tuple[Path | str, float, float]]:
    """The files that set a recording's clock, each with its start and length in seconds.

    The length is 0 for a file that the recorder did not write, which is then the only one.
    """
    files = _group_runs(paths)[0]
    origin = files[0].first_sample
    return [
        (path, (first_sample - origin) / RATE_HZ, (end_sample - first_sample) / RATE_HZ)
        for path, _, first_sample, end_sample in files
    ]


def read_recorded_room(path: Path | str) -> str | None:
    """The name of the room, if `monitor --record` wrote the file."""
    peeked = peek_metadata(path)
    return None if peeked is None else peeked[0].room


class _ChannelGroup(NamedTuple):
    """The microphones of a recording that one run of files contains."""

    first_file: OpenedFile  # provides the channel count and the metadata
    duration_s: float | None
    blocks: Iterator[Block]


def _open_channel_group(run: Sequence[_File], block_s: float, cleanup: ExitStack) -> _ChannelGroup:
    opened = OpenedFile(run[0].path, block_s, RATE_HZ, cleanup)
    if len(run) == 1:
        return _ChannelGroup(opened, opened.duration_s, opened.read_blocks())
    blocks = concatenate_files([(file.path, file.first_sample) for file in run], block_s)
    duration_s = (run[-1].end_sample - run[0].first_sample) / RATE_HZ
    return _ChannelGroup(opened, duration_s, cleanup.enter_context(closing(blocks)))


def _name_microphones(opened_files: Sequence[OpenedFile]) -> list[str]:
    names: list[str] = []
    for opened in opened_files:
        numbers = [str(channel + 1) for channel in range(opened.channels)]
        stem = Path(get_display_name(opened.path)).stem
        if opened.metadata is not None:
            names += opened.metadata.microphones
        elif len(opened_files) == 1:
            names += numbers
        else:
            stem = sanitise_name(stem)[: MAX_NAME_CHARACTERS - 3].strip()
            names += [stem] if opened.channels == 1 else [f"{stem}-{number}" for number in numbers]
    if max(Counter(names).values()) == 1:
        return names
    return [sanitise_name(f"{number}-{name}") for number, name in enumerate(names, 1)]


def _compute_onsets(run: Sequence[_File]) -> Array:
    with ExitStack() as cleanup:
        return compute_onset_strength(_open_channel_group(run, _CLIP_BLOCK_S, cleanup).blocks)


def _align_streams(
    runs: Sequence[Sequence[_File]], streams: list[Iterator[Block]], channel_counts: Sequence[int]
) -> Iterator[Block]:
    """Stacks the streams on the first one's clock. That takes two passes, so excludes pipes."""
    if all(str(run[0].path) != "-" and Path(run[0].path).is_file() for run in runs):
        reference = _compute_onsets(runs[0])
        for index, run in enumerate(runs[1:], 1):
            lag = find_lag(reference, _compute_onsets(run))
            if lag is None:
                log.warning(
                    "%s shares too few sounds with %s to be aligned, so it is not shifted",
                    *(run[0].path, runs[0][0].path),
                )
            elif lag != NO_LAG:
                log.info(
                    "Aligned %s: its sounds come %.2f s %s than in %s, and it drifts by %.0f ppm.",
                    *(run[0].path, abs(lag.offset_s), "later" if lag.offset_s > 0 else "earlier"),
                    *(runs[0][0].path, lag.drift * 1e6),
                )
                streams[index] = compensate_lag(streams[index], channel_counts[index], lag)
    yield from stack_streams(streams, channel_counts)


class _RecordingSource:
    def __init__(self, paths: Sequence[Path | str], block_s: float) -> None:
        with ExitStack() as cleanup:
            groups = []
            for run in _group_runs(paths):
                groups.append(_open_channel_group(run, block_s, cleanup))
                if sum(group.first_file.channels for group in groups) > MAX_MICROPHONES:
                    raise StreamfuseError(
                        f"the files have more than {MAX_MICROPHONES} channels together, "
                        "which is the limit for one room"
                    )
            self._cleanup = cleanup.pop_all()
        opened_files = [group.first_file for group in groups]
        durations_s = [group.duration_s for group in groups if group.duration_s is not None]
        self.microphones = _name_microphones(opened_files)
        self.duration_s = max(durations_s) if len(durations_s) == len(groups) else None
        self.started_at: datetime | None = (
            opened_files[0].metadata.started_at if opened_files[0].metadata else None
        )
        self._present = np.ones(len(self.microphones), bool)
        self._file_indices = [
            n for n, opened in enumerate(opened_files) for _ in range(opened.channels)
        ]
        self._blocks = groups[0].blocks
        if len(groups) > 1:
            channel_counts = [opened.channels for opened in opened_files]
            streams = [group.blocks for group in groups]
            self._blocks = _align_streams(_group_runs(paths), streams, channel_counts)

    def read(self) -> Block | None:
        block = next(self._blocks, None)
        if block is not None:
            self._present = block.present
        return block

    def get_device_states(self) -> list[DeviceState]:
        missing = DeviceState("absent", "it is not in this part of the recording")
        return [
            replace(DeviceState() if present else missing, file_index=file_index)
            for present, file_index in zip(self._present, self._file_indices, strict=True)
        ]

    def close(self) -> None:
        self._blocks = iter(())
        self._cleanup.close()


def open_recording(paths: Sequence[Path | str], *, block_s: float = 2.0) -> Source:
    """The files as the microphones of one room, in blocks of about `block_s`.

    `-` is standard input. Consecutive files from the recorder are concatenated.
    """
    if not paths:
        raise StreamfuseError("no recording was given")
    if sum(str(path) == "-" for path in paths) > 1:
        raise StreamfuseError("standard input can be read only once")
    return _RecordingSource(paths, block_s)


class _TooLargeError(StreamfuseError):
    pass


def _read_chunks(path: Path | str, rate_hz: int, max_s: float) -> Iterator[Array]:
    sample_count = 0
    with ExitStack() as cleanup:
        for block in OpenedFile(path, _CLIP_BLOCK_S, rate_hz, cleanup).read_blocks():
            sample_count += block.samples.shape[1]
            if sample_count > max_s * rate_hz:
                raise StreamfuseError(
                    f"{get_display_name(path)} is longer than {max_s:g} s, "
                    "which is the limit for a clip"
                )
            yield block.samples
    if not sample_count:
        raise StreamfuseError(f"{get_display_name(path)} holds no samples")


def read_clip(path: Path | str, rate_hz: int = RATE_HZ, max_s: float = MAX_CLIP_S) -> Array:
    """A whole short file, shaped (channels, samples). One longer than `max_s` raises an error."""
    chunks, size = [], 0
    for chunk in _read_chunks(path, rate_hz, max_s):
        chunks.append(chunk)
        size += chunk.size
        if size > max(MAX_CLIP_SAMPLES, max_s * rate_hz):
            raise _TooLargeError(
                f"{get_display_name(path)} has more than {MAX_CLIP_SAMPLES:,} samples over its "
                f"{len(chunk)} channels, which is the limit for a clip: keep fewer channels"
            )
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks, axis=1)


def find_loudest_channel(chunks: Iterable[Array]) -> int:
    """The channel with the greatest variance over chunks of (channels, samples)."""
    sample_count, sums, squares = 0, np.zeros(1), np.zeros(1)
    for chunk in chunks:
        sample_count += chunk.shape[1]
        sums = sums + chunk.sum(axis=1, dtype=float)
        squares = squares + np.square(chunk).sum(axis=1, dtype=float)
    return int(np.argmax(squares - sums**2 / sample_count))


def read_loudest_channel(path: Path | str, rate_hz: int = RATE_HZ) -> Array:
    """The clip's loudest channel. A file over the size limit is read twice."""
    try:
        samples = read_clip(path, rate_hz)
    except _TooLargeError:
        if str(path) == "-" or not Path(path).is_file():
            raise
    else:
        return np.array(samples[find_loudest_channel([samples])])
    channel = find_loudest_channel(_read_chunks(path, rate_hz, MAX_CLIP_S))
    return np.concatenate(
        [chunk[channel].copy() for chunk in _read_chunks(path, rate_hz, MAX_CLIP_S)]
    )
