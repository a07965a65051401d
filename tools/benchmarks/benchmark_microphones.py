"""Event F1 of the Choquet integral across microphones, beside the loudest one and the plain mean.

    uv run -m tools.benchmarks.benchmark_microphones WORK [--model FILE]

The rooms have 8 microphones, of which the first 1, 2, 4 and 8 are used. All rules label the same
events. Three conditions are made from the quiet rooms: the first
microphone has 20 dB more SNR (`near`), is overdriven by 26 dB (`clipping`), or is
150 ms late (`delayed`).
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.detection.decision import LabelFilter, decide_label
from streamfuse.detection.microphones import fuse_channels
from streamfuse.detection.results import ScoreRequest
from streamfuse.detection.scoring import score_request
from streamfuse.detection.segmentation.settings import SegmenterSettings
from streamfuse.model.file import STARTER, load_model
from streamfuse.model.model import Model
from streamfuse.runtime.workers.tasks import open_task_map
from tools.support.labelled_requests import collect_requests
from tools.support.yardstick import render_rooms

CHANNEL_COUNTS = (1, 2, 4, 8)
RULES = ("choquet", "choquet of all", "loudest", "mean")


def iterate_conditions(
    path: Path, events: list[tuple[float, float, str]]
) -> Iterator[tuple[str, Array]]:
    samples = np.ascontiguousarray(soundfile.read(path, dtype="float32")[0].T)
    condition = path.stem.split("-")[0]
    yield condition, samples
    if condition == "quiet":
        yield "clipping", np.vstack([np.clip(20 * samples[:1], -1, 1), samples[1:]])
        yield "delayed", np.vstack([np.roll(samples[:1], round(0.15 * RATE_HZ)), samples[1:]])
        # The others get more of their own background, taken from before the first sound.
        quiet = samples[1:, : round(events[0][0] * RATE_HZ)]
        noise = np.tile(np.hstack([quiet, quiet[:, ::-1]]), samples.shape[1] // quiet.shape[1])
        shifted = np.roll(noise, RATE_HZ, axis=1)[:, : samples.shape[1]]
        yield "near", np.vstack([samples[:1], (samples[1:] + 10 * shifted) / 10])


def label_by_rule(model: Model, request: ScoreRequest, samples: Array) -> list[str]:
    """The event's label under each of `RULES`."""
    scores = score_request(model, request, None)
    candidates = [scores] * len(RULES)
    if request.feature_parts:
        by_channel, channel_count = (
            scores.by_channel.probabilities,
            SegmenterSettings().judged_microphones,
        )
        selected_request = replace(
            request,
            channels=request.channels[:channel_count],
            channel_reliability=request.channel_reliability[:channel_count],
        )
        span = slice(round(request.onset_s * RATE_HZ), round(request.offset_s * RATE_HZ))
        candidates = [
            replace(scores, probabilities=model.decision.calibrate(probabilities, "fusion"))
            for probabilities in (
                fuse_channels(by_channel[:channel_count], selected_request, None)[0],
                fuse_channels(by_channel, request, None)[0],
                by_channel[samples[request.channels, span].var(axis=1).argmax()],
                by_channel.mean(axis=0),
            )
        ]
    return [decide_label(model, request, fused, LabelFilter()).label for fused in candidates]


def count_outcomes(model: Model, path: Path) -> dict[tuple[str, int, str], Counter]:
    from score_rooms import LABELS, read_events, tally

    events, outcomes = read_events(path.with_suffix(".txt")), {}
    for condition, samples in iterate_conditions(path, events):
        for channel_count in CHANNEL_COUNTS:
            settings, detections = (
                SegmenterSettings(judged_microphones=channel_count),
                defaultdict(list),
            )
            for request in collect_requests(model, samples[:channel_count], settings=settings):
                for rule, label in zip(RULES, label_by_rule(model, request, samples), strict=True):
                    detections[rule].append((request.onset_s, request.offset_s, label))
            outcomes |= {
                (condition, channel_count, r): tally(events, detections[r], LABELS) for r in RULES
            }
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path, metavar="WORK")
    parser.add_argument("--model", type=Path, default=STARTER)
    args = parser.parse_args()
    totals: dict[tuple[str, int, str], Counter] = defaultdict(Counter)
    files = sorted(render_rooms("eight", args.work_directory).glob("*.flac"))
    with open_task_map() as map_tasks:
        for outcomes in map_tasks(partial(count_outcomes, load_model(args.model)), files):
            for key, counts in outcomes.items():
                totals[key].update(counts)
    print("condition microphones", *RULES, sep=" | ")
    for condition, channel_count in dict.fromkeys(key[:2] for key in totals):
        rows = (totals[condition, channel_count, rule] for rule in RULES)
        f1_scores = (f"{2 * n['event_f1'] / (n['truths'] + n['founds']):.3f}" for n in rows)
        print(f"{condition:9} {channel_count}", *f1_scores, sep=" | ")


if __name__ == "__main__":
    main()
