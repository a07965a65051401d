"""How often separate recorders are aligned, and how that depends on each threshold.

    uv run -m tools.benchmarks.benchmark_alignment WORK

The rooms are of fold 3. A pair is two microphones of one room, the second up to 10 s early or late
and up to 300 ppm off. It is aligned if the error never exceeds 60 ms. An unrelated pair is
from two rooms, and must be left alone.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import soxr

from streamfuse.audio.files import read_clip
from streamfuse.audio.formats import alignment
from streamfuse.audio.formats.alignment import MAX_DRIFT, MAX_OFFSET_S, NO_LAG, Lag
from streamfuse.audio.source import Block
from streamfuse.conventions import RATE_HZ, Array
from tools.support.yardstick import render_rooms

LENGTHS_S = (30, 90, 270)
PAIRS_PER_ROOM = 10
TOLERANCE_S = 0.06  # the microphones themselves are up to 20 ms apart
ALTERNATIVES = {
    "MIN_RISE_DB": (0, 1.5, 4.5, 6),
    "MIN_WINDOW_CORRELATION": (0, 0.15, 0.45, 0.6),
    "MAX_SIDE_LOBE_RATIO": (0.7, 0.8, 1),
    "MIN_SHARED_S": (1, 2, 4, 6),
    "MIN_OVERALL_CORRELATION": (0, 0.2, 0.3, 0.5, 0.6),
}


class Pair(NamedTuple):
    length_s: int
    reference: Array
    other: Array
    lag: Lag | None  # None if they are unrelated


def generate_pairs(rooms: list[Array]) -> Iterator[Pair]:
    rng = np.random.default_rng(0)

    def get_excerpt(row: Array, start_s: float, length_s: int) -> Array:
        return row[round(start_s * RATE_HZ) :][: length_s * RATE_HZ]

    for length_s, room_index, _ in product(LENGTHS_S, range(len(rooms)), range(PAIRS_PER_ROOM)):
        room, unrelated_room = rooms[room_index], rooms[room_index - rng.integers(1, len(rooms))]
        reference_channel, other_channel = rng.choice(len(room), 2, replace=False)
        latest_s = room.shape[1] / RATE_HZ - length_s - MAX_OFFSET_S
        start_s, unrelated_start_s = rng.uniform(MAX_OFFSET_S, latest_s, 2)
        lag = Lag(rng.uniform(-1, 1) * MAX_OFFSET_S, rng.uniform(-1, 1) * MAX_DRIFT)
        reference = get_excerpt(room[reference_channel], start_s, length_s)
        other = get_excerpt(room[other_channel], start_s - lag.offset_s / (1 + lag.drift), length_s)
        other = soxr.resample(other, RATE_HZ, RATE_HZ * (1 + lag.drift), "LQ")
        yield Pair(length_s, reference, other, lag)
        yield Pair(
            length_s,
            reference,
            get_excerpt(unrelated_room[other_channel], unrelated_start_s, length_s),
            None,
        )


def compute_onsets(pair: Pair) -> Pair:
    reference, other = (
        alignment.compute_onset_strength(iter([Block(row[None], np.ones(1, bool))]))
        for row in (pair.reference, pair.other)
    )
    return pair._replace(reference=reference, other=other)


def classify_alignment(pair: Pair) -> str:
    estimated_lag = alignment.find_lag(pair.reference, pair.other)
    if pair.lag is None:
        return "left" if estimated_lag in (None, NO_LAG) else "moved"
    if estimated_lag is None:
        return "left"
    offset_s, drift = np.subtract(estimated_lag, pair.lag)
    error_s = max(abs(offset_s), abs(offset_s + drift * pair.length_s))
    return f"aligned {pair.length_s}" if error_s <= TOLERANCE_S else "misaligned"


def print_row(title: str, all_pairs: list[Pair]) -> None:
    outcomes = list(map(classify_alignment, all_pairs))
    columns = [*(f"aligned {length_s}" for length_s in LENGTHS_S), "misaligned", "moved"]
    print(
        "|", " | ".join([title, *(str(outcomes.count(name)) for name in columns)]), "|", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work_directory", type=Path, metavar="WORK")
    directory = render_rooms("held-out", parser.parse_args().work_directory)
    audio = list(generate_pairs([read_clip(path) for path in sorted(directory.glob("*.flac"))]))
    default_pairs = list(map(compute_onsets, audio))
    print(f"{len(audio) // 2 // len(LENGTHS_S)} pairs of each length, and as many unrelated\n")
    aligned = " | ".join(f"Aligned, {length_s} s" for length_s in LENGTHS_S)
    print(f"| Setting | {aligned} | Misaligned | Unrelated but moved |")
    print("|---" * (len(LENGTHS_S) + 3) + "|")
    print_row("as shipped", default_pairs)
    for name, values in ALTERNATIVES.items():
        for value in values:
            with patch.object(alignment, name, value):
                affects_onsets = name == "MIN_RISE_DB"
                print_row(
                    f"{name} = {value}",
                    list(map(compute_onsets, audio)) if affects_onsets else default_pairs,
                )


if __name__ == "__main__":
    main()
