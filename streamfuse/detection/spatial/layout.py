"""Which of a room's microphones share a clock, and where they are."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import dist

import numpy as np

from streamfuse.conventions import Array

MAX_ARRAY_CHANNELS = 16  # the cost grows with the number of pairs
MIN_SPACING_M = 0.005
MAX_APERTURE_M = 2.0  # beyond it, delays are no longer small against an STFT frame


@dataclass(frozen=True, eq=False)
class MicrophoneLayout:
    """The array is the one device whose phase differences are used. There may be none."""

    channel_count: int
    array_channels: tuple[int, ...]
    positions_m: Array | None = None  # (array channels, 3)


def build_layout(
    clocks: Sequence[Hashable], positions: Sequence[Sequence[float] | None] | None = None
) -> MicrophoneLayout:
    """Channels with equal `clocks` are one device. The largest device with positions is the array.

    If no device of two or more channels has positions, the largest device is.
    """
    positions = positions or [None] * len(clocks)
    located = Counter(clock for clock, position in zip(clocks, positions, strict=True) if position)
    candidates = [(clock, count) for clock, count in located.most_common() if count > 1]
    array_clock, count = (candidates or Counter(clocks).most_common())[0]
    channels = [index for index, clock in enumerate(clocks) if clock == array_clock and count > 1]
    channels = channels[:MAX_ARRAY_CHANNELS]
    coordinates = [_to_xyz(position) for index in channels if (position := positions[index])]
    has_positions = channels and len(coordinates) == len(channels)
    return MicrophoneLayout(
        len(clocks), tuple(channels), np.array(coordinates) if has_positions else None
    )


def check_positions(positions: Mapping[str, Sequence[float] | None]) -> None:
    """Raises `ValueError` unless these can be the positions of one device's named microphones."""
    located = {name: position for name, position in positions.items() if position}
    if missing := [name for name in positions if located and name not in located]:
        raise ValueError(
            f"{missing[0]!r} has no position, but {next(iter(located))!r} of the same device has "
            "one: give a position to each microphone of the device"
        )
    if len({len(position) for position in located.values()}) > 1:
        raise ValueError("some positions of one device are [x, y] and others [x, y, z]: use one")
    for first, second in combinations(located, 2):
        distance_m = dist(located[first], located[second])
        if distance_m == 0:
            raise ValueError(f"{first!r} and {second!r} have the same position")
        if not MIN_SPACING_M <= distance_m <= MAX_APERTURE_M:
            raise ValueError(
                f"{first!r} and {second!r} are {distance_m:g} m apart, but the microphones of an "
                f"array must be {MIN_SPACING_M:g} to {MAX_APERTURE_M:g} m apart. Positions are in "
                "metres: write 6 cm as 0.06"
            )
    horizontal = [position[:2] for position in located.values()]
    if len(located) > 1 and all(dist(horizontal[0], xy) < MIN_SPACING_M for xy in horizontal):
        raise ValueError("the positions differ only in z, and a vertical line measures no azimuth")


def _to_xyz(position: Sequence[float]) -> list[float]:
    return [*position, 0.0][:3]
