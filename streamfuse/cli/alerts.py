"""`streamfuse alerts`."""

import logging
import signal
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.output import format_count, log_info
from streamfuse.defaults import get_default_config_path
from streamfuse.errors import StreamfuseError

if TYPE_CHECKING:
    from streamfuse.runtime.config.alert_rules import AlertRule

log = logging.getLogger(__name__)


def command(
    config: options.MonitorConfig = None,
    connect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ENDPOINT",
            help="A monitor or hub. Repeatable. Default: where the config publishes.",
        ),
    ] = None,
    keys: options.ClientKeys = None,
    test: Annotated[
        bool, typer.Option("--test", help="Send a test alert through every action, and exit.")
    ] = False,
) -> None:
    """Watch a monitor or hub until Ctrl-C, and print and send the alerts of a config.

    `monitor` already sends the alerts in its own config.
    """
    from streamfuse.cli._printer import BackgroundPrinter
    from streamfuse.messaging.checkpoint import derive_name
    from streamfuse.messaging.export import format_alert_line
    from streamfuse.messaging.keys import load_publisher_keys
    from streamfuse.outputs.alerts.service import AlertService
    from streamfuse.runtime.config import load_config

    config = config or get_default_config_path()
    settings = load_config(config)
    if not settings.alerts:
        raise StreamfuseError(f"{config} has no [[alerts]]")
    # This may be another machine than the dashboard's, so only an explicit address is linked.
    dashboard_url = settings.web.url if settings.web else None
    if test:
        _test_rules(settings.alerts, dashboard_url)
        return
    stop = threading.Event()
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, lambda *_: stop.set())
    endpoints = connect or [settings.publish]
    with BackgroundPrinter({}, stop.set) as printer:
        service = AlertService(
            settings.alerts,
            endpoints,
            name=derive_name("alerts", str(config.resolve())),
            keys=keys
            or (load_publisher_keys(settings.keys) if settings.keys and not connect else None),
            dashboard_url=dashboard_url,
            on_alert=lambda alert: printer.print(format_alert_line(alert)),
        )
        log_info(
            f"Watching {', '.join(endpoints)} with {format_count(len(settings.alerts), 'rule')}."
        )
        service.run(stop)


def _test_rules(rules: "Sequence[AlertRule]", dashboard_url: str | None) -> None:
    from streamfuse.outputs.alerts.actions import build_actions, send_test_alert

    if not sum(len(build_actions(rule)) for rule in rules):  # validates all before sending any
        raise StreamfuseError("no alert has `notify` or `command`, so there is nothing to send")
    failure_count = 0
    for rule in rules:
        for result in send_test_alert(rule, dashboard_url):
            if result.delivery == "delivered":
                print(f"{rule.title}: sent to {result.name}", flush=True)
            else:
                log.error("%s: %s failed: %s", rule.title, result.name, result.reason)
                failure_count += 1
    if failure_count:
        raise typer.Exit(1)
