"""A room's scene, from a sliding window on each microphone.

A window is the statistics of two steps, classified and fused across microphones. The scene changes
only when another label tops four consecutive windows. A sound no longer than a step overlaps at
most three, and a new scene fills four within 15 s. So while a scene lasts, one window in four is
classified.
"""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.detection.microphones import compute_density_weights
from streamfuse.detection.results import SceneReport
from streamfuse.model.features.extractor import PartialStates, finalise_features, merge_states
from streamfuse.model.model import Model
from streamfuse.names import UNKNOWN

STEP_S = 2.5
WINDOW_STEPS = 2
WINDOW_S = WINDOW_STEPS * STEP_S
WINDOWS_TO_CHANGE = 4
REPEAT_S = 10.0

_STEP_SAMPLES = round(STEP_S * RATE_HZ)
_MIN_PROBABILITY = 0.3  # a window with no likelier scene is unknown
_MIN_CHANGE_RATIO = 1.5  # a new scene must be this many times as likely as the old
# An engine's hum or a fire's crackle lowers every channel's reliability, but must be classified.
_MIN_RELIABILITY = 0.01

_Step = tuple[PartialStates, Array]  # its statistics, and which channels had a signal


@dataclass
class _Window:
    """Adjacent steps, classified lazily."""

    model: Model
    steps: list[_Step]
    reliability: Array
    is_classified: bool = False

    @property
    def top_label(self) -> str:
        return max(self.scores, key=self.scores.__getitem__)

    @cached_property
    def scores(self) -> dict[str, float]:
        self.is_classified = True
        unknown = dict.fromkeys(self.model.labels, 0.0) | {UNKNOWN: 1.0}
        channels = np.flatnonzero(np.all([has_signal for _, has_signal in self.steps], axis=0))
        if not len(channels):
            return unknown
        features = finalise_features(merge_states(*(parts for parts, _ in self.steps)))
        scores = self.model.score({name: rows[channels] for name, rows in features.items()})
        probabilities = np.zeros((len(channels), len(unknown)))
        probabilities[:, : len(self.model.labels)] = scores.probabilities
        probabilities[scores.in_distribution < 0.5] = list(unknown.values())
        densities = np.maximum(self.reliability[channels], _MIN_RELIABILITY)
        fused = (compute_density_weights(densities, probabilities) * probabilities).sum(axis=0)
        fused /= fused.sum()
        is_known = fused.max() >= _MIN_PROBABILITY
        return dict(zip(unknown, fused.tolist(), strict=True)) if is_known else unknown


class SceneTracker:
    """Reports one room's scene at each change and every `REPEAT_S`, for any block size.

    Where no microphone is present it does no work and reports nothing. Where they all give a
    constant, such as digital silence, the scene is `unknown`.
    """

    def __init__(self, model: Model, microphone_count: int) -> None:
        self._model = model
        self._buffer = np.zeros((microphone_count, _STEP_SAMPLES), np.float32)
        self._present = np.ones(microphone_count, bool)
        self._reliability = np.ones(microphone_count)
        self._position = self._step_count = 0
        self._steps: deque[_Step] = deque(maxlen=WINDOW_STEPS)
        self._windows: deque[_Window] = deque(maxlen=WINDOWS_TO_CHANGE)
        self._last_report: SceneReport | None = None

    def push(
        self, samples: Array, present: Array, reliability: Array | None = None
    ) -> list[SceneReport]:
        """Takes (microphones, samples). `reliability` is per channel, from 0 to 1."""
        if reliability is not None:
            self._reliability = np.array(reliability, float)
        scenes = []
        while samples.shape[1]:
            buffered_count = self._position % _STEP_SAMPLES
            chunk, samples = np.split(samples, [_STEP_SAMPLES - buffered_count], axis=1)
            self._buffer[:, buffered_count : buffered_count + chunk.shape[1]] = chunk
            self._present &= present
            self._position += chunk.shape[1]
            if self._position % _STEP_SAMPLES == 0:
                self._add_step(self._buffer)
                if self._step_count >= WINDOW_STEPS:
                    self._windows.append(_Window(self._model, [*self._steps], self._reliability))
                    if len(self._windows) == WINDOWS_TO_CHANGE:
                        scenes += self._build_reports()
        return scenes

    def finish(self) -> list[SceneReport]:
        """The scene of a stream that was too short for one so far."""
        if not self._windows:
            if buffered_count := self._position % _STEP_SAMPLES:
                self._add_step(self._buffer[:, :buffered_count], last=True)
            if self._steps:
                self._windows.append(_Window(self._model, [*self._steps], self._reliability))
        return self._build_reports() if self._windows and not self._last_report else []

    def _add_step(self, samples: Array, last: bool = False) -> None:
        if not self._present.any():
            self._step_count = 0
        else:
            # Adaptive features were trained from their initial state, and would retain a scene.
            if self._step_count % WINDOW_STEPS == 0:
                self._extractor = self._model.build_extractor(self._model.feature_names)
            has_signal = self._present & (np.ptp(samples, axis=1) > 0)
            self._steps.append((self._extractor.push(samples, last=last), has_signal))
            self._step_count += 1
        self._present[:] = True

    def _build_reports(self) -> list[SceneReport]:
        at_s, last, windows = self._position / RATE_HZ, self._last_report, self._windows
        classified_first = sorted(windows, key=lambda window: window.is_classified)[::-1]
        is_unchanged = last and any(window.top_label == last.label for window in classified_first)
        rows = [window.scores for window in windows if window.is_classified or not last]
        scores = {label: sum(row[label] for row in rows) / len(rows) for label in rows[0]}
        label = max(scores, key=scores.__getitem__)
        since_s, changed = at_s - WINDOWS_TO_CHANGE * STEP_S if last else 0.0, True
        if last and (
            is_unchanged
            # The earliest window may contain both scenes, and be classified as a third.
            or label not in (windows[-2].top_label, windows[-1].top_label)
            or scores[label] <= _MIN_CHANGE_RATIO * scores[last.label]
        ):
            if at_s < last.at_s + REPEAT_S:
                return []
            label, since_s, changed = last.label, last.since_s, False
        self._last_report = SceneReport(label, scores[label], scores, since_s, at_s, changed)
        return [self._last_report]
