"""Plays recordings as streams: each message is yielded as soon as it is ready."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Self

from streamfuse.audio.formats.start_time import StartTime
from streamfuse.audio.source import Block, IncompleteAudioError, Source
from streamfuse.conventions import Progress, ignore_progress
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import Message, Status
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.storage.recordings import Recording
from streamfuse.runtime.config import Config
from streamfuse.runtime.driver import (
    MAX_THROUGHPUT_BLOCK_S,
    Driver,
    PacingMode,
    SourceReader,
    choose_worker_count,
)
from streamfuse.runtime.models import Models
from streamfuse.runtime.pacing import PacedSource, ReadAheadSource
from streamfuse.runtime.playback.history_entries import begin_recording, finish_recording
from streamfuse.runtime.playback.inputs import ReplayInput, ReplayResult
from streamfuse.runtime.room_runner import RoomRunner
from streamfuse.runtime.wakeup import StopRequest

MAX_PACED_ROOMS = 200  # at once, which is within the usual limit on open files
SPEED_RANGE = (0.01, 10_000.0)
_PACED_BLOCK_S = 1.0

OnBlock = Callable[[ReplayResult, Block], None]
# A message of a recording, or None once the recording's result is complete.
ReplayStep = tuple[ReplayResult, Message | None]


class _RecordingReader(SourceReader):
    """A truncated recording ends only its own room."""

    def __init__(self, room: RoomRunner, result: ReplayResult, on_block: OnBlock | None) -> None:
        super().__init__(room)
        self.result = result
        self.stored: Recording | None = None
        if on_block:
            room.on_block = partial(on_block, result)

    def read_block(self) -> bool:
        try:
            has_read = super().read_block()
        except IncompleteAudioError as error:
            self.result.error = str(error)
            self.room.end()
            return False
        source = self.room.source
        return has_read and (source.at_block_end if isinstance(source, PacedSource) else True)

    def get_status(self) -> Status:
        source = self.room.source
        lag_s = source.lag_s if isinstance(source, PacedSource) and not self.room.has_ended else 0.0
        return self.room.get_status(lag_s)

    def finalise_result(self) -> ReplayResult:
        room, result = self.room, self.result
        room.source.close()
        result.duration_s = room.position_s
        result.is_complete &= not room.error
        if room.error and not result.error:
            result.error = f"{result.recording}: part of it could not be classified: {room.error}"
        return result


class Playback:
    """With a `speed` the recordings play concurrently; without, sequentially at full speed."""

    def __init__(
        self,
        recordings: Sequence[ReplayInput],
        models: Models,
        config: Config,
        *,
        speed: float | None = None,
        open_publisher: Callable[[], Publisher] = lambda: Publisher(None),
        replaces_earlier: bool = False,
        started_at: datetime | None = None,
        block_s: float | None = None,
        on_block: OnBlock | None = None,
    ) -> None:
        """If `replaces_earlier`, a complete replay replaces the earlier one in the history."""
        if speed is not None and not SPEED_RANGE[0] <= speed <= SPEED_RANGE[1]:
            raise StreamfuseError("the speed must be from {:g} to {:g}".format(*SPEED_RANGE))
        self._waiting = deque(recordings)
        self._recording_count = len(recordings)
        self._playing: dict[str, _RecordingReader] = {}  # by room
        self._speed, self._on_block, self._replaces_earlier = speed, on_block, replaces_earlier
        self._block_s = block_s or (MAX_THROUGHPUT_BLOCK_S if speed is None else _PACED_BLOCK_S)
        self._started_at = started_at or datetime.now(UTC)
        self._keeps_audio, self._has_alerts = config.clips.enabled, bool(config.alerts)
        self._max_concurrent = MAX_PACED_ROOMS if speed else 1
        needs_low_latency = speed is not None or any(recording.is_pipe for recording in recordings)
        worker_count = config.workers
        if worker_count is None:
            worker_count = choose_worker_count(min(len(recordings), self._max_concurrent))
        pacing_mode = PacingMode.LOW_LATENCY if needs_low_latency else PacingMode.MAX_THROUGHPUT
        self._driver = Driver(models, config, worker_count, pacing_mode, open_publisher)
        self.endpoint = self._driver.publisher.endpoint

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with closing(self._driver):
            for reader in self._playing.values():
                reader.room.source.close()

    def run(
        self, stop: StopRequest | None = None, progress: Progress = ignore_progress
    ) -> Generator[ReplayStep, None, None]:
        stop = stop or StopRequest()
        self._driver.publisher.wait_for_subscribers()
        yield from self._start_waiting()
        for messages in self._driver.run():
            yield from ((self._playing[message.room].result, message) for message in messages)
            for name, reader in list(self._playing.items()):
                if reader.room.is_finished:
                    result = self._playing.pop(name).finalise_result()
                    if reader.stored:
                        finish_recording(self._driver.publisher, result, reader.stored)
                    yield result, None
            if stop.requested:
                self._interrupt_recordings()
            yield from self._start_waiting()
            unplayed = sum(1 - reader.room.fraction_done for reader in self._playing.values())
            progress(
                "Replaying",
                self._recording_count - len(self._waiting) - unplayed,
                self._recording_count,
            )

    def _interrupt_recordings(self) -> None:
        self._waiting.clear()
        for reader in self._playing.values():
            reader.result.is_complete &= reader.room.has_ended
        self._driver.end_rooms()

    def _start_waiting(self) -> Iterator[ReplayStep]:
        # Recordings of one room play sequentially, so that its messages stay in order.
        while (
            self._waiting
            and len(self._playing) < self._max_concurrent
            and self._waiting[0].room not in self._playing
        ):
            result = ReplayResult(self._waiting.popleft())
            try:
                self._start_recording(result)
            except StreamfuseError as error:
                result.error = str(error)
                yield result, None

    def _start_recording(self, result: ReplayResult) -> None:
        recording = result.recording
        source: Source = recording.open(self._block_s)
        if recording.is_pipe or self._speed is None:
            source = ReadAheadSource(source, self._driver.wakeup_socket.notify)
        if self._speed is not None:
            source = PacedSource(source, self._speed)
        with ExitStack() as on_failure:
            on_failure.callback(source.close)
            start = recording.find_start_time() or self._infer_start(source)
            room = self._driver.create_room(recording.room, source, start.moment)
            result.start, stored = start, None
            if self._replaces_earlier:
                stored = begin_recording(self._driver.publisher, result, source.duration_s)
            on_failure.pop_all()
        if self._keeps_audio:
            room.enable_audio_buffer()
        room.emits_updates |= self._has_alerts  # they fire during an active event
        self._playing[room.name] = reader = _RecordingReader(room, result, self._on_block)
        reader.stored = stored
        self._driver.add_reader(reader)

    def _infer_start(self, source: Source) -> StartTime:
        """A file has ended by now, so that none of its events lies in the future."""
        if self._speed is not None or source.duration_s is None:
            return StartTime(datetime.now(UTC), "the moment of its replay")
        moment = self._started_at - timedelta(seconds=source.duration_s)
        return StartTime(moment, "the length, as if recording had just ended")
