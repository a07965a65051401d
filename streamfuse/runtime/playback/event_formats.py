"""A recording's events as text, in the formats that other programs read."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from streamfuse.messaging import export
from streamfuse.messaging.messages import Event
from streamfuse.messaging.raven import RAVEN_SUFFIX, RavenTable
from streamfuse.runtime.playback.inputs import ReplayResult

FormatRows = Callable[[ReplayResult, Iterable[Event]], Iterable[str]]


class EventFormat(NamedTuple):
    suffix: str
    header: str
    create_formatter: Callable[[], FormatRows]  # one for each output file


def _format_csv_rows(result: ReplayResult, events: Iterable[Event]) -> Iterable[str]:
    file_name = export.escape_file_name(str(result.recording.paths[0]))
    return export.format_csv_lines(
        (*export.build_csv_row(event), file_name, *export.get_location_cells(event))
        for event in events
    )


def _create_raven_formatter() -> FormatRows:
    """It takes each recording once, when its duration is known."""
    table = RavenTable()

    def format_rows(result: ReplayResult, events: Iterable[Event]) -> Iterable[str]:
        files = result.recording.list_source_files(result.duration_s)
        table.append_files(files)
        return [table.format_row(event, files) for event in events]

    return format_rows


_CSV_HEADER = next(
    export.format_csv_lines([(*export.CSV_COLUMNS, "file", *export.LOCATION_COLUMNS)])
)
EVENT_FORMATS = {
    "labels": EventFormat(
        ".txt", "", lambda: lambda _, events: map(export.format_label_line, events)
    ),
    "jsonl": EventFormat(
        ".jsonl", "", lambda: lambda _, events: map(export.format_json_line, events)
    ),
    "csv": EventFormat(".csv", _CSV_HEADER, lambda: _format_csv_rows),
    "raven": EventFormat(RAVEN_SUFFIX, RavenTable().header, _create_raven_formatter),
}
