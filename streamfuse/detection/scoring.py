"""Scores a request with each base system that has its features, and fuses the scores."""

from dataclasses import dataclass, field

import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.detection.microphones import fuse_channels
from streamfuse.detection.results import ChannelScores, ScoreRequest
from streamfuse.model.features.base import Frames
from streamfuse.model.features.extractor import finalise_features, resolve_feature
from streamfuse.model.model import Model, Scores
from streamfuse.model.room_measure import RoomMeasure
from streamfuse.names import DecidedBy

_TOP_K = 3


@dataclass(frozen=True)
class EventScores:
    """Without `by_channel`, no system had its features, and all probabilities are 0."""

    probabilities: Array  # (labels,), calibrated
    source: DecidedBy | None = None
    by_channel: Scores | None = None
    channel_weights: Array = field(default_factory=lambda: np.empty(0))  # (channels, labels)
    features: Arrays = field(default_factory=dict)


def compute_features(model: Model, request: ScoreRequest) -> Arrays:
    """The frame detector runs on a mix of the channels, so they share its features."""
    features = finalise_features(request.feature_parts)
    channel_count = len(request.channels) if features else 1
    for name, output in model.detector_features.items() if request.detector_outputs else ():
        pool = resolve_feature(name).aggregator
        values = pool.finish(pool.summarise_chunk(Frames(request.detector_outputs[output][None])))
        features[name] = values.repeat(channel_count, axis=0)
    return features


def score_request(model: Model, request: ScoreRequest, measure: RoomMeasure | None) -> EventScores:
    features = {} if request.prediction else compute_features(model, request)
    if not model.get_present_systems(features).any():
        return EventScores(np.zeros(len(model.labels)))
    scores = model.score(features, request.excluded_labels)
    probabilities, weights = fuse_channels(scores.probabilities, request, measure)
    probabilities = probabilities * (scores.in_distribution @ weights)
    source: DecidedBy = "fusion" if request.feature_parts else "detector"
    if scores.taught.any() and model.labels[probabilities.argmax()] in model.taught_labels:
        source = "lesson"
    return EventScores(
        model.decision.calibrate(probabilities, source), source, scores, weights, features
    )


def explain_channels(
    model: Model, request: ScoreRequest, scores: EventScores
) -> list[ChannelScores]:
    """Each channel's and each system's part in the most probable label."""
    channels = list(map(ChannelScores, request.snr_db.tolist(), request.levels_db.tolist()))
    selected = [channels[channel] for channel in request.channels]
    if proposed := request.prediction:
        name, best = str(proposed.decided_by), selected[0]
        best.systems[name] = {proposed.label: proposed.score}
        best.weight = best.system_weights[name] = 1.0
    elif by_channel := scores.by_channel:
        label_index = int(scores.probabilities.argmax())
        probabilities = model.compute_system_probabilities(by_channel.systems).round(3)
        for row, channel in enumerate(selected[: len(probabilities)]):
            channel.weight = round(float(scores.channel_weights[row, label_index]), 3)
            system_indices = np.flatnonzero(by_channel.present).tolist()
            rankings = np.argsort(-by_channel.systems[row])[:, :_TOP_K].tolist()
            # A taught label is not among the systems' classes.
            is_trained = label_index < probabilities.shape[2]
            explained_index = label_index if is_trained else rankings[system_indices[0]][0]
            weights = model.compute_system_weights(by_channel, row, explained_index).round(3)
            for index in system_indices:
                name, values = model.systems[index].name, probabilities[row, index].tolist()
                channel.systems[name] = {model.labels[top]: values[top] for top in rankings[index]}
                channel.system_weights[name] = float(weights[index])
    return channels
