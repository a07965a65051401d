"""Queues alerts for their actions, and records each delivery in the alert."""

import logging
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from msgspec import structs

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import Client
from streamfuse.messaging.protocol import ActionDelivery, Alert, DeliveryState
from streamfuse.names import SAFETY_KINDS
from streamfuse.outputs.alerts.action import Action, Payload
from streamfuse.outputs.alerts.action_queue import ActionQueue, Job
from streamfuse.outputs.alerts.actions import HistoryWriter
from streamfuse.outputs.alerts.daily_quota import DailyQuota
from streamfuse.outputs.alerts.failures import DeliveryTimeoutError

CRITICAL_MAX_RETRY_S = 8.0  # with a connect timeout of 4 s, within 15 s of a service's recovery
MAX_RETRY_S = 60.0
_MAX_TRACKED_ALERTS = 200
_WORST_FIRST = ("failed", "retrying", None, "delivered")

log = logging.getLogger(__name__)


class Dispatcher:
    """Call it from one thread at a time. `clients` has a client for each endpoint.

    Each action has a separate queue for critical alerts, which never wait for other ones.
    """

    def __init__(self, clients: Mapping[str, Client], quota: DailyQuota) -> None:
        self.dashboard_url: str | None = None
        self._clients, self._quota = clients, quota
        self._actions_by_rule: Mapping[str, Sequence[Action]] = {}
        self._actions: dict[str, dict[str, Action]] = {}  # by key, then by rule title
        self._queues: dict[tuple[str, bool], ActionQueue] = {}  # by key and whether critical
        self._history_queues = {
            endpoint: self._build_history_queue(HistoryWriter(endpoint, client))
            for endpoint, client in clients.items()
        }
        self._recent_keys: deque[tuple[datetime, str, str]] = deque(maxlen=_MAX_TRACKED_ALERTS)
        self._awaiting_clip: deque[tuple[Action, Job]] = deque(maxlen=_MAX_TRACKED_ALERTS)
        self._logged_reasons: dict[str, str | None] = {}
        self._lock = threading.Lock()  # guards the delivery fields of alerts

    def set_actions(self, actions_by_rule: Mapping[str, Sequence[Action]]) -> None:
        """Sets each rule title's actions. Jobs of a removed action move to its replacement."""
        actions: dict[str, dict[str, Action]] = {}
        for title, rule_actions in actions_by_rule.items():
            for action in rule_actions:
                actions.setdefault(action.key, {})[title] = action
        removed_queues = [self._queues.pop(k) for k in list(self._queues) if k[0] not in actions]
        orphaned_jobs = [job for queue in removed_queues for job in queue.cancel()]
        self._actions_by_rule, self._actions = actions_by_rule, actions
        for job in orphaned_jobs:
            self._reassign_job(job)

    def submit(
        self, alert: Alert, actions: Sequence[Action], endpoint: str, delay_s: float, has_clip: bool
    ) -> None:
        """Stores `alert`, and sends it as it stands after `delay_s`."""
        while (alert.time, alert.rule, alert.room) in self._recent_keys:  # rules of one title
            alert.time += timedelta(microseconds=1)
        self._recent_keys.append((alert.time, alert.rule, alert.room))
        alert.actions = [ActionDelivery(name=action.name) for action in actions]
        for action in actions:
            job = Job(alert, time.time(), action_name=action.name, endpoint=endpoint)
            if action.accepts_clips and alert.id:
                if has_clip and alert.priority != "critical":
                    job.has_clip = True
                else:
                    self._awaiting_clip.append((action, structs.replace(job)))
            self._enqueue(action, job, delay_s)
        self.store(alert, endpoint)

    def store(self, alert: Alert, endpoint: str) -> None:
        """Writes the current state of `alert` to the history at `endpoint`."""
        queues = self._history_queues
        queues.get(endpoint, next(iter(queues.values()))).put(Job(alert, time.time()))

    def send_clips(self, has_clip: Mapping[str | None, bool]) -> None:
        """Sends the clips of alerts that were delivered without one, at low priority.

        `has_clip` has the id of each event that has ended since the last call.
        """
        for action, job in list(self._awaiting_clip):
            alert = job.alert
            job.has_clip |= has_clip.get(alert.id, False)
            if alert.id in has_clip and not job.has_clip:
                self._awaiting_clip.remove((action, job))
            elif job.has_clip and _get_delivery(job) == "delivered":
                self._awaiting_clip.remove((action, job))
                job.alert = structs.replace(alert, rule=f"Clip: {alert.rule}", priority="low")
                job.is_optional, job.since_s = True, time.time()
                if action.key in self._actions:
                    self._enqueue(action, job)

    def get_jobs(self) -> dict[str, list[Job]]:
        """The undelivered jobs by action key or endpoint, for `restore_jobs`."""
        jobs = {endpoint: queue.get_jobs() for endpoint, queue in self._history_queues.items()}
        for (key, _), queue in self._queues.items():
            jobs.setdefault(key, []).extend(queue.get_jobs())
        return {key: queued_jobs for key, queued_jobs in jobs.items() if queued_jobs}

    def restore_jobs(self, jobs_by_key: Mapping[str, Sequence[Job]]) -> None:
        alerts: dict[tuple[datetime, str, str], Alert] = {}
        for key, jobs in jobs_by_key.items():
            for job in jobs:
                alert = job.alert
                job.alert = alerts.setdefault((alert.time, alert.rule, alert.room), alert)
                if "://" in key:
                    self.store(job.alert, key)
                elif not job.action_name:
                    self._migrate_job(key, job)
                elif key in self._actions:
                    self._enqueue(self._get_action(key, job), job)
                else:
                    self._reassign_job(job)

    def close(self, timeout_s: float) -> None:
        """Sends the jobs that are due, for at most `timeout_s`."""
        deadline_s = time.monotonic() + timeout_s
        for queues in self._queues.values(), self._history_queues.values():
            for queue in queues:
                queue.begin_closing()
            for queue in queues:
                queue.join(deadline_s)

    def _build_history_queue(self, writer: HistoryWriter) -> ActionQueue:
        return ActionQueue(
            lambda job: writer.send(Payload(job.alert)),
            lambda job, reason, _: self._log_failure(writer.key, writer.name, reason),
            CRITICAL_MAX_RETRY_S,
        )

    def _enqueue(self, action: Action, job: Job, delay_s: float = 0.0) -> None:
        is_critical = job.alert.priority == "critical"
        if (action.key, is_critical) not in self._queues:
            self._queues[action.key, is_critical] = ActionQueue(
                partial(self._send_job, action.key),
                partial(self._report_attempt, action.key),
                CRITICAL_MAX_RETRY_S if is_critical else MAX_RETRY_S,
            )
        self._queues[action.key, is_critical].put(job, delay_s)

    def _get_action(self, key: str, job: Job) -> Action:
        actions = self._actions[key]
        return actions.get(job.alert.rule) or next(iter(actions.values()))

    def _migrate_job(self, key: str, job: Job) -> None:
        """Release 0.2.0 stored no priority, and one job for all the targets of a URL."""
        if job.alert.kind in SAFETY_KINDS:
            job.alert.priority = "critical"
        keys = [target_key for target_key in self._actions if target_key.startswith(key)]
        self._move_job(job, [self._get_action(target_key, job) for target_key in keys])

    def _reassign_job(self, job: Job) -> None:
        if job.is_optional:
            return
        other_names = {action.name for action in job.alert.actions} - {job.action_name}
        rule_actions = self._actions_by_rule.get(job.alert.rule, ())
        if replacements := [action for action in rule_actions if action.name not in other_names]:
            self._move_job(job, replacements)
        else:
            self._report_attempt("", job, "the action was removed from the config", True)

    def _move_job(self, job: Job, actions: Sequence[Action]) -> None:
        with self._lock:
            job.alert.actions = [
                *(entry for entry in job.alert.actions if entry.name != job.action_name),
                *(ActionDelivery(name=action.name) for action in actions),
            ]
        for action in actions:
            moved_job = structs.replace(job, action_name=action.name, attempts=0, timeout_count=0)
            self._enqueue(action, moved_job)

    def _send_job(self, key: str, job: Job) -> None:
        action, clip = self._get_action(key, job), None
        if job.has_clip and job.alert.id and job.endpoint in self._clients:
            with suppress(StreamfuseError):  # it was pruned, or the monitor is down
                clip = self._clients[job.endpoint].clip(job.alert.id)
        if job.is_optional and not clip:
            return
        alert = structs.replace(job.alert, past=job.is_late)
        payload = Payload(alert, self.dashboard_url, clip, job.timeout_count > 0)
        with self._quota.reserve_message(action, alert.priority == "critical"):
            try:
                action.send(payload)
            except DeliveryTimeoutError:
                job.has_clip = False
                raise
            except Exception:
                if not clip or job.is_optional:
                    raise
                action.send(payload._replace(clip=None))  # the server may refuse attachments

    def _report_attempt(self, key: str, job: Job, reason: str | None, is_final: bool) -> None:
        if job.is_optional:
            if reason:
                log.warning("%s was not sent a clip: %s", job.action_name, reason)
            return
        alert = job.alert
        state: DeliveryState = "delivered" if not reason else "failed" if is_final else "retrying"
        if state == "failed":
            log.error("%s was not sent the alert %r: %s", job.action_name, alert.text, reason)
        else:
            self._log_failure(key, job.action_name, reason)
        result = ActionDelivery(name=job.action_name, delivery=state, reason=reason)
        with self._lock:
            actions = [result if entry.name == result.name else entry for entry in alert.actions]
            if actions == alert.actions:
                return
            worst = min(actions, key=lambda entry: _WORST_FIRST.index(entry.delivery))
            alert.actions, alert.delivery, alert.reason = actions, worst.delivery, worst.reason
            alert.past |= alert.delivery == "delivered" and job.is_late
        self.store(alert, job.endpoint)

    def _log_failure(self, key: str, name: str, reason: str | None) -> None:
        if reason and reason != self._logged_reasons.get(key):
            log.warning("%s failed, and will be tried again: %s", name, reason)
        self._logged_reasons[key] = reason


def _get_delivery(job: Job) -> DeliveryState | None:
    entries = (entry for entry in job.alert.actions if entry.name == job.action_name)
    return next((entry.delivery for entry in entries), None)
