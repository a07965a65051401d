"""The Choquet integral across microphones."""

import numpy as np

from streamfuse.conventions import Array
from streamfuse.detection.results import ScoreRequest
from streamfuse.fusion.measures import TwoAdditive
from streamfuse.fusion.sugeno import compute_sugeno_weights
from streamfuse.model.room_measure import RoomMeasure

_HALVING_DB = 8.0  # a microphone that hears a sound this much worse has half the density
_TOTAL_DENSITY = 1.1  # over 1: microphones are redundant, and one that is sure counts for more


def fuse_channels(
    probabilities: Array, request: ScoreRequest, measure: RoomMeasure | None
) -> tuple[Array, Array]:
    """The room's probabilities, and each selected channel's weight in each of them."""
    if len(probabilities) == 1:
        return probabilities[0], np.ones_like(probabilities)
    logarithms = np.log(probabilities + 1e-9)
    weights = compute_channel_weights(
        logarithms, request.channels, request.snr_db, request.channel_reliability, measure
    )
    fused = np.exp((weights * logarithms).sum(axis=0))
    return fused / fused.sum(), weights


def compute_density_weights(densities: Array, scores: Array) -> Array:
    return compute_sugeno_weights(densities * (_TOTAL_DENSITY / densities.sum()), scores)


def compute_channel_weights(
    scores: Array, channels: Array, snr_db: Array, reliability: Array, measure: RoomMeasure | None
) -> Array:
    """Each selected channel's weight for each class, shaped like `scores`."""
    if measure is None:
        selected_db = snr_db[channels]
        densities = reliability * 2 ** ((selected_db - selected_db.max()) / _HALVING_DB)
        return compute_density_weights(densities, scores)
    all_scores = np.zeros((scores.shape[1], len(snr_db)))
    all_scores[:, channels] = scores.T
    present = np.isin(np.arange(len(snr_db)), channels)
    return TwoAdditive(measure.moebius[None]).compute_weights(all_scores, present).T[channels]
