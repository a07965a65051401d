"""A live monitor with its alerts, dashboard and MQTT bridge, reloaded when its config changes."""

import logging
import threading
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import Message
from streamfuse.outputs.supervisor import OutputSupervisor, check_outputs
from streamfuse.runtime.config import Config, load_config
from streamfuse.runtime.config.changes import needs_monitor_restart
from streamfuse.runtime.config.watch import ConfigWatch
from streamfuse.runtime.live import Monitor, check_monitor_config
from streamfuse.runtime.room_runner import RoomRunner
from streamfuse.runtime.wakeup import StopRequest

POLL_INTERVAL_S = 0.25

log = logging.getLogger(__name__)


class MonitorService:
    """`source` is a config, or the path of one to watch.

    `complete_config` adds the caller's options to each config that is read, and must give every
    room its microphones. If `is_optional`, the file need not exist yet.
    """

    def __init__(
        self,
        source: Config | Path,
        complete_config: Callable[[Config], Config],
        *,
        is_optional: bool = False,
    ) -> None:
        self.problems: dict[str, str] = {}  # for `status`; the caller may add its own
        self._complete_config = complete_config
        self._watch = None if isinstance(source, Config) else ConfigWatch(source.absolute())
        self._reload_requested = threading.Event()
        self._restart_config: Config | None = None
        if isinstance(source, Path):
            source = load_config(None if is_optional and not source.exists() else source)
        config = complete_config(source)
        check_outputs(config)
        self._start(config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def endpoint(self) -> str:
        return self._monitor.endpoint

    @property
    def rooms(self) -> dict[str, RoomRunner]:
        """The running rooms by name. A reload replaces the dictionary."""
        return self._monitor.rooms

    def run(self, stop: StopRequest | None = None) -> Generator[list[Message], None, None]:
        """As `Monitor.run`, across reloads."""
        stop = stop or StopRequest()
        while True:
            monitor_stop = StopRequest()
            for messages in self._monitor.run(monitor_stop):
                yield messages
                if stop.reload_requested:
                    stop.reload_requested = False
                    self._reload_requested.set()
                if stop.requested or self._restart_config:
                    monitor_stop.request()
            if stop.requested or not self._restart_config:
                return
            self._restart(self._restart_config)

    def _start(self, config: Config) -> None:
        config_path = self._watch.path if self._watch else None
        with ExitStack() as stack:
            # First, so that its workers are forked before any thread exists.
            self._monitor = stack.enter_context(Monitor(config, self.problems))
            self._outputs = OutputSupervisor(self.endpoint, config.keys, config_path)
            stack.enter_context(closing(self._outputs))
            self._outputs.apply_config(config)
            stack.callback(self._monitor.finish)  # while the outputs can still receive its events
            self.config, self._restart_config = config, None
            stopping = threading.Event()
            thread = threading.Thread(
                target=self._poll, args=[stopping], name="config", daemon=True
            )
            thread.start()
            stack.callback(thread.join)
            stack.callback(stopping.set)
            self._cleanup = stack.pop_all()

    def _restart(self, config: Config) -> None:
        self._cleanup.close()
        try:
            self._start(config)
        except (StreamfuseError, OSError) as error:
            self._report_rejection(error)
            self._start(self.config)
        else:
            self.problems.pop("config", None)
            log.info("reloaded the config: restarted the monitor, publishing on %s", self.endpoint)

    def _poll(self, stopping: threading.Event) -> None:
        """On its own thread, since a reload reads files and starts processes."""
        while not (stopping.wait(POLL_INTERVAL_S) or self._restart_config):
            if is_forced := self._reload_requested.is_set():
                self._reload_requested.clear()
            if self._watch and self._watch.poll_change(is_forced):
                try:
                    self._reload(self._complete_config(load_config(self._watch.path)))
                except Exception as error:  # no config may stop a running monitor
                    self._report_rejection(error)
            if problem := self._outputs.restart_dead_outputs():
                self.problems["outputs"] = problem
            else:
                self.problems.pop("outputs", None)

    def _reload(self, config: Config) -> None:
        check_outputs(config)
        if needs_monitor_restart(self.config, config):
            check_monitor_config(config)
            self._restart_config = config
            return
        change = self._monitor.prepare_change(self.config, config)
        self._outputs.apply_config(config)
        self._monitor.submit_change(change)
        self.config = config
        self.problems.pop("config", None)

    def _report_rejection(self, error: Exception) -> None:
        self.problems["config"] = f"the changed config is not in use: {error}"
        is_bug = not isinstance(error, StreamfuseError | OSError)
        log.error("%s", self.problems["config"], exc_info=is_bug)
