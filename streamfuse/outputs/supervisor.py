"""Runs the alerts, the dashboard and the MQTT bridge of one monitor, as its config says."""

import logging
import re
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.keys import load_publisher_keys
from streamfuse.outputs.alerts.actions import build_actions
from streamfuse.outputs.alerts.service import BackgroundAlertService
from streamfuse.outputs.mqtt.launch import prepare_bridge
from streamfuse.outputs.web.launch import DashboardProcess
from streamfuse.runtime.config import Config
from streamfuse.runtime.config.alert_rules import check_rule_rooms
from streamfuse.runtime.config.output_settings import MqttSettings, WebSettings

RESTART_INTERVAL_S = 5.0

log = logging.getLogger(__name__)


class _Output(Protocol):
    def is_running(self) -> bool: ...

    def close(self) -> None: ...


Settings = TypeVar("Settings", WebSettings, MqttSettings)
Output = TypeVar("Output", bound=_Output)


class _Slot(Generic[Settings, Output]):
    """One optional output, restarted when its settings change or it dies."""

    def __init__(self, name: str, start: Callable[[Settings], Output]) -> None:
        self.name = name
        self.settings: Settings | None = None
        self.output: Output | None = None
        self._start: Callable[[Settings], Output] = start
        self._restart_at_s = 0.0

    def apply_settings(self, settings: Settings | None) -> None:
        settings = settings if settings and settings.enabled else None
        if settings != self.settings or (settings and not self.output):
            self.close()
            self.settings = settings
            self.output = self._start(settings) if settings else None

    def restart_if_dead(self) -> str | None:
        """Returns the problem to report, if it was dead."""
        if not self.settings or (self.output and self.output.is_running()):
            return None
        problem = f"the {self.name} has stopped"
        if time.monotonic() >= self._restart_at_s:
            self._restart_at_s = time.monotonic() + RESTART_INTERVAL_S
            log.warning("%s; restarting it", problem)
            self.close()
            try:
                self.output = self._start(self.settings)
            except (StreamfuseError, OSError) as error:
                log.error("%s", error)
        return problem

    def close(self) -> None:
        output, self.output = self.output, None
        if output:
            output.close()


class _BridgeThread:
    def __init__(self, run_bridge: Callable[[threading.Event], None]) -> None:
        self._run_bridge, self._stop = run_bridge, threading.Event()
        self._thread = threading.Thread(target=self._run_logged, name="mqtt", daemon=True)
        self._thread.start()

    def is_running(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _run_logged(self) -> None:
        try:
            self._run_bridge(self._stop)
        except (StreamfuseError, OSError) as error:
            log.error("%s", error)


def check_outputs(config: Config) -> None:
    """Raises for whatever can be found wrong without starting or stopping an output."""
    check_rule_rooms(config.alerts, config.rooms)
    for rule in config.alerts:
        build_actions(rule)
    if config.mqtt and config.mqtt.enabled:
        try:
            prepare_bridge(config.mqtt, [config.publish], None)
        except StreamfuseError as error:
            # The message names the command's options, such as --private-key.
            text = re.sub(r"--([a-z-]+)", lambda match: match[1].replace("-", "_"), str(error))
            raise StreamfuseError(f"[mqtt]: {text}") from None


class OutputSupervisor:
    """Use it from one thread at a time. `keys` is the monitor's key directory."""

    def __init__(self, endpoint: str, keys: Path | None, config_path: Path | None) -> None:
        def start_dashboard(settings: WebSettings) -> DashboardProcess:
            dashboard = DashboardProcess(endpoint, settings, keys, config_path)
            log.info("Dashboard: %s", dashboard.link)
            return dashboard

        def start_bridge(settings: MqttSettings) -> _BridgeThread:
            return _BridgeThread(
                prepare_bridge(settings, [endpoint], keys and load_publisher_keys(keys))
            )

        self._alerts = BackgroundAlertService(endpoint, keys)
        self._web = _Slot("dashboard", start_dashboard)
        self._mqtt = _Slot("MQTT bridge", start_bridge)

    def apply_config(self, config: Config) -> None:
        """Restarts only what has changed. If it raises, the previous settings are in use."""
        with ExitStack() as rollback:
            rollback.callback(self._web.apply_settings, self._web.settings)
            self._web.apply_settings(config.web)
            rollback.callback(self._mqtt.apply_settings, self._mqtt.settings)
            self._mqtt.apply_settings(config.mqtt)
            dashboard = self._web.output
            self._alerts.set_rules(config.alerts, dashboard.remote_url if dashboard else None)
            rollback.pop_all()

    def restart_dead_outputs(self) -> str | None:
        """Returns the problem to report, if any."""
        problems = self._web.restart_if_dead(), self._mqtt.restart_if_dead()
        return "; ".join(filter(None, problems)) or None

    def close(self) -> None:
        with ExitStack() as stack:
            for output in self._web, self._mqtt, self._alerts:
                stack.callback(output.close)
