"""Reads the background audio that `train` takes: a user's rooms, with no labelled sound."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from streamfuse.audio.files import expand_audio_paths, open_recording
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.errors import StreamfuseError
from streamfuse.model.trimming import select_loudest_channel

EXCERPT_S, MAX_EXCERPTS = 4, 300


def _read_excerpts(path: Path) -> Iterator[Array]:
    """Successive mono excerpts of `EXCERPT_S`, except those of digital silence."""
    sample_count = EXCERPT_S * RATE_HZ
    with closing(open_recording([path])) as recording:
        pending = None
        while (block := recording.read()) is not None:
            pending = np.hstack([block.samples] if pending is None else [pending, block.samples])
            while pending.shape[1] >= sample_count:
                excerpt, pending = np.split(pending, [sample_count], axis=1)
                if np.ptp(mono := select_loudest_channel(excerpt)):
                    yield mono - mono.mean()


def read_backgrounds(paths: Sequence[Path | str]) -> list[Array]:
    """A reservoir sample of at most `MAX_EXCERPTS` excerpts of these files or directories."""
    if not paths:
        return []
    rng = np.random.default_rng(0)
    sample: list[Array] = []
    excerpts = (
        excerpt for path in expand_audio_paths(paths) for excerpt in _read_excerpts(Path(path))
    )
    for index, excerpt in enumerate(excerpts):
        if index < MAX_EXCERPTS:
            sample.append(excerpt)
        elif (slot := int(rng.integers(index + 1))) < MAX_EXCERPTS:
            sample[slot] = excerpt
    if not sample:
        raise StreamfuseError(f"no background file holds {EXCERPT_S} s of audio that is not silent")
    return sample
