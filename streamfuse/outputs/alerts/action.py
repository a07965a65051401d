"""The interface of an alert's destinations."""

from typing import NamedTuple

from streamfuse.messaging.protocol import Alert


class Payload(NamedTuple):
    """The input of one delivery attempt."""

    alert: Alert
    dashboard_url: str | None = None
    clip: bytes | None = None  # a WAV file
    follows_timeout: bool = False  # an earlier attempt may have arrived


class Action:
    """`name` is shown to users. `key` identifies the destination across restarts."""

    name: str
    key: str
    accepts_clips = False
    server = ""  # actions with the same `server` share their count towards `daily_limit`
    daily_limit: int | None = None

    def send(self, payload: Payload) -> None:
        """Makes one attempt, and raises `StreamfuseError` with the reason if it fails."""
        raise NotImplementedError
