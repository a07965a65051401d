"""Runs the detector's ONNX graph on a stream. The result does not depend on the block size."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.detector.heads import Heads
from streamfuse.model.fitted import HeadWeights

# A label is trained to be true from this long after its sound begins, until `HOLD_FRAMES` after it
# ends, so that a short sound is classified as a whole.
DELAY_FRAMES, HOLD_FRAMES = 10, 36
_PAST_TYPES = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8}


class DetectorOutputs(NamedTuple):
    logits: Array  # (output frames, graph outputs)
    embeddings: Array  # (output frames, width)


@lru_cache(maxsize=2)
def _load_session(graph: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # it would keep one for each length of input
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower base
        raise ValueError(f"the detector cannot be loaded: {error}") from None


class DetectorStream:
    def __init__(self, graph: bytes) -> None:
        self._session = _load_session(graph)
        pasts = self._session.get_inputs()[1:]
        self._pasts = {past.name: np.zeros(past.shape, _PAST_TYPES[past.type]) for past in pasts}

    def push(self, power: Array) -> DetectorOutputs:
        """Takes the spectra of one output frame or more."""
        try:
            logits, embeddings, *pasts = self._session.run(None, {"power": power, **self._pasts})
        except Exception as error:
            raise ValueError(f"the detector cannot be run: {error}") from None
        self._pasts = dict(zip(self._pasts, pasts, strict=True))
        return DetectorOutputs(logits, embeddings)


class Detector(NamedTuple):
    """A model's frame detector, with its lessons."""

    graph: bytes
    labels: list[str]  # the trained labels, then those that `heads` add
    onset_thresholds: list[float]  # for each label, on its smoothed probability
    speech_output: int | None  # the column of the graph's logits that the privacy filter reads
    speech_gain: float  # multiplies that output's probability, so faint speech counts
    heads: Heads | None = None
    output_head: HeadWeights | None = None  # if set, it gives the trained labels' logits
    background_outputs: tuple[int, ...] = ()  # the graph outputs that follow `output_head`'s

    def compute_logits(self, outputs: DetectorOutputs) -> Array:
        """(frames, labels) from the graph's `outputs`, with the lessons applied."""
        if self.output_head:
            backgrounds = outputs.logits[:, list(self.background_outputs)]
            logits = self.output_head.compute_logits(outputs.embeddings)
            logits = np.hstack([logits, backgrounds], dtype=np.float32)
        else:
            added_count = len(self.heads.added_labels) if self.heads else 0
            logits = outputs.logits[:, : len(self.labels) - added_count]
        return self.heads.apply_lessons(logits, outputs.embeddings) if self.heads else logits


def pool_logits(logits: Array) -> Array:
    """Each label's mean over the top half of (..., frames, labels), since a sound may be short."""
    return np.sort(logits, axis=-2)[..., logits.shape[-2] // 2 :, :].mean(axis=-2)
