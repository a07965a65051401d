"""Worker processes that may die or hang without any work being lost.

`ProcessPoolExecutor` fails every task when one worker dies and cannot end a hung one. Here each
worker has a socket of its own, and a thread that waits on it and restarts it on any failure.
"""

import logging
import os
import pickle
import queue
import socket
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self, TypeVar

from streamfuse.child_process import ChildProcess, can_fork, send_value
from streamfuse.errors import StreamfuseError

log = logging.getLogger(__name__)
Result = TypeVar("Result")

MAX_ATTEMPTS = 5
_START_TIMEOUT_S = 30.0
_parent_connection: socket.socket | None = None  # set in a worker


class WorkerLostError(StreamfuseError):
    """One task crashed every worker that ran it."""


def count_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def report_progress(value: object) -> None:
    """Call it in a task: resets the timeout, and passes `value` to the task's `on_report`."""
    if _parent_connection is not None:
        send_value(_parent_connection, ("report", value))


def _serve_tasks(connection: socket.socket, function: Any) -> None:
    global _parent_connection
    _parent_connection = connection
    reader = connection.makefile("rb")
    with suppress(EOFError, ConnectionError, pickle.UnpicklingError):
        while True:
            kind, value = pickle.load(reader)
            if kind == "function":
                function = value
                send_value(connection, ("result", None))
                continue
            try:
                send_value(connection, ("result", function(value)))
            except Exception as error:
                error.add_note(f"In the worker:\n{traceback.format_exc()}")
                send_value(connection, ("error", error))


class _Worker:
    def __init__(self, function: object) -> None:
        self._function = function if can_fork() else None
        self.process = ChildProcess(_serve_tasks, self._function, use_multiprocessing=True)

    def load_function(self, function: object) -> None:
        """Sends the function unless the worker has it: it may carry a whole model."""
        if function is not self._function:
            self.send_request(("function", function), _START_TIMEOUT_S, None)
            self._function = function

    def send_request(
        self, request: object, timeout_s: float | None, on_report: Callable[[Any], None] | None
    ) -> tuple[str, Any]:
        self.process.connection.settimeout(timeout_s)
        self.process.send(request)
        while (response := self.process.receive(timeout_s))[0] == "report":
            if on_report:
                on_report(response[1])
        return response


class WorkerPool:
    """Runs tasks in `worker_count` processes, or in the calling process if that is 0.

    A worker that dies, or sends nothing for `timeout_s`, is replaced and its task is retried.
    `function` is the one that most tasks will use, for the workers to have ready.
    """

    def __init__(
        self, worker_count: int, function: object = None, timeout_s: float | None = None
    ) -> None:
        self.worker_count = worker_count
        self._timeout_s = timeout_s
        self._is_closed = False
        self._lock = threading.Lock()
        self._workers = [_Worker(function) for _ in range(worker_count)]
        # Last in, first out: light work stays on one warm worker.
        self._idle_indices: queue.LifoQueue[int] = queue.LifoQueue()
        for worker_index in range(worker_count):
            self._idle_indices.put(worker_index)
        self._threads = ThreadPoolExecutor(max(worker_count, 1), "worker")

    def submit(
        self,
        function: Callable[[Any], Result],
        item: object,
        on_report: Callable[[Any], None] | None = None,
    ) -> Future[Result]:
        """The future of `function(item)`. Reuse the function object: it is then sent only once."""
        if self.worker_count:
            return self._threads.submit(self._run_task, function, item, on_report)
        future: Future[Result] = Future()
        try:
            future.set_result(function(item))
        except Exception as error:
            future.set_exception(error)
        return future

    def _run_task(
        self, function: object, item: object, on_report: Callable[[Any], None] | None
    ) -> Any:
        worker_index = self._idle_indices.get()
        try:
            for attempt in range(MAX_ATTEMPTS):
                # A longer timeout each time, in case the machine is only slow.
                timeout_s = self._timeout_s and self._timeout_s * 2**attempt
                try:
                    self._workers[worker_index].load_function(function)
                    kind, value = self._workers[worker_index].send_request(
                        ("item", item), timeout_s, on_report
                    )
                except (EOFError, OSError) as error:
                    self._replace_worker(
                        worker_index, "hung" if isinstance(error, TimeoutError) else "died"
                    )
                    continue
                if kind == "error":
                    raise value
                return value
            raise WorkerLostError(
                f"{MAX_ATTEMPTS} workers in a row died or hung on one task; if memory ran out, "
                "lower --workers"
            )
        finally:
            self._idle_indices.put(worker_index)

    def _replace_worker(self, worker_index: int, cause: str) -> None:
        with self._lock:
            if self._is_closed:
                raise WorkerLostError("the workers have been stopped")
            log.warning(
                "worker %d %s; its work is being redone",
                self._workers[worker_index].process.pid,
                cause,
            )
            self._workers[worker_index].process.close()
            self._workers[worker_index] = _Worker(None)

    def close(self) -> None:
        """Kills the workers immediately, including busy ones."""
        with self._lock:
            self._is_closed = True
            for worker in self._workers:
                worker.process.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
