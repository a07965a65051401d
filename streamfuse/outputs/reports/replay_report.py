"""`replay --report`: totals, directions, hourly counts, levels and a timeline, as HTML."""

import base64
import io
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from streamfuse import html_page
from streamfuse.detection.results import MinuteLevel
from streamfuse.disk import write_atomically
from streamfuse.messaging.messages import Event
from streamfuse.names import UNKNOWN
from streamfuse.outputs.reports.locations import render_location_sections
from streamfuse.outputs.reports.recording import Span, choose_tick_step_s, draw_events

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_HOUR_ROWS = 8 * 24  # beyond this the table is by day
_WIDE_INCHES, _NARROW_INCHES = 12, 4.5


@dataclass(frozen=True)
class ReportedRecording:
    name: str
    room: str
    started_at: datetime
    start_source: str  # how the start is known
    duration_s: float
    events: list[Event]
    levels: list[MinuteLevel]  # in dB full scale
    level_offset_db: float | None = None  # from dB full scale to dB SPL
    error: str | None = None

    def get_local_time(self, position_s: float) -> datetime:
        return (self.started_at + timedelta(seconds=position_s)).astimezone()


@dataclass
class _Period:
    """An hour or a day, over all recordings."""

    events: Counter[str] = field(default_factory=Counter)
    levels: list[MinuteLevel] = field(default_factory=list)


def write_report(path: Path, recordings: Sequence[ReportedRecording]) -> None:
    """Times are in this machine's zone. The page holds no audio."""
    decoded = [recording for recording in recordings if recording.duration_s > 0]
    # Levels on two scales cannot be averaged, so the offsets apply to all or to none.
    calibrated = all(recording.level_offset_db is not None for recording in decoded)
    unit = "dB(A) SPL" if calibrated else "dB(A) full scale"
    if calibrated:
        decoded = [_apply_level_offset(recording) for recording in decoded]
    events = [event for recording in decoded for event in recording.events]
    counts = Counter(event.label for event in events)
    labels = sorted(counts, key=lambda label: (label == UNKNOWN, -counts[label], label))
    parts = [html_page.render_paragraph(_format_summary(decoded, len(events)))]
    parts += [html_page.render_paragraph(f"{r.name}: {r.error}") for r in recordings if r.error]
    if events:
        parts.append(_render_totals(events, labels))
        parts += render_location_sections(events)
    if decoded:
        parts += [
            _render_timeline(decoded, unit),
            _render_periods(decoded, labels, unit),
            _render_recordings(decoded),
        ]
    write_atomically(path, html_page.render_page("streamfuse report", parts))


def _apply_level_offset(recording: ReportedRecording) -> ReportedRecording:
    offset_db = recording.level_offset_db or 0.0
    levels = [
        replace(level, leq_db=level.leq_db + offset_db, max_db=level.max_db + offset_db)
        for level in recording.levels
    ]
    return replace(recording, levels=levels)


def _format_duration(duration_s: float) -> str:
    seconds = round(duration_s)
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _format_time(time: datetime, pattern: str) -> str:
    """With the zone's name if the local time occurs twice, because the clocks go back."""
    local = time.replace(tzinfo=None)
    is_repeated = local.replace(fold=0).timestamp() != local.replace(fold=1).timestamp()
    return time.strftime(f"{pattern} %Z" if is_repeated else pattern)


def _format_level_cells(levels: Sequence[MinuteLevel]) -> list[str]:
    """The Leq, which is a mean of power, and the maximum."""
    duration_s = sum(level.duration_s for level in levels)
    if not duration_s:
        return ["", ""]
    energy = sum(level.duration_s * 10 ** (level.leq_db / 10) for level in levels)
    leq_db = 10 * math.log10(energy / duration_s)
    return [f"{leq_db:.1f}", f"{max(level.max_db for level in levels):.1f}"]


def _format_summary(recordings: Sequence[ReportedRecording], event_count: int) -> str:
    if not recordings:
        return "No audio could be read."
    start_time = min(recording.get_local_time(0) for recording in recordings)
    end_time = max(recording.get_local_time(recording.duration_s) for recording in recordings)
    duration_text = _format_duration(sum(recording.duration_s for recording in recordings))
    return (
        f"{event_count:,} event{'s' * (event_count != 1)} in {duration_text} of audio, "
        f"from {start_time:%Y-%m-%d %H:%M %Z} to {end_time:%Y-%m-%d %H:%M %Z}."
    )


def _render_totals(events: Iterable[Event], labels: list[str]) -> str:
    by_label: dict[str, list[Event]] = {label: [] for label in labels}
    for event in events:
        by_label[event.label].append(event)
    rows = []
    for label, label_events in by_label.items():
        bursts = [event.count for event in label_events if event.count is not None]
        duration_text = _format_duration(sum(event.offset - event.onset for event in label_events))
        rows.append(
            [label, f"{len(label_events):,}", f"{sum(bursts):,}" if bursts else "", duration_text]
        )
    return html_page.render_section(
        "Totals",
        "Count is the number of single coughs, barks, knocks or snores in the events.",
        html_page.render_table(
            ["Label", "Events", "Count", "Length"], map(html_page.render_cells, rows)
        ),
    )


