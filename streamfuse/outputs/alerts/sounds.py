"""Evaluates one rule on the sounds of one room. Its only clock is the messages' own time."""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct, field

from streamfuse.hours import Hours
from streamfuse.messaging.messages import Event, Message, Status, TableRow, Update
from streamfuse.messaging.protocol import Alert
from streamfuse.messaging.times import parse_duration
from streamfuse.names import SAFETY_KINDS
from streamfuse.outputs.alerts.wording import describe_sound, format_duration
from streamfuse.runtime.config.alert_rules import AlertRule

MIN_UPDATE_DURATION_S = 2.0  # earlier provisional labels are often wrong
RECOUNT_INTERVAL_S = 10.0  # for `times`, a continuous sound counts again after this long
_MIN_REPEAT_INTERVAL_S = 60.0  # between two alerts for one sound, whatever the cooldown
_STEP_S = 1.0
_MAX_EXTRAPOLATION_S = 3600.0  # bounds the work after a clock jump
_MAX_TRACKED_IDS = 16

Sound = Update | Event


class RuleState(Struct):
    """The state of one rule in one room, as stored in the state file. Times are Unix seconds."""

    begin_s: float = 0.0  # of the latest run of sound, including gaps up to `max_gap`
    end_s: float = 0.0
    counts: list[tuple[float, int]] = field(default_factory=list, name="tally")  # time, count
    last_alerts: dict[str, Alert] = field(default_factory=dict, name="fired")  # by label and kind
    alerted_ids: dict[str, list[str]] = {}  # by label and kind: events that continue those alerts
    counted: dict[str, int] = {}  # by event id: how much of it is in `counts`
    recount_at_s: float = 0.0


def get_end_time(sound: Sound | TableRow) -> float:
    return sound.time.timestamp() + sound.offset - sound.onset


