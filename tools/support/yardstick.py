"""The shared directory of real audio, and its renderer and scorer of rooms."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHARED = Path(os.environ.get("STREAMFUSE_SHARED", Path(__file__).resolve().parents[3] / "shared"))
DATA = SHARED / "data"
YAMNET = DATA / "yamnet/official.tflite"
CONVERTED_YAMNET = DATA / "yamnet/yamnet.tflite"
STREAMFUSE = [sys.executable, "-m", "streamfuse"]
PEER = [sys.executable, SHARED / "tools/yamnet_baseline.py"]
sys.path.append(str(SHARED / "tools"))

_IN_DOMAIN_CLIPS = ["--clips", DATA / "esc50/clips.csv", DATA / "speech/clips.csv"]
_OUT_OF_DOMAIN_CLIPS = ["--clips", DATA / "office/clips.csv", DATA / "vocal/clips.csv"]
TAUGHT = ["drawer", "keysDrop", "pageturn", "doorslam"]
ROOMS = {
    "development": _IN_DOMAIN_CLIPS,
    "strangers": [*_OUT_OF_DOMAIN_CLIPS, "--seed", 1, "--conditions", "quiet", "noisy"],
    "empty": [*_IN_DOMAIN_CLIPS, "--conditions", "empty", "--rooms", 24],
    "taught": [
        *_OUT_OF_DOMAIN_CLIPS,
        "--seed",
        2,
        "--conditions",
        "quiet",
        "noisy",
        "--also",
        *TAUGHT,
    ],
    "eight": [
        *_IN_DOMAIN_CLIPS,
        "--seed",
        3,
        "--mics",
        8,
        "--conditions",
        "quiet",
        "noisy",
        "faulty",
    ],
    "held-out": [
        *_IN_DOMAIN_CLIPS,
        "--fold",
        3,
        "--noise",
        DATA / "noise/train",
        "--rooms",
        2,
        "--conditions",
        "quiet",
        "noisy",
        "overlap",
    ],
}


def run_program(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def render_rooms(name: str, work_directory: Path) -> Path:
    """The directory of these rooms of fold 4. It is rendered only once."""
    if not (directory := work_directory / name).is_dir():
        script = SHARED / "tools/render_rooms.py"
        noise = ["--noise", DATA / "noise/test"]
        run_program(
            sys.executable, script, work_directory / "partial", "--fold", 4, *noise, *ROOMS[name]
        )
        (work_directory / "partial").rename(directory)
    return directory


def score_predictions(
    rooms: Path, prediction_directory: Path, labels: list[str] | None = None
) -> dict[str, dict]:
    label_options = ["--labels", *labels] if labels else []
    script = SHARED / "tools/score_rooms.py"
    return json.loads(
        run_program(sys.executable, script, rooms, prediction_directory, "--json", *label_options)
    )


def score_replay(rooms: Path, *options: object, labels: list[str] | None = None) -> dict[str, dict]:
    """The scorer's figures for `streamfuse replay` with these options."""
    with tempfile.TemporaryDirectory() as prediction_directory:
        files = sorted(rooms.glob("*.flac"))
        run_program(
            *STREAMFUSE,
            "replay",
            *files,
            "--format",
            "labels",
            "--out",
            prediction_directory,
            *options,
        )
        return score_predictions(rooms, Path(prediction_directory), labels)


def _time_command(*command: object) -> tuple[float, float]:
    """CPU seconds of all its processes, and wall-clock seconds."""
    before, started_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    run_program(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), time.monotonic() - started_s


def print_cpu_table(directory: Path, model: Path, *peer_options: object) -> None:
    """The means of two runs of each command, interleaved."""
    replay = [*STREAMFUSE, "replay", *sorted(directory.glob("*.flac")), "--model", model]
    with tempfile.TemporaryDirectory() as out:
        commands = {
            "YAMNet at Frigate's spacing": [*PEER, directory, out, "--hop", 15600, *peer_options],
            "replay": replay,
        }
        rounds = [
            {name: _time_command(*command) for name, command in commands.items()} for _ in range(2)
        ]
    for name in commands:
        cpu_s, wall_s = (statistics.mean(timings[name][n] for timings in rounds) for n in (0, 1))
        print(f"{name}: {cpu_s:.1f} CPU s, {wall_s:.1f} s", flush=True)


def print_metrics(title: str, metrics: dict[str, dict]) -> None:
    print(title)
    for condition, row in metrics.items():
        print(f"  {condition:12}", "  ".join(f"{name} {value}" for name, value in row.items()))
    sys.stdout.flush()
