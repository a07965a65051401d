"""The queue of score requests in front of the workers. All rooms share it."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from streamfuse.detection.pipeline import RoomContext, classify_event
from streamfuse.detection.results import Detection, ScoreRequest
from streamfuse.model.model import Model
from streamfuse.runtime.workers.pool import WorkerPool

log = logging.getLogger(__name__)

MAX_WAITING = 512
TIMEOUT_S = 2.0  # a batch takes a tenth of this
_BATCH_SIZE = 32
_STALE_S = 0.5  # a provisional label that has waited this long is out of date
_MODEL_RETENTION_S = 600.0  # longer than any event that began under a replaced model

Batch = list[tuple[ScoreRequest, RoomContext]]


@dataclass(eq=False)
class PendingRequest:
    """Once `is_done`, no `detection` means that the request was dropped."""

    request: ScoreRequest
    room: RoomContext
    is_done: bool = False
    detection: Detection | None = None
    error: BaseException | None = None
    queued_at_s: float = field(default_factory=time.monotonic)


def _classify_batch(model: Model, batch: Batch) -> list[Detection]:
    # One at a time: the last digits of a matrix product depend on what it is batched with.
    return [classify_event(model, request, room) for request, room in batch]


class ScoreQueue:
    """Gives requests to whichever worker is free, so batches grow with the load.

    A request may wait `batch_delay_s` for others. If `is_live`, stale provisional requests are
    dropped, and past `MAX_WAITING` final ones too. Otherwise the caller waits while it `is_full`.
    """

    def __init__(
        self,
        model: Model,
        worker_count: int,
        on_result: Callable[..., None],
        batch_delay_s: float,
        is_live: bool,
    ) -> None:
        self._functions: dict[str, Callable[[Batch], list[Detection]]] = {}
        self._replaced_at_s: dict[str, float] = {}
        self._waiting: deque[PendingRequest] = deque()
        self._running: dict[Future[list[Detection]], list[PendingRequest]] = {}
        self._on_result, self._batch_delay_s, self._is_live = on_result, batch_delay_s, is_live
        self._current_function = self._functions[model.id] = partial(_classify_batch, model)
        self._pool = WorkerPool(worker_count, self._current_function, TIMEOUT_S)

    @property
    def is_full(self) -> bool:
        # For a source that can wait, a queue beyond what keeps the workers busy only takes memory.
        busy_count = 2 * _BATCH_SIZE * max(self._pool.worker_count, 1)
        return len(self._waiting) >= (MAX_WAITING if self._is_live else busy_count)

    @property
    def is_overloaded(self) -> bool:
        return bool(self._waiting) and time.monotonic() - self._waiting[0].queued_at_s > _STALE_S

    def set_model(self, model: Model) -> None:
        """Events that began under an earlier model are still classified by that."""
        now_s = time.monotonic()
        for model_id in list(self._functions):
            if now_s - self._replaced_at_s.setdefault(model_id, now_s) > _MODEL_RETENTION_S:
                del self._functions[model_id], self._replaced_at_s[model_id]
        self._replaced_at_s.pop(model.id, None)
        self._current_function = self._functions[model.id] = partial(_classify_batch, model)
        self.preload_model()

    def preload_model(self) -> None:
        """Sends the model to the workers now, so that the next request need not wait for it."""
        for _ in range(self._pool.worker_count):
            self._pool.submit(self._current_function, [])

    def add_request(self, request: ScoreRequest, room: RoomContext) -> PendingRequest:
        pending = PendingRequest(request, room)
        if request.prediction:  # it needs no scoring, so overload never drops an alarm
            (pending.detection,) = self._functions[request.model_id]([(request, room)])
            pending.is_done = True
        elif self._is_live and self.is_full:
            self._drop_updates(min_age_s=-1.0)
            pending.is_done = self.is_full
        if not pending.is_done:
            self._waiting.append(pending)
        return pending

    def dispatch_pending(self, flush: bool = False) -> None:
        """Collects results and sends more requests. It blocks only if there are no workers."""
        if self._is_live and self.is_overloaded:
            self._drop_updates(_STALE_S)
        self._collect_results()
        while self._waiting and len(self._running) < max(self._pool.worker_count, 1):
            is_recent = time.monotonic() - self._waiting[0].queued_at_s < self._batch_delay_s
            if is_recent and not flush and len(self._waiting) < _BATCH_SIZE:
                return
            self._dispatch_batch()
            self._collect_results()

    def close(self) -> None:
        self._pool.close()

    def _drop_updates(self, min_age_s: float) -> None:
        now_s = time.monotonic()
        for pending in self._waiting:
            is_stale = now_s - pending.queued_at_s > min_age_s
            pending.is_done = is_stale and not pending.request.is_final
        self._waiting = deque(pending for pending in self._waiting if not pending.is_done)

    def _dispatch_batch(self) -> None:
        model_id = self._waiting[0].request.model_id
        batch: list[PendingRequest] = []
        while self._waiting and len(batch) < _BATCH_SIZE:
            if self._waiting[0].request.model_id != model_id:
                break
            batch.append(self._waiting.popleft())
        items = [(pending.request, pending.room) for pending in batch]
        future = self._pool.submit(self._functions[model_id], items)
        self._running[future] = batch
        future.add_done_callback(self._on_result)

    def _collect_results(self) -> None:
        for future in [future for future in self._running if future.done()]:
            batch = self._running.pop(future)
            if error := future.exception():
                log.error("%d sounds could not be classified: %r", len(batch), error)
            results: Sequence[Detection | None] = [None] * len(batch) if error else future.result()
            for pending, detection in zip(batch, results, strict=True):
                pending.is_done, pending.detection, pending.error = True, detection, error
