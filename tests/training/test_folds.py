from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.training.folds import assign_inner_folds


def build_clips(targets, files):
    pairs = zip(targets, files, strict=True)
    return [LabelledClip(Path(f"{file}.wav"), str(target)) for target, file in pairs]


@given(st.lists(st.integers(2, 9), min_size=2, max_size=6), st.integers(1, 30))
def test_holding_out_any_fold_leaves_every_class(class_sizes, file_count):
    targets = np.repeat(np.arange(len(class_sizes)), class_sizes)
    folds = assign_inner_folds(build_clips(targets, np.arange(len(targets)) % file_count), targets)
    assert all(set(targets[folds != fold]) == set(targets) for fold in set(folds))


def test_the_clips_of_one_recording_share_a_fold():
    targets, files = np.arange(36) % 2, np.arange(36) // 6
    folds = assign_inner_folds(build_clips(targets, files), targets)
    assert len(set(folds)) == 3 and len(set(zip(files, folds, strict=True))) == 6
