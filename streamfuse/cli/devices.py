"""`streamfuse devices`."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from streamfuse.cli.output import log_info, print_table
from streamfuse.errors import StreamfuseError


class ListFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"


def command(
    output_format: Annotated[
        ListFormat, typer.Option("--format", case_sensitive=False, help="The output format.")
    ] = ListFormat.TABLE,
) -> None:
    """List the microphones. `monitor --device` takes an id, or a unique part of a name."""
    from streamfuse.audio.capture.devices import NO_MICROPHONE, list_devices

    devices = list_devices()
    if not devices:
        raise StreamfuseError(NO_MICROPHONE)
    if output_format == ListFormat.JSONL:
        for device in devices:
            fields = ("name", "channels", "rate_hz", "is_default", "id")
            print(json.dumps({field: getattr(device, field) for field in fields}))
        return
    print_table(
        ["name", "channels", "rate (Hz)", "default", "id"],
        [
            [
                device.name,
                device.channels,
                device.rate_hz,
                "yes" if device.is_default else "",
                device.id,
            ]
            for device in devices
        ],
    )
    if any(device.channels >= 32 for device in devices):
        log_info("Sound servers report 32 or more channels, however many the microphone has.")
