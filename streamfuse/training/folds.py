"""Splits clips so that no source is on both sides."""

import warnings
from collections.abc import Sequence

import numpy as np

from streamfuse.conventions import Array
from streamfuse.datasets.labelled_clip import TRAINING_FOLD, LabelledClip


def _has_every_class_in_two_folds(folds: Array, targets: Array) -> bool:
    return all(len(set(folds[targets == target])) > 1 for target in np.unique(targets))


def _split_stratified(groups: Array, targets: Array, fold_count: int) -> Array:
    """Each clip's fold. There are fewer folds if `groups` or the largest class is too small."""
    from sklearn.model_selection import StratifiedGroupKFold

    folds = np.zeros(len(targets), int)
    fold_count = min(fold_count, len(np.unique(groups)), np.bincount(targets).max())
    if fold_count > 1:
        # It warns of a class with fewer clips than folds, which is acceptable here.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            splits = StratifiedGroupKFold(fold_count).split(folds, targets, groups)
            for fold, (_, held_out_rows) in enumerate(splits):
                folds[held_out_rows] = fold
    return folds


def assign_inner_folds(clips: Sequence[LabelledClip], targets: Array, fold_count: int = 3) -> Array:
    """Folds for out-of-fold scores. Holding one out leaves an example of every class."""
    names, provided = np.unique([clip.fold or "" for clip in clips], return_inverse=True)
    if len(names) > fold_count + 1:
        provided %= fold_count
    if _has_every_class_in_two_folds(provided, targets):
        return provided
    files = np.unique([str(clip.path) for clip in clips], return_inverse=True)[1]
    by_file = _split_stratified(files, targets, fold_count)
    if _has_every_class_in_two_folds(by_file, targets):
        return by_file
    return _split_stratified(np.arange(len(clips)), targets, fold_count)


def assign_outer_folds(
    clips: Sequence[LabelledClip], targets: Array, fold_count: int = 4
) -> list[str]:
    """The folds of a cross-validation: those of the data set, if it has any."""
    if len({clip.fold for clip in clips}) > 1:
        return [clip.fold or TRAINING_FOLD for clip in clips]
    return [str(fold + 1) for fold in assign_inner_folds(clips, targets, fold_count)]
