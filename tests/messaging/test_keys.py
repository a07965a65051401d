import shutil

import pytest
import zmq
import zmq.auth

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import Client, NoResponseError
from streamfuse.messaging.endpoints import Endpoint
from streamfuse.messaging.keys import create_keys, load_client_keys, revoke_client
from streamfuse.messaging.subscriber import Subscriber
from tests.messaging.waiting import receive_messages
from tools.support.sample_messages import build_event


@pytest.mark.parametrize("host", ["0.0.0.0", "*", "[::]", "192.0.2.1", "eth0", "127.0.0.1.example"])
def test_only_loopback_counts_as_local(host):
    assert not Endpoint.parse(f"tcp://{host}:5556").is_local


def test_listening_beyond_loopback_needs_keys(publisher):
    with pytest.raises(StreamfuseError, match="streamfuse keys"):
        publisher("tcp://0.0.0.0:0")


def test_a_client_with_no_allowed_key_gets_nothing_on_either_socket(
    publisher, plain_socket, tmp_path
):
    directory = tmp_path / "keys"
    revoked = shutil.copy(create_keys(directory, "former"), tmp_path)
    monitor = publisher(keys=directory)
    revoke_client(directory, "former")
    allowed = create_keys(directory, "added later")
    unauthorised_keys = [
        None,
        load_client_keys(revoked),
        load_client_keys(create_keys(tmp_path / "other")),
    ]
    sockets = []
    for keys in unauthorised_keys:
        curve = (
            {"serverkey": "server", "publickey": "public", "secretkey": "secret"} if keys else {}
        )
        options = {f"curve_{option}": getattr(keys, name) for option, name in curve.items()}
        sockets.append(plain_socket(zmq.SUB, monitor.endpoint, subscribe=b"", **options))
        with pytest.raises(NoResponseError):
            Client(monitor.endpoint, keys=keys, timeout_s=0.3).page()
    assert not monitor.wait_for_subscribers(0.1)
    with Subscriber(connect=monitor.endpoint, keys=allowed) as subscriber:
        assert monitor.wait_for_subscribers(30)
        monitor.publish(message := build_event())
        assert receive_messages(subscriber, 1) == [message]
    assert Client(monitor.endpoint, keys=allowed).event(message.id) == message
    assert not any(socket.poll(50) for socket in sockets)


def test_keys_are_private_standard_and_never_replaced(tmp_path):
    path = create_keys(tmp_path / "keys")
    keys = load_client_keys(path)
    assert not any(file.stat().st_mode & 0o077 for file in tmp_path.rglob("*"))
    assert zmq.auth.load_certificate(path) == (keys.public, keys.secret)
    create_keys(tmp_path / "keys")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_client_keys(tmp_path / "keys") == keys


def test_the_wrong_file_is_named(publisher, tmp_path):
    create_keys(tmp_path)
    with pytest.raises(StreamfuseError, match="contains no server-key"):
        load_client_keys(tmp_path / "server.key_secret")
    with pytest.raises(StreamfuseError, match="cannot read the key"):
        publisher(keys=tmp_path / "clients")
