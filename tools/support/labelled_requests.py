"""The pipeline's score requests for rendered recordings, with the true labels."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import soundfile

from streamfuse.conventions import Array
from streamfuse.detection.pipeline import Pipeline
from streamfuse.detection.results import ScoreRequest
from streamfuse.model.model import Model
from streamfuse.names import MUSIC, SPEECH

_LABELS_THROUGHOUT = {"idle-talk": {SPEECH}, "idle-music": {MUSIC}, "tv": {SPEECH, MUSIC}}


class LabelledRequest(NamedTuple):
    request: ScoreRequest
    labels: set[str]  # of the sounds that overlap it
    is_idle: bool  # its recording has nothing to report


def collect_requests(model: Model, samples: Array, **options: object) -> list[ScoreRequest]:
    pipeline = Pipeline(model, len(samples), **options)
    outputs = pipeline.push_samples(samples) + pipeline.finish()
    return [output for output in outputs if isinstance(output, ScoreRequest)]


def iterate_labelled_requests(model: Model, *directories: Path) -> Iterator[LabelledRequest]:
    from score_rooms import read_events

    for path in (path for directory in directories for path in sorted(directory.glob("*.flac"))):
        samples = soundfile.read(path, dtype="float32", always_2d=True)[0].T.copy()
        events = read_events(path.with_suffix(".txt"))
        background = _LABELS_THROUGHOUT.get(path.stem.rstrip("-0123456789"), set())
        for request in collect_requests(model, samples):
            labels = {
                label
                for onset_s, offset_s, label in events
                if onset_s < request.offset_s and request.onset_s < offset_s
            }
            yield LabelledRequest(request, labels | background, is_idle=not events)
