"""Learns a room's own measure over its microphones, from its labelled recordings."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from streamfuse.audio.files import open_recording
from streamfuse.conventions import MAX_MICROPHONES, Array, Progress, ignore_progress
from streamfuse.datasets.clips import LabelledRecording
from streamfuse.detection.scoring import compute_features
from streamfuse.detection.segmentation.settings import SegmenterSettings
from streamfuse.errors import StreamfuseError
from streamfuse.fusion.two_additive import fit_two_additive
from streamfuse.model.model import Model
from streamfuse.model.room_measure import RoomMeasure
from streamfuse.names import get_name_key
from streamfuse.runtime.config import Config
from streamfuse.runtime.offline import iterate_requests

MIN_EVENT_COUNT = 10


def _iterate_labelled_scores(
    recording: LabelledRecording, model: Model
) -> Iterator[tuple[Array, int]]:
    """Every microphone's probabilities for each sound that has one label, and that label."""
    indices = {get_name_key(label): index for index, label in enumerate(model.labels)}
    all_channels = SegmenterSettings(judged_microphones=MAX_MICROPHONES)
    with closing(open_recording([recording.path])) as source:
        for request in iterate_requests(source, model, Config(segmenter=all_channels)):
            labels = {
                get_name_key(event.label)
                for event in recording.events
                if event.onset_s < request.offset_s and request.onset_s < event.offset_s
            }
            target = indices.get(labels.pop(), model.unknown_index) if len(labels) == 1 else None
            if target is not None and request.feature_parts:
                selected = model.score(compute_features(model, request)).probabilities
                # An unselected channel is imputed with the mean, which is uninformative.
                scores = np.tile(selected.mean(axis=0), (len(request.snr_db), 1))
                scores[request.channels] = selected
                yield scores, target


def learn_room_measure(
    recordings: Sequence[LabelledRecording], model: Model, progress: Progress = ignore_progress
) -> RoomMeasure:
    reference_labels = {event.label for recording in recordings for event in recording.events}
    if reference_labels and not set(map(get_name_key, reference_labels)) & set(
        map(get_name_key, model.labels)
    ):
        raise StreamfuseError(
            f"the model knows none of the recordings' labels, such as {min(reference_labels)!r}; "
            "use those that `streamfuse explain` lists, or give your own --model"
        )
    sounds: list[tuple[Array, int]] = []
    for recording_count, recording in enumerate(recordings, 1):
        sounds += _iterate_labelled_scores(recording, model)
        if sounds and len(sounds[-1][0]) != len(sounds[0][0]):
            raise StreamfuseError(
                f"{recording.path} has {len(sounds[-1][0])} microphones, but the recordings "
                f"before it have {len(sounds[0][0])}"
            )
        progress("Listening", recording_count, len(recordings))
    if len(sounds) < MIN_EVENT_COUNT:
        raise StreamfuseError(
            f"only {len(sounds)} labelled sounds were detected; a measure needs {MIN_EVENT_COUNT}, "
            "and does better with 100"
        )
    scores, targets = map(np.array, zip(*sounds, strict=True))
    if scores.shape[1] < 2:
        raise StreamfuseError("the recordings have one microphone, so there is nothing to weigh")
    return RoomMeasure(fit_two_additive(scores, targets).moebius[0])
