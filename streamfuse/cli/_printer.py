"""Standard output for a monitor, which must keep running if a write blocks or fails."""

import logging
import os
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

log = logging.getLogger(__name__)

_MAX_LINES = 10_000
_FLUSH_TIMEOUT_S = 2.0


class BackgroundPrinter:
    """Prints from a thread. Lost lines show in `problems`; a closed pipe calls `on_closed`."""

    def __init__(self, problems: dict[str, str], on_closed: Callable[[], None]) -> None:
        self._problems, self._on_closed = problems, on_closed
        self._lines: queue.Queue[str | None] = queue.Queue(_MAX_LINES)
        self._thread = threading.Thread(target=self._run, name="printer", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(queue.Full):
            self._lines.put(None, timeout=_FLUSH_TIMEOUT_S)
        self._thread.join(_FLUSH_TIMEOUT_S)

    def print(self, line: str) -> None:
        try:
            self._lines.put_nowait(line)
        except queue.Full:
            self._report_loss("nothing reads it")

    def _run(self) -> None:
        while (line := self._lines.get()) is not None:
            try:
                _write_line(line)
            except BrokenPipeError:
                log.warning("standard output was closed, so streamfuse stops")
                self._on_closed()
                return
            except OSError as error:
                self._report_loss(str(error.strerror))
            else:
                if self._lines.empty():
                    self._problems.pop("output", None)

    def _report_loss(self, reason: str) -> None:
        problem = f"lines are missing from standard output: {reason}"
        if "output" not in self._problems:
            log.error("%s. Events are still stored and published", problem)
        self._problems["output"] = problem


def _write_line(line: str) -> None:
    if sys.stdout.isatty():  # through the meters, which print it above themselves
        print(line, end="", flush=True)
        return
    # Unbuffered: a thread that is blocked in `sys.stdout` would block Python's exit.
    remainder = line.encode()
    while remainder:
        remainder = remainder[os.write(sys.stdout.fileno(), remainder) :]
