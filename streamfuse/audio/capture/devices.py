"""The machine's microphones, as PortAudio lists them."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from streamfuse.errors import StreamfuseError
from streamfuse.names import get_name_key

INSTALL_PORTAUDIO = (
    "PortAudio is not installed, so microphones cannot be opened (replay works without it). "
    "Run `sudo apt install libportaudio2` on Debian or Ubuntu, `sudo dnf install portaudio` "
    "on Fedora"
)
NO_MICROPHONE = "no microphone was found: plug one in and run `streamfuse devices`" + (
    ". If one is plugged in, `sudo usermod -aG audio $USER` gives you access from your next login"
    if sys.platform == "linux"
    else ""
)
_CARDS_BY_PORT = Path("/dev/snd/by-path")  # udev links each port's name to its card's controlC<n>
_ALSA_HARDWARE = re.compile(r"\(hw:(\d+),(\d+)\)$")


class Device(NamedTuple):
    number: int  # PortAudio's index, which changes whenever a device is added or removed
    name: str
    channels: int  # sound servers report 32 or more, regardless of the hardware
    rate_hz: int
    is_default: bool
    id: str = ""  # distinguishes devices with equal names; on Linux, the physical port


def load_portaudio() -> ModuleType:
    """The sounddevice module. Importing it already enumerates devices."""
    try:
        import sounddevice
    except OSError:
        raise StreamfuseError(INSTALL_PORTAUDIO) from None
    except Exception as error:  # its PortAudioError, which a failed import cannot expose
        raise StreamfuseError(f"the sound system did not start: {error}") from None
    return sounddevice


def list_devices() -> list[Device]:
    """The input devices, except those that another program has opened exclusively."""
    portaudio = load_portaudio()
    # Windows lists every microphone once for each of its four host APIs.
    host_api = portaudio.default.hostapi if sys.platform == "win32" else None
    return assign_device_ids(
        [
            Device(
                device_info["index"],
                device_info["name"],
                device_info["max_input_channels"],
                round(device_info["default_samplerate"]),
                device_info["index"] == portaudio.default.device[0],
            )
            for device_info in portaudio.query_devices()
            if device_info["max_input_channels"] > 0 and host_api in (None, device_info["hostapi"])
        ]
    )


def assign_device_ids(
    devices: Sequence[Device], cards_by_port: Path = _CARDS_BY_PORT
) -> list[Device]:
    """ALSA's hardware gets its port. Other devices of one name are numbered in the order given."""
    ports = {link.resolve().name: link.name for link in sorted(cards_by_port.glob("*"))}
    name_counts = Counter(device.name for device in devices)
    occurrences: Counter[str] = Counter()
    identified = []
    for device in devices:
        occurrences[device.name] += 1
        hardware = _ALSA_HARDWARE.search(device.name)
        if hardware and (port := ports.get(f"controlC{hardware[1]}")):
            device = device._replace(id=f"{port},{hardware[2]}")
        elif name_counts[device.name] > 1:
            device = device._replace(id=f"{device.name} #{occurrences[device.name]}")
        identified.append(device)
    return identified


def select_device(requested: str | None, devices: Sequence[Device]) -> Device:
    """The device of that name or id, or the only one with that in its name. None: the default."""
    if not devices:
        raise StreamfuseError(NO_MICROPHONE)
    if requested is None:
        matches = [device for device in devices if device.is_default]
    else:
        search_key = get_name_key(requested.strip())
        matches = [
            device
            for device in devices
            if search_key in (get_name_key(device.name), get_name_key(device.id))
        ] or [device for device in devices if search_key in get_name_key(device.name)]
    if len(matches) == 1:
        return matches[0]
    names = ", ".join(repr(device.name) for device in matches or devices)
    if matches:
        ids = ", ".join(repr(device.id) for device in matches if device.id)
        or_id = f", or one of the ids {ids}" if ids else ""
        raise StreamfuseError(f"{requested!r} matches {names}: give more of the name{or_id}")
    missing = (
        "no default microphone" if requested is None else f"no microphone matches {requested!r}"
    )
    raise StreamfuseError(
        f"{missing}: it is unplugged or in use by another program. "
        f"`streamfuse devices` lists {names}"
    )
