"""Live level meters at the bottom of a terminal."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from streamfuse.cli.output import get_error_console
from streamfuse.messaging.messages import MicrophoneStatus

if TYPE_CHECKING:
    from rich.text import Text

    from streamfuse.runtime.room_runner import RoomRunner

_CELL_COUNT = 40
_RANGE_DB = 90.0
_REFRESH_RATE_HZ = 8
_MAX_LINES = 16


def _level_to_cell(level_db: float | None) -> int:
    fraction = 1 + (-_RANGE_DB if level_db is None else level_db) / _RANGE_DB
    return round(min(max(fraction, 0), 1) * (_CELL_COUNT - 1))


def draw_meter(name: str, microphone: MicrophoneStatus, ascii_only: bool) -> "Text":
    from rich.text import Text

    level, threshold = _level_to_cell(microphone.level_db), _level_to_cell(microphone.threshold_db)
    full, empty, marker = "#.|" if ascii_only else "█·│"
    line = Text(f"{name}  ")
    for cell in range(_CELL_COUNT):
        if cell == threshold and microphone.threshold_db is not None:
            line.append(marker, "bold")
        elif cell < level:
            line.append(full, "yellow" if cell > threshold else "green")
        else:
            line.append(empty, "dim")
    line.append(" " * 9 if microphone.level_db is None else f" {microphone.level_db:4.0f} dB ")
    line.append(microphone.state, "dim" if microphone.state == "ok" else "bold red")
    return line


@contextmanager
def show_level_meters(
    get_rooms: Callable[[], Sequence["RoomRunner"]],
) -> Iterator[Callable[[], None]]:
    """Yields a function to poll. It only reads the levels: a thread draws them."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.live import Live
    from rich.text import Text

    readings: list[tuple[str, MicrophoneStatus]] = []
    last_read_s = 0.0

    def read_levels() -> None:
        nonlocal readings, last_read_s
        if time.monotonic() - last_read_s > 1 / _REFRESH_RATE_HZ:
            last_read_s = time.monotonic()
            readings = [
                (f"{room.name}: {microphone.name}"[-24:], microphone)
                for room in get_rooms()[:_MAX_LINES]
                for microphone in room.get_microphone_statuses()
            ]

    def render_meters() -> Text:
        visible = readings[:_MAX_LINES]
        width = max((len(name) for name, _ in visible), default=0)
        ascii_only = get_error_console().options.ascii_only
        lines = [
            draw_meter(name.ljust(width), microphone, ascii_only) for name, microphone in visible
        ]
        if (
            hidden_count := sum(len(room.microphones) for room in get_rooms()) - len(visible)
            if visible
            else 0
        ):
            lines.append(Text(f"and {hidden_count} more microphones", "dim"))
        return Text("\n", no_wrap=True, overflow="crop").join(lines)

    with Live(
        console=get_error_console(),
        get_renderable=render_meters,
        refresh_per_second=_REFRESH_RATE_HZ,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ):
        yield read_levels
