"""Opens ZeroMQ sockets with bounded queues, no hang at exit, and keys where they are needed."""

import errno
import socket as os_socket
from contextlib import suppress
from pathlib import Path
from typing import cast

import zmq

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.endpoints import Endpoint
from streamfuse.messaging.keys import ClientKeys, ServerKeys

MAX_SOCKET_MESSAGES = 10_000
MAX_REQUEST_BYTES = 1 << 20
MAX_RESPONSE_BYTES = 64 << 20
_FREE_PORT_ATTEMPTS = 50


def create_socket(
    context: zmq.Context, socket_type: int, max_bytes: int = MAX_RESPONSE_BYTES
) -> zmq.Socket:
    try:
        socket: zmq.Socket = context.socket(socket_type)
    except zmq.ZMQError as error:
        raise StreamfuseError(f"cannot open a socket: {error.strerror}") from None
    socket.linger = 0
    socket.hwm = MAX_SOCKET_MESSAGES
    socket.maxmsgsize = max_bytes
    # Detects a peer that lost power. ZeroMQ's own heartbeats would also drop a slow one.
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = 10
    socket.tcp_keepalive_intvl = 5
    socket.tcp_keepalive_cnt = 3
    return socket


def is_ready(socket: zmq.Socket, event: int) -> bool:
    """Like `socket.poll(0, event)`, several times cheaper."""
    return bool(cast(int, socket.get(zmq.EVENTS)) & event)


class Connector:
    """Keeps a socket connected to one peer, whose address may change."""

    def __init__(self, socket: zmq.Socket, keys: ClientKeys | None) -> None:
        self.address: Endpoint | None = None
        self._socket, self._keys = socket, keys

    def connect_to(self, address: Endpoint) -> None:
        if address == self.address:
            return
        socket, keys = self._socket, self._keys
        if self.address:
            with suppress(zmq.ZMQError):  # libzmq discards a peer that rejected the keys
                socket.disconnect(str(self.address.connect_address))
        try:
            if keys:
                socket.curve_serverkey = keys.server
                socket.curve_publickey = keys.public
                socket.curve_secretkey = keys.secret
            socket.ipv6 = address.is_ipv6
            socket.connect(str(address.connect_address))
        except zmq.ZMQError as error:
            raise StreamfuseError(f"cannot connect to {address}: {error.strerror}") from None
        self.address = address


class BoundSockets:
    """The two bound sockets of a publisher: `messages` (XPUB) and `requests` (ROUTER)."""

    def __init__(self, endpoint: str, keys: Path | None) -> None:
        requested_endpoint = Endpoint.parse(endpoint)
        if not requested_endpoint.is_local and keys is None:
            raise StreamfuseError(
                f"{requested_endpoint} can be reached from other machines, so it needs keys: "
                "run `streamfuse keys`, then add --keys with the directory that it names"
            )
        server_keys = ServerKeys(keys) if keys else None
        # Only authorised clients can connect.
        self.is_private = bool(keys or requested_endpoint.path)
        self.context = zmq.Context()
        self._authenticator = None
        self.messages = create_socket(self.context, zmq.XPUB, MAX_REQUEST_BYTES)
        self.requests = create_socket(self.context, zmq.ROUTER, MAX_REQUEST_BYTES)
        self.requests.hwm = 16
        if server_keys:
            from zmq.auth.thread import ThreadAuthenticator  # loads asyncio

            self._authenticator = ThreadAuthenticator(self.context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback(credentials_provider=server_keys)
            for socket in (self.messages, self.requests):
                socket.curve_secretkey = server_keys.secret
                socket.curve_server = True
        try:
            self.endpoint = self._bind_sockets(requested_endpoint)
        except BaseException:
            self.close()
            raise

    def close(self, linger_s: float = 0.0) -> None:
        """Waits up to `linger_s` for subscribers to receive their queued messages."""
        self.requests.close()
        self.messages.close(linger=round(linger_s * 1000))
        if self._authenticator:
            self._authenticator.stop()
        self.context.term()

    def _bind_sockets(self, requested_endpoint: Endpoint) -> Endpoint:
        is_any_port = not requested_endpoint.path and not requested_endpoint.port
        for _ in range(_FREE_PORT_ATTEMPTS):
            bound = _bind_socket(self.messages, requested_endpoint, "publish")
            try:
                _bind_socket(self.requests, bound.requests, f"serve the requests of {bound}")
            except StreamfuseError:
                if not is_any_port:
                    raise
                self.messages.unbind(self.messages.getsockopt_string(zmq.LAST_ENDPOINT))
            else:
                return bound
        raise StreamfuseError(f"found no two free ports in a row on {requested_endpoint.host}")


def _bind_socket(socket: zmq.Socket, endpoint: Endpoint, purpose: str) -> Endpoint:
    try:
        socket.ipv6 = endpoint.is_ipv6
        if endpoint.path:
            _check_unused(endpoint.path)
        socket.bind(str(endpoint))
        if endpoint.path:
            endpoint.path.chmod(0o600)
            return endpoint
    except (zmq.ZMQError, OSError) as error:
        cause = error.strerror or str(error)
        if error.errno == errno.EADDRINUSE:
            cause = "it is already in use. Stop what uses it, or choose another with --publish"
        elif error.errno in (errno.ENODEV, errno.EADDRNOTAVAIL):
            cause = "give an IP address of this machine, or 0.0.0.0 for all"
        raise StreamfuseError(f"cannot {purpose} on {endpoint}: {cause}") from None
    return Endpoint(
        endpoint.host, int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
    )


def _check_unused(path: Path) -> None:
    """libzmq deletes whatever is at an ipc path, be it a live socket or a user's file."""
    if not path.exists():
        return
    if not path.is_socket():
        raise OSError(errno.EEXIST, "a file is in the way")
    with os_socket.socket(os_socket.AF_UNIX) as probe:
        probe.settimeout(1)
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, "in use")
