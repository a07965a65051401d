"""`streamfuse setup`."""

import logging
import sys
from collections.abc import Sequence
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.output import format_count
from streamfuse.defaults import get_default_config_path
from streamfuse.errors import StreamfuseError

if TYPE_CHECKING:
    from streamfuse.runtime.config import Config
    from streamfuse.runtime.config.setup_plan import SetupPlan

log = logging.getLogger(__name__)


class UsualAlert(StrEnum):
    SMOKE = "smoke"
    DOORBELL = "doorbell"
    BABY = "baby"
    GLASS = "glass"
    INPUT = "input"


class WebAccess(StrEnum):
    OFF = "off"
    LOCAL = "local"
    NETWORK = "network"


def command(
    microphone: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROOM[=DEVICE]",
            help="Add a microphone from `streamfuse devices`, or the default one. Repeatable.",
        ),
    ] = None,
    camera: Annotated[
        list[str] | None,
        typer.Option(metavar="ROOM=URL", help="Add an rtsp:// or http:// stream. Repeatable."),
    ] = None,
    remove_room: Annotated[
        list[str] | None,
        typer.Option(metavar="ROOM", help="Remove a room, and alerts for it alone. Repeatable."),
    ] = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Send the usual alerts to this Apprise URL. Repeatable."),
    ] = None,
    alert: Annotated[
        list[UsualAlert] | None,
        typer.Option(
            case_sensitive=False, help="Add this alert. Repeatable. Default: all at first --notify."
        ),
    ] = None,
    no_alert: Annotated[
        list[UsualAlert] | None,
        typer.Option(case_sensitive=False, help="Remove this alert. Repeatable."),
    ] = None,
    web: Annotated[
        WebAccess | None,
        typer.Option(
            case_sensitive=False, help="Who can open the dashboard. Default at first: local."
        ),
    ] = None,
    mqtt: Annotated[
        str | None, typer.Option(metavar="URL", help="Forward events to this MQTT broker.")
    ] = None,
    no_test: Annotated[
        bool, typer.Option("--no-test", help="Test no device, and send no test notification.")
    ] = False,
    config: options.MonitorConfig = None,
) -> None:
    """Choose microphones, cameras and alerts, and write or edit the monitor's config.

    With any option but --config and --no-test, it asks nothing.
    """
    from streamfuse.runtime.config import load_config
    from streamfuse.runtime.config.setup_plan import SetupPlan, find_standard_alert

    path = config or get_default_config_path()
    old_config = load_config(path if path.exists() else None)
    has_web_extra = find_spec("uvicorn") is not None
    if any((microphone, camera, remove_room, notify, alert, no_alert, web, mqtt)):
        secrets = [*(camera or ()), mqtt or ""]
        if any("@" in url or "?" in url for url in secrets):
            log.warning("other users can see a password on the command line, but not at a prompt")
        has_usual_alert = any(
            find_standard_alert(old_config, key) is not None for key in UsualAlert
        )
        added_alerts = alert or (list(UsualAlert) if notify and not has_usual_alert else [])
        plan = SetupPlan(
            devices=[*map(_parse_microphone, microphone or ()), *map(_parse_camera, camera or ())],
            removed_rooms=remove_room or [],
            notify=notify or [],
            alerts=dict.fromkeys(added_alerts, True) | dict.fromkeys(no_alert or (), False),
            web=web or (WebAccess.LOCAL if has_web_extra and not path.exists() else None),
            mqtt_broker=mqtt,
        )
        _check_plan(plan, old_config, runs_tests=not no_test)
    elif sys.stdin.isatty():
        from streamfuse.cli._setup_prompts import prompt_for_plan

        plan = prompt_for_plan(old_config, runs_tests=not no_test, offers_web=has_web_extra)
    else:
        raise StreamfuseError("setup needs a terminal for its prompts, or options: see --help")
    _print_summary(_save_plan(plan, path), path, is_default_path=config is None)


def _split_room(text: str) -> tuple[str, str]:
    from streamfuse.names import validate_name

    room, _, device = text.partition("=")
    if "://" in room:  # not repeated, since it may hold a password
        raise StreamfuseError("name the room before a URL, as in --camera porch=rtsp://HOST/PATH")
    return validate_name(room.strip(), "room"), device.strip()


def _parse_microphone(text: str) -> tuple[str, str | None]:
    room, device = _split_room(text)
    return room, device or None


def _parse_camera(text: str) -> tuple[str, str | None]:
    from streamfuse.audio.addresses import is_address

    room, url = _split_room(text)
    if not is_address(url):
        raise StreamfuseError(f"--camera needs a URL, as in --camera '{room}=rtsp://HOST/PATH'")
    return room, url


def _check_plan(plan: "SetupPlan", config: "Config", runs_tests: bool) -> None:
    from streamfuse.audio.live import MicrophoneSpec
    from streamfuse.cli._setup_checks import check_device, check_notification

    # A running monitor may hold the devices that it has already.
    known_devices = {m.device for room in config.rooms.values() for m in room.microphones.values()}
    for room, device in plan.devices:
        MicrophoneSpec(room, device)
    check_notification(plan.notify, is_sent=False)
    if runs_tests:
        try:
            for device in dict.fromkeys(d for _, d in plan.devices if d not in known_devices):
                check_device(device)
            check_notification(plan.notify, is_sent=True)
        except StreamfuseError as error:
            raise StreamfuseError(f"{error}. Nothing was saved; --no-test skips tests") from None


def _save_plan(plan: "SetupPlan", path: Path) -> "Config":
    from streamfuse.outputs.supervisor import check_outputs
    from streamfuse.runtime.config import load_config
    from streamfuse.runtime.config.devices import assign_devices
    from streamfuse.runtime.config.editor import edit_config
    from streamfuse.runtime.config.reader import parse_config
    from streamfuse.runtime.config.setup_plan import apply_plan

    def validate(config: "Config") -> None:
        if plan.removed_rooms and not config.rooms:  # it would listen to the default microphone
            raise StreamfuseError("the last room cannot be removed: add another with it")
        check_outputs(assign_devices(config))

    with edit_config(path, validate) as document:
        apply_plan(plan, document, parse_config(document.as_string(), path.parent))
    return assign_devices(load_config(path))


def _print_summary(config: "Config", path: Path, is_default_path: bool) -> None:
    from streamfuse.names import get_label_key

    def join_names(names: Sequence[str]) -> str:
        return f": {', '.join(names)}" if names else ""

    print(f"\nSaved {path}")
    print(format_count(len(config.rooms), "room") + join_names(list(config.rooms)))
    print(format_count(len(config.alerts), "alert") + join_names([r.title for r in config.alerts]))
    for room in config.rooms:
        if (labels := config.room(room).labels) is not None:
            needed = {x for rule in config.alerts if rule.covers_room(room) for x in rule.labels}
            if hidden := sorted(set(map(get_label_key, needed)) - set(map(get_label_key, labels))):
                log.warning("`labels` hides %s from alerts in %s", ", ".join(hidden), room)
    option = "" if is_default_path else f" --config {path}"
    print(
        "A running monitor takes this up by itself. To start one:\n"
        f"  streamfuse service install{option}   (from boot)\n"
        f"  streamfuse monitor{option}   (in this terminal)"
    )
