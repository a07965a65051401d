"""Reproduces Figures 3 and 4 of Park, Mun, Lee and Ko, beside the numbers that their paper prints.

    uv run -m tools.reproductions.reproduce_park ../shared/data/esc50/scenes.csv --out park
    uv run -m tools.reproductions.reproduce_park TUT_FOLDER --protocol paper --rate 44100

Prints Markdown and draws the figures into --out. Subspaces, confidences and measures are fitted
from the training part of each split alone.
"""

import argparse
import re
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import StratifiedGroupKFold
from threadpoolctl import threadpool_limits

from streamfuse.cli.output import show_progress
from streamfuse.conventions import Array, Arrays, ignore_progress
from streamfuse.datasets.clips import read_clips
from streamfuse.datasets.labelled_clip import TRAINING_FOLD, LabelledClip
from streamfuse.errors import StreamfuseError
from streamfuse.evaluation.metrics import compute_confusion_matrix
from streamfuse.fusion.rules import FusionOptions, apply_rule, fit_rule
from streamfuse.model.calibration import fit_calibration, rescale_scores
from streamfuse.model.features.extractor import fit_frame_features
from streamfuse.model.recipe import Recipe, Scale, System, load_recipe
from streamfuse.model.systems._kernels import sample_balanced_rows
from streamfuse.model.systems.base import Column, Examples, select_rows
from streamfuse.model.systems.registry import get_classifier
from streamfuse.runtime.workers.tasks import open_task_map
from streamfuse.training.examples import ExampleSettings, iterate_clip_audio, make_examples
from streamfuse.training.folds import assign_inner_folds, assign_outer_folds
from streamfuse.training.train import encode_labels

FEATURES = ["MFCC", "PLP", "PNCC", "RCGCC", "SPCC", "CepsCom"]
SUBSETS, TRAINING_SUBSETS = 8, 2
FEATURE_FIT_CLIPS = 240
PAPER = {
    "MFCC": "67.15 (GMM 128)",
    "PLP": "68.43 (GMM 4)",
    "PNCC": "below MFCC",
    "RCGCC": "below MFCC",
    "SPCC": "above MFCC",
    "CepsCom": "74.15 (GMM 64), 74.62 (CDL)",
    "PLP-GMM": "68.43",
    "CepsCom-GMM": "74.15",
    "CepsCom-CDL": "74.62",
    "confidence, probability": "76.35",
}
SCALES: tuple[Scale, ...] = ("minmax", "probability")

Split = tuple[Array, Array]  # the rows to train on and to test on


def split_by_fold(clips: Sequence[LabelledClip], targets: Array) -> list[Split]:
    folds = np.array(assign_outer_folds(clips, targets))
    tested = sorted(set(folds) - {TRAINING_FOLD})
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in tested]


def get_source_recording(clip: LabelledClip) -> str:
    """The recording that a TUT, TAU or ESC-50 clip was extracted from, by its file name."""
    for pattern in (r"(\w+?)_\d+_\d+", r"([a-z_]+-[a-z]+-\d+)-.*", r"\d-(\d+)-[A-Z]-\d+"):
        if match := re.fullmatch(pattern, clip.path.stem):
            return match[1]
    return str(clip.path)


def split_as_in_paper(clips: Sequence[LabelledClip], targets: Array) -> list[Split]:
    """Eight subsets that keep recordings whole; every two of them train, and the rest test."""
    subsets = np.empty(len(clips), int)
    splits = StratifiedGroupKFold(SUBSETS).split(
        targets, targets, [get_source_recording(c) for c in clips]
    )
    for subset, (_, rows) in enumerate(splits):
        subsets[rows] = subset
    training_masks = (
        np.isin(subsets, pair) for pair in combinations(range(SUBSETS), TRAINING_SUBSETS)
    )
    return [(np.flatnonzero(training), np.flatnonzero(~training)) for training in training_masks]


