"""Adds the results of a threshold sweep to an evaluation, and draws its curves."""

from collections.abc import Mapping
from dataclasses import replace
from html import escape

from streamfuse import html_page
from streamfuse.detection.decision import LabelFilter
from streamfuse.evaluation.results import Evaluation, MetricTable
from streamfuse.evaluation.thresholds import (
    MIN_SCORES,
    Curve,
    choose_min_scores,
    format_min_scores,
    sum_curves,
)

ALL_LABELS = "(all)"
_SHOWN_INDICES = (0, 50, 60, 70, 80, 90, 95)
_MIN_EXPECTED_FALSE_ALARMS = 3  # none in 3 / rate hours bounds the rate with 95% confidence


def build_sweep_table(curves: Mapping[str, Curve]) -> MetricTable:
    total = sum_curves(list(curves.values()))
    metrics = [total.compute_metrics(index) for index in _SHOWN_INDICES]
    rows = {f"{row.pop('min_score'):.2f}": row for row in metrics}
    return MetricTable("Events by a common minimum score", "min_score", rows)


def add_min_scores(
    evaluation: Evaluation, false_alarms_per_hour: float, label_filter: LabelFilter
) -> Evaluation:
    """`label_filter` was in effect during the evaluation, so no result is below its scores."""
    curves = list(evaluation.curves.values())
    indices = choose_min_scores(curves, false_alarms_per_hour)
    rows, min_scores = {}, dict(label_filter.min_scores)
    for (label, curve), index in zip(evaluation.curves.items(), indices, strict=True):
        configured = label_filter.min_scores.get(label, label_filter.min_score)
        rows[label] = curve.compute_metrics(index)
        rows[label]["min_score"] = max(configured, float(MIN_SCORES[index]))
        if MIN_SCORES[index] > configured:
            min_scores[label] = float(MIN_SCORES[index])
    total = sum_curves(curves, indices)
    rows[ALL_LABELS] = total.compute_metrics(0) | {"min_score": None}
    expected_count, notes = false_alarms_per_hour * total.duration_s / 3600, []
    if total.false_alarm_counts[0] > expected_count + 1e-9:
        notes.append("No minimum scores reach that rate; these come closest.")
    if false_alarms_per_hour and expected_count < _MIN_EXPECTED_FALSE_ALARMS:
        hours = _MIN_EXPECTED_FALSE_ALARMS / false_alarms_per_hour
        notes.append(f"It takes {hours:.2g} hours of recordings or more to confirm that rate.")
    title = f"Minimum scores for {false_alarms_per_hour:g} false alarms an hour"
    return replace(
        evaluation,
        tables=evaluation.tables | {"thresholds": MetricTable(title, "label", rows)},
        min_scores=min_scores,
        min_scores_note=" ".join([*notes, "For the config:"]),
    )


def _draw_curve(label: str, curve: Curve) -> str:
    """An SVG figure of precision against recall. Each point's tooltip has its metrics."""
    points: dict[tuple[float, float], str] = {}
    for index in range(len(MIN_SCORES)):
        row = curve.compute_metrics(index)
        if (recall := row["recall"]) is not None and (precision := row["precision"]) is not None:
            tooltip = ", ".join(f"{name} {value:.2f}" for name, value in row.items())
            points.setdefault((round(100 * recall, 1), round(100 - 100 * precision, 1)), tooltip)
    line = " ".join(f"{x},{y}" for x, y in points)
    markers = "".join(
        f'<circle cx="{x}" cy="{y}" r="1.8"><title>{tooltip}</title></circle>'
        for (x, y), tooltip in points.items()
    )
    return (
        '<figure style="display:inline-block;width:13rem;margin:.5rem;text-align:center">'
        f"<figcaption>{escape(label)}</figcaption>"
        '<svg viewBox="-16 -5 122 122" font-size="7" fill="currentColor" text-anchor="middle">'
        '<path d="M0 0h100v100H0zM50 0v100M0 50h100" fill="none" stroke="#8886" stroke-width=".5"/>'
        '<text x="-5" y="109">0</text><text x="100" y="109">1</text><text x="-5" y="3">1</text>'
        '<text x="50" y="112">recall</text>'
        '<text transform="rotate(-90)" x="-50" y="-7">precision</text>'
        f'<g color="rgb({html_page.BLUE})">{markers}'
        f'<polyline points="{line}" fill="none" stroke="currentColor"/></g></svg></figure>'
    )


def render_curves(evaluation: Evaluation) -> str:
    """HTML sections for the report: the chosen `min_scores`, and each label's curve."""
    html = ""
    if evaluation.min_scores is not None:
        line = html_page.render_paragraph(format_min_scores(evaluation.min_scores))
        html += html_page.render_section("Settings", evaluation.min_scores_note, line)
    if figures := [
        _draw_curve(k, curve) for k, curve in evaluation.curves.items() if curve.true_count
    ]:
        note = "The minimum score rises from right to left. Point at a marker for its figures."
        html += html_page.render_section("Precision and recall", note, "".join(figures))
    return html
