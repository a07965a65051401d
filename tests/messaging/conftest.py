import subprocess
import time
from pathlib import Path

import pytest
import zmq

from streamfuse.messaging.history import History
from streamfuse.messaging.publisher import Publisher


@pytest.fixture
def publisher(stack, tmp_path):
    """Creates publishers on free ports. Those with the same `history` name share a file."""

    def create_publisher(endpoint="127.0.0.1:0", history="history", **options):
        store = History(tmp_path / f"{history}.sqlite3") if history else None
        return stack.enter_context(Publisher(endpoint, history=store, **options))

    return create_publisher


@pytest.fixture
def plain_socket(stack):
    """Creates connected pyzmq sockets that use no streamfuse code."""
    context = zmq.Context()
    stack.callback(context.destroy, linger=0)

    def create_socket(socket_type, endpoint, **options):
        socket = stack.enter_context(context.socket(socket_type))
        for name, value in {"rcvtimeo": 30_000, "linger": 0, **options}.items():
            setattr(socket, name, value)
        socket.connect(endpoint)
        return socket

    return create_socket


@pytest.fixture
def spawn(stack):
    """Starts processes with piped output, and kills those that outlive the test."""

    def spawn_process(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        root = Path(__file__).parents[2]
        process = subprocess.Popen(list(map(str, arguments)), text=True, cwd=root, **pipes)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    return spawn_process


@pytest.fixture
def local_zone():
    """Sets the machine's time zone by name."""
    with pytest.MonkeyPatch.context() as patch:
        yield lambda name: (patch.setenv("TZ", name), time.tzset())
    time.tzset()
