"""Edits a config file, keeping its comments and layout.

    with edit_config(path) as document:
        set_value(document, ["rooms", "hall", "min_scores", "knock"], 0.8)
        add_alert(document, {"labels": ["doorbell"], "notify": ["ntfy://topic"]})

Keys match as the reader matches them, in any letter case. A value of None removes its key.
"""

import difflib
import os
import stat
import tomllib
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import filelock
import tomlkit
from tomlkit import TOMLDocument
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, InlineTable, Table

from streamfuse.disk import PRIVATE_FILE_MODE, create_private_directory, write_atomically
from streamfuse.errors import StreamfuseError
from streamfuse.names import get_label_key, get_name_key
from streamfuse.runtime.config.alert_rules import check_rule_rooms
from streamfuse.runtime.config.devices import assign_devices
from streamfuse.runtime.config.reader import parse_config, parse_toml, read_config_text
from streamfuse.runtime.config.settings import Config

LOCK_TIMEOUT_S = 10.0
_NAMED_TABLES = ("rooms", "microphones")  # whose keys are names, not settings or labels

AnyTable = MutableMapping[str, Any]


@contextmanager
def edit_config(
    path: Path, validate: Callable[[Config], object] | None = None
) -> Iterator[TOMLDocument]:
    """Yields the locked file's document, and saves it if the block ends without an exception.

    A missing file is created. If the result is invalid, or `validate` raises for it, the file is
    unchanged. Keep the block short: other editors wait up to `LOCK_TIMEOUT_S` for it.
    """
    target = Path(os.path.realpath(path))  # a symbolic link stays one
    try:
        create_private_directory(target.parent)
        lock_path = target.with_name(f".{target.name}.lock")
        with filelock.FileLock(lock_path, timeout=LOCK_TIMEOUT_S, mode=PRIVATE_FILE_MODE):
            old_text = _read_text(target)
            document = parse_document(old_text, path)
            yield document
            new_text = render_document(document, old_text)
            config = check_config_text(new_text, path)
            if validate:
                validate(config)
            if _read_text(target) != old_text:
                raise StreamfuseError(f"{path} was changed by another program: try again")
            if new_text != old_text or not target.exists():
                _write_text(target, new_text)
    except filelock.Timeout:
        raise StreamfuseError(f"{path} is being edited by another program: try again") from None
    except OSError as error:
        raise StreamfuseError(f"cannot write {path}: {error.strerror}") from None


def parse_document(text: str, path: Path) -> TOMLDocument:
    try:
        parse_toml(text)  # for its limits and error messages
        # tomlkit would append a heading to an unterminated last line.
        return tomlkit.parse(text if text.endswith("\n") or not text else text + "\n")
    except (StreamfuseError, TOMLKitError) as error:
        raise StreamfuseError(f"{path}: {error}") from None


def render_document(document: TOMLDocument, old_text: str) -> str:
    text = _separate_headings(old_text, _restore_comments(old_text, tomlkit.dumps(document)))
    with suppress(ValueError):
        if tomllib.loads(text) == document.unwrap():
            return text
    raise StreamfuseError("the config's layout does not allow this change: edit it by hand")


def check_config_text(text: str, path: Path) -> Config:
    """The config, if a monitor can run it. Labels are not checked: that needs the model."""
    config = parse_config(text, path.parent)
    check_rule_rooms(config.alerts, assign_devices(config).rooms)
    return config


def set_value(table: AnyTable, keys: Sequence[str], value: object) -> None:
    """Sets the value at a path of keys, creating the tables on the way."""
    parent_key, is_inline = "", False
    for depth, key in enumerate(keys[:-1]):
        key = _find_key(table, key, parent_key)
        # A heading cannot stand inside an inline table, or among dotted keys.
        is_inline |= isinstance(table, InlineTable)
        if key not in table:
            if value is None:
                return
            has_values = depth == len(keys) - 2
            table[key] = tomlkit.inline_table() if is_inline else tomlkit.table(not has_values)
        if not isinstance(table[key], MutableMapping):
            raise StreamfuseError(f"{'.'.join(keys[: depth + 1])} must be a table")
        is_inline |= _is_dotted(table, key)
        table, parent_key = table[key], "" if parent_key in _NAMED_TABLES else get_label_key(key)
    key = _find_key(table, keys[-1], parent_key)
    if value is None:
        table.pop(key, None)
    elif key not in table:
        with _insert_before_comments(table):
            table[key] = _convert_to_item(value)
    elif table[key] != value:
        if isinstance(table[key], Array) and isinstance(value, list):
            _update_array(table[key], value)
        if table[key] != value:
            table[key] = _convert_to_item(value)