class SoundWatch:
    def __init__(self, rule: AlertRule, state: RuleState) -> None:
        self.state = state
        self._active: dict[str, tuple[Update, float]] = {}  # with the time last evaluated
        self.set_rule(rule)

    def set_rule(self, rule: AlertRule) -> None:
        self.rule = rule
        self._hours = Hours(rule.hours)
        self._for_s, self._within_s, self._max_gap_s, self._cooldown_s = (
            parse_duration(text or "0s")
            for text in (rule.lasting, rule.within, rule.max_gap, rule.cooldown)
        )
        self._active = {k: entry for k, entry in self._active.items() if self._matches(entry[0])}

    def process_message(self, message: Message, past: bool) -> list[Alert]:
        observations: list[tuple[Sound, float]] = []
        if isinstance(message, Status):
            self._active = {k: entry for k, entry in self._active.items() if k in message.sounding}
            for event_id in self._active:
                observations += self._advance(event_id, message.time.timestamp())
        elif isinstance(message, Sound):
            end_s = get_end_time(message)
            self._follow_chain(message)
            if message.id in self._active:
                observations += self._advance(message.id, end_s)
                del self._active[message.id]
            if self._matches(message):
                observations.append((message, end_s))
                if isinstance(message, Update):
                    self._active[message.id] = message, end_s
        alerts = (self._evaluate(sound, time_s, past) for sound, time_s in observations)
        return [alert for alert in alerts if alert]

    def _advance(self, event_id: str, end_s: float) -> Iterator[tuple[Sound, float]]:
        """Steps an active sound to `end_s`, so that alerts do not depend on heartbeat timing."""
        update, time_s = self._active[event_id]
        time_s = max(time_s, end_s - _MAX_EXTRAPOLATION_S)
        while time_s + _STEP_S <= end_s:
            time_s += _STEP_S
            yield update, time_s
        self._active[event_id] = update, time_s

    def _follow_chain(self, sound: Sound) -> None:
        for ids in self.state.alerted_ids.values():
            if sound.continues in ids and sound.id not in ids:
                ids[:] = [*ids, sound.id][-_MAX_TRACKED_IDS:]

    def _matches(self, sound: Sound) -> bool:
        if not self.rule.matches_sound(sound.label, sound.kind, sound.score):
            return False
        if not self.rule.covers_zone(sound.zone, sound.kind):
            return False
        if isinstance(sound, Event):
            return not sound.interrupted
        is_confirmed = sound.kind in SAFETY_KINDS
        return is_confirmed or sound.offset - sound.onset >= MIN_UPDATE_DURATION_S

    def _evaluate(self, sound: Sound, time_s: float, past: bool) -> Alert | None:
        rule, state = self.rule, self.state
        text = describe_sound(sound.label, sound.kind, [sound.room])
        if self._for_s:
            duration_s = self._extend_run(sound.time.timestamp(), time_s)
            if duration_s < self._for_s:
                return None
            text += f" for {format_duration(duration_s)}"
        time = datetime.fromtimestamp(time_s, UTC)
        if rule.hours and time not in self._hours:
            return None
        if self._within_s:
            if (count := self._count_sound(sound, time_s)) < rule.times:
                return None
            text += f", {count} times in {format_duration(self._within_s)}"
        alert = Alert(
            rule=rule.title,
            room=sound.room,
            time=time,
            text=text,
            label=sound.label,
            kind=sound.kind,
            score=sound.score,
            id=sound.id,
            past=past,
            priority=rule.get_priority(sound.kind in SAFETY_KINDS),
        )
        if any(self._is_suppressed(alert, key) for key in state.last_alerts):
            return None
        key = f"{alert.label}/{alert.kind}"
        state.last_alerts[key] = alert
        state.alerted_ids[key] = [*state.alerted_ids.get(key, ()), sound.id][-_MAX_TRACKED_IDS:]
        state.counts.clear()
        return alert

    def _extend_run(self, begin_s: float, end_s: float) -> float:
        """Adds a sound to the current run, or starts a new run. Returns the run's duration."""
        state = self.state
        if max(begin_s - state.end_s, state.begin_s - end_s) > self._max_gap_s:
            state.begin_s, state.end_s = begin_s, end_s
        state.begin_s, state.end_s = min(state.begin_s, begin_s), max(state.end_s, end_s)
        return round(state.end_s - state.begin_s, 3)

    def _count_sound(self, sound: Sound, time_s: float) -> int:
        """Counts `sound` up to `time_s`. Returns the total within the period."""
        state, onset_s = self.state, sound.time.timestamp()
        if sound.continues is None and sound.id not in state.counted:
            state.recount_at_s = onset_s
        state.recount_at_s = max(state.recount_at_s, onset_s)
        increment = max(0, int((time_s - state.recount_at_s) // RECOUNT_INTERVAL_S) + 1)
        state.recount_at_s += increment * RECOUNT_INTERVAL_S
        previous_count = state.counted.pop(sound.id, 0)
        if isinstance(sound, Event) and sound.count:
            increment = max(0, sound.count - previous_count)
        state.counted[sound.id] = previous_count + increment
        if len(state.counted) > _MAX_TRACKED_IDS:
            del state.counted[next(iter(state.counted))]
        state.counts = [entry for entry in state.counts if abs(time_s - entry[0]) <= self._within_s]
        if increment:
            state.counts.append((time_s, increment))
        return sum(count for _, count in state.counts)

    def _is_suppressed(self, alert: Alert, key: str) -> bool:
        """Whether the cooldown of the last alert under `key` covers `alert`."""
        earlier = self.state.last_alerts[key]
        is_same_sound = alert.id == earlier.id or alert.id in self.state.alerted_ids.get(key, ())
        is_same_type = alert.label == earlier.label and alert.kind in (None, earlier.kind)
        if alert.kind in SAFETY_KINDS:
            shares_cooldown = is_same_type and is_same_sound
        else:
            shares_cooldown = is_same_type or bool(self._for_s or self._within_s)
        if not shares_cooldown or earlier.past > alert.past:
            return False
        cooldown_s = max(self._cooldown_s, _MIN_REPEAT_INTERVAL_S if is_same_sound else 0)
        return abs((alert.time - earlier.time).total_seconds()) < cooldown_s
