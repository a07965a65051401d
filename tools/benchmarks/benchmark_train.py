"""How well a model from `train` finds its sounds, in quiet and 6 dB over continuous speech.

    uv run -m tools.benchmarks.benchmark_train [--fold 4] [--labels ...] [-- TRAIN_OPTIONS]

The office clips of `--fold` are scored, over the speakers of that fold. The model is trained on the
lower folds. `--fold 3` with other labels is for choosing settings.
"""

import argparse
import csv
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.datasets.clips import read_clips, read_recordings
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.evaluation.recordings import evaluate_recordings
from streamfuse.model.file import load_model
from streamfuse.model.trimming import compute_frame_power, trim_silence
from tools.support.yardstick import DATA, STREAMFUSE, print_metrics, run_program

LABELS = ["doorslam", "drawer", "keysDrop", "phone", "knock"]
SNR_DB = 6
_REPEAT_COUNT, _SPACING_S = 4, 8
_SPEECH_LEVEL, _ROOM_TONE_LEVEL = 0.02, 0.0005


def compute_active_level(samples: Array) -> float:
    """The RMS of the 10 ms frames within 20 dB of the loudest."""
    power = compute_frame_power(samples, RATE_HZ)
    return float(np.sqrt(power[power > power.max() / 100].mean()))


def render_recording(clips: list[LabelledClip], voices: list[Array], path: Path) -> Path:
    """Writes every clip `_REPEAT_COUNT` times over `voices`, and a label file beside it."""
    rng = np.random.default_rng(0)
    sounds = [(clip.label, trim_silence(read_clip(clip.path)[0], RATE_HZ)) for clip in clips]
    order = rng.permutation(len(sounds) * _REPEAT_COUNT) % len(sounds)
    samples = rng.normal(0, _ROOM_TONE_LEVEL, (len(order) + 2) * _SPACING_S * RATE_HZ)
    if voices:
        speech = np.concatenate([v * _SPEECH_LEVEL / compute_active_level(v) for v in voices])
        samples += np.resize(speech, len(samples))
    lines = []
    for slot, index in enumerate(order, 1):
        label, sound = sounds[index]
        onset_s = slot * _SPACING_S + rng.uniform(0, 2)
        gain = _SPEECH_LEVEL * 10 ** (SNR_DB / 20) / compute_active_level(sound)
        samples[round(onset_s * RATE_HZ) :][: len(sound)] += gain * sound
        lines.append(f"{onset_s:.3f}\t{onset_s + len(sound) / RATE_HZ:.3f}\t{label}\n")
    soundfile.write(path, samples, RATE_HZ)
    path.with_suffix(".txt").write_text("".join(lines))
    return path


def train_model(clips: list[LabelledClip], path: Path, options: list[str]) -> None:
    with path.with_suffix(".csv").open("w", newline="") as manifest:
        rows = [(clip.path.resolve(), clip.label, clip.fold) for clip in clips]
        csv.writer(manifest).writerows([("path", "label", "fold"), *rows])
    start_s = time.monotonic()
    print(run_program(*STREAMFUSE, "train", manifest.name, "--out", path, *options))
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(f"trained on {len(clips)} clips: {time.monotonic() - start_s:.0f} s, {cpu_s:.0f} CPU s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--fold", default="4", choices=["3", "4"])
    parser.add_argument("--labels", nargs="+", default=LABELS)
    parser.add_argument("--model", type=Path, help="trained only if this file does not exist")
    parser.add_argument("train_options", nargs="*")
    args = parser.parse_args()
    clips = [clip for clip in read_clips(DATA / "office/clips.csv") if clip.label in args.labels]
    speakers = [clip for clip in read_clips(DATA / "speech/clips.csv") if clip.fold == args.fold]
    voices = [trim_silence(read_clip(clip.path)[0], RATE_HZ) for clip in speakers]
    with tempfile.TemporaryDirectory() as directory:
        model_path = args.model or Path(directory, "model.sfm")
        if not model_path.exists():
            train_model([c for c in clips if c.fold < args.fold], model_path, args.train_options)
        model, scored = load_model(model_path), [c for c in clips if c.fold == args.fold]
        for condition, background in {"quiet": [], "speech": voices}.items():
            path = render_recording(scored, background, Path(directory, f"{condition}.wav"))
            tables = evaluate_recordings(read_recordings(path), model).tables
            rows = {"all": tables["overall"].rows["events"], **tables["labels"].rows}
            columns = ("f1", "recall", "precision")
            print_metrics(
                condition, {k: {c: round(r[c] or 0, 2) for c in columns} for k, r in rows.items()}
            )


if __name__ == "__main__":
    main()
