"""`streamfuse zone`."""

import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.output import log_info, print_table, show_progress
from streamfuse.defaults import ZONE_ENROLMENT_S
from streamfuse.errors import StreamfuseError, format_suggestion

if TYPE_CHECKING:
    from streamfuse.runtime.config import Config
    from streamfuse.runtime.zones import ZoneEnrolment

_DEVICE_TIMEOUT_S = 10.0


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The zone to learn, such as television.")
    ] = None,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILES]...", help="Recordings of that source. Default: listen."),
    ] = None,
    *,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The zones file. Default: the room's, in --config."),
    ] = None,
    config: options.Config = None,
    room: Annotated[str | None, typer.Option(metavar="NAME", help="A room of --config.")] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A device to listen to, as for monitor. Repeatable."),
    ] = None,
    channels: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=64, help="Microphones on each device.")
    ] = None,
    seconds: Annotated[
        int, typer.Option(metavar="N", min=5, max=120, help="How long to listen.")
    ] = ZONE_ENROLMENT_S,
    together: Annotated[
        bool, typer.Option("--together", help="The files are simultaneous microphones.")
    ] = False,
    rename: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Rename a zone.")
    ] = None,
    remove: Annotated[str | None, typer.Option(metavar="NAME", help="Remove a zone.")] = None,
    list_only: Annotated[bool, typer.Option("--list", help="List the zones.")] = False,
) -> None:
    """Learn where a source is while only it sounds, or list, rename or remove zones.

    The file holds no audio. A zone that is learnt again is replaced.
    """
    from streamfuse.defaults import get_default_zones_path
    from streamfuse.runtime.config import load_config
    from streamfuse.runtime.config.devices import DEFAULT_ROOM, assign_devices

    if (name is not None) + (rename is not None) + (remove is not None) + list_only > 1:
        raise StreamfuseError("give only one of NAME, --list, --rename and --remove")
    if files and (device or channels):
        raise StreamfuseError("give either recordings, or --device and --channels to listen")
    settings = load_config(config)
    room = _select_room(settings, room) or DEFAULT_ROOM
    path = out or settings.room(room).zones or get_default_zones_path(room)
    if path.is_dir():
        raise StreamfuseError(f"{path} is a directory; name a file, such as {path / 'zones.json'}")
    if name is None:
        _edit_zones(path, rename, remove)
        return
    if files:
        enrolment = _read_recordings(name, files, together, settings, room, path)
    else:
        settings = assign_devices(settings, device or (), channels, room)
        enrolment = _listen_to_room(name, settings, path, seconds)
    zone = enrolment.save_zone()
    log_info(f"Learnt {zone.name!r} from {enrolment.duration_s:.0f} s of audio, and wrote {path}.")
    if not zone.phase:
        log_info(
            "It is matched by level differences alone, so some of its sounds will get no zone."
        )
    if out and not settings.room(room).zones:
        log_info("Set `zones` to that file in the room's table of your config.")


def _select_room(settings: "Config", room: str | None) -> str | None:
    from streamfuse.names import get_name_key

    if room is None and len(settings.rooms) > 1:
        raise StreamfuseError("the config has several rooms: choose one with --room")
    if room and settings.rooms and get_name_key(room) not in map(get_name_key, settings.rooms):
        hint = format_suggestion(room, settings.rooms)
        raise StreamfuseError(f"the config has no room {room!r:.100}; {hint}")
    return room or next(iter(settings.rooms), None)


def _edit_zones(path: Path, rename: tuple[str, str] | None, remove: str | None) -> None:
    """Lists the zones, after any change."""
    from streamfuse.detection.spatial.zone_file import load_zones, save_zones
    from streamfuse.names import validate_name

    zone_set = load_zones(path)
    if (old_name := rename[0] if rename else remove) is not None:
        zone = zone_set.get_zone(old_name)
        zone_set = zone_set.exclude_zone(zone.name)
        if rename:
            zone_set = zone_set.add_zone(replace(zone, name=validate_name(rename[1], "zone")))
        save_zones(zone_set, path)
        log_info(f"Wrote {path}. Update any `zones` or `ignore_zones` that lists {zone.name!r}.")
    if not zone_set.zones:
        log_info(f"{path} has no zones")
        return
    rows = [
        (zone.name, len(zone_set.microphones), "phase" if zone.phase else "level")
        for zone in zone_set.zones
    ]
    print_table(("zone", "microphones", "matched by"), rows)


def _read_recordings(
    name: str, files: list[Path], together: bool, settings: "Config", room: str, path: Path
) -> "ZoneEnrolment":
    from streamfuse.audio.files import group_recordings, open_recording
    from streamfuse.audio.source import iterate_blocks
    from streamfuse.detection.spatial.enrolment import MAX_DURATION_S
    from streamfuse.runtime.zones import RoomMicrophones, ZoneEnrolment

    groups, room_settings = group_recordings(files), settings.room(room)
    if together:
        groups = [[file for group in groups for file in group]]
    enrolment, expected_count = None, len(room_settings.microphones)
    for group in groups:
        with closing(open_recording(group)) as source:
            channel_count = len(source.microphones)
            if channel_count == 1 and len(groups) > 1:
                raise StreamfuseError(
                    f"{group[0]} has one channel: if the files are simultaneous, give --together"
                )
            if channel_count != (expected_count := expected_count or channel_count):
                raise StreamfuseError(
                    f"{group[0]} has {channel_count} channels, but the room has {expected_count}"
                )
            enrolment = enrolment or ZoneEnrolment(
                name, RoomMicrophones(room_settings, source), path
            )
            for block in iterate_blocks(source):
                enrolment.push_block(block)
                if enrolment.duration_s >= MAX_DURATION_S:
                    log_info(f"Only the first {MAX_DURATION_S:g} s are used.")
                    return enrolment
    assert enrolment is not None
    return enrolment


def _listen_to_room(name: str, settings: "Config", path: Path, duration_s: int) -> "ZoneEnrolment":
    from streamfuse.audio.live import Capture, MicrophoneSpec
    from streamfuse.runtime.zones import RoomMicrophones, ZoneEnrolment

    ((room, room_settings),) = settings.rooms.items()
    specs = [
        MicrophoneSpec(microphone_name, microphone.device, microphone.channel)
        for microphone_name, microphone in room_settings.microphones.items()
    ]
    if len(specs) < 2:
        raise StreamfuseError(
            "a zone needs at least two microphones: give --config, or --device and --channels"
        )
    with Capture({room: specs}) as capture, show_progress() as progress:
        source = capture.sources[room]
        enrolment = ZoneEnrolment(name, RoomMicrophones(room_settings, source), path)
        log_info(f"Listening for {duration_s} s. Let only {enrolment.name!r} sound.")
        start_s = time.monotonic()
        while enrolment.duration_s < duration_s:
            capture.wait(0.1)
            if block := source.read():
                enrolment.push_block(block)
            progress("Listening", min(enrolment.duration_s, duration_s), duration_s)
            if time.monotonic() - start_s > enrolment.duration_s + _DEVICE_TIMEOUT_S:
                for spec, state in zip(specs, source.get_device_states(), strict=True):
                    if state.state != "ok":
                        detail = f"{state.state}: {state.detail}"
                        raise StreamfuseError(f"microphone {spec.name!r} is {detail}")
    return enrolment
