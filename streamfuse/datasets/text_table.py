"""Text tables as editors, Windows and spreadsheets save them."""

import codecs
import csv
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from streamfuse.datasets.paths import is_audio_name
from streamfuse.errors import StreamfuseError
from streamfuse.names import validate_name

MAX_TABLE_BYTES = 100_000_000
MAX_ROWS = 500_000
MAX_CELLS = 10_000_000
MAX_TITLE_ROWS = 100
MAX_COLUMNS = 1000

_DELIMITERS = "\t;,| "  # a space comes last, since labels and file names may hold one
_COLUMN_NAMES = {
    "path": "path file filename filepath audio audiofile audiofilename audiopath clip "
    "beginpath beginfile",
    "label": "label eventlabel class classname category event soundevent sound scenelabel "
    "annotation annotations commonname species speciescode soundtype calltype tag tags",
    "fold": "fold",
    "onset": "onset eventonset onsettime start starttime begin begintime",
    "offset": "offset eventoffset offsettime end endtime stop stoptime",
}
LABEL_COLUMN_NAMES = _COLUMN_NAMES["label"].split()
_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?", re.ASCII)
_GROUPED_NUMBER = re.compile(r"\d{1,3}([.,' ])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+", re.ASCII)
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d*)?)", re.ASCII)
_MAX_TIME_S = 1e6
NO_VALUE = re.compile(r"|(?i:nan|n/?a|null)|#N/[AV]|#[A-Z/0]+[!?]")

# Column indices, by the keys of `_COLUMN_NAMES`.
Columns = dict[str, int]
# The columns of a row of data that has no header; None if the cells are no such row.
ColumnGuesser = Callable[[list[str]], Columns | None]


@dataclass(frozen=True, slots=True)
class Row:
    """A row that is not empty, with its cells trimmed."""

    path: Path
    line: int
    cells: list[str]
    delimiter: str = "\t"

    def get_cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    def is_comment(self) -> bool:
        """A `#` starts one, unless it starts a file name or a spreadsheet's error value."""
        first_cell = self.cells[0]
        return (
            first_cell[:1] == "#"
            and not is_audio_name(first_cell)
            and not NO_VALUE.fullmatch(first_cell)
        )

    def make_error(self, problem: str) -> StreamfuseError:
        return StreamfuseError(f"{self.path}, line {self.line}: {problem}")

    def parse_label(self, column: int) -> str:
        if not self.get_cell(column):
            raise self.make_error("the label is missing")
        try:
            return validate_name(self.get_cell(column), "label")
        except StreamfuseError as error:
            raise self.make_error(str(error)) from None


@dataclass(frozen=True)
class TextTable:
    columns: Columns
    header: Row | None
    rows: list[Row]


def quote_text(text: str) -> str:
    """Quotes user text for a message: truncated, with control characters escaped."""
    return repr(text if len(text) <= 200 else f"{text[:200]}...")


def parse_seconds(text: str, max_s: float = _MAX_TIME_S) -> float | None:
    """A time such as `1.5`, `1,5`, `1.5 s`, `1,234.5` or `1:02.5`; None for anything else."""
    if len(text) > 40:
        return None
    text = unicodedata.normalize("NFKC", text).lower().removesuffix("sec").removesuffix("s").strip()
    if grouped := _GROUPED_NUMBER.fullmatch(text):
        text = text.replace(grouped[1], "")
    if _NUMBER.fullmatch(text):
        value = float(text.replace(",", "."))
    elif clock := _CLOCK.fullmatch(text):
        value = 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    else:
        return None
    return value if value <= max_s else None


