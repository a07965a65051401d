"""The child process of a `DashboardProcess`."""

import socket
import ssl
import sys
from pathlib import Path
from typing import NamedTuple

from streamfuse.child_process import send_value
from streamfuse.errors import StreamfuseError
from streamfuse.outputs.web.access import Access
from streamfuse.outputs.web.launch import create_listener


class Launch(NamedTuple):
    endpoint: str
    host: str
    port: int
    access: Access
    keys: Path | None
    config_path: Path | None
    certificate: Path | None
    private_key: Path | None


def _check_certificate(certificate: Path, private_key: Path | None) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, private_key)
    except OSError as error:
        raise StreamfuseError(f"cannot use {certificate} as a PEM certificate: {error}") from None


def run_dashboard(parent: socket.socket, launch: Launch) -> None:
    """Sends the parent its port or a `StreamfuseError`, then serves."""
    try:
        if launch.certificate:
            _check_certificate(launch.certificate, launch.private_key)
        listener = create_listener(launch.host, launch.port)
    except StreamfuseError as error:
        send_value(parent, error)
        return
    send_value(parent, listener.getsockname()[1])
    # Only now, since the monitor waits for that response.
    from streamfuse.messaging.keys import load_publisher_keys
    from streamfuse.outputs.web.server import Dashboard

    try:
        Dashboard(
            listener,
            launch.endpoint,
            launch.access,
            keys=load_publisher_keys(launch.keys) if launch.keys else None,
            certificate=launch.certificate,
            private_key=launch.private_key,
            config_path=launch.config_path,
        ).run()
    except StreamfuseError as error:
        sys.exit(f"error: the dashboard has stopped: {error}")