def add_alert(document: TOMLDocument, values: Mapping[str, object]) -> None:
    """Appends a rule. `values` have the keys of the file, such as `for`."""
    alerts = document.setdefault(_find_key(document, "alerts"), tomlkit.aot())
    rule = tomlkit.table() if isinstance(alerts, AoT) else tomlkit.inline_table()
    rule.update({key: value for key, value in values.items() if value is not None})
    alerts.append(rule)


def update_alert(document: TOMLDocument, index: int, values: Mapping[str, object]) -> None:
    """Changes only the given keys of `Config.alerts[index]`, so stored secrets can be left out."""
    rule = _get_alerts(document, index)[index]
    for key, value in values.items():
        set_value(rule, [key], value)


def remove_alert(document: TOMLDocument, index: int) -> None:
    alerts = _get_alerts(document, index)
    del alerts[index]
    if not alerts:
        del document[_find_key(document, "alerts")]


def _get_alerts(document: TOMLDocument, index: int) -> Any:
    alerts = document.get(_find_key(document, "alerts"))
    if not (isinstance(alerts, AoT | Array) and 0 <= index < len(alerts)):
        raise StreamfuseError(f"the config has no alert at index {index}")
    return alerts


def _find_key(table: AnyTable, key: str, parent_key: str = "") -> str:
    """The file's spelling of `key`, or `key` itself if it is absent."""
    normalise = get_name_key if parent_key in _NAMED_TABLES else get_label_key
    return next((stored for stored in table if normalise(stored) == normalise(key)), key)


def _is_dotted(table: AnyTable, key: str) -> bool:
    body = getattr(table.value if isinstance(table, Table) else table, "body", [])
    return any(stored and stored.key == key and stored.is_dotted() for stored, _ in body)


def _update_array(array: Array, values: list[object]) -> None:
    """Removes and appends in place, so that the other entries keep their comments."""
    for index in reversed(range(len(array))):
        if array[index] not in values:
            del array[index]
    for value in values:
        if value not in array:
            array.append(_convert_to_item(value))


def _convert_to_item(value: object) -> object:
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update({key: _convert_to_item(entry) for key, entry in value.items()})
        return table
    return value


@contextmanager
def _insert_before_comments(table: AnyTable) -> Iterator[None]:
    """tomlkit counts the comments above the next heading as the end of this table."""
    body = table.value.body if isinstance(table, Table) else []
    trailing = []
    while body and body[-1][0] is None and body[-1][1].as_string():
        trailing.append(body.pop())
    yield
    body += reversed(trailing)


def _restore_comments(old_text: str, new_text: str) -> str:
    """Restores the comment lines deleted with a removed table: they may describe the next."""
    old_lines, new_lines = old_text.split("\n"), new_text.split("\n")
    deleted_comments = {line for line in old_lines if line.startswith("#")}.difference(new_lines)
    if not deleted_comments:
        return new_text
    lines = []
    matcher = difflib.SequenceMatcher(None, old_lines, new_lines)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        lines += [line for line in old_lines[old_start:old_end] if line in deleted_comments]
        lines += new_lines[new_start:new_end]
    return "\n".join(lines)


def _separate_headings(old_text: str, new_text: str) -> str:
    """Puts a blank line above each heading that now directly follows another line than before."""
    old_pairs = set(pairwise(old_text.split("\n")))
    lines = []
    for previous, line in pairwise(["", *new_text.split("\n")]):
        needs_blank_line = line.startswith("[") and previous and not previous.startswith("#")
        lines += ["", line] if needs_blank_line and (previous, line) not in old_pairs else [line]
    return "\n".join(lines)


def _read_text(path: Path) -> str:
    try:
        return read_config_text(path) if path.exists() else ""
    except StreamfuseError as error:
        raise StreamfuseError(f"{path}: {error}") from None


def _write_text(path: Path, text: str) -> None:
    old_stat = path.stat() if path.exists() else None
    if old_stat and b"\r\n" in path.read_bytes():
        text = text.replace("\n", "\r\n")
    write_atomically(path, text.encode(), PRIVATE_FILE_MODE, sync=True)
    if old_stat and os.name == "posix":
        # A service under another account may own the file, or read it through a chosen group.
        with suppress(PermissionError):
            os.chown(path, old_stat.st_uid, old_stat.st_gid)
            if not old_stat.st_mode & stat.S_IROTH:
                path.chmod(PRIVATE_FILE_MODE | old_stat.st_mode & (stat.S_IRGRP | stat.S_IWGRP))
