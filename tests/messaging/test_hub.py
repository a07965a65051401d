import json
import signal
import socket
import sys
import threading
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pytest
import zmq

from streamfuse.errors import StreamfuseError
from streamfuse.messaging import connection
from streamfuse.messaging import resolver as resolver_module
from streamfuse.messaging.client import Client, NoResponseError
from streamfuse.messaging.keys import create_keys
from streamfuse.messaging.protocol import Alert, StoreAlertRequest
from streamfuse.messaging.storage.event_audio import EventAudioStore, list_corrected_clips
from streamfuse.messaging.subscriber import Subscriber
from tests.messaging.hubs import run_hub
from tests.messaging.waiting import receive_messages
from tools.support.sample_messages import build_event, build_status
from tools.support.waiting import wait_until


@pytest.fixture
def hub(tmp_path):
    return partial(run_hub, tmp_path)


def wait_for_stored(client, message_count):
    return wait_until(
        lambda: len(messages := list(client.messages())) >= message_count and messages
    )


def test_catch_up_and_gaps_work_through_a_hub_that_restarts(hub, publisher):
    monitors = [publisher(history=name) for name in "ab"]
    endpoints = [monitor.endpoint for monitor in monitors]
    events, gaps, received = [], [], []

    def publish_events():
        for monitor in monitors:
            events.append(build_event())
            monitor.publish(events[-1])

    def poll_heartbeat():
        monitors[0].publish(build_status())
        while message := subscriber.receive(0.05):
            received.append(message)
        return received and received[-1].type == "status"

    publish_events()
    with hub(endpoints) as first:
        wait_for_stored(Client(first.endpoint), 2)
        subscriber = Subscriber(connect=first.endpoint, since="1m", on_gap=gaps.append)
        wait_until(poll_heartbeat)
        publish_events()
    publish_events()
    monitors[0].publish(build_status())
    with hub(endpoints, first.endpoint), subscriber:
        publish_events()
        wait_until(
            lambda: (
                poll_heartbeat() and sum(item.type == "event" for item in received) >= 8 and gaps
            )
        )
        assert wait_for_stored(Client(first.endpoint), 8) == events
    assert sorted(item.id for item in received if item.type == "event") == sorted(
        item.id for item in events
    )
    assert {gap.topic for gap in gaps} == {"status/kitchen/"}


def test_keys_clips_and_corrections_work_through_a_hub(hub, publisher, tmp_path):
    keys = {name: create_keys(tmp_path / name) for name in ("a", "b", "site")}
    monitors = [
        publisher(
            history=name, keys=tmp_path / name, clips=EventAudioStore(tmp_path / f"{name}-clips")
        )
        for name in "ab"
    ]
    message = build_event()
    monitors[1].publish(message, audio={message.id: np.ones(100)})
    endpoints = [monitor.endpoint for monitor in monitors]
    with hub(endpoints, keys=tmp_path / "site", monitor_keys=[keys["a"], keys["b"]]) as site:
        client = Client(site.endpoint, keys=keys["site"])
        assert wait_for_stored(client, 1) == [message]
        client.correct(message.id, "knock")
        [(path, label)] = list_corrected_clips(tmp_path / "b-clips")
        assert (client.clip(message.id), label) == (path.read_bytes(), "knock")
        with Subscriber("status", site.endpoint, keys=keys["site"]) as subscriber:
            for monitor in monitors:
                wait_until(
                    lambda monitor=monitor: (
                        monitor.publish(build_status())
                        or any(
                            delivery.message.run == monitor.run
                            for delivery in subscriber.receive_batch(0.05)
                        )
                    )
                )
        with pytest.raises(NoResponseError):
            Client(site.endpoint, keys=keys["a"], timeout_s=0.2).page()


def test_a_status_request_gives_the_rooms_of_every_monitor(hub, publisher):
    monitors = [publisher(history=None) for _ in range(2)]
    for monitor, room in zip(monitors, ["hall", "porch"], strict=True):
        monitor.publish(build_status(room))
    with hub([monitor.endpoint for monitor in monitors]) as site:
        assert [message.room for message in Client(site.endpoint).get_status()] == ["hall", "porch"]


def test_a_hub_cannot_connect_to_itself(hub, publisher):
    with publisher() as free:
        pass
    with pytest.raises(StreamfuseError, match="itself"), hub([free.endpoint], free.endpoint):
        pass


