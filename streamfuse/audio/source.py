"""The one interface that files and microphones share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, Protocol

from streamfuse.conventions import Array
from streamfuse.errors import StreamfuseError

DeviceCondition = Literal["ok", "absent", "frozen"]


class Block(NamedTuple):
    """The next chunk of a room's audio. It follows the previous one without a gap."""

    samples: Array  # (microphones, n) float32 at RATE_HZ, finite; rows that are absent are zeros
    present: Array  # (microphones,) bool, true for the whole block or not at all


@dataclass(frozen=True)
class DeviceState:
    """Whether a microphone delivers samples. The engine detects faults in the signal itself."""

    state: DeviceCondition = "ok"
    detail: str = ""
    lost_samples: int = 0  # at RATE_HZ, since the stream began
    file_index: int = field(default=0, compare=False)  # separate files share no clock


class IncompleteAudioError(StreamfuseError):
    """A recording is truncated or corrupt. Every decodable sample has been delivered."""


class Source(Protocol):
    """The microphones of one room."""

    microphones: list[str]
    started_at: datetime | None  # the time of the first sample, if it is known
    duration_s: float | None

    def read(self) -> Block | None:
        """The next block, or None at the end.

        A live source never blocks, so its block may be empty. A recording that is truncated or
        corrupt returns its decodable blocks and then raises `IncompleteAudioError`.
        """

    def get_device_states(self) -> list[DeviceState]:
        """One state for each microphone."""

    def close(self) -> None:
        """Releases the input. Calling it again does nothing."""


def iterate_blocks(source: Source) -> Iterator[Block]:
    """All the blocks of a recording."""
    while (block := source.read()) is not None:
        yield block
