"""`streamfuse monitor`."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.options import OutputFormat
from streamfuse.cli.output import format_count, log_info
from streamfuse.defaults import get_default_config_path

if TYPE_CHECKING:
    from streamfuse.runtime.config import Config

log = logging.getLogger(__name__)


def command(
    device: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="An id or part of a name from `streamfuse devices`, or an rtsp:// or http:// "
            "address. Repeatable. Default: the system's microphone.",
        ),
    ] = None,
    channels: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=64, help="Microphones on each device. Default: 1."),
    ] = None,
    room: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The room's name, or the one room to take from --config."
        ),
    ] = None,
    config: options.MonitorConfig = None,
    model: options.Model = None,
    scene_model: options.SceneModel = None,
    pretrained: options.Pretrained = None,
    publish: options.Publish = None,
    keys: options.ServerKeys = None,
    history: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The history file. Default: in your data directory."),
    ] = None,
    no_history: Annotated[bool, typer.Option("--no-history", help="Store no events.")] = False,
    clips: Annotated[
        bool, typer.Option("--clips", help="Save the audio of events that hold no speech.")
    ] = False,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save all audio, including speech.")
    ] = None,
    web: options.Web = False,
    web_port: Annotated[
        int | None,
        typer.Option(
            metavar="PORT", min=0, max=65535, help="The dashboard's port; 0 picks a free one."
        ),
    ] = None,
    workers: options.Workers = None,
    format: options.Format = OutputFormat.TABLE,
) -> None:
    """Listen to microphones until Ctrl-C, and print, store and publish what they hear.

    Options override the config, which is reloaded when it changes or on SIGHUP, as is the model.
    """
    from streamfuse.runtime.config import Config, WebSettings
    from streamfuse.runtime.config.devices import assign_devices
    from streamfuse.runtime.config.settings import apply_overrides

    if any("://" in name and ("@" in name or "?" in name) for name in device or ()):
        log.warning("other users can see a password on the command line: put it in a --config")
    has_history = False if no_history else True if history else None

    def complete_config(settings: Config) -> Config:
        web_settings = settings.web or (WebSettings() if web else None)
        return apply_overrides(
            assign_devices(settings, device or (), channels, room),
            model=model,
            scene_model=scene_model and Path(scene_model),
            pretrained=pretrained,
            publish=publish,
            keys=keys,
            workers=workers,
            history=apply_overrides(settings.history, path=history, enabled=has_history),
            clips=apply_overrides(settings.clips, enabled=clips or None),
            recording=apply_overrides(settings.recording, folder=record),
            web=web_settings and apply_overrides(web_settings, enabled=web or None, port=web_port),
        )

    _run_monitor(config, complete_config, format)


def _run_monitor(
    config_path: Path | None, complete_config: "Callable[[Config], Config]", format: OutputFormat
) -> None:
    from streamfuse.api.service import MonitorService
    from streamfuse.cli._meters import show_level_meters
    from streamfuse.cli._printer import BackgroundPrinter
    from streamfuse.messaging import export
    from streamfuse.messaging.messages import Event, Scene
    from streamfuse.runtime.wakeup import stop_on_signals

    path = config_path or get_default_config_path()
    if config_path is None and path.exists():
        log_info(f"Config: {path}")
    with ExitStack() as stack:
        stop = stack.enter_context(stop_on_signals(reloads=True))
        service = stack.enter_context(
            MonitorService(path, complete_config, is_optional=config_path is None)
        )
        _print_summary(service.config, service.endpoint)
        show_levels = stack.enter_context(show_level_meters(lambda: list(service.rooms.values())))
        printer = stack.enter_context(BackgroundPrinter(service.problems, stop.request))
        if format == OutputFormat.TABLE:
            printer.print(export.TABLE_HEADER + "\n")
        for messages in service.run(stop):
            show_levels()
            for message in messages:
                if isinstance(message, Event | Scene):
                    room = service.rooms.get(message.room)  # None once a reload has removed it
                    if room is None or room.labels.is_result(message):
                        printer.print(format.format_line(message, export.format_table_line))


def _print_summary(settings: "Config", endpoint: str) -> None:
    from streamfuse.defaults import get_default_clips_directory, get_default_history_path
    from streamfuse.messaging.history import resolve_limits

    history, clips, recording = settings.history, settings.clips, settings.recording
    if history.enabled:
        keep_days, _ = resolve_limits(history.path, history.keep_days, history.max_mb)
        retention = "with no age limit" if keep_days == float("inf") else f"for {keep_days:g} days"
        log_info(f"History: {history.path or get_default_history_path()}, {retention}")
    if clips.enabled:
        log_info(
            f"Clips: {clips.folder or get_default_clips_directory()}, for {clips.keep_days:g} days"
        )
    if recording.folder:
        log_info(f"Recording all audio: {recording.folder}, for {recording.keep_days:g} days")
    microphone_counts = [len(room.microphones) for room in settings.rooms.values()]
    microphones = format_count(sum(microphone_counts), "microphone")
    log_info(
        f"Listening to {microphones} in {format_count(len(microphone_counts), 'room')}, "
        f"publishing on {endpoint}. Ctrl-C stops."
    )
