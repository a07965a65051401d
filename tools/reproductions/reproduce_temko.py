"""Reproduces Tables 2 to 5 and Figures 4 to 6 of Temko, Macho and Nadeu on the `vocal` clips.

    uv run -m tools.reproductions.reproduce_temko ../shared/data/vocal/clips.csv --out temko

Prints Markdown and draws the figures into --out. Each split halves the speakers, whose id starts
each file name. Measures, weights and feature selections come from out-of-fold scores on the
training half alone.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.figure import Figure
from scipy.special import softmax
from sklearn.model_selection import StratifiedGroupKFold
from threadpoolctl import threadpool_limits

from streamfuse import fusion
from streamfuse.cli.output import show_progress
from streamfuse.conventions import Array, Arrays
from streamfuse.datasets.clips import read_clips
from streamfuse.evaluation.metrics import compute_clip_metrics, compute_confusion_matrix
from streamfuse.model.calibration import fit_calibration
from streamfuse.model.features.extractor import extract_features
from streamfuse.model.features.temko import TYPES
from streamfuse.model.recipe import load_recipe
from streamfuse.model.systems import hmm, voting_svm
from streamfuse.model.systems.base import Column, Examples, select_rows
from streamfuse.outputs.reports.measure import plot_importance, plot_interaction
from streamfuse.runtime.workers.tasks import open_task_map
from streamfuse.training.examples import iterate_clip_audio

RATE_HZ = 8000
LABELS = ["cough", "laughter", "sneeze", "nose_blow", "yawn"]  # the paper's A to E
SINGLES = [f"{number} {name}" for number, name in enumerate(TYPES, 1)]
TYPE_FEATURES = [f"temko.{name}:temko" for name in TYPES]
VARIANT = "temko.plain_band_correlation:temko"
HMMS = {
    "HMM FFBE": "ffbe.static:sequence",
    "HMM ΔFFBE": "ffbe.delta:sequence",
    "HMM FFBE+ΔFFBE": "ffbe.both:sequence",
}
MARGIN = 1.0  # points by which one metric must exceed another; within twice this is similar

# Precision, recall and accuracy as the paper prints them.
PAPER = {
    "FI individual": ("81.24±3.1", "80.80±2.4", "83.02±1.9"),
    "FI 15 vs 234": ("80.16±2.0", "79.88±1.5", "82.76±1.6"),
    "FI 35 vs 124": ("81.75±2.4", "81.11±1.4", "83.79±1.1"),
    "FI": ("81.22±1.8", "81.47±1.2", "83.88±0.6"),
    "SVM all": ("84.50±2.1", "80.98±1.1", "84.83±2.3"),
    "SVM method 1": ("82.76±1.3", "75.31±2.1", "83.97±2.2"),
    "SVM method 2": ("86.14±1.7", "80.14±1.6", "85.86±1.4"),
    "FI method 2": ("81.74±2.4", "74.79±2.5", "83.79±1.6"),
    "HMM FFBE": ("69.28±3.5", "67.36±2.7", "84.48±2.1"),
    "HMM ΔFFBE": ("51.06±4.7", "60.73±3.8", "52.59±4.6"),
    "HMM FFBE+ΔFFBE": ("66.70±3.2", "59.31±2.5", "79.17±2.6"),
    "FI(1,2)": ("88.23±1.8", "81.43±1.5", "87.07±2.2"),
    "FI(1,2,3)": ("89.47±1.9", "82.43±1.0", "87.93±1.8"),
    "6 band_correlation": ("", "about 50", ""),
    "variant of 6": ("", "about 63", ""),
    "FI with the variant": ("", "79.4", ""),
}
PAPER_TABLE_3 = [(85, 81), (61, 61), (95, 100), (77, 100), (67, 67)]


def split_by_speaker(examples: Examples, fold_count: int, seed: int) -> list[tuple[Array, Array]]:
    splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed)
    return list(splitter.split(examples.targets, examples.targets, examples.groups))


class Split:
    """One half-and-half split. Systems score the test half, and the other half out of fold."""

    def __init__(self, columns: dict[str, Column], all_examples: Examples, seed: int) -> None:
        self.columns, self.all_examples = columns, all_examples
        self.train, self.test = split_by_speaker(all_examples, 2, seed)[0]
        self.scores: dict[str, Array] = {}
        self.results: Arrays = {}

    def fit_system(self, name: str, features: Sequence[str], *, fused: bool = True) -> None:
        columns = [self.columns[feature] for feature in features]
        examples = Examples(
            columns, self.all_examples.targets, self.all_examples.groups, len(LABELS)
        )
        training = examples.select_subset(self.train)
        classifier = hmm if name in HMMS else voting_svm
        options = hmm.Options(states=3, mixtures=8) if name in HMMS else voting_svm.Options()
        scores = self.scores[name] = np.zeros((len(examples.targets), len(LABELS)))

        def fill_scores(rows: Array, arrays: Arrays) -> None:
            scores[rows] = classifier.build_scorer(arrays)(
                [select_rows(column, rows) for column in columns]
            )

        arrays = classifier.fit(training, options)
        fill_scores(self.test, arrays)
        self.record_result(name, scores[self.test])
        if classifier is voting_svm:
            options = msgspec.structs.replace(options, widths=tuple(arrays["width"]))
        for training_rows, held_out_rows in split_by_speaker(training, 5, 0) if fused else []:
            fill_scores(
                self.train[held_out_rows],
                classifier.fit(training.select_subset(training_rows), options),
            )
        if (
            classifier is hmm and fused
        ):  # log-likelihoods need calibration to the scale of the votes
            scores *= fit_calibration(scores[self.train], training.targets, biased=False).gain
        scores[:] = softmax(scores, axis=1)

    def fuse_systems(
        self, name: str, systems: Sequence[str], **options: object
    ) -> fusion.Measure | None:
        scores = np.stack([self.scores[system] for system in systems], axis=1)
        fusion_options = fusion.FusionOptions(**{"learner": "grabisch", **options})
        targets = self.all_examples.targets[self.train]
        rule = fusion.fit_rule(scores[self.train], targets, fusion_options, LABELS)
        self.record_result(name, fusion.apply_rule(rule, scores[self.test]))
        return fusion.rule_measure(rule)

    def record_result(self, name: str, scores: Array) -> None:
        truths = self.all_examples.targets[self.test]
        self.results[name] = compute_confusion_matrix(truths, scores.argmax(1), len(LABELS))


def run_split(columns: dict[str, Column], all_examples: Examples, seed: int) -> Arrays:
    """Each experiment's confusion matrix, and the shared measure's indices."""
    split = Split(columns, all_examples, seed)
    for name, feature in zip(SINGLES, TYPE_FEATURES, strict=True):
        split.fit_system(name, [feature])
    split.fit_system("variant of 6", [VARIANT])
    split.fit_system("SVM all", TYPE_FEATURES, fused=False)
    for name, feature in HMMS.items():
        split.fit_system(name, [feature], fused="+" not in name)

    measure = split.fuse_systems("FI", SINGLES)
    split.fuse_systems("FI individual", SINGLES, sharing="per_class")
    split.fuse_systems("FI 15 vs 234", SINGLES, sharing="semi_shared", groups=(("cough", "yawn"),))
    split.fuse_systems("FI 35 vs 124", SINGLES, sharing="semi_shared", groups=(("sneeze", "yawn"),))
    split.fuse_systems("FI with the variant", [*SINGLES[:5], "variant of 6", *SINGLES[6:]])
    split.fuse_systems("FI densities", SINGLES, learner="densities")
    split.fuse_systems("FI 2-additive", SINGLES, learner="two_additive")
    for rule in ("weighted_mean", "sum", "product", "max", "min"):
        split.fuse_systems(rule, SINGLES, rule=rule)

    by_importance = fusion.select_by_importance(measure, 5)
    by_interaction = fusion.select_by_interaction(measure, 5)
    split.fit_system("SVM method 1", [TYPE_FEATURES[index] for index in by_importance], fused=False)
    split.fit_system("SVM method 2", [TYPE_FEATURES[index] for index in by_interaction])
    split.fuse_systems("FI method 2", [SINGLES[index] for index in by_interaction])
    split.fuse_systems("FI(1,2)", ["SVM method 2", "HMM FFBE"])
    split.fuse_systems("FI(1,2,3)", ["SVM method 2", "HMM FFBE", "HMM ΔFFBE"])
    return split.results | {
        "importance": measure.importance()[0],
        "interaction": measure.interaction()[0],
        "entropy": measure.entropy()[0],
        "method 1": np.array(by_importance),
        "method 2": np.array(by_interaction),
    }


def compute_percentages(runs: Arrays, name: str, metric: str = "recall") -> Array:
    return np.array([100 * compute_clip_metrics(confusion)[metric] for confusion in runs[name]])


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")


def print_metrics(runs: Arrays, title: str, names: Sequence[str]) -> None:
    rows = []
    for name in names:
        percentages = [
            compute_percentages(runs, name, metric)
            for metric in ("precision", "recall", "accuracy")
        ]
        rows.append(
            [
                name,
                *(f"{x.mean():.1f}±{x.std():.1f}" for x in percentages),
                *PAPER.get(name, [""] * 3),
            ]
        )
    header = ["Precision", "Recall", "Accuracy"]
    print_table(title, ["", *header, *(f"Paper: {name.lower()}" for name in header)], rows)


def print_tables(runs: Arrays) -> None:
    def compute_class_recall(name: str) -> Array:
        return 100 * (runs[name].diagonal(0, 1, 2) / runs[name].sum(2)).mean(0)

    print_metrics(runs, "Table 2: sharing", ["FI individual", "FI 15 vs 234", "FI 35 vs 124", "FI"])
    best = np.max([compute_class_recall(name) for name in SINGLES], axis=0)
    rows = zip(LABELS, best, compute_class_recall("FI"), PAPER_TABLE_3, strict=True)
    print_table(
        "Table 3: recall by class",
        ["", "Its best type", "FI", "Paper: best type", "Paper: FI"],
        [[label, f"{single:.0f}", f"{fused:.0f}", *paper] for label, single, fused, paper in rows],
    )
    selections = ["SVM all", "SVM method 1", "SVM method 2", "FI method 2"]
    print_metrics(runs, "Table 4: feature selection", selections)
    for method, paper in (("method 1", "1, 4, 6, 7, 10"), ("method 2", "4, 6, 7, 8, 10")):
        top_types = sorted(np.argsort(-np.bincount(runs[method].ravel()), kind="stable")[:5] + 1)
        print(
            f"\nMost often chosen by {method}: {', '.join(map(str, top_types))} (paper: {paper})."
        )
    print_metrics(runs, "Table 5: SVM and HMMs", ["SVM method 2", *HMMS, "FI(1,2)", "FI(1,2,3)"])
    rules = ["FI", "FI densities", "FI 2-additive", "weighted_mean", "sum", "product", "max", "min"]
    print_metrics(runs, "Figure 4: single types and their fusions", [*SINGLES, "SVM all", *rules])
    print_metrics(runs, "Section 4.4", [SINGLES[5], "variant of 6", "FI", "FI with the variant"])


def print_findings(runs: Arrays) -> None:
    rows = []

    def add_finding(claim: str, evidence: str, holds: bool) -> None:
        rows.append([claim, evidence, "yes" if holds else "no"])

    def compare_recalls(claim: str, first: str, second: str, *, similar: bool = False) -> None:
        a, b = compute_percentages(runs, first).mean(), compute_percentages(runs, second).mean()
        holds = abs(a - b) <= 2 * MARGIN if similar else a - b > MARGIN
        add_finding(claim, f"{a:.1f} against {b:.1f}", holds)

    best = max(SINGLES, key=lambda name: compute_percentages(runs, name).mean())
    compare_recalls("FI beats the best single type", "FI", best)
    compare_recalls("FI beats the weighted mean", "FI", "weighted_mean")
    compare_recalls("FI is similar to feature-level fusion", "FI", "SVM all", similar=True)
    compare_recalls(
        "Shared and individual measures are similar", "FI", "FI individual", similar=True
    )
    compare_recalls(
        "Classes grouped by stationarity beat the other grouping", "FI 35 vs 124", "FI 15 vs 234"
    )
    compare_recalls("Type 6 alone is better as the variant", "variant of 6", SINGLES[5])
    compare_recalls("Fusion is worse with the variant", "FI", "FI with the variant")
    compare_recalls("Selection by method 2 beats method 1", "SVM method 2", "SVM method 1")
    compare_recalls(
        "Five types are as good as ten for the SVM", "SVM method 2", "SVM all", similar=True
    )
    compare_recalls("FI is better with ten types than with five", "FI", "FI method 2")
    compare_recalls("The SVM beats the HMM on FFBE", "SVM method 2", "HMM FFBE")
    compare_recalls("Appending deltas harms the HMM", "HMM FFBE", "HMM FFBE+ΔFFBE")
    compare_recalls("Fusing an HMM improves on the SVM", "FI(1,2)", "SVM method 2")
    compare_recalls("The HMM on deltas improves on that", "FI(1,2,3)", "FI(1,2)")
    add_finding("Type 4 is the best single type", best, best == SINGLES[3])
    ranks = np.argsort(-runs["importance"].mean(0)) + 1
    add_finding(
        "Types 6, 7 and 4 are the most important",
        ", ".join(map(str, ranks[:3])),
        set(ranks[:3]) == {4, 6, 7},
    )
    for relation, sign, pairs in [
        ("redundant", -1, [(4, 5), (6, 7), (1, 8), (8, 9), (9, 10)]),
        ("complementary", 1, [(4, 6), (4, 7), (4, 10)]),
    ]:
        for i, j in pairs:
            values = runs["interaction"][:, i - 1, j - 1]
            evidence = f"{values.mean():+.3f}±{values.std():.3f}"
            add_finding(
                f"Types {i} and {j} are {relation}", evidence, sign * values.mean() > values.std()
            )
    entropy = runs["entropy"].mean()
    add_finding("The integral uses most types (entropy 0.86)", f"{entropy:.2f}", entropy > 0.75)
    print_table("Findings (mean recall, %)", ["The paper finds", "Here", "Holds"], rows)


def draw_figures(runs: Arrays, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    names = [*SINGLES, "SVM all", "weighted_mean", "FI"]
    recalls = np.array([compute_percentages(runs, name) for name in names])
    figure = Figure(figsize=(7, 5), dpi=130, layout="constrained")
    axes = figure.subplots()
    colours = ["#90b8dc"] * len(SINGLES) + ["#2b6cb0"] * 3
    bars = axes.barh(names, recalls.mean(1), xerr=recalls.std(1), color=colours)
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set(xlim=(0, 100), xlabel="Mean recall, % (line: deviation over splits)")
    axes.invert_yaxis()
    figure.savefig(directory / "figure-4.png")
    importance, entropy = runs["importance"].mean(0), runs["entropy"].mean()
    plot_importance(SINGLES, importance, entropy).savefig(directory / "figure-5.png")
    plot_interaction(SINGLES, runs["interaction"].mean(0)).savefig(directory / "figure-6.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the clips.csv of `vocal`")
    parser.add_argument("--out", type=Path, default=Path("temko"), help="folder for the figures")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    clips = read_clips(arguments.data)
    names = [*TYPE_FEATURES, VARIANT, *HMMS.values()]
    sounds = iterate_clip_audio(clips, load_recipe("temko"))
    features = [extract_features(sound[None], names, RATE_HZ) for sound in sounds]
    columns: dict[str, Column] = {name: [clip[name][0] for clip in features] for name in names}
    columns |= {name: np.array(columns[name]) for name in (*TYPE_FEATURES, VARIANT)}
    targets = np.array([LABELS.index(clip.label) for clip in clips])
    speakers = np.array([clip.path.name.split("_")[0] for clip in clips])
    task = partial(run_split, columns, Examples([], targets, speakers, len(LABELS)))

    results = []
    with (
        threadpool_limits(1),
        open_task_map(arguments.workers) as map_tasks,
        show_progress() as report_progress,
    ):
        for result in map_tasks(task, range(arguments.splits)):
            results.append(result)
            report_progress("Splits", len(results), arguments.splits)
    runs = {name: np.array([result[name] for result in results]) for name in results[0]}

    print(f"{len(clips)} clips of {len(set(speakers))} speakers, {len(results)} splits.")
    print("These are not the paper's recordings, so compare findings rather than figures.")
    print_tables(runs)
    print_findings(runs)
    draw_figures(runs, arguments.out)


if __name__ == "__main__":
    main()
