"""Messages as lines of text. `validate_name` has made sure that no name can start a formula."""

import csv
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache

from streamfuse.messaging.messages import (
    Event,
    Level,
    Message,
    Start,
    Status,
    Stored,
    TableRow,
    Update,
    encode_message,
    sanitise_text,
)
from streamfuse.messaging.protocol import Alert
from streamfuse.names import sanitise_name

CSV_COLUMNS = (
    "time",
    "room",
    "label",
    "score",
    "onset",
    "offset",
    "duration",
    "level_db",
    "id",
    "kind",
    "count",
)
LOCATION_COLUMNS = ("azimuth_deg", "zone", "microphone_levels_db")
TABLE_HEADER = f"{'time':<23}  {'type':<6}  {'room':<12}  {'label':<15}  details"
_sanitise_name = lru_cache(maxsize=1024)(sanitise_name)


class _PassThroughWriter:
    def write(self, text: str) -> str:
        return text


def format_csv_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    return map(csv.writer(_PassThroughWriter(), lineterminator="\n").writerow, rows)


def format_lines(messages: Iterable[Stored | TableRow], format: str) -> Iterator[str]:
    """`csv`, `jsonl`, `labels` or `table`, with any header. Each line ends in a newline."""
    if format == "csv":
        yield from format_csv_lines([(*CSV_COLUMNS, "corrected_label", *LOCATION_COLUMNS)])
        yield from format_csv_lines(
            (*build_csv_row(message), get_correction(message), *get_location_cells(message))
            for message in messages
        )
        return
    if format == "table":
        yield TABLE_HEADER + "\n"
    format_line = {
        "jsonl": format_json_line,
        "labels": format_label_line,
        "table": format_table_line,
    }[format]
    yield from map(format_line, messages)


def get_correction(message: Message | TableRow) -> str | None:
    return getattr(message, "corrected_label", None)


def describe_location(message: Message | TableRow) -> str:
    """The end of a table's row. It is empty if the location is unknown."""
    azimuth_deg, zone = getattr(message, "azimuth_deg", None), getattr(message, "zone", None)
    direction = "" if azimuth_deg is None else f"  {azimuth_deg:.0f} deg"
    return f"{direction}  from {zone}" if zone else direction


def get_location_cells(message: Stored | TableRow) -> tuple[object, ...]:
    """The levels share one cell, since the rooms of one file have different microphones."""
    if not isinstance(message, Event | TableRow):
        return (None,) * len(LOCATION_COLUMNS)
    levels = "; ".join(
        f"{_sanitise_name(microphone.name)}: {microphone.level_db}"
        for microphone in message.microphones
        if microphone.level_db is not None
    )
    return message.azimuth_deg, message.zone, levels


def escape_file_name(name: str) -> str:
    """With `./` before a name that a spreadsheet would evaluate as a formula."""
    text = sanitise_text(name)
    return f"./{text}" if re.match(r"\s*[=+@\"-].", text) else text


def format_json_line(message: Message | TableRow) -> str:
    return encode_message(message).decode() + "\n"


def format_label_line(message: Stored | TableRow) -> str:
    label = get_correction(message) or message.label
    return f"{message.onset:.3f}\t{message.offset:.3f}\t{label}\n"


def format_table_line(message: Message | TableRow) -> str:
    if isinstance(message, Status):
        faults = [
            f"{microphone.name} {microphone.state}"
            for microphone in message.microphones
            if microphone.state != "ok"
        ]
        label, details = "", "; ".join([message.activity, *faults, *message.problems])
    elif isinstance(message, Start):
        label, details = "", message.id
    elif isinstance(message, Level):
        unit = "dB(A)" if message.calibrated else "dBFS(A)"
        label, details = "", f"Leq {message.leq_db:.1f}, max {message.max_db:.1f} {unit}"
    else:
        label = message.label
        details = f"{message.score:.2f}  {message.offset - message.onset:5.2f} s"
        if isinstance(message, Event | TableRow) and message.level_db is not None:
            details += f"  {message.level_db:4.0f} dB  {message.id}"
        if isinstance(message, Event | TableRow | Update) and message.kind:
            details += f"  {message.kind}"
        if isinstance(message, Event | TableRow) and message.count:
            details += f"  x{message.count}"
        details += describe_location(message)
        if correction := get_correction(message):
            details += "  (confirmed)" if correction == label else f"  (detected as {label})"
            label = correction
    return _format_table_row(message.time, message.type, message.room, label, details)


def format_alert_line(alert: Alert) -> str:
    """A line that fits under `TABLE_HEADER`."""
    details = sanitise_text(f"{alert.rule}: {alert.text}{' (past)' if alert.past else ''}")
    return _format_table_row(alert.time, "alert", alert.room, alert.label or "", details)


def _format_table_row(timestamp: datetime, type: str, room: str, label: str, details: str) -> str:
    time = timestamp.astimezone().isoformat(" ", "milliseconds")[:23]
    return f"{time}  {type:<6}  {room:<12}  {label:<15}  {details}\n"


def build_csv_row(message: Stored | TableRow) -> tuple[object, ...]:
    return (
        message.time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        message.room,
        message.label,
        message.score,
        message.onset,
        message.offset,
        round(message.offset - message.onset, 4),
        *(getattr(message, name, None) for name in ("level_db", "id", "kind", "count")),
    )
