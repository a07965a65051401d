"""Recognises network stream addresses and redacts their credentials."""

import re

from streamfuse.names import get_name_key

STREAM_SCHEMES = ("rtsp", "rtsps", "http", "https")
_ADDRESS = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)


def is_address(device: str | None) -> bool:
    return device is not None and _ADDRESS.match(device) is not None


def get_device_key(device: str | None) -> str | None:
    """Equal for the spellings of a device that are opened as one, and so share a clock."""
    return device if device is None or is_address(device) else get_name_key(device.strip())


def redact_secrets(device: str) -> str:
    """A device as it may appear in logs and messages.

    Of an address only the scheme, host and port are retained: cameras also accept passwords and
    tokens in the path and the query.
    """
    match = _ADDRESS.match(device)
    if match is None:
        return device
    scheme, remainder = match.groups()
    credentials, _, location = remainder.rpartition("@")
    # An unescaped password can contain any separator, which makes the host ambiguous.
    host = "" if re.search(r"[/?#]", credentials) else re.split(r"[/?#]", location)[0]
    return f"{scheme}://{host if re.fullmatch(r'[][0-9A-Za-z_.:-]+', host) else '...'}"
