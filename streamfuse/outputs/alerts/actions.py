"""A rule's actions. No error or log line shows a URL or an argument, since those hold secrets."""

import os
import shutil
import signal
import subprocess
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.checkpoint import derive_name
from streamfuse.messaging.client import Client
from streamfuse.messaging.protocol import ActionDelivery, Alert, StoreAlertRequest
from streamfuse.messaging.times import parse_duration
from streamfuse.outputs.alerts.action import Action, Payload
from streamfuse.outputs.alerts.failures import DeliveryTimeoutError, describe_error
from streamfuse.outputs.alerts.notification import build_notifications
from streamfuse.runtime.config.alert_rules import AlertRule

_DELIVERY_FIELDS = ("delivery", "reason", "actions")


class Command(Action):
    """Runs a program with the alert as JSON on its standard input."""

    def __init__(self, arguments: Sequence[str], timeout_s: float, location: str) -> None:
        program = shutil.which(os.path.expanduser(arguments[0]))  # noqa: PTH111 (Path drops a ./)
        if program is None:
            raise StreamfuseError(
                f"{location} names no program that can be run. It takes no shell syntax: write it "
                'like ["/usr/bin/program", "argument"]'
            )
        self._arguments, self._timeout_s = [program, *arguments[1:]], timeout_s
        self.name, self.key = Path(program).name, derive_name("command", *self._arguments)

    def send(self, payload: Payload) -> None:
        fields = msgspec.structs.asdict(payload.alert)
        line = msgspec.json.encode({k: v for k, v in fields.items() if k not in _DELIVERY_FIELDS})
        try:
            process = subprocess.Popen(
                self._arguments,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,  # this process prints its results there
                start_new_session=True,
            )
        except OSError as error:
            raise StreamfuseError(f"it cannot be run: {error.strerror}") from None
        with process:
            try:
                process.communicate(line + b"\n", self._timeout_s)
            except subprocess.TimeoutExpired:
                with suppress(AttributeError, OSError):  # Windows has no process groups
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                raise DeliveryTimeoutError(f"it timed out after {self._timeout_s:g} s") from None
        if process.returncode:
            raise StreamfuseError(f"it exited with status {process.returncode}")


class HistoryWriter(Action):
    """Stores an alert with a monitor or hub, for the dashboard and `status.problems`."""

    def __init__(self, endpoint: str, client: Client) -> None:
        self.name, self.key = f"the history of {endpoint}", endpoint
        self._client = client

    def send(self, payload: Payload) -> None:
        self._client.send_request(StoreAlertRequest(payload.alert))


def build_actions(rule: AlertRule) -> list[Action]:
    """The distinct actions of `rule`, uniquely named. Raises if a URL or program is unusable."""
    location = f"of the alert {rule.title!r}"
    actions: list[Action] = [
        notification
        for number, urls in enumerate(dict.fromkeys(rule.notify), 1)
        for notification in build_notifications(
            urls, rule, f"entry {number} in `notify` {location}"
        )
    ]
    if rule.command:
        actions.append(Command(rule.command, parse_duration(rule.timeout), f"`command` {location}"))
    name_counts: Counter[str] = Counter()
    for action in actions:
        name_counts[action.name] += 1
        if name_counts[action.name] > 1:
            action.name += f" ({name_counts[action.name]})"
    return actions


def send_test_alert(rule: AlertRule, dashboard_url: str | None = None) -> list[ActionDelivery]:
    """Makes one attempt at each action of `rule`, in parallel and at the rule's top priority."""
    alert = Alert(
        rule=rule.title,
        room=rule.rooms[0] if rule.rooms else "test",
        time=datetime.now(UTC),
        text=f"This is a test of the alert {rule.title}",
        priority=rule.get_priority(rule.covers_life_safety()),
    )

    def send_to(action: Action) -> ActionDelivery:
        try:
            action.send(Payload(alert, dashboard_url))
        except Exception as error:
            return ActionDelivery(name=action.name, delivery="failed", reason=describe_error(error))
        return ActionDelivery(name=action.name, delivery="delivered")

    with ThreadPoolExecutor() as pool:
        return list(pool.map(send_to, build_actions(rule)))
