"""The prompts of `streamfuse setup`."""

import logging
import secrets
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from itertools import chain, count

import typer
from rich.live import Live
from rich.text import Text

from streamfuse.audio.addresses import is_address
from streamfuse.audio.capture.devices import NO_MICROPHONE, Device, list_devices
from streamfuse.audio.live import MicrophoneSpec
from streamfuse.audio.probe import DeviceLevel, stream_levels
from streamfuse.cli._meters import draw_meter
from streamfuse.cli._setup_checks import (
    ALSA_CARD_SUFFIX,
    check_device,
    check_notification,
    describe_device,
    get_stable_name,
)
from streamfuse.cli.output import escape_controls, get_error_console
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import MicrophoneStatus
from streamfuse.names import get_name_key, validate_name
from streamfuse.outputs.web.access import is_loopback
from streamfuse.runtime.config import Config
from streamfuse.runtime.config.setup_plan import (
    STANDARD_ALERTS,
    SetupPlan,
    find_standard_alert,
    list_notify_urls,
)

_MAX_METERS = 16
_NAME_WIDTH = 20

log = logging.getLogger(__name__)


def prompt_for_plan(config: Config, runs_tests: bool, offers_web: bool) -> SetupPlan:
    plan = SetupPlan()
    for name, room in config.rooms.items():
        devices = [microphone.device for microphone in room.microphones.values()] or [None]
        description = escape_controls(", ".join(dict.fromkeys(map(describe_device, devices))))
        if not typer.confirm(f"Keep the room {name} ({description})?", default=True):
            plan.removed_rooms.append(name)
    has_rooms = len(config.rooms) > len(plan.removed_rooms)
    if not has_rooms or typer.confirm("Add a microphone?", default=False):
        _prompt_for_microphones(plan, config)
    _prompt_for_cameras(plan, config, runs_tests)
    if not (has_rooms or plan.devices):
        raise StreamfuseError("no microphone or camera was chosen, so nothing was saved")
    _prompt_for_alerts(plan, config, runs_tests)
    if offers_web:
        web = config.web
        is_remote = bool(web and web.enabled and not is_loopback(web.host))
        prompt_text = "\nLet phones on your network open the dashboard, with a token?"
        if (allows_remote := typer.confirm(prompt_text, default=is_remote)) != is_remote or not web:
            plan.web = "network" if allows_remote else "local"
    return plan


def _prompt_text(prompt_text: str, default: str = "") -> str:
    return str(typer.prompt(prompt_text, default=default, show_default=bool(default))).strip()


def _prompt_for_room(subject: str, stem: str, plan: SetupPlan, config: Config) -> str:
    """The default is a new name: devices in one room are assumed to capture the same sounds."""
    used_keys = set(map(get_name_key, [*config.rooms, *(room for room, _ in plan.devices)]))
    names = chain([stem], (f"{stem} {number}" for number in count(2)))
    default = next(name for name in names if name not in used_keys)
    while True:
        try:
            return validate_name(
                _prompt_text(f"Room of {escape_controls(subject)}", default), "room"
            )
        except StreamfuseError as error:
            log.error("%s", error)


def _prompt_for_microphones(plan: SetupPlan, config: Config) -> None:
    try:
        all_devices = list_devices()
        if not all_devices:
            raise StreamfuseError(NO_MICROPHONE)
    except StreamfuseError as error:
        log.warning("%s", error)
        return
    # ALSA lists each card under several aliases too, which would compete for it.
    cards = [device for device in all_devices if ALSA_CARD_SUFFIX.search(device.name)]
    devices = [d for d in all_devices if not cards or d in cards or d.is_default][:_MAX_METERS]
    print("Make a sound near each microphone to tell them apart, then press Enter.", flush=True)
    _show_levels_until_enter(devices, [get_stable_name(d, all_devices) for d in devices])
    preferred = next((device for device in devices if device.is_default), devices[0])
    numbers = {str(number): device for number, device in enumerate(devices, 1)}
    while True:
        prompt_text = "Microphones to use, by number, or 0 for none"
        selections = (
            _prompt_text(prompt_text, str(devices.index(preferred) + 1)).replace(",", " ").split()
        )
        if selections == ["0"]:
            return
        if selections and all(selection in numbers for selection in selections):
            break
        log.error("give numbers from 1 to %d, separated by spaces", len(devices))
    for selection in dict.fromkeys(selections):
        room = _prompt_for_room(numbers[selection].name, "room", plan, config)
        plan.devices.append((room, get_stable_name(numbers[selection], all_devices)))


