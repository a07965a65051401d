"""Measures the sounds that a lesson reassigns from other labels, and a margin to limit them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.lesson_data import OTHER_SOUNDS, SMOKE_ALARMS

_MAX_REASSIGNED = 0.1  # the fraction of another label's or lesson's sounds
_MAX_REASSIGNED_ALARMS = 0.02


class SoundGroup(NamedTuple):
    """A label's sounds from training, or those from its lessons."""

    target: int
    taught: bool


class Effect(NamedTuple):
    margin: float  # the log-odds by which the classifier must be narrowed
    # Fractions of the others' sounds, without the margin.
    reassigned_before: dict[SoundGroup, float]
    reassigned: dict[SoundGroup, float]
    recall: float  # on the positives, with the margin


def get_max_reassigned(group: SoundGroup) -> float:
    """The fraction that a lesson may reassign. There is no limit on sounds that have no label."""
    return {OTHER_SOUNDS: 1.0, SMOKE_ALARMS: _MAX_REASSIGNED_ALARMS}.get(
        group.target, _MAX_REASSIGNED
    )


def find_groups_over_limit(fractions: dict[SoundGroup, float]) -> Sequence[SoundGroup]:
    """The groups whose fraction exceeds `get_max_reassigned`, highest first."""
    over_limit = [
        group for group, fraction in fractions.items() if fraction > get_max_reassigned(group)
    ]
    return sorted(over_limit, key=lambda group: -fractions[group])


def measure_effect(
    logits: Array, targets: Array, is_taught: Array, positive_logits: Array
) -> Effect:
    """`logits`, `targets` and `is_taught` have a row for each sound of another label."""
    by_group = {
        SoundGroup(int(target), bool(taught)): logits[(targets == target) & (is_taught == taught)]
        for target, taught in np.unique(np.c_[targets, is_taught], axis=0)
    }
    limits = [
        float(np.quantile(values, 1 - get_max_reassigned(group), method="higher"))
        for group, values in by_group.items()
        if get_max_reassigned(group) < 1
    ]
    margin = max([0.0, *limits])
    before, after = (
        {group: float(np.mean(values > threshold)) for group, values in by_group.items()}
        for threshold in (0, margin)
    )
    return Effect(margin, before, after, float(np.mean(positive_logits > margin)))
