"""The fraction of segments that each base system gets correct, beside their Choquet integral.

    uv run -m tools.benchmarks.benchmark_systems WORK [--model FILE]

It counts segments that hold one sound or none, on their best microphones. A sound with
no label of the model's is `unknown`.
"""

import argparse
from pathlib import Path

import numpy as np

from streamfuse.detection.scoring import compute_features
from streamfuse.model.file import STARTER, load_model
from streamfuse.names import UNKNOWN
from tools.benchmarks.benchmark_homes import render_field_homes
from tools.support.labelled_requests import iterate_labelled_requests
from tools.support.yardstick import render_rooms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path, metavar="WORK")
    parser.add_argument("--model", type=Path, default=STARTER)
    args = parser.parse_args()
    model = load_model(args.model)
    print("set", "segments", *(system.name for system in model.systems), "fused", sep=" | ")
    rooms = [render_rooms(name, args.work_directory) for name in ("development", "strangers")]
    for directory in (render_field_homes(args.work_directory), *rooms):
        is_correct = []
        for request, labels, _ in iterate_labelled_requests(model, directory):
            if request.feature_parts and len(labels) < 2:
                truth = model.labels.index(min(labels & set(model.labels), default=UNKNOWN))
                scores = model.score(compute_features(model, request))
                predictions = np.vstack([scores.systems[0], scores.probabilities[0]]).argmax(axis=1)
                is_correct.append(predictions == truth)
        print(
            directory.name,
            len(is_correct),
            *np.mean(is_correct, axis=0).round(3),
            sep=" | ",
            flush=True,
        )


if __name__ == "__main__":
    main()