def build_system_grid(recipe: Recipe, feature: str, mixtures: Sequence[int]) -> list[System]:
    """A feature under each classifier, with the recipe's options for it or for the first system."""
    frame_feature = f"park.{feature.lower()}"
    feature_systems = [
        system for system in recipe.systems if system.features[0].startswith(frame_feature)
    ]
    options = {
        system.classifier: system.options for system in [*recipe.systems[::-1], *feature_systems]
    }
    systems = [
        System(
            f"GMM {n}",
            "gmm",
            [f"{frame_feature}:sequence"],
            options=options["gmm"] | {"mixtures": n},
        )
        for n in mixtures
    ]
    return [*systems, System("CDL", "cdl", [f"{frame_feature}:covariance"], options=options["cdl"])]


def fit_and_score(
    system: System, features: dict[str, Column], targets: Array, split: Split
) -> Array:
    columns, module = (
        [features[name] for name in system.features],
        get_classifier(system.classifier),
    )
    examples = Examples(columns, targets, np.arange(len(targets)), targets.max() + 1)
    arrays = module.fit(examples.select_subset(split[0]), system.parse_options())
    return module.build_scorer(arrays)([select_rows(column, split[1]) for column in columns])


def run_split(
    recipe: Recipe,
    clips: Sequence[LabelledClip],
    targets: Array,
    mixtures: Sequence[int],
    split: Split,
) -> Arrays:
    """The confusion matrix of every system and rule."""
    training, test = split
    if np.bincount(targets[training], minlength=targets.max() + 1).min() < 2:
        raise StreamfuseError("a split trains on fewer than two clips of some scene")
    folds = assign_inner_folds([clips[row] for row in training], targets[training])
    feature_fit_rows = training[sample_balanced_rows(targets[training], FEATURE_FIT_CLIPS)]
    scores_by_name, inner, outer = {}, {}, {}
    for feature in FEATURES:
        systems = build_system_grid(recipe, feature, mixtures)
        names = [systems[0].features[0], systems[-1].features[0]]
        audios = iterate_clip_audio([clips[row] for row in feature_fit_rows], recipe)
        settings = ExampleSettings(
            recipe,
            names,
            fit_frame_features(names, recipe.rate_hz, audios, targets[feature_fit_rows]),
        )
        features = make_examples(settings, clips, [0] * len(clips), ignore_progress, map).features
        for system in systems:
            scores_by_name[f"{feature} {system.name}"] = fit_and_score(
                system, features, targets, split
            )
        for system in (system for system in recipe.systems if system.features[0] in names):
            scores_by_name[system.name] = outer[system.name] = fit_and_score(
                system, features, targets, split
            )
            inner[system.name] = np.zeros((len(training), targets.max() + 1))
            for fold in np.unique(folds):
                held_out = training[folds != fold], training[folds == fold]
                inner[system.name][folds == fold] = fit_and_score(
                    system, features, targets, held_out
                )

    fitted = {name: fit_calibration(inner[name], targets[training], biased=True) for name in inner}
    for scale in SCALES:
        training_scores, test_scores = (
            np.stack([rescale_scores(raw[name], scale, fitted[name]) for name in raw], axis=1)
            for raw in (inner, outer)
        )
        for rule in ("confidence", "choquet"):
            arrays = fit_rule(training_scores, targets[training], FusionOptions(rule))
            scores_by_name[f"{rule}, {scale}"] = apply_rule(arrays, test_scores)
    return {
        name: compute_confusion_matrix(targets[test], scores.argmax(axis=1), scores.shape[1])
        for name, scores in scores_by_name.items()
    }


def compute_classification_rate(confusion: Array) -> float:
    """The paper's average classification rate: the mean recall of the classes, in percent."""
    tested = confusion.sum(axis=1)
    return 100 * float(np.mean(confusion.diagonal()[tested > 0] / tested[tested > 0]))


def print_tables(rates: dict[str, float], columns: list[str], recipe: Recipe) -> None:
    print("\n## Figure 3: classification rate by feature, %\n")
    print(f"| Feature | {' | '.join(columns)} | Paper |\n|{'---|' * (len(columns) + 2)}")
    for feature in FEATURES:
        cells = " | ".join(f"{rates[f'{feature} {column}']:.1f}" for column in columns)
        print(f"| {feature} | {cells} | {PAPER[feature]} |")
    print("\n## Figure 4: the systems and their fusion, %\n")
    print("| System, or rule and scale | Here | Paper |\n|---|---|---|")
    rules = [f"{rule}, {scale}" for scale in SCALES for rule in ("confidence", "choquet")]
    for name in [system.name for system in recipe.systems] + rules:
        print(f"| {name} | {rates[name]:.1f} | {PAPER.get(name, '')} |")


