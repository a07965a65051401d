"""TUT and TAU acoustic scene sets as they are distributed.

`meta.txt` or `meta.csv` lists each file and its scene, and `evaluation_setup` the files that each
fold trains and tests on. Scenes such as `cafe/restaurant` get the nearest valid label.
"""

import logging
import re
from pathlib import Path

from streamfuse.datasets.labelled_clip import TRAINING_FOLD, LabelledClip
from streamfuse.datasets.labels import is_audio_name
from streamfuse.datasets.paths import PathResolver
from streamfuse.datasets.text_table import Columns, Row, quote_text, read_table
from streamfuse.disk import list_visible_entries
from streamfuse.errors import StreamfuseError
from streamfuse.names import get_name_key, sanitise_name

_META_NAMES = ("meta.txt", "meta.csv")
_SETUP = "evaluation_setup"
_FOLD_FILE = re.compile(r"fold(\d+)_(train|test|evaluate)\.(txt|csv)")
_log = logging.getLogger(__name__)


def _find_meta_file(path: Path) -> Path | None:
    entries = list_visible_entries(path) if path.is_dir() else [path]
    return next((e for e in entries if get_name_key(e.name) in _META_NAMES and e.is_file()), None)


def _read_rows(path: Path) -> tuple[Row | None, list[Row]]:
    """The header, if it names `path` and `label` as a manifest's does, and the files listed."""

    def guess_columns(cells: list[str]) -> Columns | None:
        return {"path": 0, "label": 1} if is_audio_name(cells[0]) else None

    table = read_table(path, {"path", "label"}, guess_columns, "an audio file, a tab and its scene")
    return table.header, table.rows


def is_tut(path: Path) -> bool:
    """Whether this is a set's directory or its meta file, and not a manifest of that name."""
    meta = _find_meta_file(path)
    if meta is None:
        return False
    if (meta.parent / _SETUP).is_dir():
        return True
    header, rows = _read_rows(meta)
    return not header and bool(rows) and _get_path_key(rows[0]).startswith("audio/")


def _get_path_key(row: Row) -> str:
    return get_name_key(row.cells[0]).replace("\\", "/")


def _read_folds(setup: Path) -> dict[str, str]:
    """The fold that tests each file, or `TRAINING_FOLD` for a file that is only trained on."""
    tested: dict[str, str] = {}
    trained: dict[str, str] = {}
    for file in list_visible_entries(setup) if setup.is_dir() else []:
        if match := _FOLD_FILE.fullmatch(get_name_key(file.name)):
            for row in _read_rows(file)[1]:
                if match[2] == "train":
                    trained[_get_path_key(row)] = TRAINING_FOLD
                elif tested.setdefault(_get_path_key(row), match[1]) != match[1]:
                    raise row.make_error(
                        f"fold {tested[_get_path_key(row)]} tests on this file too"
                    )
    return trained | tested


def read_tut(path: Path) -> list[LabelledClip]:
    """The set's clips, each in the fold that tests on it."""
    meta = _find_meta_file(path)
    if meta is None:
        raise StreamfuseError(f"{path} is not a TUT or TAU set: it has no meta.txt or meta.csv")
    rows, folds, resolver = (
        _read_rows(meta)[1],
        _read_folds(meta.parent / _SETUP),
        PathResolver(meta.parent),
    )
    # TAU excludes some files from its split; they may share a location with its test files.
    used_rows = [row for row in rows if not folds or _get_path_key(row) in folds]
    if not used_rows:
        raise StreamfuseError(f"{meta} lists no clips{' that its folds use' if rows else ''}")
    if len(used_rows) < len(rows):
        _log.warning("%s: left out %d files that no fold uses", meta, len(rows) - len(used_rows))
    clips = []
    for row in used_rows:
        files = resolver.find_matches(row.cells[0])
        if not files:
            raise row.make_error(
                f"there is no file {quote_text(row.cells[0])}; unpack all of the set's archives "
                "into one directory"
            )
        if not row.get_cell(1):
            raise row.make_error("the scene is missing")
        clips.append(
            LabelledClip(files[0], sanitise_name(row.get_cell(1)), folds.get(_get_path_key(row)))
        )
    return clips
