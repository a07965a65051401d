"""The homes' measures for chosen labels."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import soundfile

from tools.support.yardstick import STREAMFUSE, print_metrics, run_program


def replay_to_labels(files: Iterable[Path], model: Path, output_directory: Path) -> Path:
    run_program(
        *STREAMFUSE,
        "replay",
        *files,
        "--model",
        model,
        "--format",
        "labels",
        "--out",
        output_directory,
        "--workers",
        0,
    )
    return output_directory


def print_false_alarms(idle: list[Path], output_directory: Path, labels: Iterable[str]) -> None:
    """As the homes' scorer counts them: once for every 10 s in which a label is reported."""
    from score_rooms import read_events

    counts = Counter()
    for path in idle:
        events = read_events(output_directory / f"{path.stem}.txt")
        bins = {(label, n) for a, b, label in events for n in range(int(a // 10), int(b // 10) + 1)}
        counts.update(label for label, _ in bins)
    hours = sum(soundfile.info(path).duration for path in idle) / 3600
    rates = {label: round(counts[label] / hours, 1) for label in labels}
    print_metrics(f"false alarms an hour, in {hours * 60:.0f} minutes", {"idle": rates})


def compute_f1(metrics: dict, counts: Counter, labels: Iterable[str]) -> dict[str, float]:
    """The scorer's F1, of some labels only."""
    sound_count = sum(counts[label] for label in labels)
    hit_count = sum(round(metrics["recall"][label] * counts[label]) for label in labels)
    false_alarm_count = sum(metrics["wrong"].get(label, 0) for label in labels)
    f1 = round(2 * hit_count / (sound_count + hit_count + false_alarm_count), 3)
    return {"f1": f1, "sounds": sound_count, "found": hit_count, "wrong": false_alarm_count}


def count_sounds(homes: Path, condition: str) -> Counter:
    """By label."""
    files = homes.glob(f"{condition}*.txt")
    return Counter(label for path in files for label in path.read_text().split()[2::3])
