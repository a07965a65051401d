"""Label files: times and labels of the sounds in a recording, from Audacity, DCASE or Raven."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from streamfuse.datasets.paths import is_audio_name
from streamfuse.datasets.raven import convert_raven_table, is_raven_table, strip_table_suffix
from streamfuse.datasets.text_table import (
    Columns,
    Row,
    TextTable,
    parse_seconds,
    quote_text,
    read_table,
)
from streamfuse.names import get_name_key

LABEL_SUFFIXES = (".txt", ".tsv", ".csv", ".ann", ".lab")


class Annotation(NamedTuple):
    """A labelled interval of a recording."""

    onset_s: float
    offset_s: float
    label: str


def read_labels(path: Path | str) -> list[Annotation]:
    """The events in order of onset. Of a file that lists many recordings, those of its own name."""
    path = Path(path)
    table = read_table(
        path, {"onset", "offset", "label"}, guess_event_columns, "onset, offset and label"
    )
    if is_raven_table(table):
        table = convert_raven_table(table)
    # Audacity writes a label's frequency range on a line of its own, after a backslash.
    rows = [row for row in table.rows if not row.is_comment() and row.cells[0] != "\\"]
    if "path" in table.columns:
        stems = [
            get_name_key(PureWindowsPath(row.get_cell(table.columns["path"])).stem) for row in rows
        ]
        if len(set(stems)) > 1:
            file_stem = get_name_key(Path(strip_table_suffix(path.name)).stem)
            matching = [row for row, stem in zip(rows, stems, strict=True) if stem == file_stem]
            if not matching:
                raise rows[0].make_error(
                    "this file lists several recordings: pass it as a manifest"
                )
            rows = matching
    return sorted(event for event in parse_row_events(table, rows) if event)


def guess_event_columns(cells: list[str]) -> Columns | None:
    """The columns of `onset offset label`, alone or after DCASE's file name and scene."""
    has_path = is_audio_name(cells[0])
    first_index = next((index for index, cell in enumerate(cells) if cell), 0)
    for index in (1, 2) if has_path else (first_index,):
        times = cells[index : index + 2]
        if len(times) == 2 and all(parse_seconds(cell) is not None for cell in times):
            columns = {"onset": index, "offset": index + 1, "label": index + 2}
            return columns | {"path": 0} if has_path else columns
    return None


def parse_row_events(table: TextTable, rows: Sequence[Row]) -> Iterator[Annotation | None]:
    """Each row's event; None for a row that names a recording and no event in it."""
    if not rows:
        return
    columns = [table.columns["onset"], table.columns["offset"]]
    label_column = table.columns["label"]
    _reject_mixed_decimals(rows, columns)
    units_per_second = [
        1000 if _is_in_milliseconds(table.header, column) else 1 for column in columns
    ]
    for row in rows:
        if "path" in table.columns and not any(map(row.get_cell, [*columns, label_column])):
            yield None
            continue
        onset_s, offset_s = (
            _parse_time(row, column) / scale
            for column, scale in zip(columns, units_per_second, strict=True)
        )
        if row.delimiter == "," and _has_split_times(table, row):
            raise row.make_error(
                "commas separate both columns and decimals: use tabs or semicolons"
            )
        if offset_s < onset_s:
            raise row.make_error(
                f"the sound ends at {offset_s:g} s, before it begins at {onset_s:g} s"
            )
        if row.delimiter == " " and label_column > max(columns):
            words = [*row.cells[:label_column], " ".join(row.cells[label_column:]).strip()]
            row = Row(row.path, row.line, words)
        yield Annotation(onset_s, offset_s, row.parse_label(label_column))


def _parse_time(row: Row, column: int) -> float:
    value = parse_seconds(row.get_cell(column))
    if value is None:
        raise row.make_error(
            f"expected a time in seconds such as 1.5, not {quote_text(row.get_cell(column))}"
        )
    return value


def _is_in_milliseconds(header: Row | None, column: int) -> bool:
    pattern = r"[ _(\[](ms|milliseconds)[)\]]?$"
    return header is not None and bool(
        re.search(pattern, unicodedata.normalize("NFKC", header.get_cell(column)).lower())
    )


def _has_split_times(table: TextTable, row: Row) -> bool:
    if table.header:
        return any(row.cells[len(table.header.cells) :])
    return row.get_cell(table.columns["label"]).isdigit() and any(
        row.cells[table.columns["label"] + 1 :]
    )


def _reject_mixed_decimals(rows: Sequence[Row], columns: list[int]) -> None:
    """`1,234` may mean 1234 in a file with `2.5`, and 1.234 in one with `2,5`."""
    times = [(row, row.get_cell(column)) for row in rows for column in columns]
    for separator, other_separator in (",.", ".,"):
        ambiguous = re.compile(rf"[1-9]\d{{0,2}}[{separator}]\d{{3}}")
        match = next(((row, text) for row, text in times if ambiguous.fullmatch(text)), None)
        if match and any(text.rfind(other_separator) > text.rfind(separator) for _, text in times):
            raise match[0].make_error(
                f"{match[1]!r} is ambiguous, as other times have {other_separator!r} before their "
                "decimals: write all times alike, with no thousands separator"
            )
