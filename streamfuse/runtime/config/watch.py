"""Detects changes of the config file."""

from pathlib import Path


class ConfigWatch:
    """Create it before the config is first read, so that no change is missed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handled_stamp = self._last_stamp = self._read_stamp()

    def poll_change(self, force: bool = False) -> bool:
        """True once for each change, when the file has stayed the same since the last call."""
        previous_stamp, self._last_stamp = self._last_stamp, self._read_stamp()
        if force or self._last_stamp == previous_stamp != self._handled_stamp:
            self._handled_stamp = self._last_stamp
            return True
        return False

    def _read_stamp(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
