"""`streamfuse history`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamfuse.cli._default_config import find_history_path
from streamfuse.cli.output import format_count, log_info, print_table
from streamfuse.errors import StreamfuseError, format_suggestion

if TYPE_CHECKING:
    from streamfuse.messaging.protocol import Count, LevelSummary

TABLE_ROWS = 100
_GROUPINGS = ("hour", "day", "label", "room")


class HistoryFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"
    LABELS = "labels"
    RAVEN = "raven"


def command(
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Start time: 2h, today, 'yesterday 18:00', 2027-01-03."),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="End time, exclusive.")] = None,
    room: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this room. Repeatable.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this label. Repeatable.")
    ] = None,
    zone: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this zone. Repeatable.")
    ] = None,
    ignore_zone: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Not this zone. Repeatable.")
    ] = None,
    azimuth: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="FROM TO", help="Only these directions, in degrees from 0 to 360."),
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(metavar="X", min=0, max=1, help="Only scores of at least X.")
    ] = None,
    scenes: Annotated[bool, typer.Option("--scenes", help="List scenes, not events.")] = False,
    levels: Annotated[
        bool, typer.Option("--levels", help="List sound levels, --by minute, hour or day.")
    ] = False,
    corrected: Annotated[
        bool, typer.Option("--corrected", help="Only corrected or confirmed events.")
    ] = False,
    count: Annotated[
        bool, typer.Option("--count", help="Print totals of events, bursts and seconds, by label.")
    ] = False,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP", help="Print totals by hour, day, label or room. Repeatable."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help=f"Only the latest N. Default: {TABLE_ROWS} on a terminal."
        ),
    ] = None,
    format: Annotated[
        HistoryFormat, typer.Option(case_sensitive=False, help="The output format.")
    ] = HistoryFormat.TABLE,
    join: Annotated[
        bool, typer.Option("--join", help="List a long sound that was split as one event.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write a label file or a Raven table for each replayed file."
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace existing files in --out.")
    ] = False,
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A history file. Default: the monitor's.")
    ] = None,
    connect: Annotated[
        str | None,
        typer.Option(metavar="ENDPOINT", help="Query this monitor or hub instead of a file."),
    ] = None,
    keys: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A client key file, for --connect.")
    ] = None,
) -> None:
    """Search, count and export past events, oldest first. It needs no running monitor."""
    from streamfuse.messaging.client import Client, HistoryReader
    from streamfuse.messaging.history import History
    from streamfuse.messaging.protocol import Filter
    from streamfuse.messaging.times import parse_time

    if history and connect:
        raise StreamfuseError("give --history or --connect, not both")
    if (levels or scenes) and (zone or ignore_zone or azimuth):
        raise StreamfuseError("--zone, --ignore-zone and --azimuth apply only to events")
    if azimuth and not all(0 <= angle_deg <= 360 for angle_deg in azimuth):
        raise StreamfuseError("--azimuth takes two angles from 0 to 360, as in --azimuth 350 20")
    if levels and (scenes or corrected or count or label or limit or min_score is not None):
        raise StreamfuseError("--levels can be filtered only by --since, --until and --room")
    if (join or out) and (levels or scenes or count or by):
        raise StreamfuseError("--join and --out exclude --levels, --scenes, --count and --by")
    if out and (connect or limit or format in (HistoryFormat.CSV, HistoryFormat.JSONL)):
        raise StreamfuseError("--out takes --format labels or raven, and no --connect or --limit")
    start_time, end_time = (None if text is None else parse_time(text) for text in (since, until))
    if start_time and end_time and start_time > end_time:
        raise StreamfuseError(f"--since {since} is later than --until {until}")
    with ExitStack() as stack:
        source = (
            Client(connect, keys=keys)
            if connect
            else HistoryReader(
                stack.enter_context(History(history or find_history_path(), create=False))
            )
        )
        known = source.names("level" if levels else "scene" if scenes else "event")
        selection = Filter(
            type="scene" if scenes else "event",
            since=start_time,
            until=end_time,
            rooms=_resolve_names(room or [], known.rooms, "room"),
            labels=_resolve_names(label or [], known.labels, "label"),
            min_score=min_score,
            corrected=corrected,
            zones=_resolve_names(zone or [], known.zones, "zone"),
            ignore_zones=_resolve_names(ignore_zone or [], known.zones, "zone"),
            azimuth_deg=azimuth,
        )
        if levels:
            period = _parse_groups(by or ["hour"], ("minute", "hour", "day"))[0]
            _print_levels(source.levels(selection, by=period, zone=None), period, format)
            return
        if count or by:
            groups = _parse_groups(by or ["label"], _GROUPINGS)
            _print_counts(source.counts(selection, by=groups, zone=None), groups, format)
            return
        if out and isinstance(source, HistoryReader):
            from streamfuse.outputs.label_export import build_label_files, write_label_files

            name = "raven" if format == HistoryFormat.RAVEN else "labels"
            contents = build_label_files(source, selection, name, join=join)
            write_label_files(contents, out, overwrite)
            log_info(f"Wrote {format_count(len(contents), 'file')} to {out}.")
        elif limit is None and format == HistoryFormat.TABLE and sys.stdout.isatty():
            lines = list(source.export(selection, format, latest=TABLE_ROWS, join=join))
            print("".join(lines), end="", flush=True)
            if len(lines) > TABLE_ROWS:
                log_info(f"these are the latest {TABLE_ROWS}; --limit shows more")
        else:
            remaining_lines = source.export(selection, format, latest=limit, join=join)
            while chunk := "".join(islice(remaining_lines, 1000)):
                sys.stdout.write(chunk)


def _resolve_names(arguments: list[str], known: list[str], kind: str) -> tuple[str, ...]:
    """The stored names that match `arguments`, ignoring case. Commas may separate several."""
    from streamfuse.names import get_name_key, validate_name

    names: list[str] = []
    for text in arguments:
        for part in [text] if text in known else text.split(","):
            name = validate_name(part, kind)
            matches = [stored for stored in known if get_name_key(stored) == get_name_key(name)]
            if not matches and known:
                log_info(
                    f"the history has no {kind} {name!r}: {format_suggestion(name, known):.300}"
                )
            names += [name] if name in known or not matches else matches
    return tuple(names)


def _parse_groups(arguments: list[str], choices: Sequence[str]) -> list[Any]:
    groups = [group.strip().lower() for text in arguments for group in text.split(",")]
    for group in groups:
        if group not in choices:
            raise StreamfuseError(f"cannot count by {group!r}: {format_suggestion(group, choices)}")
    return [g for g in choices if g in groups and not (g == "day" and "hour" in groups)]


def _format_period(start: datetime, period: str, format: HistoryFormat) -> str:
    local = start.astimezone().isoformat(timespec="minutes")
    formatted = local[:16].replace("T", " ") if format == HistoryFormat.TABLE else local
    return formatted[:10] if period == "day" else formatted


def _print_counts(counts: "list[Count]", groups: list[str], format: HistoryFormat) -> None:
    def get_cell(count: "Count", group: str) -> object:
        if count.time and group in ("hour", "day"):
            return _format_period(count.time, group, format)
        return getattr(count, group)

    header = [*groups, "count", "bursts", "seconds"]
    _print_rows(header, [[get_cell(count, name) for name in header] for count in counts], format)


def _print_levels(levels: "list[LevelSummary]", period: str, format: HistoryFormat) -> None:
    names = ["room", "leq_db", "max_db", "seconds", "calibrated"]
    rows = [
        [_format_period(level.time, period, format), *(getattr(level, name) for name in names)]
        for level in levels
    ]
    _print_rows([period, *names], rows, format)


def _print_rows(header: list[str], rows: list[list[object]], format: HistoryFormat) -> None:
    import json

    from streamfuse.messaging.export import format_csv_lines

    if format == HistoryFormat.TABLE:
        print_table(header, [["" if value is None else value for value in row] for row in rows])
    elif format == HistoryFormat.CSV:
        sys.stdout.writelines(format_csv_lines([header, *rows]))
    elif format == HistoryFormat.JSONL:
        sys.stdout.writelines(
            json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows
        )
    else:
        raise StreamfuseError(f"totals have no --format {format}: use table, csv or jsonl")
