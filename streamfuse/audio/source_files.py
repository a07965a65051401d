"""The files that a recording was replayed from, and whether they are unchanged."""

import zlib
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from streamfuse.errors import StreamfuseError

_READ_BYTES = 1 << 20


class SourceFile(NamedTuple):
    """A history stores these fields in this order."""

    path: str  # absolute
    start_s: float  # within its recording
    duration_s: float
    size_bytes: int = 0
    modified_ns: int = 0
    checksum: int = 0
    channel_count: int | None = None  # set if other files hold the recording's other microphones


def find_source_file(files: Sequence[SourceFile], position_s: float) -> SourceFile:
    """The file that holds this position of the recording."""
    return files[max(0, bisect_right(files, position_s, key=lambda file: file.start_s) - 1)]


def add_checksum(file: SourceFile) -> SourceFile:
    status = Path(file.path).stat()
    checksum = _compute_checksum(file.path, status.st_size, status.st_mtime_ns)
    return file._replace(
        size_bytes=status.st_size, modified_ns=status.st_mtime_ns, checksum=checksum
    )


def verify_source_file(file: SourceFile) -> None:
    """Raises if the file has moved or changed. A new modification time alone is no change."""
    try:
        status = Path(file.path).stat()
        is_unchanged = status.st_size == file.size_bytes and (
            status.st_mtime_ns == file.modified_ns or add_checksum(file).checksum == file.checksum
        )
    except FileNotFoundError:
        raise StreamfuseError(
            f"{file.path} has been moved or deleted. Restore it, or replay it from its new path "
            "into the same history and room, which keeps the corrections"
        ) from None
    except OSError as error:
        raise StreamfuseError(f"cannot read {file.path}: {error.strerror}") from None
    if not is_unchanged:
        raise StreamfuseError(
            f"{file.path} has changed since it was replayed, so its event times may be wrong. "
            "Restore it, or replay it again"
        )


@lru_cache(maxsize=1024)
def _compute_checksum(path: str, size_bytes: int, modified_ns: int) -> int:
    """The size and the modification time invalidate the cache."""
    checksum = 0
    with Path(path).open("rb") as file:
        while content := file.read(_READ_BYTES):
            checksum = zlib.crc32(content, checksum)
    return checksum
