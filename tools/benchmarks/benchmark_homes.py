"""Accuracy and CPU time on recordings from real homes, beside Google's YAMNet.

    uv run -m tools.benchmarks.benchmark_homes WORK [--model MODEL] [--only PART]...

WORK caches the rendered homes. The default model, the starter, was not trained on their clips.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import streamfuse
from streamfuse.audio.files import read_clip
from streamfuse.conventions import Array
from streamfuse.datasets.clips import read_clips
from streamfuse.messaging.storage.event_audio import SPEECH_PROBABILITY
from streamfuse.model.file import STARTER
from tools.builders.corpora import NEW_LABELS, list_clips
from tools.builders.validation_sets import render_manifest
from tools.support.faint_speech import measure_min_speech
from tools.support.home_scores import compute_f1, count_sounds, print_false_alarms, replay_to_labels
from tools.support.yardstick import (
    DATA,
    PEER,
    SHARED,
    STREAMFUSE,
    print_cpu_table,
    print_metrics,
    run_program,
)

_BACKGROUND_LABELS = ("room_tone", "talk", "music", "television")


def render_field_homes(work_directory: Path) -> Path:
    if not (directory := work_directory / "homes").is_dir():
        render_manifest(
            [(c.path, c.label) for c in read_clips(DATA / "field/clips.csv")], directory
        )
    return directory


def _print_scores(title: str, homes: Path, output_directory: str) -> None:
    script = SHARED / "tools/score_homes.py"
    print_metrics(
        title, json.loads(run_program(sys.executable, script, homes, output_directory, "--json"))
    )


def measure_accuracy(work_directory: Path, model: Path) -> None:
    homes = render_field_homes(work_directory)
    with tempfile.TemporaryDirectory() as output_directory:
        replay = [*STREAMFUSE, "replay", *sorted(homes.glob("*.flac")), "--model", model]
        run_program(*replay, "--format", "labels", "--out", output_directory)
        _print_scores("streamfuse", homes, output_directory)


def measure_new_labels(work_directory: Path, model: Path) -> None:
    """Fold 4 of `extra` over the homes' backgrounds, scored in the same way."""
    import score_homes

    if not (homes := work_directory / "new-labels").is_dir():
        rows = [(c.path, c.label) for c in list_clips("test") if c.corpus == "extra"]
        backgrounds = read_clips(DATA / "field/clips.csv")
        rows += [(c.path, c.label) for c in backgrounds if c.label in _BACKGROUND_LABELS]
        render_manifest(rows, homes)
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(score_homes, "LABELS", NEW_LABELS),
    ):
        found = replay_to_labels(sorted(homes.glob("*.flac")), model, Path(directory))
        scores = score_homes.score(homes, found)
        for condition in ("calm", "camera", "tv"):
            counts = count_sounds(homes, condition)
            print_metrics(
                condition, {n: compute_f1(scores[condition], counts, [n]) for n in counts}
            )
        print_false_alarms(sorted(homes.glob("idle*.flac")), found, NEW_LABELS)


def measure_peer(work_directory: Path, model: Path) -> None:
    for threshold in (0.2, 0.5):
        with tempfile.TemporaryDirectory() as output_directory:
            run_program(
                *PEER,
                render_field_homes(work_directory),
                output_directory,
                "--homes",
                "--threshold",
                threshold,
            )
            _print_scores(
                f"YAMNet at {threshold}", render_field_homes(work_directory), output_directory
            )


def _load_field_clips(label: str) -> list[Array]:
    return [read_clip(c.path)[0] for c in read_clips(DATA / "field/clips.csv") if c.label == label]


def measure_coughs(work_directory: Path, model: Path) -> None:
    from score_rooms import read_events

    files = sorted((DATA / "coughs").glob("*.ogg"))
    expected_counts = np.array([len(read_events(file.with_suffix(".txt"))) for file in files])
    loaded_model = streamfuse.load_model(model)
    events_by_file = [streamfuse.replay(file, model=loaded_model) for file in files]
    detected_counts = np.array(
        [sum(e.count for e in events if e.label == "cough") for events in events_by_file]
    )
    hit_count = np.count_nonzero(expected_counts * detected_counts)
    f1 = 2 * hit_count / (np.count_nonzero(expected_counts) + np.count_nonzero(detected_counts))
    error = np.abs(detected_counts - expected_counts).sum() / expected_counts.sum()
    print(
        f"F1 of recordings {f1:.3f}, "
        f"{np.count_nonzero(detected_counts) - hit_count} false; "
        f"counted {detected_counts.sum()} of {expected_counts.sum()}, error {error:.0%}"
    )


def measure_saved_clips(work_directory: Path, model: Path) -> None:
    """For how many sounds `--clips` would save audio."""
    from score_homes import LABELS

    sounds = [sound for label in sorted(LABELS) for sound in _load_field_clips(label)]
    loaded_model, voices = streamfuse.load_model(model), _load_field_clips("talk")
    for under_db in (None, 0, 6, 12):
        speech = measure_min_speech(loaded_model, sounds, voices, under_db)
        title = "no speech" if under_db is None else f"speech {under_db} dB under"
        print(f"{title}: {np.sum(speech < SPEECH_PROBABILITY)} of {len(speech)} saved")


def measure_cpu(work_directory: Path, model: Path) -> None:
    print_cpu_table(render_field_homes(work_directory), model, "--homes")


def main() -> None:
    parts = {
        "accuracy": measure_accuracy,
        "new-labels": measure_new_labels,
        "peer": measure_peer,
        "coughs": measure_coughs,
        "clips": measure_saved_clips,
        "cpu": measure_cpu,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path, metavar="WORK")
    parser.add_argument("--model", type=Path, default=STARTER)
    parser.add_argument("--only", action="append", choices=parts)
    args = parser.parse_args()
    for name in args.only or parts:
        parts[name](args.work_directory, args.model)


if __name__ == "__main__":
    main()
