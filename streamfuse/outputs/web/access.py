"""The dashboard's token, and what requires it. It has no heavy imports."""

import ipaddress
import os
import re
import secrets
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import platformdirs

from streamfuse.disk import write_private_file
from streamfuse.errors import StreamfuseError

TOKEN_VARIABLE = "STREAMFUSE_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,256}")
_SERVICE_ACCOUNT_HOME = "/var/lib/streamfuse"  # see config/streamfuse.service
_TOKEN_HINT = "run `openssl rand -hex 16 > token` and add `--token-file token`"


@dataclass(frozen=True)
class Access:
    """Audio and changes always need the token. If `public`, anyone who connects may read events."""

    token: str = field(repr=False)
    public: bool = False

    def build_link(self, url: str) -> str:
        """The URL to print. On a terminal it signs its reader in; a log never gets the token."""
        includes_token = self.public and sys.stderr.isatty()
        return f"{url}#token={quote(self.token, safe='')}" if includes_token else url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def resolve_access(token: str | None, address: str) -> Access:
    """With a `token`, every route requires it. Without one, `address` must be loopback."""
    if token is None and not is_loopback(address):
        raise StreamfuseError(
            f"other machines can reach {address}, so the dashboard needs a token: {_TOKEN_HINT}"
        )
    if token is not None and not _TOKEN.fullmatch(token):
        raise StreamfuseError(
            f"a token must be 16 to 256 ASCII characters with no spaces: {_TOKEN_HINT}, "
            f"or set {TOKEN_VARIABLE} to it"
        )
    return Access(token) if token else Access(_load_or_create_token(), public=True)


def _load_or_create_token() -> str:
    """Stored in a private file, so that a browser stays signed in over a restart."""
    directory = platformdirs.user_data_path("streamfuse")
    if (
        os.environ.get("HOME") == _SERVICE_ACCOUNT_HOME
    ):  # its unit sets XDG_DATA_HOME; sudo does not
        directory = Path(_SERVICE_ACCOUNT_HOME)
    path = directory / "dashboard-token"
    with suppress(OSError, UnicodeError):
        if _TOKEN.fullmatch(token := path.read_text("ascii").strip()):
            return token
    token = secrets.token_hex(16)
    with suppress(OSError):  # on a full disk it lasts for this run
        write_private_file(path, f"{token}\n".encode())
    return token
