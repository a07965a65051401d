"""Resolves hostnames, so that libzmq never does.

libzmq would resolve them at every reconnection, on the one thread that serves all connections, so a
slow failure would stall the other connections.
"""

import socket
import threading
from dataclasses import replace

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.endpoints import Endpoint

REFRESH_INTERVAL_S = 2.0


class NoResponseError(StreamfuseError):
    """Nothing is listening at the endpoint, or it rejects the client's keys."""

    def __init__(
        self,
        endpoint: object,
        cause: str = "is a monitor or hub running there, and do the keys match?",
    ) -> None:
        super().__init__(f"no response from {endpoint}: {cause}")


def resolve_endpoint(endpoint: Endpoint) -> Endpoint:
    """The same endpoint with an IP address for its host. It may take seconds."""
    if not endpoint.has_hostname:
        return endpoint
    try:
        address_infos = socket.getaddrinfo(endpoint.host, None, socket.AF_INET, socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise NoResponseError(endpoint, f"its name cannot be resolved ({cause}).") from None
    return replace(endpoint, host=str(address_infos[0][4][0]))


class DnsResolver:
    """An endpoint's latest `address`, or the `failure` to resolve it. Non-blocking."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.address = None if endpoint.has_hostname else endpoint
        self.failure: NoResponseError | None = None
        self.is_running = False
        self._endpoint = endpoint
        self._due_s = 0.0

    def refresh(self, now_s: float) -> None:
        """Call it while `address` is unresponsive: the host's IP address may have changed."""
        if self._endpoint.has_hostname and not self.is_running and now_s >= self._due_s:
            self.is_running, self._due_s = True, now_s + REFRESH_INTERVAL_S
            threading.Thread(target=self._resolve_address, name="resolver", daemon=True).start()

    def _resolve_address(self) -> None:
        try:
            self.address, self.failure = resolve_endpoint(self._endpoint), None
        except NoResponseError as error:
            self.failure = error
        finally:
            self.is_running = False
