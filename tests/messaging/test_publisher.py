import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import zmq

from streamfuse.errors import StreamfuseError
from streamfuse.messaging import publisher as publisher_module
from streamfuse.messaging import sockets
from streamfuse.messaging.client import Client, NoResponseError
from streamfuse.messaging.endpoints import Endpoint
from streamfuse.messaging.subscriber import Subscriber
from tests.messaging.waiting import receive_messages
from tools.support.sample_messages import build_event, build_start, build_status


def test_seq_counts_each_topic_and_order_counts_all(publisher):
    messages = [
        build_start(),
        build_event("cough"),
        build_event("knock"),
        build_start(),
        build_event("cough"),
    ]
    publisher(None, history=None).publish(*messages)
    assert [message.seq for message in messages] == [1, 1, 1, 2, 2]
    assert [message.order for message in messages] == [1, 2, 3, 4, 5]


def test_waiting_subscribers_get_the_first_and_the_last(publisher, plain_socket):
    with publisher() as earlier:
        endpoint = earlier.endpoint
    waiting = [plain_socket(zmq.SUB, endpoint, subscribe=b"event/cough/") for _ in range(3)]
    with publisher(endpoint) as replay:
        assert replay.wait_for_subscribers(30)
        for _ in range(200):
            replay.publish(build_event("cough"), build_event("cough_loud"))
    for subscriber in waiting:
        frames = [subscriber.recv_multipart() for _ in range(200)]
        assert {topic for topic, _ in frames} == {b"event/cough/kitchen/"}
        assert [json.loads(body)["seq"] for _, body in frames] == list(range(1, 201))


@pytest.mark.parametrize("backpressure", [False, True])
def test_a_stalled_subscriber_blocks_neither_messages_nor_exit(
    backpressure, publisher, plain_socket, monkeypatch
):
    monkeypatch.setattr(sockets, "MAX_SOCKET_MESSAGES", 100)
    monkeypatch.setattr(publisher_module, "LINGER_S", 0.1)
    monkeypatch.setattr(publisher_module, "STALL_TIMEOUT_S", 0.2)
    monitor = publisher(history=None, backpressure=backpressure)
    plain_socket(zmq.SUB, monitor.endpoint, subscribe=b"", rcvhwm=1, rcvbuf=4096)
    assert monitor.wait_for_subscribers(30)
    healthy = plain_socket(zmq.SUB, monitor.endpoint, subscribe=b"")
    while not healthy.poll(20):
        monitor.publish(build_status())
    for _ in range(100):
        batch = [build_event() for _ in range(40)]
        monitor.publish(*batch)
        for message in batch:
            while (frames := healthy.recv_multipart())[0].startswith(b"status"):
                pass
            assert json.loads(frames[1])["id"] == message.id
    monitor.close()


def test_backpressure_waits_for_a_slow_subscriber(publisher, plain_socket, monkeypatch):
    monkeypatch.setattr(sockets, "MAX_SOCKET_MESSAGES", 10)
    monkeypatch.setattr(publisher_module, "STALL_TIMEOUT_S", 30)
    replay = publisher(history=None, backpressure=True)
    slow = plain_socket(zmq.SUB, replay.endpoint, subscribe=b"", rcvhwm=1)
    assert replay.wait_for_subscribers(30)
    sender = threading.Thread(target=replay.publish, args=[build_event() for _ in range(8000)])
    sender.start()
    sender.join(0.5)
    assert sender.is_alive()
    assert [json.loads(slow.recv_multipart()[1])["seq"] for _ in range(8000)] == [*range(1, 8001)]
    sender.join()


def test_either_port_in_use_is_named_and_nothing_stays_bound(publisher):
    first = publisher()
    with pytest.raises(StreamfuseError, match=f"{first.endpoint}: it is already in use"):
        publisher(first.endpoint)
    first.close()
    requests = Endpoint.parse(first.endpoint).requests
    with (
        socket.create_server((requests.host, requests.port)),
        pytest.raises(StreamfuseError, match=f"{requests}: it is already in use"),
    ):
        publisher(first.endpoint)
    assert publisher(first.endpoint).endpoint == first.endpoint


def test_an_ipc_path_is_private_and_is_taken_over_only_from_a_dead_process(
    publisher, spawn, tmp_path_factory
):
    path = tmp_path_factory.mktemp("ipc") / "s"
    path.write_text("mine")
    with pytest.raises(StreamfuseError, match="a file is in the way"):
        publisher(f"ipc://{path}")
    path.unlink()
    script = (
        f"from {publisher_module.__name__} import *; p = Publisher('ipc://{path}'); input('\\n')"
    )
    first = spawn(sys.executable, "-c", script)
    first.stdout.readline()
    with pytest.raises(StreamfuseError, match="already in use"):
        publisher(f"ipc://{path}")
    first.kill()
    first.wait()
    second = publisher(f"ipc://{path}")
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600, 0o600]
    second.publish(message := build_event())
    with Subscriber(connect=second.endpoint, since="1m") as subscriber:
        assert receive_messages(subscriber, 1) == [message]


@pytest.mark.parametrize("text", ["5556", ":5556", " localhost:5556", "TCP://127.0.0.1:5556/"])
def test_endpoints_as_typed(text):
    assert str(Endpoint.parse(text)) == "tcp://127.0.0.1:5556"


@pytest.mark.parametrize("text", ["", "tcp://host", "http://host:80", "65535", "ipc://", "a;b:1"])
def test_a_bad_endpoint_is_refused(text):
    with pytest.raises(StreamfuseError, match=r"endpoint|port"):
        Endpoint.parse(text)


def test_bad_requests_get_an_error_response_and_the_server_continues(publisher, plain_socket):
    monitor = publisher()
    monitor.publish(message := build_event())
    request_socket = plain_socket(zmq.REQ, str(Endpoint.parse(monitor.endpoint).requests))
    for request in (
        b"",
        b"\xff",
        b"[" * 100_000,
        b'{"request": "nothing"}',
        b'{"request": "history", "limit": 999999}',
        b'{"request": "history", "filter": {"lables": []}}',
        b'{"request": "clip", "id": "../x"}',
    ):
        request_socket.send(request)
        status_frame, text = request_socket.recv_multipart()
        assert (status_frame, text[:11]) == (b"error", b"bad request")
    request_socket.send(b'{"request": "history"}')
    assert json.loads(request_socket.recv_multipart()[1])["messages"][0]["id"] == message.id


def test_one_client_serves_many_threads(publisher):
    monitor = publisher()
    monitor.publish(*(events := [build_event() for _ in range(200)]))
    with ThreadPoolExecutor(50) as pool:
        client = Client(monitor.endpoint, timeout_s=30)
        assert list(pool.map(client.event, [message.id for message in events])) == events


def test_no_history_and_no_response_are_distinguished(publisher):
    with publisher(history=None) as replay, pytest.raises(StreamfuseError, match="no history"):
        Client(replay.endpoint).page()
    with pytest.raises(NoResponseError):
        Client(replay.endpoint, timeout_s=0.1).page()
