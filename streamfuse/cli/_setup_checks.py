"""The tests of devices and notifications that `streamfuse setup` runs, with or without prompts."""

import re
from collections.abc import Sequence
from contextlib import suppress

from streamfuse.audio.addresses import redact_secrets
from streamfuse.audio.capture.devices import Device, select_device
from streamfuse.audio.probe import find_device_problem
from streamfuse.errors import StreamfuseError
from streamfuse.outputs.alerts.actions import build_actions, send_test_alert
from streamfuse.runtime.config import AlertRule

ALSA_CARD_SUFFIX = re.compile(r"\s*\(hw:\d+,\d+\)$")


def get_stable_name(device: Device, devices: Sequence[Device]) -> str:
    """What selects `device` after a reboot too, when ALSA may have renumbered its cards."""
    name = ALSA_CARD_SUFFIX.sub("", device.name)
    with suppress(StreamfuseError):
        if select_device(name, devices) == device:
            return name
    return device.id or device.name


def describe_device(device: str | None) -> str:
    return "the default microphone" if device is None else redact_secrets(device)


def check_device(device: str | None) -> None:
    print(f"Testing {describe_device(device)} ...", flush=True)
    if problem := find_device_problem(device):
        raise StreamfuseError(f"no audio from {describe_device(device)}: {problem}")
    print("It sends audio.", flush=True)


def check_notification(urls: Sequence[str], is_sent: bool) -> None:
    """Validates the URLs, and if `is_sent` sends each a test."""
    if not all("://" in url for url in urls):
        raise StreamfuseError("a notification needs an Apprise URL, such as ntfy://TOPIC")
    rule = AlertRule(name="Setup", deaf=True, notify=list(urls))
    build_actions(rule)
    for result in send_test_alert(rule) if is_sent else ():
        if result.delivery != "delivered":
            raise StreamfuseError(f"the test did not reach {result.name}: {result.reason}")
        print(f"Sent a test to {result.name}.", flush=True)
