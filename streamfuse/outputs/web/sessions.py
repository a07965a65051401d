"""Browser sessions. They are stored, so that one survives a restart and signing out revokes it."""

import hashlib
import hmac
import logging
import secrets
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from streamfuse.disk import write_private_file

SESSION_DURATION_S = 90 * 86400
MAX_SESSION_COUNT = 1000

log = logging.getLogger(__name__)


class SessionStore:
    """One empty file for each session, whose modification time is the time of the sign-in."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()
        self._directory = platformdirs.user_data_path("streamfuse") / "dashboard-sessions"
        self._unstored: dict[Path, float] = {}  # sign-in times, while the disk is not writable

    def create_session(self) -> str:
        """Returns the session id, which is the cookie's value."""
        session_id = secrets.token_hex(16)
        path = self._get_path(session_id)
        try:
            write_private_file(path, b"")
        except OSError as error:
            log.warning("a sign-in will not survive a restart: %s", error)
            self._unstored[path] = time.time()
            if len(self._unstored) > MAX_SESSION_COUNT:
                del self._unstored[next(iter(self._unstored))]
        else:
            self._prune_oldest()
        return session_id

    def is_valid(self, session_id: str) -> bool:
        path = self._get_path(session_id)
        created_s = self._unstored.get(path) or _get_modification_time(path)
        return time.time() - created_s < SESSION_DURATION_S

    def revoke_session(self, session_id: str) -> None:
        """Raises OSError if the session stays valid."""
        path = self._get_path(session_id)
        if self._unstored.pop(path, None) is None and self.is_valid(session_id):
            path.unlink(missing_ok=True)

    def _get_path(self, session_id: str) -> Path:
        # Keyed by the token, so that a new token revokes every session.
        digest = hmac.new(self._token, session_id.encode(), hashlib.sha256).hexdigest()
        return self._directory / digest

    def _prune_oldest(self) -> None:
        with suppress(OSError):
            paths = sorted(self._directory.iterdir(), key=_get_modification_time)
            for path in paths[:-MAX_SESSION_COUNT]:
                path.unlink(missing_ok=True)


def _get_modification_time(path: Path) -> float:
    """0 if `path` does not exist."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
