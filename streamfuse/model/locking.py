"""Serialises the processes that load, change and save one model file."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from streamfuse.disk import remove_temporary_files
from streamfuse.errors import StreamfuseError

log = logging.getLogger(__name__)


@contextmanager
def lock_model_file(path: Path) -> Iterator[None]:
    """Waits for any other holder. The operating system releases the lock of a killed process."""
    lock = FileLock(path.with_name(f".{path.name[:50]}.lock"), mode=0o666)
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                log.info("Waiting for another process that is changing %s", path)
                stack.enter_context(lock.acquire())
            remove_temporary_files(path)
        except OSError as error:
            raise StreamfuseError(f"cannot write {path}: {error.strerror}") from None
        yield
