"""`streamfuse hub`."""

import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from streamfuse import defaults
from streamfuse.cli.output import log_info

_MAX_OPEN_FILES = 10_240  # about five for each monitor; the maximum on macOS


def command(
    connect: Annotated[
        list[str], typer.Option(metavar="ENDPOINT", help="A monitor; repeat for each.")
    ],
    publish: Annotated[
        str,
        typer.Option(
            metavar="ENDPOINT", help="Where subscribers connect. Requests use the next port."
        ),
    ] = defaults.DEFAULT_HUB_ENDPOINT,
    keys: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The hub's own keys. Required to publish to other machines."
        ),
    ] = None,
    connect_keys: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A client key file. Give one for all monitors, or one per --connect.",
        ),
    ] = None,
    history: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The history file. Default: hub.sqlite3 in your data directory."
        ),
    ] = None,
    keep_days: Annotated[
        float | None,
        typer.Option(
            metavar="DAYS",
            help="How long the history keeps an event. "
            f"Default: {defaults.HISTORY_DAYS:g}, or no limit with --history.",
        ),
    ] = None,
    max_mb: Annotated[
        float | None,
        typer.Option(
            metavar="MB",
            help="Above this size, the oldest events are deleted. "
            f"Default: {defaults.HISTORY_MB:g}, or no limit with --history.",
        ),
    ] = None,
) -> None:
    """Join many monitors behind one address, with one history of them all."""
    from streamfuse.messaging.history import History, resolve_limits
    from streamfuse.messaging.hub import Hub

    with suppress(ImportError):  # Windows has no such limit
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_OPEN_FILES)), hard))
    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())
    keep_days, max_mb = resolve_limits(history, keep_days, max_mb)
    store = History(
        history or defaults.get_default_hub_history_path(), keep_days=keep_days, max_mb=max_mb
    )
    with Hub(connect, publish, history=store, keys=keys, monitor_keys=connect_keys) as hub:
        log_info(f"publishing on {hub.endpoint}; history in {store.path}")
        hub.run(stop)
