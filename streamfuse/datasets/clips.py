"""Reads every data layout that `train` and `evaluate` accept."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.datasets.labels import LABEL_SUFFIXES, Annotation, read_labels
from streamfuse.datasets.manifest import read_manifest
from streamfuse.datasets.paths import is_audio_name
from streamfuse.datasets.raven import strip_table_suffix
from streamfuse.datasets.tut import is_tut, read_tut
from streamfuse.disk import list_visible_entries, walk_files
from streamfuse.errors import StreamfuseError
from streamfuse.names import UNKNOWN, get_name_key, validate_name

_log = logging.getLogger(__name__)

Paths = Path | str | Iterable[Path | str]


@dataclass(frozen=True)
class LabelledRecording:
    """A file with every sound in it labelled. It may contain no event."""

    path: Path
    events: list[Annotation]


def read_clips(paths: Paths) -> list[LabelledClip]:
    """The labelled sounds in directories with a subdirectory per label, manifests, TUT or TAU scene
    sets, and recordings (or directories of them) with a label file beside each.

    Labels that differ only in letter case get their most common spelling.
    """
    return read_data(paths)[0]


def read_recordings(paths: Paths) -> list[LabelledRecording]:
    """The recordings of data whose labels have times; none if the data are whole clips."""
    return group_by_recording(*read_data(paths))


def group_by_recording(
    clips: list[LabelledClip], empty_recordings: list[Path]
) -> list[LabelledRecording]:
    events: dict[Path, list[Annotation]] = {path: [] for path in empty_recordings}
    whole_clips = []
    for clip in clips:
        if clip.onset_s is None or clip.offset_s is None:
            whole_clips.append(clip)
        else:
            events.setdefault(clip.path, []).append(
                Annotation(clip.onset_s, clip.offset_s, clip.label)
            )
    if events and whole_clips:
        raise StreamfuseError(
            f"{whole_clips[0].path} is a whole clip but {next(iter(events))} is a labelled "
            "recording: give one kind at a time"
        )
    return [LabelledRecording(path, sorted(events[path])) for path in sorted(events)]


def read_data(paths: Paths) -> tuple[list[LabelledClip], list[Path]]:
    """The clips, and the recordings that are labelled as containing no event."""
    clips: list[LabelledClip] = []
    empty_recordings: list[Path] = []
    for path in [paths] if isinstance(paths, str | Path) else paths:
        path_clips, path_empty_recordings = _read_path(Path(path))
        clips += path_clips
        empty_recordings += path_empty_recordings
    spellings = {UNKNOWN: UNKNOWN}  # only this spelling has its special meaning
    for label, _ in Counter(clip.label for clip in clips).most_common():
        spellings.setdefault(get_name_key(label), label)
    normalised = (replace(clip, label=spellings[get_name_key(clip.label)]) for clip in clips)
    return list(dict.fromkeys(normalised)), empty_recordings


def _read_path(path: Path) -> tuple[list[LabelledClip], list[Path]]:
    if not path.exists():
        raise StreamfuseError(f"there is no file or directory {path}")
    if is_tut(path):
        return read_tut(path), []
    if not path.is_dir():
        if is_audio_name(path.name):
            return _read_recordings([path], _index_label_files(list_visible_entries(path.parent)))
        return read_manifest(path)

    entries = list_visible_entries(path)
    top_level_audio = [
        entry for entry in entries if is_audio_name(entry.name) and not entry.is_dir()
    ]
    label_files = _index_label_files(entries)
    if not any(_find_label_file(audio, label_files) for audio in top_level_audio):
        clips = [
            clip for entry in entries if entry.is_dir() for clip in _read_label_directory(entry)
        ]
        if clips and top_level_audio:
            _log.warning(
                "%s: left out %d audio files outside the label directories",
                path,
                len(top_level_audio),
            )
        if clips:
            return clips, []
    if not top_level_audio:
        raise StreamfuseError(
            f"{path} holds no audio: give a directory with a subdirectory per label, a CSV of "
            "path,label[,fold], or recordings with a label file beside each"
        )
    return _read_recordings(top_level_audio, label_files)


def _read_label_directory(directory: Path) -> list[LabelledClip]:
    files = [file for file in walk_files(directory) if is_audio_name(file.name)]
    if not files:
        _log.warning("%s holds no audio, so it is not a label", directory)
        return []
    try:
        label = validate_name(directory.name, "label")
    except StreamfuseError as error:
        raise StreamfuseError(f"rename a directory in {directory.parent}: {error}") from None
    return [LabelledClip(file, label) for file in files]


def _index_label_files(entries: list[Path]) -> dict[str, list[Path]]:
    """By name, in which a Raven table counts as `STEM.txt`."""
    label_files: dict[str, list[Path]] = {}
    for entry in entries:
        if entry.suffix.lower() in LABEL_SUFFIXES:
            label_files.setdefault(get_name_key(strip_table_suffix(entry.name)), []).append(entry)
    return label_files


def _find_label_file(audio: Path, label_files: dict[str, list[Path]]) -> Path | None:
    keys = (
        get_name_key(stem + suffix)
        for stem in (audio.stem, audio.name)
        for suffix in LABEL_SUFFIXES
    )
    paths = next((label_files[key] for key in keys if key in label_files), [])
    plain_paths = [path for path in paths if strip_table_suffix(path.name) == path.name]
    if len(paths) > 1 and not plain_paths:
        raise StreamfuseError(
            f"{audio} has two Raven tables, {paths[0].name} and {paths[1].name}: keep one beside it"
        )
    return next(iter(plain_paths or paths), None)


def _read_recordings(
    recordings: list[Path], label_files: dict[str, list[Path]]
) -> tuple[list[LabelledClip], list[Path]]:
    clips, empty_recordings = [], []
    for audio in recordings:
        label_file = _find_label_file(audio, label_files)
        if label_file is None:
            raise StreamfuseError(
                f"{audio} has no label: write {audio.stem}.txt beside it (empty if nothing "
                "sounds), or give a directory with a subdirectory per label"
            )
        if len(label_files[get_name_key(strip_table_suffix(label_file.name))]) > 1:
            _log.warning("%s has several label files: %s is used", audio, label_file.name)
        events = read_labels(label_file)
        clips += [
            LabelledClip(audio, label, None, onset_s, offset_s)
            for onset_s, offset_s, label in events
        ]
        if not events:
            empty_recordings.append(audio)
    return clips, empty_recordings
