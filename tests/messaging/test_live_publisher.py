"""A live publisher on a disk that is slow or locked."""

import json
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest
import zmq

from streamfuse import Client
from streamfuse.messaging import send_queue
from streamfuse.messaging.history import History
from streamfuse.messaging.storage import writers
from streamfuse.messaging.storage.event_audio import EventAudioStore
from streamfuse.messaging.subscriber import Subscriber
from tests.messaging.waiting import receive_messages
from tools.support.sample_messages import build_event, build_start, build_status
from tools.support.waiting import wait_until


class BlockedMethod:
    """Blocks each call of a method until `release`."""

    def __init__(self, monkeypatch, owner, name):
        self.entered, self._released = threading.Event(), threading.Event()
        self.release = self._released.set
        method = getattr(owner, name)

        def call_when_released(*arguments, **options):
            self.entered.set()
            self._released.wait(60)
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, call_when_released)


@pytest.fixture
def block_method(monkeypatch, stack):
    def block(owner, name):
        blocked = BlockedMethod(monkeypatch, owner, name)
        stack.callback(blocked.release)
        return blocked

    return block


@pytest.fixture
def connect_socket(plain_socket):
    def connect(monitor):
        socket = plain_socket(zmq.SUB, monitor.endpoint, subscribe=b"")
        assert monitor.wait_for_subscribers(30)
        return socket

    return connect


def receive_message(socket):
    return json.loads(socket.recv_multipart()[1])


def publish_status(monitor):
    monitor.publish(message := build_status())
    monitor.flush()
    return message


def list_stored_ids(monitor):
    return [message.id for message in Client(monitor.endpoint).messages()]


def test_an_event_waits_for_the_history_but_publish_does_not(
    publisher, connect_socket, block_method, monkeypatch
):
    monkeypatch.setattr(send_queue, "STORAGE_TIMEOUT_S", 60)
    monitor = publisher(live=True)
    socket, write = connect_socket(monitor), block_method(History, "add")
    monitor.publish(message := build_event())
    assert write.entered.wait(30) and not socket.poll(100)
    write.release()
    assert receive_message(socket)["id"] == message.id
    assert list_stored_ids(monitor) == [message.id]


@pytest.mark.parametrize("owner, method", [(History, "add"), (EventAudioStore, "save")])
def test_an_alarm_ends_the_wait_for_a_hung_disk_and_keeps_the_order(
    owner, method, publisher, connect_socket, block_method, monkeypatch, tmp_path
):
    monkeypatch.setattr(send_queue, "STORAGE_TIMEOUT_S", 60)
    monkeypatch.setattr("streamfuse.messaging.publisher.STORAGE_TIMEOUT_S", 60)
    monitor = publisher(live=True, clips=EventAudioStore(tmp_path / "clips", keep_speech=True))
    socket, write = connect_socket(monitor), block_method(owner, method)
    cough, alarm = build_event(), build_event("alarm", kind="smoke")
    monitor.publish(cough, audio={cough.id: np.ones(1600)})
    assert write.entered.wait(30)
    monitor.publish(alarm)
    assert [receive_message(socket)["id"] for _ in range(2)] == [cough.id, alarm.id]
    assert (cough.clip, cough.no_clip) == ((True, None) if owner is History else (False, "failed"))
    assert publish_status(monitor).drops.clips == (owner is EventAudioStore)
    write.release()
    wait_until(lambda: list_stored_ids(monitor) == [cough.id, alarm.id])


def test_a_locked_history_is_reported_then_filled_for_catch_up(
    publisher, connect_socket, monkeypatch, tmp_path
):
    monkeypatch.setattr(writers, "_RETRY_INTERVAL_S", 0.05)
    monitor = publisher(live=True)
    socket, events = connect_socket(monitor), [build_event() for _ in range(5)]
    with closing(sqlite3.connect(tmp_path / "history.sqlite3")) as other:
        other.execute("BEGIN IMMEDIATE")
        for message in events:
            monitor.publish(message)
        assert [receive_message(socket)["seq"] for _ in events] == [1, 2, 3, 4, 5]
        wait_until(lambda: "locked" in "".join(publish_status(monitor).problems))
    with Subscriber("event", monitor.endpoint, since="1m") as subscriber:
        assert receive_messages(subscriber, 5) == events
    wait_until(lambda: not publish_status(monitor).problems)


def test_the_backlog_of_a_hung_history_is_bounded_and_its_drops_are_published(
    publisher, block_method, monkeypatch
):
    monkeypatch.setattr(writers, "MAX_PENDING_RECORDS", 10)
    monkeypatch.setattr("streamfuse.messaging.publisher.STORAGE_TIMEOUT_S", 0.05)
    monitor = publisher(live=True)
    write = block_method(History, "add")
    monitor.publish(build_start())
    wait_until(
        lambda: publish_status(monitor).problems == ["writing the history takes over 0.05 s"]
    )
    monitor.publish(*(events := [build_event() for _ in range(25)]))
    monitor.flush()
    assert publish_status(monitor).drops.history == 15
    write.release()
    wait_until(lambda: list_stored_ids(monitor) == [message.id for message in events[15:]])


def test_a_full_send_queue_drops_and_counts_all_but_alarms(publisher, monkeypatch):
    monkeypatch.setattr(send_queue, "MAX_QUEUED_MESSAGES", 10)
    sent = []
    monitor = publisher(live=True, history=None, on_sent=sent.extend)
    monitor.publish(*(build_event() for _ in range(25)), build_event("alarm", kind="co"))
    monitor.flush()
    assert [message.order for message in sent] == [*range(1, 11), 26]
    assert publish_status(monitor).drops.messages == 15


def test_a_status_request_gives_the_latest_of_each_room(publisher):
    monitor = publisher(history=None)
    client = Client(monitor.endpoint)
    assert client.get_status() == []
    monitor.publish(
        build_status("porch"),
        hall := build_status("hall"),
        porch := build_status("porch", events=3),
    )
    assert client.get_status() == [hall, porch]
