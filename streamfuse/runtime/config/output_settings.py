"""The `[web]` and `[mqtt]` tables of the config."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from streamfuse.defaults import DEFAULT_WEB_PORT, LOOPBACK


class WebSettings(Struct, frozen=True, kw_only=True):
    enabled: bool = True
    host: str = LOOPBACK
    port: Annotated[int, Meta(ge=0, le=65535)] = DEFAULT_WEB_PORT
    token_file: Path | None = None
    certificate: Path | None = None
    private_key: Path | None = None
    url: str | None = None  # for links in notifications, such as that of a reverse proxy

    def __post_init__(self) -> None:
        if self.private_key and not self.certificate:
            raise ValueError("private_key needs certificate")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("url must start with http:// or https://")


class MqttSettings(Struct, frozen=True, kw_only=True):
    enabled: bool = True
    broker: str = "mqtt://127.0.0.1:1883"
    username: str | None = None
    password: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    certificate: Path | None = None
    private_key: Path | None = None
    labels: list[str] = []
    unknown: bool = False
    pause: bool = True
    hold_s: Annotated[float, Meta(gt=0, le=1e9)] = 10.0
    early: bool = False
    prefix: str = "streamfuse"
    discovery: bool = True
    discovery_prefix: str = "homeassistant"

    def __post_init__(self) -> None:
        if self.password and self.password_file:
            raise ValueError("password cannot be combined with password_file")

    def __repr__(self) -> str:
        return f"MqttSettings(prefix={self.prefix!r}, ...)"  # other fields may contain a password
