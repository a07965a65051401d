"""Parses endpoints, and derives the request socket's address from each."""

import ipaddress
import re
from dataclasses import dataclass, replace
from pathlib import Path

from streamfuse.defaults import DEFAULT_ENDPOINT
from streamfuse.errors import StreamfuseError

_TCP = re.compile(
    r"(?:tcp://)?(?:(?P<host>\[[0-9a-f:.]+(?:%\w+)?\]|\w[\w.-]*|\*)?:)?(?P<port>\d{1,9}|\*)/?",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Endpoint:
    """A TCP host and port (0: any free port), or else the path of a Unix socket."""

    host: str = ""
    port: int = 0
    path: Path | None = None

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        """Reads `tcp://HOST:PORT`, `HOST:PORT`, `PORT` or `ipc://PATH`."""
        text = text.strip()
        if text.startswith("ipc://") and text[6:] and text.isprintable():
            return cls(path=Path(text[6:]).expanduser().absolute())
        match = _TCP.fullmatch(text)
        if not match:
            raise StreamfuseError(
                f"{text[:200]!r} is not an endpoint: write it like {DEFAULT_ENDPOINT} or ipc://PATH"
            )
        port = 0 if match["port"] == "*" else int(match["port"])
        if port > 65534:
            raise StreamfuseError(f"{text}: the highest port is 65534, as requests use the next")
        host = match["host"] or "localhost"
        return cls("127.0.0.1" if host.lower() == "localhost" else host, port)

    @classmethod
    def parse_publisher(cls, text: str) -> "Endpoint":
        """As `parse`, for an address to connect to."""
        endpoint = cls.parse(text).connect_address
        if not endpoint.path and not endpoint.port:
            raise StreamfuseError(f"cannot connect to {endpoint}: give the publisher's port")
        return endpoint

    def __str__(self) -> str:
        return f"ipc://{self.path}" if self.path else f"tcp://{self.host}:{self.port}"

    @property
    def requests(self) -> "Endpoint":
        """The request socket of the publisher at this address."""
        if self.path:
            return Endpoint(path=Path(f"{self.path}.requests"))
        return replace(self, port=self.port + 1)

    @property
    def is_ipv6(self) -> bool:
        return self.host.startswith("[")

    @property
    def has_hostname(self) -> bool:
        """Whether `host` is a hostname that must be resolved."""
        return not (self.path or self.is_ipv6 or re.fullmatch(r"\d+(\.\d+){3}|\*", self.host))

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach a socket bound here."""
        try:
            return bool(self.path) or ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return False

    @property
    def connect_address(self) -> "Endpoint":
        """The address at which this machine reaches a socket bound here."""
        loopback = {"*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}
        return replace(self, host=loopback.get(self.host, self.host))
