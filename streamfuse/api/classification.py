"""`classify` for Python programs."""

from functools import cache
from os import PathLike
from pathlib import Path

import numpy as np

from streamfuse.audio.arrays import open_array_source, orient_channels, validate_layout
from streamfuse.audio.files import MAX_CLIP_S, find_loudest_channel, read_loudest_channel
from streamfuse.audio.source import iterate_blocks
from streamfuse.conventions import Array
from streamfuse.errors import StreamfuseError
from streamfuse.model.file import load_model
from streamfuse.model.model import Model, Verdict

_load_starter = cache(load_model)


def classify(
    file: Path | str | Array,
    rate_hz: float | None = None,
    *,
    model: Model | Path | str | None = None,
) -> Verdict:
    """The best label for a whole file, or for an array of samples at `rate_hz`."""
    if not isinstance(model, Model):
        model = _load_starter() if model is None else load_model(model)
    to_hz = model.recipe.rate_hz
    if isinstance(file, str | PathLike):
        return model.classify(read_loudest_channel(file, to_hz))
    samples = orient_channels(file)
    from_hz = validate_layout(rate_hz, len(samples))
    if samples.shape[1] > MAX_CLIP_S * from_hz:
        raise StreamfuseError(
            f"the audio is longer than {MAX_CLIP_S:g} s, which is the limit for a clip"
        )
    loudest_channel = find_loudest_channel(
        block.samples for block in iterate_blocks(open_array_source(samples, to_hz, to_hz))
    )
    blocks = iterate_blocks(
        open_array_source(samples[loudest_channel : loudest_channel + 1], from_hz, to_hz)
    )
    return model.classify(np.hstack([block.samples for block in blocks]))
