"""`streamfuse dashboard`."""

import signal
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

from streamfuse.cli._default_config import find_local_monitor, find_token_file
from streamfuse.cli.output import log_info
from streamfuse.credentials import read_secret
from streamfuse.defaults import DEFAULT_ENDPOINT
from streamfuse.errors import StreamfuseError
from streamfuse.outputs.web.access import TOKEN_VARIABLE, is_loopback, resolve_access
from streamfuse.outputs.web.launch import (
    DEFAULT_PORT,
    LOOPBACK,
    create_listener,
    get_listener_url,
    require_web_extra,
)


def command(
    connect: Annotated[
        str | None,
        typer.Option(
            metavar="ENDPOINT",
            help=f"The monitor or hub. Default: the config's, or {DEFAULT_ENDPOINT}",
        ),
    ] = None,
    history: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Review this history file instead. Needs no monitor."),
    ] = None,
    keys: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A client key file, if the monitor uses keys."),
    ] = None,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="The address to listen on. Any but loopback needs a token."
        ),
    ] = LOOPBACK,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 picks a free one.")
    ] = DEFAULT_PORT,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help=f"A file with the sign-in token. Or set {TOKEN_VARIABLE}."
        ),
    ] = None,
    print_token: Annotated[
        bool, typer.Option("--print-token", help="Print the token to sign in with, and exit.")
    ] = False,
    certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM certificate.")
    ] = None,
    private_key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The certificate's key, if in a separate file."),
    ] = None,
) -> None:
    """Show a monitor or hub in the browser, and serve /metrics and /healthz, until Ctrl-C."""
    require_web_extra()
    from streamfuse.messaging.history import History
    from streamfuse.messaging.messages import sanitise_text
    from streamfuse.outputs.web.server import Dashboard

    if history and (connect or keys):
        raise StreamfuseError("--history reads a file, so it takes neither --connect nor --keys")
    if private_key and not certificate:
        raise StreamfuseError("--private-key needs --certificate")
    host = host.strip().strip("[]")
    if print_token:
        token_file = token_file or find_token_file()
    access = resolve_access(read_secret(token_file, TOKEN_VARIABLE), host)
    if print_token:
        print(access.token)
        return
    local_keys = None
    if history:
        connect = sanitise_text(history.name)
    elif connect is None:
        connect, local_keys = find_local_monitor()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        History(history, create=False) if history else nullcontext() as store,
        create_listener(host, port) as listener,
        suppress(KeyboardInterrupt),
    ):
        dashboard = Dashboard(
            listener,
            connect,
            access,
            keys=keys or local_keys,
            certificate=certificate,
            private_key=private_key,
            history=store,
        )
        link = access.build_link(get_listener_url(listener, secure=bool(certificate)))
        log_info(f"the dashboard of {connect} is at {link}")
        if not certificate and not is_loopback(host):
            log_info("without --certificate, the token and any audio cross the network unencrypted")
        dashboard.run()
