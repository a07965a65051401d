"""Manifests: a table of `path,label[,fold]`, with `onset` and `offset` for parts of recordings."""

from pathlib import Path

from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.datasets.labels import guess_event_columns, parse_row_events
from streamfuse.datasets.paths import PathResolver, is_audio_name
from streamfuse.datasets.raven import convert_raven_table, is_raven_table, list_path_suffixes
from streamfuse.datasets.text_table import (
    NO_VALUE,
    Columns,
    Row,
    TextTable,
    parse_seconds,
    quote_text,
    read_table,
)
from streamfuse.errors import StreamfuseError
from streamfuse.names import get_name_key, sanitise_name


def read_manifest(path: Path) -> tuple[list[LabelledClip], list[Path]]:
    """The manifest's clips, and the recordings that it lists with no event."""
    table = read_table(
        path, {"path", "label"}, _guess_clip_columns, "the columns path,label[,fold]"
    )
    if is_raven := is_raven_table(table):
        table = convert_raven_table(table)
    rows = [row for row in table.rows if not row.is_comment()]
    if not rows:
        raise StreamfuseError(f"{path} lists no clips")
    if "path" not in table.columns:
        raise StreamfuseError(
            f"{path} has no column 'Begin Path' or 'Begin File': give the recording beside it"
        )
    files, folds = (
        _resolve_files(table, rows, PathResolver(path.parent), is_raven),
        _parse_folds(table, rows),
    )
    if {"onset", "offset"} <= table.columns.keys():
        timed_rows = list(zip(files, folds, parse_row_events(table, rows), strict=True))
        clips = [
            LabelledClip(file, event.label, fold, event.onset_s, event.offset_s)
            for file, fold, event in timed_rows
            if event
        ]
        return clips, [file for file, _, event in timed_rows if not event]

    first_seen: dict[Path, tuple[Row, LabelledClip]] = {}
    for row, file, fold in zip(rows, files, folds, strict=True):
        if table.header and any(row.cells[len(table.header.cells) :]):
            raise row.make_error(
                "more cells than the header has; quote a cell that holds a separator"
            )
        clip = LabelledClip(file, row.parse_label(table.columns["label"]), fold)
        earlier_row, earlier = first_seen.setdefault(file, (row, clip))
        if (get_name_key(earlier.label), earlier.fold) != (get_name_key(clip.label), fold):
            raise row.make_error(f"line {earlier_row.line} gives this file another label or fold")
    return [clip for _, clip in first_seen.values()], []


def _guess_clip_columns(cells: list[str]) -> Columns | None:
    if not is_audio_name(cells[0]) or len(cells) < 2:
        return None
    return guess_event_columns(cells) or {"path": 0, "label": 1, "fold": 2}


def _resolve_files(
    table: TextTable, rows: list[Row], resolver: PathResolver, is_raven: bool
) -> list[Path]:
    files = []
    for row in rows:
        name = row.get_cell(table.columns["path"])
        if not name:
            raise row.make_error("the path is missing")
        candidates = [name, *list_path_suffixes(name)] if is_raven else [name]
        matches = next(filter(None, map(resolver.find_matches, candidates)), [])
        if not matches:
            raise row.make_error(
                f"there is no file {quote_text(name)}; paths start at this table's directory"
            )
        if len(matches) > 1:
            raise row.make_error(
                f"{quote_text(name)} fits several files that differ only in letter case"
            )
        files.append(matches[0])
    return files


def _parse_folds(table: TextTable, rows: list[Row]) -> list[str | None]:
    cells = [row.get_cell(table.columns.get("fold")) for row in rows]
    missing = [row for row, cell in zip(rows, cells, strict=True) if NO_VALUE.fullmatch(cell)]
    if len(missing) == len(rows):
        return [None] * len(rows)
    if missing:
        raise missing[0].make_error("the fold is missing; give one in every row or in none")
    names = {cell: _normalise_fold(cell) for cell in set(cells)}
    return [names[cell] for cell in cells]


def _normalise_fold(cell: str) -> str:
    # A spreadsheet may have turned 1 into 1.0, 1,00 or 01.
    number = parse_seconds(cell)
    return sanitise_name(get_name_key(cell)) if number is None else f"{number:.12g}"
