"""The retry queue of one action, with its own thread so that no action blocks another."""

import threading
import time
from collections.abc import Callable

from msgspec import Struct

from streamfuse.messaging.connection import MAX_LIVE_DELAY_S
from streamfuse.messaging.protocol import Alert
from streamfuse.outputs.alerts.failures import DeliveryTimeoutError, describe_error

MAX_QUEUED_JOBS = 1000
MAX_TIMEOUTS = 3
FIRST_RETRY_S = 2.0
EXPIRY_S = 86400.0


class Job(Struct, eq=False):
    """One alert for one action. It is stored in the state file."""

    alert: Alert  # shared between the jobs of one alert, and updated in place
    since_s: float  # Unix time
    attempts: int = 0
    timeout_count: int = 0
    action_name: str = ""  # in `alert.actions`
    endpoint: str = ""  # of the monitor or hub that stores the alert and has its clip
    has_clip: bool = False
    is_optional: bool = False  # attempted once, and not part of the alert's delivery

    @property
    def is_late(self) -> bool:
        return self.alert.past or time.time() - self.since_s > MAX_LIVE_DELAY_S


class PermanentError(Exception):
    """An attempt failed and must not be retried. Its message is the reason."""


class ActionQueue:
    """Calls `send` for each job, then `report` with the failure, if any, and whether it is final.

    A new job is attempted at once. Retries share one exponential backoff of up to `max_retry_s`,
    so the request rate during an outage does not grow with the backlog.
    """

    def __init__(
        self,
        send: Callable[[Job], None],
        report: Callable[[Job, str | None, bool], None],
        max_retry_s: float,
    ) -> None:
        self._send, self._report, self._max_retry_s = send, report, max_retry_s
        self._jobs: dict[Job, float] = {}  # with the monotonic time of the first attempt
        self._retry_at_s = 0.0
        self._backoff_s = 0.0
        self._condition = threading.Condition()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="alerts", daemon=True)
        self._thread.start()

    def put(self, job: Job, delay_s: float = 0.0) -> None:
        with self._condition:
            self._jobs[job] = time.monotonic() + delay_s
            self._condition.notify()
            if len(self._jobs) <= MAX_QUEUED_JOBS:
                return
            oldest_job = min(self._jobs, key=lambda queued: queued.since_s)
            del self._jobs[oldest_job]
        self._report(oldest_job, f"{MAX_QUEUED_JOBS} later alerts are queued", True)

    def get_jobs(self) -> list[Job]:
        """The undelivered jobs, including one that is being sent."""
        with self._condition:
            return list(self._jobs)

    def cancel(self) -> list[Job]:
        """Ends the thread, and returns the undelivered jobs."""
        with self._condition:
            jobs, self._jobs = list(self._jobs), {}
        self.begin_closing()
        return jobs

    def begin_closing(self) -> None:
        """The thread ends once no job is due. Delays no longer apply."""
        with self._condition:
            self._is_closing = True
            self._condition.notify()

    def join(self, deadline_s: float) -> None:
        self._thread.join(max(0, deadline_s - time.monotonic()))

    def _run(self) -> None:
        while job := self._wait_for_job():
            start_s = time.monotonic()
            reason, is_final = self._attempt(job)
            with self._condition:
                if self._jobs.pop(job, None) is None:  # cancelled or evicted meanwhile
                    continue
                expired_jobs = [] if is_final else self._schedule_retry(job, start_s)
                if reason is None:
                    self._retry_at_s = self._backoff_s = 0.0
            self._report(job, reason, is_final)
            for expired_job in expired_jobs:
                self._report(expired_job, reason, True)

    def _wait_for_job(self) -> Job | None:
        with self._condition:
            while True:
                now_s = time.monotonic()
                due_times_s = {
                    job: self._retry_at_s if job.attempts else 0 if self._is_closing else first_s
                    for job, first_s in self._jobs.items()
                }
                if due_jobs := [job for job, due_s in due_times_s.items() if due_s <= now_s]:
                    return min(due_jobs, key=lambda job: job.is_late)
                if self._is_closing:
                    return None
                self._condition.wait(min(due_times_s.values()) - now_s if due_times_s else None)

    def _attempt(self, job: Job) -> tuple[str | None, bool]:
        """The reason for a failure or None, and whether the job is finished."""
        job.attempts += 1
        try:
            self._send(job)
        except PermanentError as error:
            return str(error), True
        except Exception as error:  # a bug in one service's plugin must not end the thread
            job.timeout_count += isinstance(error, DeliveryTimeoutError)
            return describe_error(error), job.is_optional or job.timeout_count >= MAX_TIMEOUTS
        return None, True

    def _schedule_retry(self, job: Job, start_s: float) -> list[Job]:
        """Moves `job` to the end of the queue. Removes and returns the jobs that have expired."""
        self._jobs[job] = 0.0
        self._backoff_s = min(2 * self._backoff_s or FIRST_RETRY_S, self._max_retry_s)
        self._retry_at_s = start_s + self._backoff_s
        expired_jobs = [job for job in self._jobs if time.time() - job.since_s > EXPIRY_S]
        for expired_job in expired_jobs:
            del self._jobs[expired_job]
        return expired_jobs
