"""Homes and rooms rendered from the validation clips, for fitting measures and thresholds."""

import csv
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from streamfuse.names import MUSIC, SPEECH
from tools.builders.corpora import Clip
from tools.builders.segment_systems import AMBIGUOUS_KINDS, sample_evenly
from tools.support.yardstick import DATA, SHARED, run_program

_CLIPS_PER_LABEL = 12
_BACKGROUND_CLIPS = {"talk": 50, "music": 70, "other": 200, "room_tone": 8}
_ROOM_TONE_KINDS = ("fridge", "stove_fan", "air_conditioner", "ambience")


def _write_manifest(path: Path, rows: Iterable[tuple[Path, str]]) -> Path:
    with path.open("w") as manifest:
        csv.writer(manifest).writerows([("path", "label", "fold"), *((*row, 0) for row in rows)])
    return path


def _get_home_label(clip: Clip) -> str:
    if clip.label is None:
        return "room_tone" if clip.kind in _ROOM_TONE_KINDS else "other"
    return {SPEECH: "talk", MUSIC: "music"}.get(clip.label, clip.label)


def _select_unambiguous(clips: Sequence[Clip]) -> list[Clip]:
    return [clip for clip in clips if not clip.also and clip.kind not in AMBIGUOUS_KINDS]


def render_manifest(rows: Iterable[tuple[Path, str]], directory: Path) -> None:
    """Renders homes from the clips' paths and labels."""
    manifest = _write_manifest(directory.with_suffix(".csv"), rows)
    partial = directory.with_suffix(".partial")
    run_program(sys.executable, SHARED / "tools/render_homes.py", partial, "--clips", manifest)
    partial.rename(directory)


def render_homes(clips: Sequence[Clip], directory: Path) -> Path:
    """They are rendered only once."""
    if not directory.is_dir():
        by_label = defaultdict(list)
        for clip in _select_unambiguous(clips):
            by_label[_get_home_label(clip)].append(clip)
        rows = [
            (clip.path, label)
            for label, members in by_label.items()
            for clip in sample_evenly(members, _BACKGROUND_CLIPS.get(label, _CLIPS_PER_LABEL))
        ]
        render_manifest(rows, directory)
    return directory


def render_rooms(clips: Sequence[Clip], directory: Path) -> Path:
    """With reverberation and four microphones. Their noise does not allow commercial use."""
    if not directory.is_dir():
        usable = _select_unambiguous(clips)
        negatives = sample_evenly([clip for clip in usable if clip.label is None], 150)
        # The renderer takes any clip of the kind `drawer` as a sound that has no label.
        rows = [(clip.path, clip.label) for clip in usable if clip.label not in (None, MUSIC)]
        rows += [(clip.path, "drawer") for clip in negatives]
        manifest = _write_manifest(directory.with_suffix(".csv"), rows)
        partial = directory.with_suffix(".partial")
        run_program(
            *(sys.executable, SHARED / "tools/render_rooms.py", partial, "--clips", manifest),
            *("--fold", 0, "--noise", DATA / "noise/train", "--rooms", 2),
            *("--conditions", "quiet", "noisy", "empty"),
            *("--also", *sorted({label for _, label in rows} - {"drawer"})),
        )
        partial.rename(directory)
    return directory
