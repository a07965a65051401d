"""How commands that talk to the local monitor find it, through the default config."""

from pathlib import Path
from typing import TYPE_CHECKING

from streamfuse.defaults import DEFAULT_ENDPOINT, get_default_config_path

if TYPE_CHECKING:
    from streamfuse.messaging.keys import ClientKeys
    from streamfuse.runtime.config import Config


def _load_if_present() -> "Config | None":
    if not get_default_config_path().exists():
        return None
    from streamfuse.runtime.config import load_config  # loads NumPy

    return load_config(get_default_config_path())


def find_local_monitor() -> "tuple[str, ClientKeys | None]":
    """The monitor's endpoint, and the keys that authenticate its owner."""
    if (config := _load_if_present()) is None:
        return DEFAULT_ENDPOINT, None
    from streamfuse.messaging.endpoints import Endpoint
    from streamfuse.messaging.keys import load_publisher_keys

    endpoint = str(Endpoint.parse(config.publish).connect_address)
    return endpoint, load_publisher_keys(config.keys) if config.keys else None


def find_token_file() -> Path | None:
    config = _load_if_present()
    return config.web.token_file if config and config.web else None


def find_history_path() -> Path | None:
    """None for the default history."""
    config = _load_if_present()
    return config.history.path if config else None
