"""The loop that drives the engines: monitoring, replay and `Stream` differ only in readers."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from datetime import datetime
from enum import Enum, auto
from functools import partial
from typing import Self

from threadpoolctl import ThreadpoolController

from streamfuse.audio.source import Source
from streamfuse.messaging.messages import Message, Status
from streamfuse.messaging.publisher import Publisher
from streamfuse.model.model import Model
from streamfuse.runtime.config import Config
from streamfuse.runtime.models import Models
from streamfuse.runtime.room_runner import Outbox, RoomRunner
from streamfuse.runtime.wakeup import WakeupSocket
from streamfuse.runtime.workers.pool import count_cores
from streamfuse.runtime.workers.scene_worker import SceneWorker
from streamfuse.runtime.workers.score_queue import ScoreQueue

STATUS_INTERVAL_S = 0.5
MAX_THROUGHPUT_BLOCK_S = 10.0
_POLL_INTERVAL_S = 0.02
_BATCH_DELAY_S = 0.25
_ROOMS_PER_WORKER = 16

# Waits for audio until the timeout in seconds, or until one of the descriptors is readable.
WaitForAudio = Callable[[float, Sequence[int]], None]


class PacingMode(Enum):
    MAX_THROUGHPUT = auto()  # latency does not matter
    LOW_LATENCY = auto()  # latency matters, but the source accepts backpressure
    LIVE = auto()  # the source accepts no backpressure


def choose_worker_count(room_count: int) -> int:
    """Few workers suffice: they are mostly idle, and each uses memory."""
    return min(count_cores(), 1 + room_count // _ROOMS_PER_WORKER)


class SourceReader:
    """Reads a room's audio from its source, as fast as the workers allow."""

    def __init__(self, room: RoomRunner) -> None:
        self.room = room

    def read_block(self) -> bool:
        """Pushes at most one block to the room. True if another may be ready immediately."""
        if self.room.is_full:
            return False
        block = self.room.source.read()
        if block is None:
            self.room.end()
            return False
        if block.samples.size:
            self.room.push(block)
        return block.samples.size > 0

    def get_status(self) -> Status:
        return self.room.get_status()


class Driver:
    """Reads the rooms' audio, classifies events in shared workers, and publishes the messages.

    Create it before any socket or thread, so that its workers can be forked with the model loaded.
    For that reason it opens the publisher itself.
    """

    def __init__(
        self,
        models: Models,
        config: Config,
        worker_count: int,
        pacing_mode: PacingMode,
        open_publisher: Callable[[], Publisher] = lambda: Publisher(None),
    ) -> None:
        self.readers: list[SourceReader] = []
        self._model, self._config, self._pacing_mode = models.events, config, pacing_mode
        self._has_more_input = False
        self._iteration_started_s = self._status_at_s = 0.0
        # The matrices are small, so further BLAS threads would only spin and double the CPU time.
        blas = ThreadpoolController().select(user_api="blas")
        is_threaded = any(library["num_threads"] != 1 for library in blas.info())
        self._limit_threads = partial(blas.limit, limits=1) if is_threaded else nullcontext
        with ExitStack() as stack:
            self.wakeup_socket = stack.enter_context(closing(WakeupSocket()))
            batch_delay_s = _BATCH_DELAY_S if pacing_mode is PacingMode.MAX_THROUGHPUT else 0.0
            self.score_queue = ScoreQueue(
                self._model,
                worker_count,
                self.wakeup_socket.notify,
                batch_delay_s,
                pacing_mode is PacingMode.LIVE,
            )
            stack.callback(self.score_queue.close)
            self._scene_worker = None
            if models.scenes:
                in_process = worker_count == 0 or pacing_mode is PacingMode.MAX_THROUGHPUT
                self._scene_worker = SceneWorker(
                    models.scenes, in_process, self.wakeup_socket.notify
                )
                stack.callback(self._scene_worker.close)
            self.score_queue.preload_model()
            self.publisher = stack.enter_context(open_publisher())
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with closing(self._cleanup):
            self.finish()

    def create_room(
        self,
        name: str,
        source: Source,
        started_at: datetime | None = None,
        config: Config | None = None,
    ) -> RoomRunner:
        """A room for a `SourceReader`. It emits updates if the publisher has an endpoint."""
        config = config or self._config
        room = RoomRunner(
            name,
            source,
            config.room(name),
            self._model,
            self.score_queue,
            self._scene_worker,
            live=self._pacing_mode is PacingMode.LIVE,
            started_at=started_at,
            # A mistake in the labels must not keep a live monitor from sending smoke alerts.
            is_lenient=self._pacing_mode is PacingMode.LIVE
            and any(rule.covers_life_safety() for rule in config.alerts),
        )
        room.emits_updates = self.publisher.endpoint is not None
        return room

    def add_reader(self, reader: SourceReader) -> None:
        """`reader` is removed once its room has ended and all its messages are published."""
        self.readers.append(reader)
        self._has_more_input = True

    def set_model(self, model: Model) -> None:
        """Classifies new sounds with this model."""
        self._model = model
        self.score_queue.set_model(model)
        for reader in self.readers:
            reader.room.set_model(model)

    def run(self, wait_for_audio: WaitForAudio | None = None) -> Iterator[list[Message]]:
        """Yields each iteration's published messages, even if none, until no reader remains."""
        while self.readers:
            yield self.run_iteration()
            if self._has_more_input or not self.readers:
                continue
            if wait_for_audio:
                wait_for_audio(self._status_at_s - time.monotonic(), [self.wakeup_socket.fileno()])
            self.wakeup_socket.wait(
                0
                if wait_for_audio
                else self._iteration_started_s + _POLL_INTERVAL_S - time.monotonic()
            )

    def run_iteration(self) -> list[Message]:
        """Reads one block per reader, then publishes and returns the messages that are ready."""
        self._iteration_started_s = time.monotonic()
        with self._limit_threads():
            ready_flags = [r.read_block() for r in self.readers if not r.room.has_ended]
            self.score_queue.dispatch_pending(
                flush=any(reader.room.has_ended or reader.room.is_full for reader in self.readers)
            )
        self._has_more_input = any(ready_flags)
        outbox = Outbox()
        for reader in self.readers:
            reader.room.drain(outbox)
        if self.publisher.endpoint:
            outbox.messages += self._collect_statuses()
        if outbox.messages:
            self.publisher.publish(*outbox.messages, audio=outbox.audio)
        self.readers = [reader for reader in self.readers if not reader.room.is_finished]
        return outbox.messages

    def end_rooms(self) -> None:
        """Ends every room's active events. The next iterations publish them."""
        for reader in self.readers:
            reader.room.end()

    def finish(self) -> list[Message]:
        """Ends every room, then publishes and returns the remaining messages."""
        self.end_rooms()
        return [message for messages in self.run() for message in messages]

    def _collect_statuses(self) -> list[Status]:
        """Of all rooms at each heartbeat, and a last one of each room that has finished."""
        if is_heartbeat := self._iteration_started_s >= self._status_at_s:
            self._status_at_s = self._iteration_started_s + STATUS_INTERVAL_S
        return [
            reader.get_status()
            for reader in self.readers
            if is_heartbeat or reader.room.is_finished
        ]
