"""Evaluates a `deaf` rule on one room: a microphone without input, or a missing heartbeat."""

import math
from datetime import UTC, datetime

from streamfuse.hours import Hours
from streamfuse.messaging.messages import NO_INPUT, Status
from streamfuse.messaging.protocol import Alert
from streamfuse.messaging.times import parse_duration
from streamfuse.runtime.config.alert_rules import AlertRule

DEFAULT_FOR = "1m"
_HEARTBEAT_TIMEOUT_S = 3.0  # several heartbeats


class InputLossWatch:
    """One alert for each fault, and one when none is left. `now_s` is a monotonic clock."""

    def __init__(self, rule: AlertRule, room: str, now_s: float) -> None:
        self._room = room
        self._heartbeat_fault = f"No heartbeat from {room}"
        self._heartbeat_s = now_s
        self._is_paused = False
        self._fault_starts_s: dict[str, float] = {}  # by the fault's text
        self._reported_faults: set[str] = set()  # until each one ends
        self._report_times_s: dict[str, float] = {}
        self._awaits_recovery = False
        self.set_rule(rule)

    def set_rule(self, rule: AlertRule) -> None:
        self.rule = rule
        self._for_s = parse_duration(rule.lasting or DEFAULT_FOR)
        self._cooldown_s = parse_duration(rule.cooldown)
        self._hours = Hours(rule.hours)

    def process_status(self, status: Status, now_s: float) -> None:
        self._heartbeat_s, self._is_paused = now_s, status.paused
        faults = [
            f"Microphone {microphone.name} in {self._room} has no input"
            for microphone in status.microphones
            if microphone.state in NO_INPUT and (status.alarms_while_paused or not status.paused)
        ]
        self._fault_starts_s = {fault: self._fault_starts_s.get(fault, now_s) for fault in faults}
        self._reported_faults.discard(self._heartbeat_fault)
        if not status.paused:
            self._reported_faults.intersection_update(faults)

    def poll(self, now_s: float) -> list[Alert]:
        faults = self._fault_starts_s
        if now_s - self._heartbeat_s > _HEARTBEAT_TIMEOUT_S:
            faults = {self._heartbeat_fault: self._heartbeat_s}
        now = datetime.now(UTC)
        if self.rule.hours and now not in self._hours:
            return []
        lines = [
            fault
            for fault, start_s in faults.items()
            if now_s - start_s >= self._for_s
            and fault not in self._reported_faults
            and now_s - self._report_times_s.get(fault, -math.inf) >= self._cooldown_s
        ]
        self._reported_faults.update(lines)
        self._report_times_s.update(dict.fromkeys(lines, now_s))
        self._awaits_recovery |= bool(lines)
        if self._awaits_recovery and not faults and not self._is_paused:
            self._awaits_recovery = False
            lines = [f"Listening again in {self._room}"]
        if not lines:
            return []
        text, priority = "; ".join(lines)[:1000], self.rule.get_priority(is_life_safety=False)
        return [
            Alert(rule=self.rule.title, room=self._room, time=now, text=text, priority=priority)
        ]