def _group_by_period(
    recordings: Sequence[ReportedRecording], by_day: bool
) -> dict[datetime, _Period]:
    def get_period_start(time: datetime) -> datetime:
        hour = time.replace(minute=0, second=0, microsecond=0)
        return hour.replace(hour=0, tzinfo=None) if by_day else hour

    periods: dict[datetime, _Period] = defaultdict(_Period)
    for recording in recordings:
        for event in recording.events:
            periods[get_period_start(recording.get_local_time(event.onset))].events[
                event.label
            ] += 1
        for level in recording.levels:
            middle = recording.get_local_time(level.start_s + level.duration_s / 2)
            periods[get_period_start(middle)].levels.append(level)
    return dict(sorted(periods.items()))


def _render_periods(recordings: Sequence[ReportedRecording], labels: list[str], unit: str) -> str:
    periods = _group_by_period(recordings, by_day=False)
    if by_day := len(periods) > _MAX_HOUR_ROWS:
        periods = _group_by_period(recordings, by_day=True)
    max_counts = {
        label: max(period.events[label] for period in periods.values()) for label in labels
    }
    rows = []
    for start, period in periods.items():
        name = f"{start:%a %Y-%m-%d}" if by_day else _format_time(start, "%a %Y-%m-%d %H:%M")
        duration_text = _format_duration(sum(level.duration_s for level in period.levels))
        rows.append(
            html_page.render_cells([name, duration_text, *_format_level_cells(period.levels)])
            + "".join(
                html_page.render_shaded_cell(period.events[label], max_counts[label])
                for label in labels
            )
        )
    period_name = "day" if by_day else "hour"
    return html_page.render_section(
        f"Events by {period_name}",
        f"An event counts in the {period_name} of its onset. Leq is the mean level and "
        f"Max the highest, in {unit}.",
        html_page.render_table([period_name.capitalize(), "Audio", "Leq", "Max", *labels], rows),
    )


def _render_recordings(recordings: Sequence[ReportedRecording]) -> str:
    rows = (
        [
            recording.name,
            recording.room,
            _format_time(recording.get_local_time(0), "%Y-%m-%d %H:%M:%S"),
            recording.start_source,
            _format_duration(recording.duration_s),
            *_format_level_cells(recording.levels),
            ", ".join(
                f"{label} {count:,}"
                for label, count in Counter(e.label for e in recording.events).most_common()
            ),
        ]
        for recording in recordings
    )
    header = ["Recording", "Room", "Start", "Start taken from", "Length", "Leq", "Max", "Events"]
    return html_page.render_section(
        "Recordings", "", html_page.render_table(header, map(html_page.render_cells, rows), "text")
    )


def _render_timeline(recordings: Sequence[ReportedRecording], unit: str) -> str:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    start_time = min(recording.get_local_time(0) for recording in recordings)
    starts_s = [(recording.started_at - start_time).total_seconds() for recording in recordings]
    span_s = max(start_s + r.duration_s for start_s, r in zip(starts_s, recordings, strict=True))
    spans_by_label: dict[str, list[Span]] = defaultdict(list)
    minutes: list[MinuteLevel] = []
    for start_s, recording in zip(starts_s, recordings, strict=True):
        for event in recording.events:
            spans_by_label[event.label].append((start_s + event.onset, start_s + event.offset))
        minutes += [replace(level, start_s=start_s + level.start_s) for level in recording.levels]
    heights = [0.4 + 0.26 * max(len(spans_by_label), 1), 1.8]

    def render_data_url(width_inches: float) -> str:
        image_buffer = io.BytesIO()
        with rc_context({"text.parse_math": False, "font.size": 10}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure((width_inches, sum(heights) + 0.6), 160, layout="constrained")
            top, bottom = figure.subplots(2, sharex=True, height_ratios=heights)
            draw_events(top, spans_by_label, span_s)
            _draw_minutes(bottom, minutes, unit)
            _draw_time_axis(
                bottom, start_time, span_s, choose_tick_step_s(span_s * _WIDE_INCHES / width_inches)
            )
            figure.savefig(image_buffer, format="png")
        return f"data:image/png;base64,{base64.b64encode(image_buffer.getvalue()).decode()}"

    image = (
        f'<picture><source media="(max-width: 34rem)" srcset="{render_data_url(_NARROW_INCHES)}">'
        f'<img alt="Events and levels along a time axis" src="{render_data_url(_WIDE_INCHES)}">'
        "</picture>"
    )
    return html_page.render_section("Timeline", "", image)


def _draw_minutes(axes: "Axes", minutes: Sequence[MinuteLevel], unit: str) -> None:
    """Each minute is a dash of its own, so that no line bridges a gap between recordings."""
    starts_s = [minute.start_s for minute in minutes]
    ends_s = [minute.start_s + minute.duration_s for minute in minutes]
    for name, colour, levels_db in [
        ("maximum", "#f0b45a", [minute.max_db for minute in minutes]),
        ("Leq", "#0f766e", [minute.leq_db for minute in minutes]),
    ]:
        axes.hlines(levels_db, starts_s, ends_s, colour, label=name, capstyle="round")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    axes.set_ylabel(unit)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)


def _draw_time_axis(axes: "Axes", start_time: datetime, span_s: float, step_s: float) -> None:
    since_midnight = start_time - start_time.replace(hour=0, minute=0, second=0, microsecond=0)
    lead_s = -since_midnight.total_seconds() % step_s
    ticks_s = [lead_s + step_s * n for n in range(math.floor((span_s - lead_s) / step_s) + 1)]
    time_format = "%H:%M:%S" if step_s < 60 else "%H:%M" if span_s < 86400 else "%H:%M\n%d %b"
    times = ((start_time + timedelta(seconds=tick_s)).astimezone() for tick_s in ticks_s)
    axes.set_xticks(ticks_s, [_format_time(time, time_format) for time in times])
    axes.set_xlim(0, span_s)
