"""Tracks the rooms' scenes outside the event path."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from multiprocessing import parent_process
from typing import NamedTuple

import numpy as np

from streamfuse.audio.source import Block
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.detection.results import SceneReport
from streamfuse.detection.scene_tracker import STEP_S, SceneTracker
from streamfuse.model.model import Model
from streamfuse.runtime.workers.pool import WorkerPool

STEP_SAMPLES = round(STEP_S * RATE_HZ)
_TIMEOUT_S = 15.0
_NICENESS = 10


class SceneStep(NamedTuple):
    """The next chunk of one room."""

    room: str
    first_sample: int
    blocks: list[Block]
    channel_reliability: Array
    is_last: bool


class _Trackers:
    """Runs in the scene worker. A replacement starts empty, and resumes at the next step."""

    def __init__(self, model: Model, low_priority: bool) -> None:
        self._model = model
        self._must_lower_priority = low_priority and hasattr(os, "nice")
        self._rooms: dict[str, tuple[SceneTracker, int, int]] = {}  # with its first and next sample

    def __call__(self, step: SceneStep) -> list[SceneReport]:
        if self._must_lower_priority and parent_process():
            os.nice(_NICENESS)
            self._must_lower_priority = False
        if step.room not in self._rooms:
            tracker = SceneTracker(self._model, len(step.channel_reliability))
            self._rooms[step.room] = tracker, step.first_sample, step.first_sample
        tracker, origin, position = self._rooms.pop(step.room)
        dropped_samples = np.broadcast_to(
            np.float32(0), (len(step.channel_reliability), step.first_sample - position)
        )
        scenes = tracker.push(dropped_samples, np.zeros(len(step.channel_reliability), bool))
        position = step.first_sample
        for block in step.blocks:
            scenes += tracker.push(block.samples, block.present, step.channel_reliability)
            position += block.samples.shape[1]
        if step.is_last:
            scenes += tracker.finish()
        else:
            self._rooms[step.room] = tracker, origin, position
        origin_s = origin / RATE_HZ
        return [
            replace(scene, since_s=origin_s + scene.since_s, at_s=origin_s + scene.at_s)
            for scene in scenes
        ]


class SceneWorker:
    """One process of low priority for all rooms, or none if `in_process`."""

    def __init__(self, model: Model, in_process: bool, on_result: Callable[..., None]) -> None:
        self._trackers = _Trackers(model, low_priority=not in_process)
        self._pool = WorkerPool(0 if in_process else 1, self._trackers, _TIMEOUT_S)
        self._on_result = on_result

    def submit(self, step: SceneStep) -> Future[list[SceneReport]]:
        future = self._pool.submit(self._trackers, step)
        future.add_done_callback(self._on_result)
        return future

    def close(self) -> None:
        self._pool.close()
