"""Fetches HLS playlists and segments for FFmpeg, whose nested requests ignore the CA file."""

import ssl
import urllib.request as request
from typing import Any
from urllib.parse import unquote, urlsplit


def is_playlist(address: str) -> bool:
    return urlsplit(address).path.lower().endswith((".m3u8", ".m3u"))


class HlsFetcher:
    """PyAV's `io_open`. It supports only HTTP, so a playlist cannot name a local file."""

    def __init__(self, ca_file: str | None, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._passwords = request.HTTPPasswordMgrWithDefaultRealm()
        self._opener = request.OpenerDirector()
        for handler in (
            request.ProxyHandler(),
            request.HTTPHandler(),
            request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_file)),
            request.HTTPRedirectHandler(),
            request.HTTPCookieProcessor(),
            request.HTTPBasicAuthHandler(self._passwords),
            request.HTTPDigestAuthHandler(self._passwords),
            request.HTTPErrorProcessor(),
            request.HTTPDefaultErrorHandler(),
            request.UnknownHandler(),
        ):
            self._opener.add_handler(handler)

    def resolve_redirects(self, address: str) -> str:
        """The address after redirects, which is the base for the playlist's relative URLs."""
        with self(address) as response:
            return str(response.url)

    def __call__(self, address: str, flags: int = 0, options: object = None) -> Any:
        parts = urlsplit(address)
        host = parts.netloc.rpartition("@")[2]
        if parts.username is not None:
            credentials = unquote(parts.username), unquote(parts.password or "")
            self._passwords.add_password(None, f"{parts.scheme}://{host}/", *credentials)
        return self._opener.open(parts._replace(netloc=host).geturl(), timeout=self._timeout_s)