def _show_levels_until_enter(devices: Sequence[Device], names: Sequence[str]) -> None:
    levels = [DeviceLevel(None)] * len(devices)
    stop = threading.Event()

    def read_levels() -> None:
        with closing(stream_levels(names)) as updates:
            while not stop.is_set():
                levels[:] = next(updates)

    def draw_meters() -> Text:
        lines = []
        for number, (device, level) in enumerate(zip(devices, levels, strict=True), 1):
            name = f"{number:2} {escape_controls(device.name)[:_NAME_WIDTH]:{_NAME_WIDTH}}"
            status = MicrophoneStatus(name="input", state="ok", level_db=level.level_db)
            status.state = "absent" if level.level_db is None else "ok"
            lines.append(draw_meter(name, status, get_error_console().options.ascii_only))
        return Text("\n", no_wrap=True, overflow="crop").join(lines)

    thread = threading.Thread(target=read_levels, name="levels", daemon=True)
    thread.start()
    try:
        with Live(console=get_error_console(), get_renderable=draw_meters, refresh_per_second=8):
            _wait_for_enter()
    finally:
        stop.set()
        thread.join()


def _wait_for_enter() -> None:
    """Without an echo, which would move the meters, and not in raw mode, which would skew them."""
    if sys.platform == "win32":
        while typer.getchar() != "\r":
            pass
        return
    import termios

    attributes = termios.tcgetattr(sys.stdin)
    local_flags = attributes[3] & ~termios.ECHO
    try:
        termios.tcsetattr(
            sys.stdin, termios.TCSANOW, [*attributes[:3], local_flags, *attributes[4:]]
        )
        sys.stdin.readline()
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, attributes)


def _prompt_for_cameras(plan: SetupPlan, config: Config, runs_tests: bool) -> None:
    print("\nA camera's microphone works too, as rtsp://USER:PASSWORD@HOST/PATH.")
    while url := _prompt_text("Camera URL, or Enter to go on"):
        try:
            if not is_address(url):
                raise StreamfuseError("a camera URL starts with rtsp:// or http://")
            MicrophoneSpec("camera", url)
        except StreamfuseError as error:
            log.error("%s", error)
            continue
        try:
            if runs_tests:
                check_device(url)
        except StreamfuseError as error:
            log.error("%s", error)
            if not typer.confirm("Add it anyway?", default=False):
                continue
        plan.devices.append((_prompt_for_room(describe_device(url), "camera", plan, config), url))


def _prompt_for_alerts(plan: SetupPlan, config: Config, runs_tests: bool) -> None:
    stored_urls = list_notify_urls(config)
    print(
        "\nAlerts go to an Apprise URL, such as ntfy://TOPIC or tgram://TOKEN/CHAT.\n"
        "Type ntfy for a new secret topic on the public server ntfy.sh."
    )
    prompt_text = f"Notification URL, or Enter {'to keep yours' if stored_urls else 'for none'}"
    while url := _prompt_text(prompt_text):
        if url.casefold() == "ntfy":
            topic = f"streamfuse-{secrets.token_hex(8)}"
            url = f"ntfys://ntfy.sh/{topic}"
            _prompt_text(f"Subscribe to {topic} in the ntfy app, then press Enter")
        try:
            check_notification([url], is_sent=runs_tests)
        except StreamfuseError as error:
            log.error("%s", error)
        else:
            plan.notify = [url]
            break
    is_first = not config.alerts
    if is_first and not plan.notify:
        return
    for key, values in STANDARD_ALERTS.items():
        is_default = is_first or find_standard_alert(config, key) is not None
        plan.alerts[key] = typer.confirm(f"Alert: {values['name']}?", default=is_default)
