"""Stores what pyfmtools and sed_eval give on seeded inputs, for the tests to compare with.

Neither is a dependency. From the repository's root:

    CFLAGS="-include string.h" CXXFLAGS="-include string.h" uv run --no-project --python 3.11 \\
        --with pyfmtools==5.4.1 --with sed_eval --with "setuptools<81" \\
        -m tools.builders.store_oracles
"""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyfmtools
from sed_eval.sound_event import EventBasedMetrics, SegmentBasedMetrics

TESTS = Path(__file__).resolve().parents[2] / "tests"
LABELS = ["cough", "knock", "speech"]


def build_measure_case(source_count: int) -> dict[str, Any]:
    rng = np.random.default_rng(source_count)
    values = np.zeros(1 << source_count)
    for node in range(1, len(values)):
        below = max(values[node ^ 1 << bit] for bit in range(source_count) if node >> bit & 1)
        values[node] = below + rng.exponential()
    values /= values[-1]
    scores = rng.random((6, source_count)).round(1)  # coarse, so that some are tied
    densities = rng.uniform(0.05, 0.35, source_count).round(3)
    env = pyfmtools.fm_init(source_count)
    interaction = pyfmtools.Interaction(values, env)
    lam, sugeno = pyfmtools.ConstructLambdaMeasure(densities, env)
    return {
        "values": values.tolist(),
        "scores": scores.tolist(),
        "integral": [pyfmtools.Choquet(row, values, env) for row in scores],
        "importance": pyfmtools.Shapley(values, env).tolist(),
        "interaction": [
            [interaction[1 << i | 1 << j] * (i != j) for j in range(source_count)]
            for i in range(source_count)
        ],
        "entropy_nats": pyfmtools.Entropy(values, env),
        "densities": densities.tolist(),
        "lambda": lam[0],
        "sugeno": sugeno.tolist(),
    }


def generate_recording(seed: int) -> tuple[list[Any], list[Any]]:
    """Reference and detected events, with misses, duplicates, wrong labels and overlap."""
    rng = np.random.default_rng(seed)
    reference, detected = [], []
    for onset_s in np.sort(rng.uniform(1, 40, 25)):
        times = np.array([onset_s, onset_s + rng.uniform(0.8, 3)])
        reference.append([*times.round(2), rng.choice(LABELS)])
        for _ in range(rng.choice([0, 1, 1, 1, 2])):
            label = reference[-1][2] if rng.random() < 0.75 else rng.choice(LABELS)
            detected.append([*(times + rng.uniform([-0.3, -0.4], [0.3, 1])).round(2), label])
    return reference, sorted(detected)


def build_detection_case() -> dict[str, Any]:
    recordings = [
        *map(generate_recording, range(3)),
        ([], [[1.0, 2.5, "knock"]]),
        ([[0, 1, "cough"]], []),
    ]
    case: dict[str, Any] = {"recordings": recordings}
    for name, metrics in {
        "onset": EventBasedMetrics(LABELS, t_collar=0.2, evaluate_offset=False),
        "bounds": EventBasedMetrics(LABELS, t_collar=0.2, percentage_of_length=0.5),
        "segment": SegmentBasedMetrics(LABELS, time_resolution=1.0),
    }.items():
        keys = ("onset", "offset", "event_label")
        for sides in recordings:
            metrics.evaluate(*([dict(zip(keys, e, strict=True)) for e in side] for side in sides))
        case[name] = {
            **metrics.overall_f_measure(),
            "error_rate": metrics.overall_error_rate()["error_rate"],
            "false_alarms": metrics.overall["Nsys"] - metrics.overall["Ntp"],
            "labels": {label: metrics.class_wise_f_measure(label)["f_measure"] for label in LABELS},
        }
    return case


if __name__ == "__main__":
    for directory, library, outputs in [
        (
            "fusion",
            "pyfmtools",
            [build_measure_case(source_count) for source_count in (2, 3, 4, 6)],
        ),
        ("evaluation", "sed_eval", build_detection_case()),
    ]:
        stored = {"version": version(library), "outputs": outputs}
        (TESTS / directory / f"{library}.json").write_text(json.dumps(stored) + "\n")
