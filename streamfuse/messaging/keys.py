"""CURVE keys. A keys directory contains ZeroMQ certificates:

server.key_secret         the publisher's pair
allowed/NAME.key          each client that may connect
clients/NAME.key_secret   that client's key pair and the server's public key
"""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from streamfuse.disk import write_private_file
from streamfuse.errors import StreamfuseError
from streamfuse.names import validate_name

DEFAULT_CLIENT = "client"
_MAX_CERTIFICATE_BYTES = 65536
_FIELD_PATTERN = re.compile(
    rb"""^\s*([a-z-]+)\s*=\s*["']([0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#-]{40})["']"""
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClientKeys:
    public: bytes
    secret: bytes = field(repr=False)
    server: bytes


class ServerKeys:
    """The publisher's key pair, and the authentication callback for clients."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.public, self.secret = _read_certificate(
            directory / "server.key_secret", "public-key", "secret-key"
        )

    def callback(self, domain: str, key: bytes) -> bool:
        """Whether a client's key is allowed. Reads the files each time, so no restart is needed."""
        if key == self.public:
            return True
        for path in (self._directory / "allowed").glob("*.key"):
            try:
                if _read_certificate(path, "public-key") == [key]:
                    return True
            except StreamfuseError as error:
                log.warning("%s", error)
        log.warning("refused a client whose key is not in %s", self._directory / "allowed")
        return False


def get_client_path(directory: Path, name: str = DEFAULT_CLIENT) -> Path:
    return directory / "clients" / f"{validate_name(name, 'client')}.key_secret"


def load_publisher_keys(directory: Path) -> ClientKeys:
    """The publisher's own key pair, as client keys for a local program."""
    server = ServerKeys(directory)
    return ClientKeys(server.public, server.secret, server.public)


def load_client_keys(path: ClientKeys | Path | str | None) -> ClientKeys | None:
    """Reads a client's file, or that of the default client of a keys directory."""
    if path is None or isinstance(path, ClientKeys):
        return path
    file = get_client_path(Path(path)) if Path(path).is_dir() else Path(path)
    return ClientKeys(*_read_certificate(file, "public-key", "secret-key", "server-key"))


def create_keys(directory: Path, client: str = DEFAULT_CLIENT) -> Path:
    """Creates the server's and the client's keys if they are missing, and allows the client.

    Returns the file to give to the client.
    """
    server_path, path = directory / "server.key_secret", get_client_path(directory, client)
    allowed_path = directory / "allowed" / f"{path.stem}.key"
    try:
        if not server_path.exists():
            _write_certificate(server_path, *zmq.curve_keypair())
        (server_key,) = _read_certificate(server_path, "public-key")
        if path.exists() and allowed_path.exists():
            public, secret = _read_certificate(path, "public-key", "secret-key")
        elif allowed_path.exists():
            raise StreamfuseError(f"{client!r} has a key already: revoke it to make a new one")
        else:
            public, secret = zmq.curve_keypair()
        _write_certificate(path, public, secret, server_key)
        _write_certificate(allowed_path, public)
    except OSError as error:
        raise StreamfuseError(f"cannot write keys to {directory}: {error.strerror}") from None
    return path


def revoke_client(directory: Path, client: str) -> None:
    """Rejects the client's future connections."""
    path = get_client_path(directory, client)
    try:
        (directory / "allowed" / f"{path.stem}.key").unlink()
        path.unlink(missing_ok=True)
    except OSError as error:
        raise StreamfuseError(
            f"cannot revoke {client!r} in {directory}: {error.strerror}"
        ) from None


def _write_certificate(path: Path, public: bytes, secret: bytes = b"", server: bytes = b"") -> None:
    # zmq.auth.create_certificates would leave the secret readable by all.
    lines = [b"metadata"]
    lines += [b'    server-key = "%s"' % server] if server else []
    lines += [b"curve", b'    public-key = "%s"' % public]
    lines += [b'    secret-key = "%s"' % secret] if secret else []
    write_private_file(path, b"\n".join(lines) + b"\n")


def _read_certificate(path: Path, *names: str) -> list[bytes]:
    try:
        with path.open("rb") as file:
            lines = file.read(_MAX_CERTIFICATE_BYTES).splitlines()
    except OSError as error:
        raise StreamfuseError(
            f"cannot read the key {path}: {error.strerror}. `streamfuse keys` creates keys"
        ) from None
    fields = {match[1].decode(): match[2] for match in map(_FIELD_PATTERN.match, lines) if match}
    for name in names:
        if name not in fields:
            raise StreamfuseError(
                f"{path} contains no {name}. A publisher needs the directory that "
                "`streamfuse keys` created, and a client its file from clients/"
            )
    return [fields[name] for name in names]