def draw_rates(rates: dict[str, float], columns: list[str], path: Path) -> None:
    figure = Figure(figsize=(9, 4.5), dpi=130, layout="constrained")
    axes, width = figure.subplots(), 0.85 / len(columns)
    for index, column in enumerate(columns):
        centres = np.arange(len(FEATURES)) + (index - (len(columns) - 1) / 2) * width
        heights = [rates[f"{feature} {column}"] for feature in FEATURES]
        axes.bar_label(axes.bar(centres, heights, width, label=column), fmt="%.0f", fontsize=8)
    axes.set_xticks(range(len(FEATURES)), FEATURES)
    axes.set(ylim=(0, 100), ylabel="Average classification rate, %")
    axes.legend(ncols=len(columns))
    figure.savefig(path)


def draw_confusions(confusions: Arrays, labels: list[str], path: Path) -> None:
    figure = Figure(figsize=(12, 11), dpi=110, layout="constrained")
    for axes, (name, counts) in zip(figure.subplots(2, 2).flat, confusions.items(), strict=True):
        percent = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(percent, cmap="Blues", vmin=0, vmax=100)
        for row, column in np.argwhere(percent >= 0.5):
            value = percent[row, column]
            colour = "white" if value > 55 else "black"
            axes.text(column, row, f"{value:.0f}", ha="center", va="center", size=8, color=colour)
        axes.set_xticks(range(len(labels)), labels, rotation=60, ha="right")
        axes.set_yticks(range(len(labels)), labels)
        axes.set(
            title=f"{name}: {compute_classification_rate(counts):.1f}%",
            xlabel="Output",
            ylabel="Truth",
        )
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a manifest, or the folder of a TUT or TAU set")
    parser.add_argument("--out", type=Path, default=Path("park"), help="folder for the figures")
    parser.add_argument(
        "--protocol",
        choices=["folds", "paper"],
        default="folds",
        help="the data's own folds, or 8 subsets with training to test 1:3 in all 28 combinations",
    )
    parser.add_argument("--mixtures", type=int, nargs="+", default=[4, 16, 64, 128])
    parser.add_argument("--rate", type=int, default=16_000, help="in Hz; the paper's is 44100")
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()

    recipe = msgspec.structs.replace(load_recipe("park"), rate_hz=args.rate)
    clips = read_clips(args.data)
    labels, targets = encode_labels(clips)
    splits = (split_as_in_paper if args.protocol == "paper" else split_by_fold)(clips, targets)
    args.out.mkdir(parents=True, exist_ok=True)
    task, results = partial(run_split, recipe, clips, targets, args.mixtures), []
    with (
        threadpool_limits(1),
        open_task_map(args.workers) as map_tasks,
        show_progress() as report_progress,
    ):
        for result in map_tasks(task, splits):
            results.append(result)
            report_progress("Splits", len(results), len(splits))
    confusions = {name: sum(result[name] for result in results) for name in results[0]}
    rates = {name: compute_classification_rate(counts) for name, counts in confusions.items()}

    print(f"{len(clips)} clips of {len(labels)} scenes at {args.rate} Hz, {len(splits)} splits.")
    print("The paper used the 15 places of TUT Acoustic Scenes 2016, in 30 s clips at 44100 Hz.")
    print("Where the data differ, compare findings rather than figures.")
    columns = [system.name for system in build_system_grid(recipe, FEATURES[0], args.mixtures)]
    print_tables(rates, columns, recipe)
    draw_rates(rates, columns, args.out / "figure-3.png")
    shown = [system.name for system in recipe.systems] + [f"confidence, {recipe.systems[0].scale}"]
    draw_confusions({name: confusions[name] for name in shown}, labels, args.out / "figure-4.png")


if __name__ == "__main__":
    try:
        main()
    except StreamfuseError as error:
        raise SystemExit(str(error)) from None
