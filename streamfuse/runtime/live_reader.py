"""Reads one live room, and handles its pause, its recording, its lag and the wall clock."""

import logging
import time
from datetime import UTC, datetime, timedelta

from streamfuse.audio.capture.recorder import Recorder
from streamfuse.messaging.messages import Status
from streamfuse.runtime.driver import SourceReader
from streamfuse.runtime.health_log import HealthLog
from streamfuse.runtime.pausing import (
    Pause,
    PauseState,
)
from streamfuse.runtime.room_runner import RoomRunner
from streamfuse.runtime.workers.score_queue import ScoreQueue

log = logging.getLogger(__name__)

SHED_LAG_S = 2.0  # a frozen device causes nearly this lag without any overload
SKIP_LAG_S = 5.0
_SKIP_AFTER_S = 5.0  # recovery from a transient stall takes much less
_CLOCK_STEP_S = 0.25


class LiveSourceReader(SourceReader):
    """`problems` are the monitor's, and appear in each `status`."""

    def __init__(
        self,
        room: RoomRunner,
        recorder: Recorder | None,
        pause: Pause,
        score_queue: ScoreQueue,
        problems: dict[str, str],
    ) -> None:
        super().__init__(room)
        self.is_removed = False  # from the config
        self._recorder, self._score_queue, self._problems = recorder, score_queue, problems
        self._pause = pause
        self._health_log = HealthLog(room.name)
        self._clock_offset_s = time.time() - time.monotonic()
        self._start_s = room.message_factory.started_at.timestamp() - self._clock_offset_s
        self._behind_since_s: float | None = None

    @property
    def lag_s(self) -> float:
        return max(0.0, time.monotonic() - self._start_s - self.room.position_s)

    def read_block(self) -> bool:
        """Always returns False: `Capture.wait` reports when more audio is ready."""
        block = self.room.source.read()
        if block is None or not block.samples.size:
            return False
        self._update_pause()
        if self._recorder:
            (self._recorder.skip if self.room.paused else self._recorder.write)(block)
        now_s, lag_s = time.monotonic(), self.lag_s
        self.room.is_shedding_load = self._score_queue.is_overloaded or lag_s > SHED_LAG_S
        if lag_s <= SKIP_LAG_S or self._behind_since_s is None:
            self._behind_since_s = now_s if lag_s > SKIP_LAG_S else None
        if self.room.paused:
            self.room.skip(block)
        elif self._behind_since_s is not None and now_s - self._behind_since_s > _SKIP_AFTER_S:
            self.room.drop_counts["samples"] += block.samples.shape[1]
            self.room.skip(block)
        else:
            self.room.push(block)
        return False

    def get_status(self) -> Status:
        problems = list(self._problems.values())
        if self._recorder and self._recorder.problem:
            problems.append(f"nothing is being recorded: {self._recorder.problem}")
        if self._pause.problem:
            problems.append(self._pause.problem)
        pause_state = self._update_pause()
        status = self.room.get_status(self.lag_s, problems)
        status.paused_by, status.paused_until = pause_state or (None, None)
        status.alarms_while_paused = self.room.alarms_while_paused
        status.removed = self.is_removed and self.room.is_finished
        self._health_log.log_changes(status.microphones)
        if status.activity != "sounding":  # a sound's start and event have the same time
            self._track_wall_clock()
        return status

    def _update_pause(self) -> PauseState | None:
        state = self._pause.get_state(datetime.now(UTC))
        if (state is not None) != self.room.paused:
            self.room.paused = state is not None
            change = f"paused by {state.cause}" if state else "listening again"
            log.info("%s: %s", self.room.name, change)
        return state

    def _track_wall_clock(self) -> None:
        """The stream counts samples. If the wall clock jumps, only its time stamps move."""
        before_s, wall_s, after_s = time.monotonic(), time.time(), time.monotonic()
        step_s = wall_s - before_s - self._clock_offset_s
        if abs(step_s) > _CLOCK_STEP_S + after_s - before_s:
            log.warning(
                "%s: the clock was set by %+.1f s; time stamps follow", self.room.name, step_s
            )
            self._clock_offset_s += step_s
            self.room.message_factory.started_at += timedelta(seconds=step_s)
            if self._recorder:
                self._recorder.shift_clock(step_s)
