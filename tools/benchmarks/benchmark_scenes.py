"""What tracking scenes costs, in CPU time and memory, on a loop of ESC-50's ambient clips.

uv run -m tools.benchmarks.benchmark_scenes ../shared/data/esc50/scenes.csv
"""

import argparse
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.datasets.clips import read_clips
from streamfuse.detection.scene_tracker import SceneTracker
from streamfuse.model.file import load_scene_model
from streamfuse.training.train import train

TIMED_S = 360


def measure_cpu_s(tracker: SceneTracker, room: Array, duration_s: int) -> float:
    """The CPU seconds to process `duration_s` of audio, in blocks of a second."""
    present, start_s = np.ones(len(room), bool), time.process_time()
    for second in range(duration_s):
        start_index = second * RATE_HZ % room.shape[1]
        tracker.push(room[:, start_index : start_index + RATE_HZ], present)
    return time.process_time() - start_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the scenes.csv of `esc50`")
    parser.add_argument("--hours", type=float, default=4, help="of audio, for memory")
    args = parser.parse_args()

    clips = [clip for clip in read_clips(args.data) if clip.fold == "1"]
    sounds = list({clip.label: read_clip(clip.path)[0] for clip in clips}.values())
    starter = load_scene_model("starter")
    print("| Model | Microphones | A scene lasts, s | Of a core for each | Times real time |")
    print("|---|---|---|---|---|")
    for name, model in ("starter", starter), ("park", train(clips, "park")):
        for channel_count, scene_s in product((1, 4), (60, 5)):
            loop = np.hstack([np.resize(sound, scene_s * RATE_HZ) for sound in sounds])
            room = np.stack([np.roll(loop, 50 * microphone) for microphone in range(channel_count)])
            cpu_fraction = (
                measure_cpu_s(SceneTracker(model, channel_count), room, TIMED_S) / TIMED_S
            )
            print(
                f"| {name} | {channel_count} | {scene_s} | {cpu_fraction / channel_count:.3%} "
                f"| {1 / cpu_fraction:,.0f} |"
            )

    tracker, resident_mb = SceneTracker(starter, 1), []
    for duration_s in (600, round(args.hours * 3600)):
        measure_cpu_s(tracker, loop[None], duration_s)
        resident_mb.append(psutil.Process().memory_info().rss / 1e6)
    print(f"\nMemory grew by {resident_mb[1] - resident_mb[0]:.1f} MB over {args.hours:g} h.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
