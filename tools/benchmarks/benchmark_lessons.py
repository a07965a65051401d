"""The accuracy of lessons, their effect on trained labels, their false alarms and CPU time.

    uv run -m tools.benchmarks.benchmark_lessons WORK [--model FILE] [--without FILE]

WORK caches the rendered rooms and homes. `--model` is taught four
office sounds. `--without` was built without snoring and cats, and is taught those. `--ablate` only
compares the two lesson classifiers, on the office sounds.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from streamfuse import teach
from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ
from streamfuse.datasets.clips import read_clips, read_recordings
from streamfuse.evaluation.recordings import evaluate_recordings
from streamfuse.model.file import load_model, save_model
from streamfuse.model.model import Model
from streamfuse.model.trimming import trim_silence
from streamfuse.training.lesson_classifiers import get_lesson_reference
from streamfuse.training.lessons import LessonStore
from tools.benchmarks.benchmark_homes import render_field_homes
from tools.benchmarks.benchmark_train import render_recording
from tools.support.home_scores import compute_f1, count_sounds, print_false_alarms, replay_to_labels
from tools.support.yardstick import (
    DATA,
    TAUGHT,
    print_metrics,
    render_rooms,
    score_predictions,
)

EXAMPLE_COUNT = 8
HOME_LABELS = {"snoring": "snoring", "cat_meow": "cat"}  # and the names of their clips in esc50


def teach_labels(model: Model, corpus: str, names: dict[str, str], path: Path) -> Path:
    """Each label is taught in turn, from clips that are spread over folds 1 to 3."""
    if get_lesson_reference(model) is None:
        raise SystemExit("the model needs tools.builders.lesson_reference first")
    clips = [clip for clip in read_clips(DATA / corpus / "clips.csv") if clip.fold != "4"]
    for label, name in names.items():
        files = [clip.path for clip in clips if clip.label == name]
        start_s = time.process_time()
        model = teach(label, files[:: len(files) // EXAMPLE_COUNT][:EXAMPLE_COUNT], model=model)
        elapsed_s, takes = time.process_time() - start_s, LessonStore(model).lessons[-1].takes
        print(f"taught {label} in {elapsed_s:.1f} CPU s; it takes {takes or 'nothing'}", flush=True)
    save_model(model, path)
    return path


def measure_office_lessons(work_directory: Path, base: Path, scratch_directory: Path) -> None:
    model = teach_labels(
        load_model(base), "office", {name: name for name in TAUGHT}, scratch_directory / "m.sfm"
    )
    for name in ("taught", "development"):
        rooms = render_rooms(name, work_directory)
        before, after = (
            replay_to_labels(
                sorted(rooms.glob("*.flac")), model_path, scratch_directory / f"{name}-{phase}"
            )
            for phase, model_path in (("before", base), ("after", model))
        )
        if name == "taught":
            by_label = {label: score_predictions(rooms, after, [label])["all"] for label in TAUGHT}
            print_metrics("the taught labels", score_predictions(rooms, after, TAUGHT) | by_label)
        old = {
            "before": score_predictions(rooms, before)["all"],
            "after": score_predictions(rooms, after)["all"],
        }
        print_metrics(f"the old labels in {name} rooms", old)
    idle = sorted(render_field_homes(work_directory).glob("idle*.flac"))
    output_directory = replay_to_labels(idle, model, scratch_directory / "idle")
    print_false_alarms(idle, output_directory, TAUGHT)
    print("without idle-other, which holds ten dropped keys and ten turned pages:")
    print_false_alarms(
        [path for path in idle if path.stem != "idle-other"], output_directory, TAUGHT
    )


def compare_classifiers(work_directory: Path, base: Path, scratch_directory: Path) -> None:
    """The office lessons with both classifiers, and with each alone."""
    path = teach_labels(
        load_model(base), "office", {name: name for name in TAUGHT}, scratch_directory / "m.sfm"
    )
    model, rooms = load_model(path), render_rooms("taught", work_directory)
    office_clips, speakers = (
        read_clips(DATA / name / "clips.csv") for name in ("office", "speech")
    )
    render_recording(
        [clip for clip in office_clips if clip.fold == "4" and clip.label in TAUGHT],
        [trim_silence(read_clip(clip.path)[0], RATE_HZ) for clip in speakers if clip.fold == "4"],
        over_speech := scratch_directory / "speech.wav",
    )
    for name, removed in {"both": {}, "head": {"kernel": None}, "kernel": {"head": None}}.items():
        classifiers = [replace(classifier, **removed) for classifier in model.lessons.classifiers]
        variant = replace(model, lessons=replace(model.lessons, classifiers=classifiers))
        save_model(variant, path)
        output_directory = replay_to_labels(
            sorted(rooms.glob("*.flac")), path, scratch_directory / name
        )
        evaluation = evaluate_recordings(read_recordings(over_speech), variant, labels=TAUGHT)
        rows = {
            "taught": score_predictions(rooms, output_directory, TAUGHT)["all"],
            "old": score_predictions(rooms, output_directory)["all"],
            "over speech": evaluation.tables["overall"].rows["events"],
        }
        print_metrics(name, rows)


def measure_home_lessons(work_directory: Path, base: Path, scratch_directory: Path) -> None:
    from score_homes import score

    untaught = load_model(base)
    if existing_labels := [label for label in HOME_LABELS if label in untaught.labels]:
        raise SystemExit(f"{base} has {', '.join(existing_labels)}: build it with --without")
    model = teach_labels(untaught, "esc50", HOME_LABELS, scratch_directory / "m.sfm")
    (directory := scratch_directory / "homes").mkdir()
    for path in render_field_homes(work_directory).iterdir():
        if not path.name.startswith("camera"):
            (directory / path.name).symlink_to(path.resolve())
    files = sorted(directory.glob("*.flac"))
    before = score(directory, replay_to_labels(files, base, scratch_directory / "before"))
    after = score(directory, replay_to_labels(files, model, scratch_directory / "after"))
    for condition in ("calm", "tv"):
        counts = count_sounds(directory, condition)
        old = set(counts) - set(HOME_LABELS)
        groups = {label: [label] for label in HOME_LABELS} | {"both": HOME_LABELS}
        rows = {
            name: compute_f1(after[condition], counts, labels) for name, labels in groups.items()
        }
        rows["old, before"] = compute_f1(before[condition], counts, old)
        rows["old, after"] = compute_f1(after[condition], counts, old)
        print_metrics(condition, rows)
    print_false_alarms(
        [p for p in files if p.name.startswith("idle")], scratch_directory / "after", HOME_LABELS
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work_directory", type=Path, metavar="WORK")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--without", type=Path)
    parser.add_argument("--ablate", action="store_true")
    args = parser.parse_args()
    if not (args.model or args.without):
        parser.error("give --model, --without or both")
    office_part = compare_classifiers if args.ablate else measure_office_lessons
    for part, model in ((office_part, args.model), (measure_home_lessons, args.without)):
        if model:
            with tempfile.TemporaryDirectory(dir=args.work_directory) as scratch_directory:
                part(args.work_directory, model, Path(scratch_directory))


if __name__ == "__main__":
    main()
