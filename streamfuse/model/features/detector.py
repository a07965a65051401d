"""The frame detector's outputs for a sound, with its background before and after it."""

from functools import partial

import numpy as np

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.errors import StreamfuseError
from streamfuse.model.detector.network import DELAY_FRAMES, DetectorStream, pool_logits
from streamfuse.model.detector.spectrum import SAMPLES_PER_OUTPUT, PowerSpectrumStream
from streamfuse.model.features.aggregators import Summary
from streamfuse.model.features.base import FrameFeature, Frames, Stage, StageSetup

LOGITS = "detector.logits:upper_mean"
_LEAD_SAMPLES, _TAIL_SAMPLES = 12 * SAMPLES_PER_OUTPUT, 7 * SAMPLES_PER_OUTPUT
_SAMPLED_FRAMES = 16
_ROOM_TONE_GAIN = 10 ** (-35 / 20)


def _sample_frames(frames: Array) -> Array:
    """`_SAMPLED_FRAMES` evenly spaced frames of (microphones, frames, width)."""
    positions = (np.arange(_SAMPLED_FRAMES) + 0.5) / _SAMPLED_FRAMES
    return frames[:, (positions * frames.shape[1]).astype(int)]


def _add_background(sound: Array, background: Array | None) -> Array:
    if background is not None:
        return np.r_[
            np.resize(background, _LEAD_SAMPLES), sound, np.resize(background, _TAIL_SAMPLES)
        ]
    white_noise = np.random.default_rng(0).standard_normal(
        _LEAD_SAMPLES + len(sound) + _TAIL_SAMPLES
    )
    tone = np.convolve(white_noise, 0.9 ** np.arange(40), "same")
    return np.pad(sound, (_LEAD_SAMPLES, _TAIL_SAMPLES)) + tone * (
        _ROOM_TONE_GAIN * sound.std() / tone.std()
    )


def _open_stage(output: str, setup: StageSetup) -> Stage:
    if setup.rate_hz != RATE_HZ:
        raise StreamfuseError(f"detector features need rate_hz = {RATE_HZ}")
    graph = setup.fitted_parameters["graph"].tobytes()

    def process_chunk(audio: Frames) -> Frames:
        rows = []
        for row, sound in enumerate(audio.values):
            mixture = _add_background(
                sound, None if setup.background is None else setup.background[row]
            )
            outputs = DetectorStream(graph).push(PowerSpectrumStream().push(mixture))
            rows.append(
                getattr(outputs, output)[
                    (_LEAD_SAMPLES + DELAY_FRAMES * FRAME_SAMPLES) // SAMPLES_PER_OUTPUT :
                ]
            )
        return Frames(np.array(rows))

    return process_chunk


_AGGREGATORS = {"upper_mean": Summary(pool_logits), "sample": Summary(_sample_frames)}
FRAME_FEATURES = {
    output: FrameFeature(None, partial(_open_stage, output), aggregators=_AGGREGATORS)
    for output in ("logits", "embeddings")
}
