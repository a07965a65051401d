"""The alert service: it subscribes to monitors or a hub, and dispatches what the rules trigger."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.checkpoint import ResumeCheckpoint, derive_name
from streamfuse.messaging.client import Client
from streamfuse.messaging.connection import MAX_LIVE_DELAY_S, Delivery
from streamfuse.messaging.keys import load_publisher_keys
from streamfuse.messaging.messages import Event, Status, TableRow, Update
from streamfuse.messaging.protocol import Alert, Filter
from streamfuse.messaging.subscriber import Keys, Subscriber, parse_peers
from streamfuse.names import get_name_key
from streamfuse.outputs.alerts.action import Action
from streamfuse.outputs.alerts.action_queue import Job
from streamfuse.outputs.alerts.actions import build_actions
from streamfuse.outputs.alerts.daily_quota import DailyQuota
from streamfuse.outputs.alerts.dispatcher import Dispatcher
from streamfuse.outputs.alerts.room_merger import RoomMerger
from streamfuse.outputs.alerts.sounds import RuleState
from streamfuse.outputs.alerts.summary import SummaryState
from streamfuse.outputs.alerts.watcher import Trigger, Watcher
from streamfuse.runtime.config.alert_rules import AlertRule, check_rule_rooms

MERGE_DELAY_S = 1.0  # in which other rooms can report the same sound
CRITICAL_MERGE_DELAY_S = 0.05  # only for messages that were published together
_POLL_INTERVAL_S = 0.2
_SAVE_INTERVAL_S = 1.0
_CLOSE_TIMEOUT_S = 3.0
_HISTORY_TIMEOUT_S = 2.0  # other alerts wait while a summary's corrections are fetched
_ROOM_CHECK_DELAY_S = 5.0  # from the first heartbeat, until every room has sent one
_MAX_SENT_AGE_S = 86400.0  # older alerts would flood a phone after a long outage

log = logging.getLogger(__name__)


class _State(msgspec.Struct):
    rules: dict[str, RuleState] = msgspec.field(default_factory=dict, name="memories")
    jobs: dict[str, list[Job]] = msgspec.field(default_factory=dict, name="waiting")
    summaries: dict[str, SummaryState] = {}
    send_times_s: dict[str, list[float]] = {}


class AlertService:
    """The constructor validates the actions and connects. `name` is that of the state file."""

    def __init__(
        self,
        rules: Sequence[AlertRule],
        connect: Sequence[str],
        *,
        name: str,
        keys: Keys = None,
        dashboard_url: str | None = None,
        on_alert: Callable[[Alert], None] = lambda alert: log.info("alert: %s", alert.text),
    ) -> None:
        clients = {
            str(peer): Client(str(peer), keys=k) for peer, k in parse_peers(connect, keys).items()
        }
        self._history_clients = [
            Client(str(peer), keys=peer_keys, timeout_s=_HISTORY_TIMEOUT_S)
            for peer, peer_keys in parse_peers(connect, keys).items()
        ]
        self._on_alert = on_alert
        self._checkpoint = ResumeCheckpoint(name)
        self._state = _State()
        with suppress(msgspec.DecodeError):  # it is empty on the first run
            self._state = msgspec.json.decode(self._checkpoint.state, type=_State)
        self._lock = threading.Lock()
        self._endpoints: dict[str, str] = {}  # by room key
        self._live_rooms: set[str] = set()
        self._room_check_at_s = math.inf
        self._unannounced: list[tuple[float, Alert]] = []  # until their merge delay has passed
        self._watcher = Watcher(
            [], self._state.rules, self._state.summaries, query_history=self._query_history
        )
        self._merger = RoomMerger()
        self._quota = DailyQuota(self._state.send_times_s)
        self._dispatcher = Dispatcher(clients, self._quota)
        try:
            self.set_rules(rules, dashboard_url)
            self._subscriber = Subscriber(
                ("update", "event", "status"), connect, keys=keys, resume=self._checkpoint
            )
        except BaseException:
            self._dispatcher.close(0)
            raise
        self._dispatcher.restore_jobs(self._state.jobs)
        self._save_state()

    def set_rules(self, rules: Sequence[AlertRule], dashboard_url: str | None = None) -> None:
        """Replaces the rules from any thread, and keeps cooldowns and undelivered alerts.

        If an action is unusable, it raises `StreamfuseError` and changes nothing.
        """
        actions = {id(rule): build_actions(rule) for rule in rules}
        actions_by_title: dict[str, list[Action]] = {}
        for rule in rules:
            actions_by_title.setdefault(rule.title, []).extend(actions[id(rule)])
        with self._lock:
            self._rules, self._actions = list(rules), actions
            self._watcher.set_rules(rules)
            self._dispatcher.dashboard_url = dashboard_url
            self._dispatcher.set_actions(actions_by_title)

    def run(self, stop: threading.Event) -> None:
        """Runs until `stop` is set. The next run sends the alerts that are undelivered by then."""
        save_at_s = 0.0
        with self._subscriber:
            try:
                while not stop.is_set():
                    batch = self._subscriber.receive_batch(_POLL_INTERVAL_S)
                    with self._lock:
                        if self._process_batch(batch) or time.monotonic() >= save_at_s:
                            self._save_state()
                            save_at_s = time.monotonic() + _SAVE_INTERVAL_S
                    self._announce_alerts(time.monotonic())
            finally:
                self._dispatcher.close(_CLOSE_TIMEOUT_S)
            self._save_state()
            self._announce_alerts(math.inf)

    def _process_batch(self, batch: Sequence[Delivery]) -> bool:
        """Returns whether any rule fired."""
        triggers: list[tuple[Trigger, float]] = []
        has_clip: dict[str | None, bool] = {}
        for message, _, endpoint, late_s in batch:
            self._endpoints[get_name_key(message.room)] = endpoint
            if isinstance(message, Status):
                if not self._live_rooms:
                    self._room_check_at_s = time.monotonic() + _ROOM_CHECK_DELAY_S
                self._live_rooms.add(message.room)
            elif isinstance(message, Update | Event):
                self._merger.observe(message)
            if isinstance(message, Event):
                has_clip[message.id] = message.clip
            new_triggers = self._watcher.process_message(message, late_s > MAX_LIVE_DELAY_S)
            triggers += ((trigger, late_s) for trigger in new_triggers)
        triggers += ((trigger, 0.0) for trigger in self._watcher.poll())
        for trigger, late_s in triggers:
            self._dispatch(trigger, late_s, has_clip.get(trigger.alert.id, False))
        self._dispatcher.send_clips(has_clip)
        self._check_rooms()
        return bool(triggers)

    def _dispatch(self, trigger: Trigger, late_s: float, has_clip: bool) -> None:
        alert, is_new = self._merger.merge(trigger)
        endpoint = self._endpoints.get(get_name_key(alert.room), "")
        if not is_new:
            self._dispatcher.store(alert, endpoint)
            return
        actions = self._actions[id(trigger.rule)] if late_s <= _MAX_SENT_AGE_S else []
        delay_s = CRITICAL_MERGE_DELAY_S if alert.priority == "critical" else MERGE_DELAY_S
        if alert.id is None or len(trigger.rule.rooms or self._live_rooms) == 1:
            delay_s = 0.0
        self._dispatcher.submit(alert, actions, endpoint, delay_s, has_clip)
        self._unannounced.append((time.monotonic() + delay_s, alert))

    def _query_history(self, filter: Filter) -> list[TableRow]:
        """The rows from each publisher that keeps a history and responds."""
        rows: dict[str | None, TableRow] = {}
        for client in self._history_clients:
            with suppress(StreamfuseError):
                rows |= {row.id: row for row in client.iterate_rows(filter)}
        return list(rows.values())

    def _announce_alerts(self, now_s: float) -> None:
        for due_s, alert in self._unannounced:
            if due_s <= now_s:
                self._on_alert(alert)
        self._unannounced = [entry for entry in self._unannounced if entry[0] > now_s]

    def _check_rooms(self) -> None:
        if time.monotonic() >= self._room_check_at_s:
            self._room_check_at_s = math.inf
            try:
                check_rule_rooms(self._rules, self._live_rooms)
            except StreamfuseError as error:  # its monitor may only be down
                log.warning("%s", error)

    def _save_state(self) -> None:
        self._state.jobs = self._dispatcher.get_jobs()
        self._state.send_times_s = self._quota.get_send_times()
        self._checkpoint.state = msgspec.json.encode(self._state)
        self._checkpoint.save()


class BackgroundAlertService:
    """A monitor's alert service on a thread, which starts when there first is a rule."""

    def __init__(self, endpoint: str, keys: Path | None) -> None:
        self._endpoint, self._keys = endpoint, keys
        self._service: AlertService | None = None
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()

    def set_rules(self, rules: Sequence[AlertRule], dashboard_url: str | None = None) -> None:
        """See `AlertService.set_rules`."""
        if self._service:
            self._service.set_rules(rules, dashboard_url)
        elif rules:
            self._service = AlertService(
                rules,
                [self._endpoint],
                name=derive_name("monitor-alerts", self._endpoint),
                keys=self._keys and load_publisher_keys(self._keys),
                dashboard_url=dashboard_url,
            )
            self._thread = threading.Thread(
                target=self._service.run, args=[self._stop], name="alerts", daemon=True
            )
            self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join()


@contextmanager
def run_alert_service(
    rules: Sequence[AlertRule],
    endpoint: str,
    keys: Path | None = None,
    dashboard_url: str | None = None,
) -> Iterator[BackgroundAlertService]:
    """Runs the alerts of the monitor at `endpoint` in the block. `keys` is its key directory."""
    with closing(BackgroundAlertService(endpoint, keys)) as service:
        service.set_rules(rules, dashboard_url)
        yield service
