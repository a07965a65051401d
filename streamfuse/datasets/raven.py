"""Reads Raven selection tables, by converting them to tables of path, onset, offset and label."""

import re
from collections.abc import Iterator
from pathlib import PureWindowsPath

from streamfuse.datasets.text_table import (
    LABEL_COLUMN_NAMES,
    Row,
    TextTable,
    normalise_column_name,
    parse_seconds,
    quote_text,
)

# What Raven and BirdNET-Analyzer append to a recording's stem.
_TABLE_SUFFIX = re.compile(
    r"(\.table\.\d+)?\.selections\.txt$|\.birdnet\.selection\.table\.txt$", re.IGNORECASE
)
_NO_EVENT_LABEL = "nocall"  # BirdNET-Analyzer's row for a file with no detection


def strip_table_suffix(file_name: str) -> str:
    """`night.txt` for `night.Table.1.selections.txt`. Any other name is unchanged."""
    return _TABLE_SUFFIX.sub(".txt", file_name)


def is_raven_table(table: TextTable) -> bool:
    names = _list_column_names(table)
    return "begintime" in names and not {"selection", "fileoffset"}.isdisjoint(names)


def convert_raven_table(table: TextTable) -> TextTable:
    """Each selection once, with times relative to its own file."""
    names = _list_column_names(table)
    rows = [row for row in table.rows if not row.is_comment()]
    if not rows:
        return TextTable({}, None, [])
    if "offset" not in table.columns:
        raise rows[0].make_error("this Raven table needs the column 'End Time (s)'")

    def find_filled_column(*candidates: str) -> int | None:
        columns = (names.index(name) for name in candidates if name in names)
        return next((index for index in columns if any(row.get_cell(index) for row in rows)), None)

    file_column = find_filled_column("beginpath", "beginfile")
    offset_column = find_filled_column("fileoffset")
    label_column = find_filled_column("annotation", *LABEL_COLUMN_NAMES)
    if offset_column is None and len({row.get_cell(file_column) for row in rows}) > 1:
        raise rows[0].make_error(
            "this Raven table covers several files, so it needs the column 'File Offset (s)': "
            "add that measurement in Raven, or export the table again"
        )
    converted = []
    for row in _deduplicate_selections(rows, names, label_column):
        times = [row.get_cell(table.columns[name]) for name in ("onset", "offset")]
        if row.get_cell(offset_column):
            begin_s, end_s, file_offset_s = (
                _parse_seconds(row, text) for text in (*times, row.get_cell(offset_column))
            )
            if end_s >= begin_s:  # otherwise the caller reports the stated times
                times = [f"{file_offset_s:.6f}", f"{file_offset_s + end_s - begin_s:.6f}"]
        cells = [*times, row.get_cell(label_column)]
        if cells[2] == _NO_EVENT_LABEL:
            cells = ["", "", ""]
        if file_column is not None:
            converted.append(Row(row.path, row.line, [*cells, row.get_cell(file_column)]))
        elif any(cells):
            converted.append(Row(row.path, row.line, cells))
    columns = {"onset": 0, "offset": 1, "label": 2}
    return TextTable(columns if file_column is None else columns | {"path": 3}, None, converted)


def list_path_suffixes(path: str) -> list[str]:
    """`a/b/c.wav`, `b/c.wav` and `c.wav`, for a table whose audio has moved with it."""
    parts = PureWindowsPath(path).parts
    return ["/".join(parts[index:]) for index in range(1, len(parts))]


def _list_column_names(table: TextTable) -> list[str]:
    return list(map(normalise_column_name, table.header.cells)) if table.header else []


def _deduplicate_selections(
    rows: list[Row], names: list[str], label_column: int | None
) -> Iterator[Row]:
    """Raven repeats a selection for each view and channel. Only one row may have the label."""
    key_columns = [
        index
        for index, name in enumerate(names)
        if name in ("selection", "begintime", "endtime", "beginpath", "beginfile")
    ]
    selections: dict[tuple[str, ...], dict[str, Row]] = {}
    for row in rows:
        rows_by_label = selections.setdefault(tuple(map(row.get_cell, key_columns)), {})
        rows_by_label.setdefault(row.get_cell(label_column), row)
    for rows_by_label in selections.values():
        yield from (row for label, row in rows_by_label.items() if label or len(rows_by_label) == 1)


def _parse_seconds(row: Row, text: str) -> float:
    value = parse_seconds(text, max_s=1e9)  # a sequence of files may last for months
    if value is None:
        raise row.make_error(f"expected a time in seconds such as 1.5, not {quote_text(text)}")
    return value
