"""`streamfuse service`."""

import logging
import os
import sys
import time
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli._systemd import Unit, run_program
from streamfuse.cli.output import escape_controls, print_table
from streamfuse.defaults import get_default_config_path
from streamfuse.errors import StreamfuseError

if TYPE_CHECKING:
    from streamfuse.messaging.messages import Status
    from streamfuse.runtime.config import Config

START_TIMEOUT_S = 90.0
_REQUEST_TIMEOUT_S = 2.0
_NOT_RUNNING_EXIT_CODE = 3  # as `systemctl status`

log = logging.getLogger(__name__)


class Action(StrEnum):
    INSTALL = "install"
    STATUS = "status"
    UNINSTALL = "uninstall"


def command(
    action: Annotated[Action, typer.Argument(metavar="install|status|uninstall")],
    system: Annotated[
        bool | None,
        typer.Option(
            "--system/--user",
            help="A system unit, through sudo, or a user unit. Either runs as you. "
            "Default: the one installed, or else a user unit, but for root a system unit.",
            show_default=False,
        ),
    ] = None,
    config: options.MonitorConfig = None,
    print_unit: Annotated[
        bool, typer.Option("--print", help="With install: print the unit, and change nothing.")
    ] = False,
) -> None:
    """Run the monitor from boot as a systemd service, show how it is doing, or remove it."""
    if sys.platform != "linux":
        raise StreamfuseError("the service needs systemd, and so Linux: run `streamfuse monitor`")
    if print_unit and action != Action.INSTALL:
        raise StreamfuseError("--print goes with `streamfuse service install`")
    installed = [unit for unit in (Unit(False), Unit(True)) if unit.path.exists()]
    if system is None:
        system = installed[0].is_system if installed else os.geteuid() == 0
    unit = Unit(system)
    stored_path = unit.read_config_path() if unit.path.exists() else None
    config_path = (config or stored_path or get_default_config_path()).absolute()
    if print_unit:
        print(unit.render_text(config_path), end="")
    elif action == Action.INSTALL:
        if other_unit := next(
            (other_unit for other_unit in installed if other_unit.is_system != system), None
        ):
            raise StreamfuseError(
                f"a {other_unit.scope} service is installed: "
                f"run `streamfuse service uninstall --{other_unit.scope}` first"
            )
        _install_service(unit, config_path)
    elif not unit.path.exists():
        raise StreamfuseError(f"no {unit.scope} service is installed: {unit.path} is missing")
    elif action == Action.STATUS:
        _print_status(unit, config_path)
    else:
        unit.uninstall()
        print(f"Stopped the service and removed {unit.path}. The config and the history stay.")


def _install_service(unit: Unit, config_path: Path) -> None:
    from streamfuse.outputs.supervisor import check_outputs
    from streamfuse.outputs.web.access import TOKEN_VARIABLE
    from streamfuse.runtime.config import load_config
    from streamfuse.runtime.config.devices import assign_devices

    if not config_path.exists():
        is_sudo = os.geteuid() == 0 and "SUDO_USER" in os.environ
        advice = "run this without sudo" if is_sudo else "run `streamfuse setup` first"
        raise StreamfuseError(f"there is no config at {config_path}: {advice}")
    config = assign_devices(load_config(config_path))
    check_outputs(config)
    if unit.get_state().get("ActiveState") != "active" and _request_statuses(config):
        raise StreamfuseError(f"a monitor already runs at {config.publish}: stop it first")
    if os.environ.get(TOKEN_VARIABLE):
        log.warning("the service does not get %s: set token_file under [web]", TOKEN_VARIABLE)
    unit.install(config_path)
    print(f"Installed {unit.path}. Waiting for the monitor ...", flush=True)
    if not unit.is_system:
        try:
            run_program("loginctl", "enable-linger", str(os.getuid()))
        except StreamfuseError as error:
            log.warning(
                "%s. The service runs only while you are logged in, until you run "
                "`sudo loginctl enable-linger $USER`",
                error,
            )
    deadline_s = time.monotonic() + START_TIMEOUT_S
    while not (statuses := _request_statuses(config)):
        if unit.get_state().get("ActiveState") != "active" or time.monotonic() > deadline_s:
            raise StreamfuseError(f"the monitor did not start: `{unit.log_command}` says why")
        time.sleep(0.2)
    _print_rooms(statuses)
    _print_dashboard_access(config)


def _print_status(unit: Unit, config_path: Path) -> None:
    from streamfuse.runtime.config import Config, load_config

    state = unit.get_state()
    print(
        f"The {unit.scope} service is {state.get('ActiveState')} ({state.get('SubState')}) "
        f"and {state.get('UnitFileState')}.\nConfig: {config_path}\nLog: {unit.log_command}"
    )
    if state.get("ActiveState") != "active":
        raise typer.Exit(_NOT_RUNNING_EXIT_CODE)
    try:
        config = load_config(config_path)
    except StreamfuseError as error:  # the monitor keeps the previous config
        log.warning("%s", error)
        config = Config()
    if not (statuses := _request_statuses(config)):
        raise StreamfuseError(f"the monitor does not answer at {config.publish}")
    _print_rooms(statuses)
    _print_dashboard_access(config)


def _request_statuses(config: "Config") -> "list[Status]":
    from streamfuse.messaging.client import Client, NoResponseError
    from streamfuse.messaging.endpoints import Endpoint
    from streamfuse.messaging.keys import load_publisher_keys

    endpoint = str(Endpoint.parse(config.publish).connect_address)
    keys = load_publisher_keys(config.keys) if config.keys else None
    with suppress(NoResponseError):
        return Client(endpoint, keys=keys, timeout_s=_REQUEST_TIMEOUT_S).get_status()
    return []


def _print_rooms(statuses: "list[Status]") -> None:
    rows = [
        [status.room, device.name, "paused" if status.paused else device.state, device.why]
        for status in statuses
        for device in status.microphones
    ]
    print_table(["room", "microphone", "state", ""], rows)
    for problem in dict.fromkeys(problem for status in statuses for problem in status.problems):
        print(f"Problem: {escape_controls(problem)}")


def _print_dashboard_access(config: "Config") -> None:
    from streamfuse.outputs.web.launch import format_url, get_access

    if not (web := config.web) or not web.enabled:
        print("The dashboard is off: `streamfuse setup --web local` turns it on.")
        return
    hosts, access = [web.host], get_access(web)
    if web.host in ("0.0.0.0", "::"):
        with suppress(StreamfuseError):
            hosts += [
                address for address in run_program("hostname", "-I").split() if ":" not in address
            ][:1]
    urls = [format_url(host, web.port, secure=bool(web.certificate)) for host in hosts]
    print(f"Dashboard: {' or '.join([web.url] if web.url else urls)}")
    if sys.stdout.isatty():
        print(f"Token: {access.token}")
    elif web.token_file:
        print(f"The token is in {web.token_file}.")
    else:
        print("`streamfuse dashboard --print-token` prints the token to sign in with.")
