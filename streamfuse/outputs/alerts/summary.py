"""The daily summary of one rule, over all its rooms. Its only clock is the messages' own time."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

from msgspec import Struct, structs

from streamfuse.hours import Hours, parse_time_of_day
from streamfuse.messaging.messages import Event, Message, Status, TableRow
from streamfuse.messaging.protocol import Alert, Filter
from streamfuse.outputs.alerts.sounds import get_end_time
from streamfuse.outputs.alerts.wording import describe_sound, format_duration
from streamfuse.runtime.config.alert_rules import AlertRule

_DAY_S = 86400.0
_MAX_LINES = 30
_MAX_TEXT_CHARACTERS = 1900
_MAX_EVENT_DURATION_S = 3600.0  # a period selects events by their end, and a query by their onset
_MIN_DURATION_S = 1e-3  # less than this is the rounding error of a subtraction

HistoryQuery = Callable[[Filter], Iterable[TableRow]]


class SummaryState(Struct):
    """The totals of the current period, as stored in the state file."""

    start_s: float | None = None  # Unix time
    totals: dict[str, tuple[int, float]] = {}  # by description: count and duration in seconds


class SummaryWatch:
    """`query_history` supplies the corrected events. Without it, labels count as detected."""

    def __init__(
        self, rule: AlertRule, state: SummaryState, query_history: HistoryQuery | None = None
    ) -> None:
        self.rule, self.state = rule, state
        self._query_history = query_history
        self._hours = Hours(rule.hours)
        self._time_of_day = parse_time_of_day(rule.summary or "")

    def process_message(self, message: Message, past: bool) -> list[Alert]:
        if not isinstance(message, Event | Status):
            return []
        state, alerts = self.state, []
        time_s = get_end_time(message) if isinstance(message, Event) else message.time.timestamp()
        if state.start_s is None or (
            isinstance(message, Status) and state.start_s > time_s + _DAY_S  # clock was set back
        ):
            state.start_s = time_s
        if (due_s := self._get_next_due_time(state.start_s)) <= time_s:
            self._apply_corrections(state.start_s, due_s)
            alerts.append(self._build_alert(message.room, state.start_s, due_s, past))
            state.start_s, state.totals = max(due_s, self._get_last_due_time(time_s)), {}
        if isinstance(message, Event) and not message.interrupted:
            self._add_event(message)
        return alerts

    def _add_event(self, event: Event | TableRow) -> None:
        if self._matches(event):
            description = describe_sound(event.label, event.kind, [event.room])
            count, duration_s = self.state.totals.get(description, (0, 0.0))
            count += event.count or int(event.continues is None or not count)
            self.state.totals[description] = count, duration_s + event.offset - event.onset

    def _subtract_event(self, event: TableRow) -> None:
        description = describe_sound(event.label, event.kind, [event.room])
        if self._matches(event) and description in self.state.totals:
            count, duration_s = self.state.totals.pop(description)
            count -= event.count or int(event.continues is None)
            duration_s -= event.offset - event.onset
            if duration_s >= _MIN_DURATION_S:
                self.state.totals[description] = max(count, 1), duration_s

    def _apply_corrections(self, start_s: float, end_s: float) -> None:
        """Moves each corrected event of the period to the totals of its corrected label."""
        if self._query_history is None:
            return
        since = datetime.fromtimestamp(start_s - _MAX_EVENT_DURATION_S, UTC)
        for event in self._query_history(Filter(since=since, corrected=True)):
            if event.corrected_label and start_s <= get_end_time(event) < end_s:
                self._subtract_event(event)
                if event.corrected_label != event.label:
                    event = structs.replace(
                        event, label=event.corrected_label, kind=None, count=None
                    )
                self._add_event(structs.replace(event, score=1.0))

    def _matches(self, event: Event | TableRow) -> bool:
        return (
            self.rule.matches_sound(event.label, event.kind, event.score)
            and self.rule.covers_room(event.room)
            and self.rule.covers_zone(event.zone, event.kind)
            and (not self.rule.hours or event.time in self._hours)
        )

    def _get_due_times(self, time_s: float) -> list[float]:
        """The summary's local time on the day of `time_s` and on both adjacent days."""
        date = datetime.fromtimestamp(time_s, UTC).astimezone().date()
        return [
            datetime.combine(date + timedelta(days=days), self._time_of_day).timestamp()
            for days in (-1, 0, 1)
        ]

    def _get_next_due_time(self, time_s: float) -> float:
        return min(due_s for due_s in self._get_due_times(time_s) if due_s > time_s)

    def _get_last_due_time(self, time_s: float) -> float:
        return max(due_s for due_s in self._get_due_times(time_s) if due_s <= time_s)

    def _build_alert(self, room: str, start_s: float, end_s: float, past: bool) -> Alert:
        totals = sorted(self.state.totals.items(), key=lambda item: -item[1][0])
        lines = [
            f"{description}: {count} time{'s' * (count != 1)}, {format_duration(duration_s)}"
            for description, (count, duration_s) in totals[:_MAX_LINES]
        ]
        while sum(len(line) + 2 for line in lines) > _MAX_TEXT_CHARACTERS:
            lines.pop()
        if len(totals) > len(lines):
            lines.append(f"and {len(totals) - len(lines)} more")
        period = f"In the last {format_duration(end_s - start_s)}"
        return Alert(
            rule=self.rule.title,
            room=room,
            time=datetime.fromtimestamp(end_s, UTC),
            text=";\n".join([*(lines or ["Nothing was detected"]), period]),
            past=past,
            priority=self.rule.get_priority(is_life_safety=False),
        )
