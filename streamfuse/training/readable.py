"""Processes many clips, skipping the files that cannot be read."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from streamfuse.audio.files import read_clip
from streamfuse.conventions import MapTasks
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.errors import StreamfuseError

Result = TypeVar("Result")


def _get_read_error(path: Path) -> str | None:
    try:
        read_clip(path)
    except StreamfuseError as error:
        return str(error)
    return None


def process_readable_clips(
    process: Callable[[Sequence[LabelledClip]], Result],
    clips: Sequence[LabelledClip],
    map_tasks: MapTasks,
) -> tuple[Result, list[str]]:
    """The result for the clips that can be read, and an error message for each other file.

    Files are checked only after `process` has failed, so valid data are not decoded twice.
    """
    try:
        return process(clips), []
    except StreamfuseError:
        paths = [clip.path for clip in clips if clip.onset_s is None]
        errors_by_path = {
            p: f for p, f in zip(paths, map_tasks(_get_read_error, paths), strict=True) if f
        }
        if len(errors_by_path) in (0, len(clips)):
            raise
    failures = list(errors_by_path.values())
    try:
        return process([clip for clip in clips if clip.path not in errors_by_path]), failures
    except StreamfuseError as error:  # such as too few clips, for which these are the reason
        lines = [str(error), "these files were left out:", *failures]
        raise StreamfuseError("\n".join(lines)) from None
