"""Accuracy and CPU time in simulated rooms, beside Google's YAMNet.

    uv run -m tools.benchmarks.benchmark_rooms WORK [--model FILE] [--only PART]...

WORK caches the rendered rooms.
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from streamfuse.audio.files import open_recording
from streamfuse.datasets.clips import read_recordings
from streamfuse.model.file import STARTER, load_model
from streamfuse.names import UNKNOWN
from streamfuse.runtime.offline import iterate_events
from tools.support.yardstick import (
    PEER,
    print_cpu_table,
    print_metrics,
    render_rooms,
    run_program,
    score_predictions,
    score_replay,
)

CALIBRATION_BINS = 10


def measure_rooms(work_directory: Path, model: Path) -> None:
    for name in ("development", "strangers", "empty"):
        print_metrics(name, score_replay(render_rooms(name, work_directory), "--model", model))


def measure_calibration(work_directory: Path, model: Path) -> None:
    """A label is correct if a sound with that label overlaps the event."""
    loaded_model = load_model(model)
    for name in ("development", "strangers"):
        outcomes = []
        for recording in read_recordings(render_rooms(name, work_directory)):
            with closing(open_recording([recording.path])) as source:
                for detection in iterate_events(source, loaded_model):
                    truths = [
                        event.label if event.label in loaded_model.labels else UNKNOWN
                        for event in recording.events
                        if event.onset_s < detection.offset and detection.onset < event.offset_s
                    ]
                    outcomes.append((detection.score, detection.label in (truths or [UNKNOWN])))
        scores, is_correct = np.array(outcomes).T
        bins = np.minimum(scores * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        error = np.abs(np.bincount(bins, scores - is_correct)).sum() / len(scores)
        print(f"{name}: expected calibration error {error:.3f} over {len(scores)} events")


def measure_peer(work_directory: Path, model: Path) -> None:
    for name in ("development", "strangers"):
        with tempfile.TemporaryDirectory() as output_directory:
            run_program(*PEER, render_rooms(name, work_directory), output_directory)
            print_metrics(
                f"{name}, YAMNet",
                score_predictions(render_rooms(name, work_directory), Path(output_directory)),
            )


def measure_cpu(work_directory: Path, model: Path) -> None:
    print_cpu_table(render_rooms("development", work_directory), model)


def main() -> None:
    parts = {
        "rooms": measure_rooms,
        "calibration": measure_calibration,
        "peer": measure_peer,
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
