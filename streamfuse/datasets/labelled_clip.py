"""The unit of labelled audio."""

from dataclasses import dataclass
from pathlib import Path

# Clips of this fold are trained on and never held out.
TRAINING_FOLD = "train"


@dataclass(frozen=True)
class LabelledClip:
    """A labelled sound: a whole file, or its interval from `onset_s` to `offset_s`."""

    path: Path
    label: str
    fold: str | None = None
    onset_s: float | None = None
    offset_s: float | None = None
