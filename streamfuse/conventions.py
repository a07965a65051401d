"""Constants and type aliases shared by all pipeline stages.

Audio is float32 with full scale at 1, shaped (microphones, samples), at `RATE_HZ`.
"""

from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import NDArray

RATE_HZ = 16_000
MAX_MICROPHONES = 64

Array = NDArray[Any]
Arrays = dict[str, Array]

# An ordered map over picklable tasks, such as the built-in one or that of a pool of workers.
MapTasks = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

# Called with a step's name, the completed amount and the total amount.
Progress = Callable[[str, float, float], None]


def ignore_progress(step: str, done: float, total: float) -> None:
    """The `Progress` that reports nothing."""
