"""Directory listing and atomic file writes."""

import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from streamfuse.errors import StreamfuseError

PRIVATE_FILE_MODE = 0o600
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def list_visible_entries(directory: Path) -> list[Path]:
    """The entries of `directory` sorted by name, without hidden and system entries."""
    try:
        names = sorted(entry.name for entry in directory.iterdir())
    except OSError as error:
        raise StreamfuseError(f"cannot read {directory}: {error.strerror}") from None
    return [
        directory / name for name in names if name[0] != "." and name not in _SYSTEM_DIRECTORIES
    ]


def walk_files(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The visible files, recursively, sorted by name. Follows symlinks and skips cycles."""
    if (resolved := directory.resolve()) in ancestors:
        return
    for entry in list_visible_entries(directory):
        if entry.is_dir():
            yield from walk_files(entry, ancestors | {resolved})
        elif entry.is_file():
            yield entry


def create_private_directory(directory: Path) -> None:
    """Creates `directory` and its missing parents. An existing directory is unchanged."""
    if not directory.is_dir():
        create_private_directory(directory.parent)
        directory.mkdir(mode=0o700, exist_ok=True)


def _get_temporary_prefix(path: Path) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-"


def remove_temporary_files(path: Path) -> None:
    """Deletes temporary files left by killed writers of `path`. No writer may be active."""
    for temporary_path in path.parent.glob(f"{_get_temporary_prefix(path)}*.part"):
        with suppress(OSError):
            temporary_path.unlink()


def _open_anonymous_file(directory: Path, mode: int) -> int | None:
    """The descriptor of an `O_TMPFILE` file, or None if the file system does not support it."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.open(directory, os.O_TMPFILE | os.O_WRONLY, mode)
    return None


def write_atomically(path: Path, content: bytes, mode: int = 0o666, *, sync: bool = False) -> None:
    """Writes all of `content` or nothing. With `sync` this also holds after a power failure."""
    temporary_path = path.with_name(f"{_get_temporary_prefix(path)}{secrets.token_hex(8)}.part")
    try:
        descriptor = _open_anonymous_file(path.parent, mode)
        opener = partial(os.open, mode=mode)
        with open(
            temporary_path if descriptor is None else descriptor, "xb", opener=opener
        ) as file:
            file.write(content)
            file.flush()
            if sync:
                os.fsync(file.fileno())
            if descriptor is not None:
                # A directory descriptor makes Python call linkat, which follows the /proc link.
                os.link(f"/proc/self/fd/{descriptor}", temporary_path, src_dir_fd=descriptor)
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink()


def write_private_file(path: Path, content: bytes) -> None:
    """Writes a file that only its owner can read, and any missing directories likewise."""
    create_private_directory(path.parent)
    write_atomically(path, content, PRIVATE_FILE_MODE)