def test_the_command_serves_plain_sockets_and_ends_on_sigterm(publisher, spawn, plain_socket):
    monitor = publisher()
    monitor.publish(earlier := build_event())
    arguments = ["hub", "--connect", monitor.endpoint, "--publish", "127.0.0.1:0"]
    process = spawn(sys.executable, "-m", "streamfuse", *arguments)
    endpoint = process.stderr.readline().split()[2].rstrip(";")
    with Subscriber("event", endpoint, since="1m") as subscriber:
        assert receive_messages(subscriber, 1) == [earlier]
    socket = plain_socket(zmq.SUB, endpoint, subscribe=b"status/")
    wait_until(lambda: monitor.publish(build_status()) or socket.poll(20))
    assert json.loads(socket.recv_multipart()[1])["run"] == monitor.run
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0


def test_a_pause_reaches_the_monitor_of_its_room(hub, publisher):
    paused = []

    def create_monitor(monitor_room):
        def handle_pause(room, is_paused, for_s):
            if room not in (monitor_room, None):
                raise StreamfuseError(f"no room {room}")
            paused.append(monitor_room)

        return publisher(history=monitor_room, on_pause=handle_pause)

    hall, attic = create_monitor("hall"), create_monitor("attic")
    hall.publish(build_event(room="hall"))
    with hub([hall.endpoint, attic.endpoint]) as site:
        wait_for_stored(client := Client(site.endpoint), 1)
        for room in ("hall", "attic", None):
            client.pause(room)
        with pytest.raises(StreamfuseError, match="no room cellar"):
            client.pause("cellar")
    assert paused[:2] == ["hall", "attic"] and sorted(paused[2:]) == ["attic", "hall"]


def test_the_alerts_of_the_hub_and_of_its_monitors_are_paged_together(hub, publisher):
    endpoints, now = [publisher(history=name).endpoint for name in "ab"], datetime.now(UTC)
    with hub(endpoints) as site:
        for index, endpoint in enumerate([*endpoints, site.endpoint]):
            for number in range(7):  # each time occurs in every store, most of them twice
                time = now - timedelta(seconds=number // 2)
                alert = Alert(rule=f"{index}-{number}", room="hall", time=time, text="Smoke")
                Client(endpoint).send_request(StoreAlertRequest(alert=alert))
        client = Client(site.endpoint)
        expected = client.alerts()
        assert len(expected) == 21 and expected == sorted(
            expected, key=lambda entry: now - entry.time
        )
        for limit in 1, 4, 21:
            pages = [client.get_alert_page(limit)]
            while pages[-1].cursor:
                pages.append(client.get_alert_page(limit, pages[-1].cursor))
            assert [alert for page in pages for alert in page.alerts] == expected


def test_a_name_that_is_slow_to_resolve_blocks_no_other_monitor(
    hub, publisher, plain_socket, monkeypatch, caplog, stack
):
    can_resolve, hosts = threading.Event(), {"hall.test": "127.0.0.1"}

    def resolve_host(host, *arguments):
        if host == "attic.test":
            can_resolve.wait()
        if host not in hosts:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (hosts[host], 0))]

    def is_forwarded(monitor):
        monitor.publish(build_status())
        return live.poll(20) and json.loads(live.recv_multipart()[1])["run"] == monitor.run

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    monkeypatch.setattr(resolver_module, "REFRESH_INTERVAL_S", 0.1)
    monkeypatch.setattr(connection, "AUDIT_INTERVAL_S", 0.1)
    monkeypatch.setattr(connection, "RESPONSE_TIMEOUT_S", 0.2)
    hall, attic = publisher(history="hall"), publisher(history="attic")
    names = [attic.endpoint.replace("127.0.0.1", "attic.test")]
    names.append(hall.endpoint.replace("127.0.0.1", "hall.test"))
    port = int(attic.endpoint.rpartition(":")[2])
    for closed_port in port, port + 1:
        stack.enter_context(socket.socket()).bind(("127.0.0.2", closed_port))
    hall.publish(first := build_event())
    attic.publish(second := build_event())
    with hub(names) as site:
        live = plain_socket(zmq.SUB, site.endpoint, subscribe=b"status/")
        wait_until(lambda: is_forwarded(hall))
        assert (
            wait_for_stored(Client(site.endpoint), 1) == [first] == Client(names[1]).page().messages
        )
        can_resolve.set()
        wait_until(lambda: f"{names[0]}: its name cannot be resolved" in caplog.text)
        hosts["attic.test"] = "127.0.0.2"  # a stale address
        wait_until(lambda: f"{names[0]}: is a monitor" in caplog.text)
        hosts["attic.test"] = "127.0.0.1"
        assert wait_for_stored(Client(site.endpoint), 2) == [first, second]
        live = plain_socket(zmq.SUB, site.endpoint, subscribe=b"status/")
        wait_until(lambda: is_forwarded(attic))
