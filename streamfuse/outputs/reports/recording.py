"""Plots of a recording with its events."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from streamfuse.conventions import Array
from streamfuse.errors import StreamfuseError
from streamfuse.names import UNKNOWN
from streamfuse.outputs.reports.overview import Overview

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SUFFIXES = (".png", ".svg", ".pdf")
_COLUMNS = 1500
_RANGE_DB = 70
_MAX_LEGEND_ENTRIES = 8

Span = tuple[float, float]


def check_plot_path(path: Path) -> None:
    """Raises if no plot can be written to `path`, so that the replay fails early."""
    if path.suffix.lower() not in _SUFFIXES:
        raise StreamfuseError(f"cannot plot to {path}: end the name in {', '.join(_SUFFIXES)}")
    if not path.parent.is_dir():
        raise StreamfuseError(f"cannot plot to {path}: there is no directory {path.parent}")


class RecordingPlot:
    """Accumulates a recording block by block, in constant memory, and draws it at the end."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._overview = Overview(_COLUMNS)

    def push(self, samples: Array) -> None:
        """Takes the next block, shaped (microphones, samples)."""
        self._overview.push(samples)

    def save(self, path: Path, events: Iterable[tuple[float, float, str]]) -> None:
        """Draws the `(onset_s, offset_s, label)` events above the spectrogram and the levels."""
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        check_plot_path(path)
        spans_by_label: dict[str, list[Span]] = defaultdict(list)
        for onset_s, offset_s, label in events:
            spans_by_label[label].append((onset_s, offset_s))
        heights = [0.4 + 0.24 * max(len(spans_by_label), 1), 2.8, 1.4]
        # Titles are file names, which must not be read as TeX.
        with rc_context({"text.parse_math": False, "svg.fonttype": "none", "font.size": 9}):
            figure = Figure((14, sum(heights) + 0.9), 110, layout="constrained")
            top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=heights)
            top.set_title(self._title.encode(errors="replace").decode(), loc="left", weight="bold")
            duration_s = max(self._overview.duration_s, 0.1)
            draw_events(top, spans_by_label, duration_s)
            if len(self._overview.get_edges_s()) > 1:
                _draw_spectrogram(middle, self._overview)
                _draw_levels(bottom, self._overview)
            _draw_time_axis(bottom, duration_s)
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Glyph .* missing")
                    figure.savefig(path)
            except OSError as error:
                raise StreamfuseError(f"cannot write {path}: {error.strerror}") from None


def _widen_spans(spans: list[Span], pixel_s: float) -> list[Span]:
    """Each (start, width) at least a pixel wide, with overlapping spans merged."""
    merged: list[Span] = []
    for onset_s, offset_s in sorted(spans):
        end_s = max(offset_s, onset_s + pixel_s)
        if merged and onset_s <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end_s))
        else:
            merged.append((onset_s, end_s))
    return [(start_s, end_s - start_s) for start_s, end_s in merged]


def draw_events(axes: "Axes", spans_by_label: dict[str, list[Span]], duration_s: float) -> None:
    labels = sorted(spans_by_label, key=lambda label: (label == UNKNOWN, label))
    for row, label in enumerate(labels):
        bars = _widen_spans(spans_by_label[label], 1.5 * duration_s / _COLUMNS)
        colour = "0.6" if label == UNKNOWN else f"C{row}"
        axes.broken_barh(bars, (row - 0.35, 0.7), facecolor=colour)
    axes.set_yticks(
        range(len(labels)), [f"{label} ({len(spans_by_label[label])})" for label in labels]
    )
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    if not labels:
        axes.text(0.5, 0.5, "no events", transform=axes.transAxes, ha="center", va="center")


def _draw_spectrogram(axes: "Axes", overview: Overview) -> None:
    power_db, edges_s = overview.get_spectrogram_db(), overview.get_edges_s()
    max_db = max(np.percentile(power_db, 99.9), power_db.min() + 20)
    axes.imshow(
        power_db,
        origin="lower",
        aspect="auto",
        cmap="magma",
        extent=(edges_s[0], edges_s[-1], 0, overview.get_frequencies_hz()[-1] / 1000),
        vmin=max(max_db - _RANGE_DB, np.percentile(power_db, 2)),
        vmax=max_db,
    )
    axes.set_ylabel("frequency (kHz)")


def _draw_levels(axes: "Axes", overview: Overview) -> None:
    levels_db, edges_s = overview.get_levels_db(), overview.get_edges_s()
    centres_s = (edges_s[:-1] + edges_s[1:]) / 2
    for number, levels in enumerate(levels_db, 1):
        axes.plot(centres_s, levels, linewidth=0.7, label=f"microphone {number}")
    if 1 < len(levels_db) <= _MAX_LEGEND_ENTRIES:
        axes.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=len(levels_db), frameon=False,
            borderpad=0, borderaxespad=0.3,
        )  # fmt: skip
    axes.set_ylabel("level (dB full scale)")
    axes.grid(color="0.92")


def choose_tick_step_s(duration_s: float) -> int:
    """A round step that gives a time axis at most 14 ticks."""
    steps_s = [15, 30, *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 360, 720))]
    days = math.ceil(duration_s / 14 / 86400)
    return next((step for step in steps_s if duration_s / step <= 14), 86400 * days)


def _draw_time_axis(axes: "Axes", duration_s: float) -> None:
    axes.set_xlim(0, duration_s)
    if duration_s <= 120:
        axes.set_xlabel("time (s)")
        return
    step_s = choose_tick_step_s(duration_s)
    ticks_s = range(0, int(duration_s) + 1, step_s)
    axes.set_xticks(ticks_s, [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" for s in ticks_s])
    axes.set_xlabel("time (h:mm:ss)")
