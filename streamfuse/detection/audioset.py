"""Probabilities of the AudioSet classes that a room asks for, from YAMNet at each step."""

from collections.abc import Sequence

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, seconds_to_frames
from streamfuse.detection.activations import LabelProbability, ProbabilitySource
from streamfuse.detection.segmentation.segmenter import Segmenter
from streamfuse.model.features.audioset import read_class_labels
from streamfuse.model.features.yamnet import load_yamnet
from streamfuse.model.fitted import logits_to_probabilities
from streamfuse.model.model import Model

AUDIOSET = ProbabilitySource("audioset", ANALYSIS_BLOCK_FRAMES, 0, seconds_to_frames(1.5))
_WINDOW_FRAMES = ANALYSIS_BLOCK_FRAMES * 3 // 2
_ONSET_THRESHOLD, _OFFSET_THRESHOLD = 0.5, 0.25
_MAX_GAIN = 10.0  # more would make a quiet room sound like a fan or rain


def detect_classes(
    model: Model, labels: Sequence[str], segmenter: Segmenter
) -> list[LabelProbability]:
    """Each class's higher probability in two recent windows of the channel with the best SNR."""
    if not (labels and model.yamnet_path):
        return []
    span = max(0, segmenter.bands.end - _WINDOW_FRAMES), segmenter.bands.end
    samples = segmenter.read_audio(*span)[segmenter.compute_snr(*span).argmax()]
    network, names = load_yamnet(model.yamnet_path), read_class_labels(model.yamnet_path)
    windows = samples[: network.window], samples[-network.window :]
    logits = np.max([network(window, _MAX_GAIN) for window in windows], axis=0)
    probabilities = logits_to_probabilities(logits[[names.index(label) for label in labels]])
    return [
        LabelProbability(label, probability, _ONSET_THRESHOLD)
        for label, probability in zip(labels, probabilities.tolist(), strict=True)
        if probability >= _OFFSET_THRESHOLD
    ]
