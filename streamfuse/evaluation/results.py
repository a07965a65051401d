"""The result of an evaluation, formatted for a terminal, a page or JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamfuse.conventions import Array
from streamfuse.evaluation.thresholds import MIN_SCORES, Curve
from streamfuse.model.model import Model

NOTHING = "(nothing)"  # the counterpart of a miss or of a false alarm
EXTRA = "(extra)"  # the counterpart of an unmatched detection within a labelled sound


@dataclass(frozen=True)
class Mistake:
    path: Path
    onset_s: float | None  # None for a whole file
    offset_s: float | None
    truth: str  # as annotated, even where it is scored as `unknown`
    prediction: str
    score: float | None  # None for a miss
    remark: str = ""  # on the truth


@dataclass(frozen=True)
class MetricTable:
    """Metrics by row and column name."""

    title: str
    subject: str  # what the rows are
    rows: Mapping[str, Mapping[str, Any]]

    def format_cells(self) -> list[list[str]]:
        """The header, then each row, as text."""
        columns = list(next(iter(self.rows.values()), {}))
        header = [self.subject, *columns]
        body = [
            [name, *(_format_cell(c, row[c]) for c in columns)] for name, row in self.rows.items()
        ]
        return [header, *body]


def sort_worst_first(by_label: Mapping[str, Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    """By F1. Labels that have none come last, those with most false alarms first."""

    def get_sort_key(label: str) -> tuple[bool, float, int]:
        row = by_label[label]
        return row["f1"] is None, row["f1"] or 0, -row["true"] - row["found"]

    return {label: by_label[label] for label in sorted(by_label, key=get_sort_key)}


def describe_model(model: Model) -> str:
    return f"Model {model.id}, recipe {model.recipe.name}."


def _format_cell(column: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}" if column.endswith("per_hour") else f"{value:z.3f}"
    return "-" if value is None else str(value)


@dataclass(frozen=True)
class Evaluation:
    summary: str
    tables: dict[str, MetricTable]
    labels: list[str]
    confusion: Array  # true labels in rows, predicted ones in columns
    mistakes: list[Mistake]  # the worst first
    failures: list[str] = field(default_factory=list)  # a message for each skipped file
    subject: str = ""  # names the model or recipe
    curves: dict[str, Curve] = field(default_factory=dict)  # by label, for recordings
    min_scores: dict[str, float] | None = None  # for a config, if a false alarm rate was given
    min_scores_note: str = ""

    def to_json(self) -> dict[str, Any]:
        curves = {
            label: [curve.compute_metrics(index) for index in range(len(MIN_SCORES))]
            for label, curve in self.curves.items()
        }
        return {
            "subject": self.subject,
            "summary": self.summary,
            **{name: table.rows for name, table in self.tables.items()},
            "confusion": {"labels": self.labels, "counts": self.confusion.tolist()},
            "failures": self.failures,
            **({"curves": curves} if curves else {}),
            **({} if self.min_scores is None else {"min_scores": self.min_scores}),
        }
