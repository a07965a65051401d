"""`streamfuse keys`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from streamfuse.cli.output import log_info
from streamfuse.defaults import get_default_keys_directory
from streamfuse.errors import StreamfuseError


def command(
    directory: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DIR]", help="Where to keep the keys. Default: your config directory."
        ),
    ] = None,
    client: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Create a key for this client. Repeatable."),
    ] = None,
    revoke: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Revoke this client's key.")
    ] = None,
) -> None:
    """Create keys for connections between machines, and print the path of each client's file.

    Keys that are in use are never replaced, so run it again to add a client.
    """
    from streamfuse.messaging import keys

    directory = directory or get_default_keys_directory()
    if directory.is_file():
        raise StreamfuseError(f"{directory} is a file: name a directory for the keys")
    for name in revoke or []:
        keys.revoke_client(directory, name)
        log_info(
            f"{name} can no longer connect; restart the publisher to end a connection that is open"
        )
    names = client or ([] if revoke else [keys.DEFAULT_CLIENT])
    for name in names:
        print(keys.create_keys(directory, name), flush=True)
    if names:
        log_info(
            f"Publish with:  --publish tcp://0.0.0.0:5556 --keys {shlex.quote(str(directory))}\n"
            "Copy a client's file to its machine, and there:  --connect tcp://HOST:5556 --keys FILE"
        )
