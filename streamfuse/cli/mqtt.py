"""`streamfuse mqtt`."""

import math
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli._default_config import find_local_monitor
from streamfuse.errors import StreamfuseError
from streamfuse.outputs.mqtt.launch import PASSWORD_VARIABLE, prepare_bridge


def command(
    broker: Annotated[
        str, typer.Option(metavar="URL", help="HOST, mqtt://HOST:PORT or mqtts://HOST:PORT.")
    ] = "mqtt://127.0.0.1:1883",
    connect: options.Connect = None,
    keys: options.ClientKeys = None,
    username: Annotated[
        str | None, typer.Option(metavar="NAME", help="The user name at the broker.")
    ] = None,
    password_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"A file with the password. Or set {PASSWORD_VARIABLE}."),
    ] = None,
    ca_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="CA certificates to trust instead of the system's."),
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A client certificate, as PEM.")
    ] = None,
    private_key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The certificate's key, if in a separate file."),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="Forward only this label. Repeatable."),
    ] = None,
    unknown: Annotated[
        bool, typer.Option("--unknown", help="Also create a sensor for `unknown` sounds.")
    ] = False,
    pause: Annotated[bool, typer.Option(help="Let the broker's clients pause a room.")] = True,
    hold: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a sensor stays on after its sound.")
    ] = 10.0,
    early: Annotated[
        bool, typer.Option("--early", help="Turn sensors on at the first provisional label.")
    ] = False,
    prefix: Annotated[
        str, typer.Option(metavar="TOPIC", help="The topic prefix. Each bridge needs its own.")
    ] = "streamfuse",
    discovery: Annotated[bool, typer.Option(help="Announce sensors to Home Assistant.")] = True,
    discovery_prefix: Annotated[
        str, typer.Option(metavar="TOPIC", help="Home Assistant's discovery prefix.")
    ] = "homeassistant",
) -> None:
    """Forward events, scenes and microphone health to MQTT and Home Assistant, until Ctrl-C."""
    from streamfuse.runtime.config import MqttSettings

    if not 0 < hold < math.inf:
        raise StreamfuseError("--hold must be a number of seconds above 0")
    settings = MqttSettings(
        broker=broker,
        username=username,
        password_file=password_file,
        ca_file=ca_file,
        certificate=certificate,
        private_key=private_key,
        labels=label or [],
        unknown=unknown,
        pause=pause,
        hold_s=hold,
        early=early,
        prefix=prefix,
        discovery=discovery,
        discovery_prefix=discovery_prefix,
    )
    endpoint, local_keys = ("", None) if connect else find_local_monitor()
    run_bridge = prepare_bridge(settings, connect or [endpoint], keys or local_keys)
    stop = threading.Event()
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, lambda *_: stop.set())
    run_bridge(stop)
