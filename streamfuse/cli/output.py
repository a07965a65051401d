"""Results go to standard output; the log and progress bars go to standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

    from streamfuse.conventions import Progress

_REDRAW_INTERVAL_S = 0.1


def escape_controls(text: str) -> str:
    """`text` with control characters escaped, so that a terminal does not interpret them."""
    return "".join(
        character if character.isprintable() or character == "\n" else repr(character)[1:-1]
        for character in text
    )


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        with suppress(OSError):  # a log on a full disk must not stop the work
            # Looked up each time: a live display swaps the stream to print above itself.
            print(prefix + escape_controls(self.format(record)), file=sys.stderr, flush=True)


def configure_logging() -> None:
    """Prints what any module logs with `logging.getLogger(__name__)`, from `info` up."""
    logger = logging.getLogger("streamfuse")
    logger.handlers = [_LogHandler()]
    logger.setLevel(logging.INFO)


def log_info(text: str) -> None:
    """Logs `text` to standard error, apart from the results."""
    logging.getLogger(__name__).info("%s", text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@cache
def get_error_console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def show_progress() -> Iterator["Progress"]:
    """A `Progress` that draws one bar for each step, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda step, completed, total: None
        return
    from rich import progress as rich

    # No refreshing thread: a process with threads cannot fork its workers.
    bars = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeRemainingColumn(),
        console=get_error_console(),
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    steps: dict[str, rich.TaskID] = {}
    last_draw_s = 0.0

    def update_bar(step: str, completed: float, total: float) -> None:
        nonlocal last_draw_s
        if step not in steps:
            steps[step] = bars.add_task(escape_controls(step), total=total or None)
        bars.update(steps[step], completed=completed, total=total or None)
        if completed == total or time.monotonic() - last_draw_s > _REDRAW_INTERVAL_S:
            bars.refresh()
            last_draw_s = time.monotonic()

    with bars:
        yield update_bar


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints aligned columns. Cells are plain text; format numbers before passing them."""
    lines = [[escape_controls(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
