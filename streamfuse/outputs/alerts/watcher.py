"""Evaluates rules on messages. It sends nothing, so `replay` uses it too."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from streamfuse.messaging.checkpoint import derive_name
from streamfuse.messaging.messages import Message, Status
from streamfuse.messaging.protocol import Alert
from streamfuse.names import get_name_key
from streamfuse.outputs.alerts.input_loss import InputLossWatch
from streamfuse.outputs.alerts.sounds import RuleState, SoundWatch
from streamfuse.outputs.alerts.summary import HistoryQuery, SummaryState, SummaryWatch
from streamfuse.runtime.config.alert_rules import AlertRule, find_unreported_labels

_ANY_ROOM = "any room"
_RELEASE_0_2_FIELDS = (
    *("name", "labels", "kinds", "rooms", "min_score", "for", "max_gap", "times", "within"),
    *("hours", "cooldown", "deaf", "notify", "command", "timeout"),
)

log = logging.getLogger(__name__)


class Trigger(NamedTuple):
    rule: AlertRule
    alert: Alert


class Watcher:
    """Call `poll` often if any rule is `deaf`. It updates `states` and `summaries` in place.

    A rule's state is keyed by its title, so it survives changes to the other settings.
    """

    def __init__(
        self,
        rules: Sequence[AlertRule],
        states: dict[str, RuleState] | None = None,
        summaries: dict[str, SummaryState] | None = None,
        clock: Callable[[], float] = time.monotonic,
        query_history: HistoryQuery | None = None,
    ) -> None:
        self._states = {} if states is None else states
        self._summaries = {} if summaries is None else summaries
        self._clock, self._query_history = clock, query_history
        self._room_names: dict[str, str] = {}  # by `get_name_key`
        self._sound_watches: dict[str, SoundWatch] = {}  # by state key
        self._input_watches: dict[str, InputLossWatch] = {}
        self.set_rules(rules)

    def set_rules(self, rules: Sequence[AlertRule]) -> None:
        title_counts: Counter[str] = Counter()
        self._rules: dict[str, AlertRule] = {}
        for rule in rules:
            title_counts[rule.title] += 1
            self._rules[derive_name("rule", rule.title, title_counts[rule.title])] = rule
        self._summary_watches = {
            key: SummaryWatch(
                rule, self._summaries.setdefault(key, SummaryState()), self._query_history
            )
            for key, rule in self._rules.items()
            if rule.summary
        }
        self._watches_by_room: dict[str, list[SoundWatch | SummaryWatch | InputLossWatch]] = {}
        self._checked_labels: dict[str, list[str]] = {}
        self._update_input_watches()

    def process_message(self, message: Message, past: bool = False) -> list[Trigger]:
        room = get_name_key(message.room)
        if isinstance(message, Status) and message.removed:  # its heartbeat stops on purpose
            self._room_names.pop(room, None)
            self._watches_by_room.pop(room, None)
            self._update_input_watches()
            return []
        if room not in self._watches_by_room:
            self._add_room(message.room)
        triggers: list[Trigger] = []
        for watch in self._watches_by_room[room]:
            if not isinstance(watch, InputLossWatch):
                triggers += (Trigger(watch.rule, a) for a in watch.process_message(message, past))
            elif isinstance(message, Status):
                watch.process_status(message, self._clock())
        if isinstance(message, Status):
            self._check_labels(message)
        return triggers

    def poll(self) -> list[Trigger]:
        now_s = self._clock()
        return [
            Trigger(watch.rule, alert)
            for watch in self._input_watches.values()
            for alert in watch.poll(now_s)
        ]

    def _check_labels(self, status: Status) -> None:
        if status.labels and status.labels != self._checked_labels.get(status.room):
            self._checked_labels[status.room] = status.labels
            for warning in find_unreported_labels(self._rules.values(), status.room, status.labels):
                log.warning("%s", warning)

    def _add_room(self, name: str) -> None:
        room = get_name_key(name)
        if room not in self._room_names:
            self._room_names[room] = name
            self._update_input_watches()
        watches = self._watches_by_room[room] = []
        for rule_key, rule in self._rules.items():
            if not rule.covers_room(name):
                continue
            key = f"{rule_key}/{room}"
            if rule.deaf:
                watches.append(self._input_watches[key])
            elif rule.summary:
                watches.append(self._summary_watches[rule_key])
            else:
                if key not in self._states:
                    released_state = self._states.pop(_get_release_0_2_key(rule, room), None)
                    self._states[key] = released_state or RuleState()
                watch = self._sound_watches.setdefault(key, SoundWatch(rule, self._states[key]))
                watch.set_rule(rule)
                watches.append(watch)

    def _update_input_watches(self) -> None:
        """A monitor that is down from the start never names its rooms, so `_ANY_ROOM` is used."""
        previous_watches, self._input_watches = self._input_watches, {}
        for rule_key, rule in self._rules.items():
            if not rule.deaf:
                continue
            for name in rule.rooms or list(self._room_names.values()) or [_ANY_ROOM]:
                key = f"{rule_key}/{get_name_key(name)}"
                watch = previous_watches.get(key) or InputLossWatch(rule, name, self._clock())
                if watch.rule is not rule:
                    watch.set_rule(rule)
                self._input_watches[key] = watch


def _get_release_0_2_key(rule: AlertRule, room: str) -> str:
    """That release keyed a rule's state by a hash of all its settings."""
    settings = msgspec.to_builtins(rule)
    return derive_name(room, msgspec.json.encode({k: settings[k] for k in _RELEASE_0_2_FIELDS}))