def read_table(
    path: Path, required_columns: set[str], guess_columns: ColumnGuesser, expected_format: str
) -> TextTable:
    """The table below the first header that names the `required_columns` columns, or else a table
    with no header, whose columns `guess_columns` infers. `expected_format` describes a valid row.

    A line is skipped as a title only if it cannot be data.
    """
    lines = _read_lines(path)

    def parse_leading_rows() -> Iterator[Row]:
        for delimiter in _DELIMITERS:
            yield from _parse_rows(path, lines[:MAX_TITLE_ROWS], delimiter)

    def parse_as_data(row: Row) -> Row | None:
        """The row, split at whichever delimiter makes it data: a manually added line may differ."""
        splits = (
            split
            for delimiter in _DELIMITERS
            for split in _parse_rows(path, [lines[row.line - 1]], delimiter, row.line)
        )
        return next((s for s in splits if any(s.cells[1:]) and guess_columns(s.cells)), None)

    def is_header(row: Row) -> bool:
        columns = _find_named_columns(row).keys()
        if "onset" in columns and normalise_column_name(row.cells[0]) == "selection":
            if "label" not in columns and any(lines[row.line :]):
                raise row.make_error("this Raven table has no label column: name one 'Annotation'")
            return "offset" in columns  # Raven names its file columns in its own way
        return required_columns <= columns

    if header := next(filter(is_header, parse_leading_rows()), None):
        _reject_duplicate_columns(header)
        rows = [
            row for row in _parse_rows(path, lines, header.delimiter) if row.cells != header.cells
        ]
        for row in rows:
            if row.line < header.line and not row.is_comment() and parse_as_data(row):
                raise row.make_error(
                    f"this row stands above the header, which is line {header.line}"
                )
        return TextTable(
            _find_named_columns(header), header, [r for r in rows if r.line > header.line]
        )

    first_row = next((row for row in parse_leading_rows() if guess_columns(row.cells)), None)
    if first_row is None:
        for row in _parse_rows(path, lines, "\t"):
            if not row.is_comment():
                raise row.make_error(
                    f"expected {expected_format}, not {quote_text(' '.join(row.cells))}"
                )
        return TextTable({}, None, [])
    rows = []
    for row in _parse_rows(path, lines, first_row.delimiter):
        if not any(row.cells[1:]) and not row.is_comment():
            row = parse_as_data(row) or row
        if rows or guess_columns(row.cells) or (_may_be_data(row) and not row.is_comment()):
            rows.append(row)
        elif (
            "path" in required_columns and "path" in _find_named_columns(row) and any(row.cells[1:])
        ):
            raise row.make_error(f"no column is named 'label'; expected {expected_format}")
    return TextTable(guess_columns(first_row.cells) or {}, None, rows)


def _may_be_data(row: Row) -> bool:
    """Whether it begins with a number or a file name, or has a number in the offset column."""
    cells = [cell for cell in row.cells if cell]
    fields = re.split(r"[\s;,|]+", " ".join(cells), maxsplit=3)
    numbers = [parse_seconds(field.lstrip("-\N{MINUS SIGN}")) is not None for field in fields[:2]]
    return any(numbers[: 2 if len(fields) > 2 else 1]) or any(
        map(is_audio_name, (cells[0], fields[0]))
    )


def _read_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TABLE_BYTES + 1)
    except OSError as error:
        raise StreamfuseError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_TABLE_BYTES:
        raise StreamfuseError(f"{path} is over {MAX_TABLE_BYTES // 10**6} MB: split it")
    # Counted before parsing, which takes many times the file's size in memory.
    if max(map(content.count, b"\r\n")) > MAX_ROWS:
        raise StreamfuseError(f"{path} has more than {MAX_ROWS:,} rows: split it")
    if max(map(content.count, _DELIMITERS.encode())) > MAX_CELLS:
        raise StreamfuseError(f"{path} has more than {MAX_CELLS:,} cells or words: split it")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    if "\0" in text:
        raise StreamfuseError(f"{path} is not a text file; save a spreadsheet as CSV")
    text = text.replace("\ufeff", "").replace("\xa0", " ").replace("\u202f", " ").rstrip("\x1a")
    return re.split(r"\r\n?|\n", text)


def _parse_rows(path: Path, lines: list[str], delimiter: str, first_line: int = 1) -> Iterator[Row]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise Row(path, line, []).make_error(
                    f"a row may have at most {MAX_COLUMNS} columns"
                )
            row = Row(path, line, [cell.strip() for cell in cells], delimiter)
            if any(row.cells):
                yield row
            line = first_line + reader.line_num
    except csv.Error as error:
        raise Row(path, line, []).make_error(f"{error}; is a quote left open?") from None


def normalise_column_name(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell[:60]).lower()
    unitless = re.sub(r"[ _(\[]+(m?s|secs?|(milli)?seconds)[)\]]?$", "", text)
    return re.sub(r"[\W_]", "", unitless)


def _find_named_columns(row: Row) -> Columns:
    keys = [normalise_column_name(cell) for cell in row.cells]
    return {
        column: keys.index(matches[0])
        for column, names in _COLUMN_NAMES.items()
        if (matches := [name for name in names.split() if name in keys])
    }


def _reject_duplicate_columns(header: Row) -> None:
    keys = [normalise_column_name(cell) for cell in header.cells]
    for column in _find_named_columns(header).values():
        if keys.count(keys[column]) > 1:
            raise header.make_error(f"two columns are named {quote_text(header.cells[column])}")
