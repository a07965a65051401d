import asyncio
import sys
import threading
from datetime import UTC, datetime

import pytest
import zmq

from streamfuse.messaging import connection, sequence_tracker, sockets
from streamfuse.messaging.endpoints import Endpoint
from streamfuse.messaging.keys import create_keys
from streamfuse.messaging.messages import encode_message
from streamfuse.messaging.subscriber import Subscriber
from tests.messaging.waiting import receive_messages
from tools.support.sample_messages import build_event, build_scene, build_start, build_status
from tools.support.waiting import wait_until


@pytest.fixture(autouse=True)
def short_audit_interval(monkeypatch):
    monkeypatch.setattr(connection, "AUDIT_INTERVAL_S", 0.1)


def assert_no_more_messages(subscriber):
    assert subscriber.receive(3 * connection.AUDIT_INTERVAL_S) is None


def test_catching_up_while_the_monitor_publishes_gives_each_event_once_in_order(publisher):
    monitor = publisher()
    monitor.publish(build_event())
    since = datetime.now(UTC)
    events = [build_event(label) for label in ("cough", "knock") * 2000]
    monitor.publish(*events[:2500])
    sender = threading.Thread(
        target=lambda: [monitor.publish(published) for published in events[2500:]]
    )
    with Subscriber("event", monitor.endpoint, since=since) as subscriber:
        sender.start()
        received = receive_messages(subscriber, len(events))
        sender.join()
        assert_no_more_messages(subscriber)
    assert {message.id for message in received} == {message.id for message in events}
    for label in ("cough", "knock"):
        assert [item for item in received if item.label == label] == [
            published for published in events if published.label == label
        ]
    assert subscriber.missed == 0


def test_without_since_only_what_follows_comes_and_topics_apply(publisher):
    monitor = publisher()
    monitor.publish(build_event(room="hall"))
    with Subscriber(["event/*/hall", "scene"], monitor.endpoint) as subscriber:
        monitor.publish(
            build_event(room="attic"), *(expected := [build_event(room="hall"), build_scene()])
        )
        assert receive_messages(subscriber, 2) == expected
        assert_no_more_messages(subscriber)


def test_a_remote_publisher_gets_a_relative_start_time(publisher, monkeypatch):
    monitor = publisher()
    monitor.publish(build_event())
    monkeypatch.setattr(Endpoint, "is_local", False)
    with Subscriber("event", monitor.endpoint) as subscriber:
        wait_until(lambda: subscriber.receive(0.02) or subscriber.get_cursors())
        monitor.publish(message := build_event())
        assert receive_messages(subscriber, 1) == [message]


def test_nothing_is_lost_across_restarts_even_of_a_run_that_was_never_seen(publisher):
    events = [build_event() for _ in range(6)]
    with publisher() as first:
        subscriber = Subscriber("event", first.endpoint, since="1m")
        first.publish(events[0])
        received = receive_messages(subscriber, 1)
    with publisher(None) as unseen:
        unseen.publish(*events[1:3])
    third = publisher(first.endpoint)
    third.publish(events[3])
    with subscriber:
        received += receive_messages(subscriber, 3)
        third.publish(*events[4:])
        assert received + receive_messages(subscriber, 2) == events
        assert_no_more_messages(subscriber)


def test_a_replaced_history_is_read_from_its_beginning(publisher):
    with publisher() as first:
        first.publish(build_event(), build_event())
        subscriber = Subscriber("event", first.endpoint, since="1m")
        receive_messages(subscriber, 2)
    publisher(first.endpoint, history="other").publish(
        *(events := [build_event() for _ in range(3)])
    )
    with subscriber:
        assert receive_messages(subscriber, 3) == events


def test_several_monitors_one_dead_and_two_sharing_a_file(publisher):
    with publisher(history=None) as dead:
        hall, attic = publisher(), publisher()
    endpoints = [dead.endpoint, hall.endpoint, attic.endpoint, attic.endpoint]
    hall.publish(first := build_event(room="hall"))
    attic.publish(second := build_event(room="attic"))
    with Subscriber("event", endpoints, since="1m") as subscriber:
        assert {message.id for message in receive_messages(subscriber, 2)} == {first.id, second.id}
        assert_no_more_messages(subscriber)
    with Subscriber("event", attic.endpoint, since="1m") as subscriber:
        assert receive_messages(subscriber, 1) == [second]
        assert_no_more_messages(subscriber)


