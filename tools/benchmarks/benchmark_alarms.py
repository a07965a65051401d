"""Missed smoke and CO alarms, false ones, the time to confirm, and the detector's CPU time.

    uv run -m tools.benchmarks.benchmark_alarms WORK [--seed N] [--only PART]...

WORK caches the rendered audio. Kinds are those of `streamfuse replay`'s events. A message does
not say how much audio had been read, so the latency is that of the detector alone.
"""

import argparse
import csv
import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES
from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ
from streamfuse.detection.alarm_patterns.detector import AlarmPatternDetector
from streamfuse.model.detector.spectrum import compute_power_spectrum
from tools.support.alarm_matches import detect_alarms
from tools.support.yardstick import DATA, SHARED, STREAMFUSE, run_program

ONSET_S = 5  # as in render_alarms.py
DEADLINES_S = {"smoke": 10, "co": 14}
NEGATIVE_LABELS = {"clock_alarm", "beep", "ringtone"}
LOOP_S, LOOP_PAUSES_S = 16, (0, 2)


def render_set(directory: Path, script: str, *options: object) -> Path:
    if not directory.is_dir():
        partial = directory.with_suffix(".partial")
        clips = DATA / "field/clips.csv"
        run_program(sys.executable, SHARED / "tools" / script, partial, "--clips", clips, *options)
        partial.rename(directory)
    return directory


def render_negatives(directory: Path) -> Path:
    """Each beep, ringtone and alarm clock over faint noise: once, and looped with each pause."""
    if directory.is_dir():
        return directory
    partial, rng = directory.with_suffix(".partial"), np.random.default_rng(0)
    partial.mkdir(parents=True, exist_ok=True)
    for corpus in ("esc50", "home", "extra"):
        for row in csv.DictReader((DATA / corpus / "clips.csv").read_text().splitlines()):
            if row["label"] not in NEGATIVE_LABELS:
                continue
            clip = read_clip(DATA / corpus / row["path"])[0]
            clip = 0.2 * clip / np.abs(clip).max()
            variants = {"once": clip} | {
                f"loop{pause_s}": np.resize(np.pad(clip, (0, pause_s * RATE_HZ)), LOOP_S * RATE_HZ)
                for pause_s in LOOP_PAUSES_S
            }
            for variant, samples in variants.items():
                padded = np.pad(samples, (RATE_HZ, 2 * RATE_HZ))
                name = f"{variant}-{corpus}-{row['label']}-{Path(row['path']).stem}.wav"
                soundfile.write(partial / name, padded + rng.normal(0, 3e-4, len(padded)), RATE_HZ)
    partial.rename(directory)
    return directory


def replay_files(paths: list[Path]) -> list[dict]:
    """The events that have a smoke or CO kind."""
    lines = run_program(*STREAMFUSE, "replay", *paths, "--format", "jsonl").splitlines()
    messages = map(json.loads, lines)
    return [m for m in messages if m["type"] == "event" and m.get("kind") in DEADLINES_S]


def render_alarms(work_directory: Path, seed: int) -> Path:
    return render_set(work_directory / f"alarms-{seed}", "render_alarms.py", "--seed", seed)


def render_idle(work_directory: Path) -> list[Path]:
    return sorted(render_set(work_directory / "homes", "render_homes.py").glob("idle-*.flac"))


def measure_recognition(work_directory: Path, seed: int) -> None:
    from score_alarms import score_alarms

    directory = render_alarms(work_directory, seed)
    events = replay_files(sorted(directory.glob("*.flac")))
    for name, value in score_alarms(directory, events).items():
        print(name, value)
    event_ids = {event["id"] for event in events}
    first_rooms = [event["room"] for event in events if event.get("continues") not in event_ids]
    print(
        "split into several chains:", sorted({r for r in first_rooms if first_rooms.count(r) > 1})
    )


def measure_latency(work_directory: Path, seed: int) -> None:
    """From the first beep to the end of the analysis block that confirms the expected kind."""
    for kind, deadline_s in DEADLINES_S.items():
        latencies_s = {}
        for path in sorted(render_alarms(work_directory, seed).glob(f"{kind}-*.flac")):
            for frame_count in ((ONSET_S + deadline_s) * RATE_HZ, -1):  # most need only the start
                matches = detect_alarms(soundfile.read(path, frame_count)[0].T)
                if times_s := [time_s for time_s, match in matches if match.kind == kind]:
                    latencies_s[path.stem] = round(times_s[0] - ONSET_S, 1)
                    break
        late = {name: value for name, value in latencies_s.items() if value > deadline_s}
        values_s = list(latencies_s.values())
        print(
            f"{kind}: {len(values_s)} confirmed, median {np.median(values_s):.1f} s, "
            f"maximum {max(values_s):.1f} s, over {deadline_s} s: {late}"
        )


def measure_negatives(work_directory: Path, seed: int) -> None:
    paths = [
        *render_idle(work_directory),
        *sorted(render_negatives(work_directory / "beeps").iterdir()),
    ]
    reported_rooms = {event["room"] for event in replay_files(paths)}
    names_by_variant = defaultdict(list)
    for path in paths:
        names_by_variant[path.stem.split("-")[0]].append(path.stem)
    for variant, names in names_by_variant.items():
        reported = sorted(reported_rooms.intersection(names))
        print(f"{variant}: {len(reported)} of {len(names)} called smoke or co", *reported)


def measure_cpu(work_directory: Path, seed: int) -> None:
    alarm_path = render_alarms(work_directory, seed) / "smoke-t3-clean-0.flac"
    for path in [*render_idle(work_directory), alarm_path]:
        power = compute_power_spectrum(soundfile.read(path, 300 * RATE_HZ, dtype="float32")[0])
        block_count = len(power) // ANALYSIS_BLOCK_FRAMES
        blocks = power[: block_count * ANALYSIS_BLOCK_FRAMES].reshape(
            block_count, 1, ANALYSIS_BLOCK_FRAMES, -1
        )
        for channel_count in (1, 4):
            detector, total_s = AlarmPatternDetector(channel_count), 0.0
            for block in blocks:
                channels = block.repeat(channel_count, axis=0)
                start_s = time.thread_time()
                detector.push_step(channels)
                total_s += time.thread_time() - start_s
            mean_us = 1e6 * total_s / block_count / channel_count
            print(f"{path.stem}, {channel_count} channels: {mean_us:.0f} us per channel and block")


def main() -> None:
    parts = {
        "recognition": measure_recognition,
        "latency": measure_latency,
        "negatives": measure_negatives,
        "cpu": measure_cpu,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path, metavar="WORK")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", action="append", choices=parts)
    args = parser.parse_args()
    for name in args.only or parts:
        parts[name](args.work_directory, args.seed)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
