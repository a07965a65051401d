"""One ordered `map` for long work, on local processes or on a Dask cluster."""

import io
import logging
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from streamfuse.conventions import MapTasks
from streamfuse.errors import StreamfuseError
from streamfuse.extras import require_extra
from streamfuse.runtime.workers.pool import WorkerLostError, WorkerPool, count_cores

log = logging.getLogger(__name__)

OnLost = Callable[[Any, WorkerLostError], Any]

_MAX_DEFAULT_WORKERS = 8  # each holds its task's data, and more cores rarely bring more memory
_MAX_TASKS_IN_FLIGHT = 8  # for each worker, so that one long task does not idle the others
_CONNECT_TIMEOUT_S = 10


def get_default_worker_count() -> int:
    return min(count_cores(), _MAX_DEFAULT_WORKERS)


def _submit_in_order(
    submit: Callable[[Any], Any], items: Iterable[Any], worker_count: int
) -> Iterator[tuple[Any, Any]]:
    """Each item with its future, keeping a bounded number in flight."""
    in_flight: deque[tuple[Any, Any]] = deque()
    for item in items:
        in_flight.append((item, submit(item)))
        while in_flight and (
            in_flight[0][1].done() or len(in_flight) > _MAX_TASKS_IN_FLIGHT * worker_count
        ):
            yield in_flight.popleft()
    while in_flight:
        yield in_flight.popleft()


def _raise_error(item: object, error: WorkerLostError) -> None:
    raise error


@contextmanager
def open_task_map(
    workers: int | None = None,
    scheduler: str | None = None,
    *,
    timeout_s: float | None = None,
    on_report: Callable[[Any], None] | None = None,
    on_lost: OnLost = _raise_error,
) -> Iterator[MapTasks]:
    """Yields `map_tasks(function, items)`, which is `map` done by workers.

    The function and the items must be picklable. The function reaches each worker once, so data
    that all tasks share is best bound to it with `functools.partial`. With 0 workers everything
    runs in this process. A task whose worker dies is retried; if it crashes every worker,
    `on_lost` supplies its result. `timeout_s` and `on_report` are those of a local `WorkerPool`.
    A cluster gets every `Path` as an absolute one, and has to find the same file there.
    """
    if workers is not None and workers < 0:
        raise StreamfuseError("workers must be 0 or more")
    if scheduler:
        with _open_cluster_map(scheduler, on_lost) as map_on_cluster:
            yield map_on_cluster
        return
    worker_count = get_default_worker_count() if workers is None else workers
    with ExitStack() as stack:
        pool: WorkerPool | None = None

        def map_tasks(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            nonlocal pool
            # Started late, so that forked workers inherit what the caller has imported by now.
            pool = pool or stack.enter_context(WorkerPool(worker_count, function, timeout_s))
            submit = partial(pool.submit, function, on_report=on_report)
            for item, future in _submit_in_order(submit, items, worker_count):
                try:
                    yield future.result()
                except WorkerLostError as error:
                    yield on_lost(item, error)

        yield map_tasks


class _AbsolutePathPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Path):  # a cluster's workers started in another directory
            return Path, (str(value.absolute()),)
        return NotImplemented


def _pickle_value(value: object) -> bytes:
    buffer = io.BytesIO()
    _AbsolutePathPickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def _call_function(function: Callable[[Any], Any], pickled_item: bytes) -> Any:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # as in local workers, or sums would differ in their last bits
        return function(pickle.loads(pickled_item))


@contextmanager
def _open_cluster_map(scheduler: str, on_lost: OnLost) -> Iterator[MapTasks]:
    require_extra("cluster", "--scheduler", "distributed")
    from distributed import Client, KilledWorker

    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StreamfuseError(f"no Dask scheduler responds at {scheduler}: {error}") from None

    def map_tasks(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        # A task, not `scatter`: scattered data is lost when its worker dies.
        # Arguments go as bytes, or Dask would search them for tasks and keys of its own.
        function_future = client.submit(pickle.loads, _pickle_value(function), pure=False)

        def submit(item: object) -> Any:
            return client.submit(_call_function, function_future, _pickle_value(item), pure=False)

        thread_count = sum(client.nthreads().values())
        if not thread_count:
            log.warning("the cluster at %s has no workers yet; waiting for one", scheduler)
        for item, future in _submit_in_order(
            submit, items, max(thread_count, _MAX_DEFAULT_WORKERS)
        ):
            try:
                yield future.result()
            except KilledWorker:
                yield on_lost(item, WorkerLostError("one task keeps killing the cluster's workers"))
            except CancelledError:
                raise StreamfuseError(f"lost the Dask scheduler at {scheduler}") from None

    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # the model, sent once
        yield map_tasks
