"""Reads secrets from a file or the environment, since `ps` exposes command-line arguments."""

import codecs
import os
from pathlib import Path

from streamfuse.errors import StreamfuseError

_MAX_BYTES = 4096


def read_secret(path: Path | None, variable: str) -> str | None:
    """The single line of `path`; without `path`, the environment `variable`, or None if unset."""
    if path is None:
        return os.environ.get(variable) or None
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise StreamfuseError(f"{path}: {error.strerror}") from None
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's `>`
    try:
        lines = content.decode("utf-16" if is_utf16 else "utf-8-sig").strip().splitlines()
    except UnicodeDecodeError:
        lines = []
    if len(lines) != 1 or len(content) > _MAX_BYTES:
        raise StreamfuseError(f"{path} must hold one line of UTF-8 text: the secret alone")
    return lines[0]
