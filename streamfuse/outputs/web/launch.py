"""Opens the dashboard's port, and runs the dashboard beside a monitor. It has no heavy imports."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from streamfuse.child_process import ChildProcess
from streamfuse.credentials import read_secret
from streamfuse.defaults import DEFAULT_WEB_PORT, LOOPBACK
from streamfuse.errors import StreamfuseError
from streamfuse.extras import require_extra
from streamfuse.outputs.web.access import TOKEN_VARIABLE, Access, is_loopback, resolve_access

if TYPE_CHECKING:
    from streamfuse.runtime.config import WebSettings

DEFAULT_PORT = DEFAULT_WEB_PORT
_START_TIMEOUT_S = 60.0


def require_web_extra() -> None:
    require_extra("web", "the dashboard", "plotly", "prometheus_client", "starlette", "uvicorn")


def create_listener(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 is any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise StreamfuseError(
            f"the dashboard cannot listen on {host} port {port}: {cause}. Is one running already? "
            "Otherwise choose another address or port"
        ) from None


def get_listener_url(listener: socket.socket, *, secure: bool = False) -> str:
    host, port = listener.getsockname()[:2]
    return format_url(host, port, secure=secure)


def format_url(host: str, port: int, *, secure: bool = False) -> str:
    host = host.strip("[]")
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
        host += "" if "." in host else ".local"  # phones resolve it by mDNS, but no bare name
    name = f"[{host}]" if ":" in host else host
    return f"{'https' if secure else 'http'}://{name}:{port}/"


def get_access(settings: "WebSettings") -> Access:
    """The default token is the user's stored one. Beyond loopback, every route requires it."""
    token = read_secret(settings.token_file, TOKEN_VARIABLE)
    if token is None and not is_loopback(settings.host):
        token = resolve_access(None, LOOPBACK).token
    return resolve_access(token, settings.host)


def get_remote_url(settings: "WebSettings", port: int) -> str | None:
    """The dashboard's address for other machines, without a token. None on loopback."""
    if settings.url or is_loopback(settings.host):
        return settings.url
    return format_url(settings.host, port, secure=bool(settings.certificate))


class DashboardProcess:
    """The dashboard of `endpoint` in a child process, so that no page or export delays an event.

    `keys` is the monitor's key directory, and `config_path` its config file.
    """

    def __init__(
        self,
        endpoint: str,
        settings: "WebSettings",
        keys: Path | None = None,
        config_path: Path | None = None,
    ) -> None:
        from streamfuse.outputs.web.child import Launch, run_dashboard  # it imports this module

        require_web_extra()
        access, host = get_access(settings), settings.host.strip("[]")
        tls_files = settings.certificate, settings.private_key
        launch = Launch(endpoint, host, settings.port, access, keys, config_path, *tls_files)
        self._child = ChildProcess(run_dashboard, launch)
        try:
            response = self._child.receive(_START_TIMEOUT_S)
        except (EOFError, TimeoutError):
            response = StreamfuseError("the dashboard did not start")
        if isinstance(response, StreamfuseError):
            self.close()
            raise response
        self.link = access.build_link(format_url(host, response, secure=bool(settings.certificate)))
        self.remote_url = get_remote_url(settings, response)

    def is_running(self) -> bool:
        return self._child.get_exit_code() is None

    def close(self) -> None:
        self._child.close()


@contextmanager
def serve_dashboard(
    endpoint: str, *, port: int = DEFAULT_PORT, keys: Path | None = None
) -> Iterator[str]:
    """Runs a `DashboardProcess` on loopback until the block ends, and yields its link."""
    from streamfuse.runtime.config import WebSettings  # loads NumPy

    with closing(DashboardProcess(endpoint, WebSettings(port=port), keys)) as dashboard:
        yield dashboard.link
