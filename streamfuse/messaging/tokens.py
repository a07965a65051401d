"""The token that distinguishes a publisher's owner from the other users of its machine.

Each run writes its own to a private file. A program that took over the port of a stopped monitor
therefore obtains no token that is valid later.
"""

import logging
import os
import secrets
from pathlib import Path

from streamfuse.defaults import get_default_tokens_directory
from streamfuse.disk import write_private_file
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.endpoints import Endpoint

TOKEN_VARIABLE = "STREAMFUSE_REQUEST_TOKEN"

log = logging.getLogger(__name__)


def _get_token_path(endpoint: Endpoint) -> Path:
    host = endpoint.connect_address.host.strip("[]").replace(":", "_")
    return get_default_tokens_directory() / f"{host}-{endpoint.port}"


def find_token(endpoint: Endpoint) -> str | None:
    """The token of the publisher at this address, if it is this user's or is in the environment."""
    try:
        return (
            os.environ.get(TOKEN_VARIABLE) or _get_token_path(endpoint).read_text("utf-8") or None
        )
    except (OSError, UnicodeError):
        return None


class OwnerToken:
    def __init__(self, endpoint: Endpoint) -> None:
        self._token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
        self._path = _get_token_path(endpoint)
        self._is_written = False
        if problem := self._write_file():
            log.warning("%s; until it can be, clips, corrections and pauses are refused", problem)

    def check(self, token: str | None) -> None:
        if not secrets.compare_digest((token or "").encode(), self._token.encode()):
            raise StreamfuseError(
                self._write_file()
                or "only the user who runs the monitor or hub may do this; others need a key, "
                f"or its token in {TOKEN_VARIABLE}"
            )

    def close(self) -> None:
        if self._is_written:
            self._path.unlink(missing_ok=True)

    def _write_file(self) -> str | None:
        try:
            if not self._is_written:
                write_private_file(self._path, self._token.encode())
        except OSError as error:
            return f"the owner's token cannot be written to {self._path}: {error.strerror}"
        self._is_written = True
        return None
