"""Fits how far back `detection/onsets.py` looks for a rise, and what distance costs.

    python -m tools.builders.fit_onsets WORK

It runs after `refit_starter` or `build_starter`, on the validation homes with television. For each
setting it prints the fraction of detected sounds whose onset is within 200 ms, and then the best.
"""

import argparse
from itertools import product
from pathlib import Path
from unittest.mock import patch

import soundfile

from streamfuse.audio.bands import seconds_to_frames
from streamfuse.conventions import Array
from streamfuse.detection import onsets
from streamfuse.detection.pipeline import RoomContext, classify_event
from streamfuse.model.file import load_model
from streamfuse.model.model import Model
from tools.support.labelled_requests import collect_requests

_EARLIER_S, _DISTANCE_COSTS = (0.4, 0.8, 1.25), (0, 0.01, 0.03)
_TOLERANCE_S = 0.2


def _measure_errors_s(
    model: Model, samples: Array, truth: list[tuple[float, float, str]]
) -> list[float]:
    """Of the first event that has each sound's label."""
    requests = [
        request for request in collect_requests(model, samples[None]) if not request.feature_parts
    ]
    events = [classify_event(model, request, RoomContext()) for request in requests]
    errors_s = []
    for onset_s, offset_s, label in truth:
        overlapping = (e for e in events if e.onset_s < offset_s and onset_s < e.offset_s)
        if event := next((e for e in overlapping if e.label == label), None):
            errors_s.append(abs(event.onset_s - onset_s))
    return errors_s


def main() -> None:
    from score_rooms import read_events

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work_directory", type=Path, metavar="WORK")
    work_directory = parser.parse_args().work_directory
    model = load_model(work_directory / "starter.sfm")
    homes = [
        (soundfile.read(path, dtype="float32")[0], read_events(path.with_suffix(".txt")))
        for path in sorted(work_directory.glob("*-homes/tv-*.flac"))
    ]
    fractions = {}
    for setting in product(_EARLIER_S, _DISTANCE_COSTS):
        with patch.multiple(
            onsets, _EARLIER_FRAMES=seconds_to_frames(setting[0]), _DISTANCE_COST=setting[1]
        ):
            errors_s = [error_s for home in homes for error_s in _measure_errors_s(model, *home)]
        fractions[setting] = sum(error_s <= _TOLERANCE_S for error_s in errors_s) / len(errors_s)
        print(
            "{} s back, cost {}:".format(*setting), f"{fractions[setting]:.3f} of {len(errors_s)}"
        )
    print("best: {} s back, cost {}".format(*max(fractions, key=fractions.get)))


if __name__ == "__main__":
    main()
