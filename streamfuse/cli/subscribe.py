"""`streamfuse subscribe`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli._default_config import find_local_monitor
from streamfuse.cli.options import OutputFormat


def command(
    topics: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TOPIC]...",
            help="Such as event/, event/cough/, 'event/*/kitchen/' or status/. Default: all.",
        ),
    ] = None,
    connect: options.Connect = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Start with stored events since: 10m, today, 2027-01-03T14:30Z, all.",
        ),
    ] = None,
    keys: options.ClientKeys = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop after this many messages.")
    ] = None,
    resume: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Continue where the last subscriber of this name stopped."
        ),
    ] = None,
    format: options.Format = OutputFormat.TABLE,
) -> None:
    """Print the messages of a monitor or hub, until Ctrl-C.

    Events and scenes that were missed are fetched from its history. Any other loss is logged.
    """
    from streamfuse.messaging.export import TABLE_HEADER, format_label_line, format_table_line
    from streamfuse.messaging.messages import Event
    from streamfuse.messaging.subscriber import Subscriber

    endpoint, local_keys = ("", None) if connect else find_local_monitor()
    subscriber = Subscriber(
        topics or (), connect or endpoint, since=since, keys=keys or local_keys, resume=resume
    )
    remaining_count = count or sys.maxsize
    with suppress(KeyboardInterrupt), subscriber:
        if format == OutputFormat.TABLE:
            print(TABLE_HEADER, flush=True)
        while remaining_count > 0:
            batch = subscriber.receive_batch(limit=remaining_count)
            if format == OutputFormat.JSONL:
                lines = [body.decode(errors="replace") + "\n" for _, body, *_ in batch]
            elif format == OutputFormat.TABLE:
                lines = [format_table_line(message) for message, *_ in batch]
            else:
                lines = [
                    format_label_line(message)
                    for message, *_ in batch
                    if isinstance(message, Event)
                ]
            print("".join(lines), end="", flush=True)
            remaining_count -= len(lines)