@pytest.mark.parametrize("history", ["history", None])
def test_after_a_stall_events_are_fetched_and_all_else_is_counted(history, publisher, monkeypatch):
    monkeypatch.setattr(sockets, "MAX_SOCKET_MESSAGES", 50)
    monkeypatch.setattr(sequence_tracker, "GAP_TIMEOUT_S", 0.1)
    monitor = publisher(history=history)
    gaps, received = [], []
    with Subscriber(connect=monitor.endpoint, on_gap=gaps.append) as subscriber:
        assert monitor.wait_for_subscribers(30)
        monitor.publish(build_event(), build_status())
        receive_messages(subscriber, 2)
        sent = [message for _ in range(4000) for message in (build_event(), build_status())]
        monitor.publish(*sent)

        def is_accounted_for():
            while message := subscriber.receive(0.1):
                received.append(message)
            if len(received) + subscriber.missed == len(sent):
                return True
            sent.extend((build_event(), build_status()))  # only a later message shows a loss
            monitor.publish(*sent[-2:])

        wait_until(is_accounted_for)
    events = [message for message in received if message.type == "event"]
    assert (events == sent[::2]) == bool(history)
    assert {gap.topic for gap in gaps} == {item.topic for item in sent[bool(history) : 2]}


def test_a_start_comes_before_its_event(publisher):
    monitor = publisher()
    with Subscriber(connect=monitor.endpoint, since="1m") as subscriber:
        assert monitor.wait_for_subscribers(30)
        ids = [f"sound{number}" for number in range(100)]
        monitor.publish(
            *(sent := [item for id in ids for item in (build_start(id=id), build_event(id=id))])
        )
        assert receive_messages(subscriber, len(sent)) == sent


def test_forgetting_to_close_hangs_neither_collection_nor_exit(spawn, tmp_path):
    create_keys(tmp_path)
    script = f"""
import gc, pathlib
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.subscriber import Subscriber
keys = pathlib.Path({str(tmp_path)!r})
publisher = Publisher("127.0.0.1:0", keys=keys)
retained, leaked = (Subscriber(connect=publisher.endpoint, keys=keys) for _ in "12")
retained.receive(0.1)
leaked.cycle = leaked
del leaked
gc.collect()
"""
    assert spawn(sys.executable, "-c", script).wait(30) == 0


def test_a_bare_pub_socket_works_and_invalid_messages_are_skipped(caplog):
    with zmq.Context() as context, context.socket(zmq.XPUB) as bare:
        bare.linger, bare.rcvtimeo = 0, 30_000
        endpoint = bare.bind("ipc://*").addr
        with Subscriber(connect=endpoint) as subscriber:
            bare.recv()
            bare.send(b"junk")
            bare.send_multipart([b"event/", encode_message(message := build_event(seq=1))])
            assert receive_messages(subscriber, 1) == [message]
    assert "not a streamfuse message" in caplog.text


def test_monitors_that_share_a_file_serve_separate_backlogs(publisher):
    with publisher() as hall, publisher() as attic:
        hall.publish(hall_event := build_event(room="hall"))
        attic.publish(build_event(room="attic"))
    with Subscriber("event", publisher(hall.endpoint).endpoint, since="1m") as subscriber:
        assert receive_messages(subscriber, 1) == [hall_event]
        assert_no_more_messages(subscriber)


def test_a_named_subscriber_gets_each_event_once_over_its_restarts(publisher):
    monitor, events, received = publisher(), [build_event(label) for label in "abcab" * 4], []
    monitor.publish(build_event())
    Subscriber("event", monitor.endpoint, resume="Log").close()
    for start_index in range(0, 20, 5):
        monitor.publish(*events[start_index : start_index + 3])
        with Subscriber("event", monitor.endpoint, resume="log") as subscriber:
            received += receive_messages(subscriber, 1)
            monitor.publish(*events[start_index + 3 : start_index + 5])
            received += receive_messages(subscriber, 3)
    with pytest.raises(OSError), Subscriber("event", monitor.endpoint, resume="log") as subscriber:
        subscriber.receive(30)
        raise OSError  # so it was not handled
    with Subscriber("event", monitor.endpoint, resume="log") as subscriber:
        received += receive_messages(subscriber, 4)
        assert_no_more_messages(subscriber)
    assert sorted(received, key=lambda message: message.order) == events


def test_async_for_catches_up_waits_and_survives_cancellation(publisher):
    monitor = publisher()
    monitor.publish(earlier := build_event())

    async def receive_events():
        async with Subscriber("event", monitor.endpoint, since="1m") as subscriber:
            assert await anext(subscriber) == earlier
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(subscriber), 0.3)
            asyncio.get_running_loop().call_later(0.05, monitor.publish, later := build_event())
            async for message in subscriber:
                assert message == later
                subscriber.close()

    asyncio.run(asyncio.wait_for(receive_events(), 30))
