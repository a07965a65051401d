"""Runs the alarm pattern detector alone on samples."""

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, FRAME_S, FRAME_SAMPLES
from streamfuse.conventions import Array
from streamfuse.detection.alarm_patterns.detector import AlarmMatch, AlarmPatternDetector
from streamfuse.model.detector.spectrum import compute_power_spectrum


def detect_alarms(samples: Array) -> list[tuple[float, AlarmMatch]]:
    """(end of the step in seconds, match) for mono or (channels, samples) audio."""
    channels = np.pad(np.atleast_2d(samples).astype(np.float32), ((0, 0), (FRAME_SAMPLES, 0)))
    power = np.array([compute_power_spectrum(channel) for channel in channels])
    detector = AlarmPatternDetector(len(channels))
    return [
        (end_frame * FRAME_S, match)
        for end_frame in range(ANALYSIS_BLOCK_FRAMES, power.shape[1] + 1, ANALYSIS_BLOCK_FRAMES)
        for match in detector.push_step(power[:, end_frame - ANALYSIS_BLOCK_FRAMES : end_frame])
    ]
