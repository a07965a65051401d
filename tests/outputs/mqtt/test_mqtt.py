import json
import re
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import Level, MicrophoneStatus, decode_message
from streamfuse.names import sanitise_name
from streamfuse.outputs.active_alarms import HOLD_S
from streamfuse.outputs.mqtt.broker import Broker, parse_broker_address
from streamfuse.outputs.mqtt.event_queue import RECONNECT_WAIT_S
from streamfuse.outputs.mqtt.home_assistant import MqttTopics, RoomDevice
from streamfuse.outputs.mqtt.mqtt import OFFLINE_AFTER_S, Bridge, list_topic_filters
from tests.certificates import make_certificate
from tests.outputs.mqtt.conftest import Mosquitto, find_free_port
from tools.support.sample_messages import (
    LABELS,
    build_event,
    build_scene,
    build_start,
    build_status,
    build_update,
)
from tools.support.waiting import wait_until

COUGH = "streamfuse/kitchen/sound/cough"
EVENTS = "streamfuse/kitchen/event"
PAST = "streamfuse/kitchen/past_event"
SMOKE = "streamfuse/kitchen/alarm/smoke"
CO = "streamfuse/kitchen/alarm/carbon_monoxide"


class BridgeHarness:
    """A bridge on a real broker, with a clock that the test moves."""

    def __init__(self, stack, port, **options):
        self.now_s, topics = 0.0, MqttTopics()
        address = parse_broker_address(f"127.0.0.1:{port}")
        self.broker = stack.enter_context(
            Broker(address, topics.status, list_topic_filters(topics))
        )
        self.bridge = Bridge(self.broker, topics, hold_s=3, clock=lambda: self.now_s, **options)
        self._marker_count = 0
        self.run_until(lambda: self.broker.connected)

    def run_until(self, condition):
        def poll_once():
            self.now_s += 0.11
            self.bridge.poll()
            return condition()

        wait_until(poll_once)

    def step(self, listener, *messages, after_s=0.2):
        """Returns once the listener has everything that this step caused."""
        self.now_s += after_s
        for message in messages:
            self.bridge.process_message(message)
        self.bridge.poll()
        self._marker_count += 1
        self.broker.send("mark", b"%d" % self._marker_count, None)
        wait_until(lambda: listener.latest.get("mark") == str(self._marker_count))


@pytest.fixture
def run_command(hub, stack):
    def run(*arguments):
        command = [sys.executable, "-m", "streamfuse", "mqtt", "--connect", hub.endpoint]
        process = subprocess.Popen([*command, *map(str, arguments)], stderr=-1, text=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    return run


def list_discovery_configs(listener):
    payloads = dict(listener.latest)
    return [json.loads(payloads[topic]) for topic in payloads if topic.endswith("/config")]


def test_a_room_becomes_a_device_whose_entities_have_states(stack, mosquitto, listen):
    listener, harness = listen(mosquitto.port), BridgeHarness(stack, mosquitto.port)
    microphones = [
        MicrophoneStatus(name="door", state="ok", noise_floor_db=-61.2),
        MicrophoneStatus(name="desk", state="humming", why="50 Hz", noise_floor_db=-20),
    ]
    sent_event = build_event()
    harness.step(
        listener, build_status(labels=["cough", "dog_bark"], microphones=microphones), build_scene()
    )
    harness.step(listener, sent_event)
    entities = {config["name"]: config for config in list_discovery_configs(listener)}
    states = {name: listener.latest.get(entity["state_topic"]) for name, entity in entities.items()}
    assert decode_message(states.pop("Sound")) == sent_event
    assert json.loads(states.pop("Scene"))["label"] == "rain"
    assert states == {
        "Cough": "ON",
        "Cough today": "0.01",
        "Dog bark": "OFF",
        "Dog bark today": "0.00",
        "Past sound": None,
        "Microphone door": '{"state":"ok","why":""}',
        "Microphone desk": '{"state":"humming","why":"50 Hz"}',
        "Noise floor": "-61",
        "Smoke": "OFF",
        "Carbon monoxide": "OFF",
    }
    assert entities["Sound"]["event_types"] == ["alarm", "cough", "dog_bark"]
    assert len({json.dumps(config["device"]) for config in entities.values()}) == 1
    availability = [entry["topic"] for entry in entities["Cough"]["availability"]]
    assert [listener.latest[topic] for topic in availability] == ["online", "online"]

    # A room stays online until its events are acknowledged.
    harness.run_until(lambda: harness.bridge.is_drained)
    harness.step(listener, after_s=OFFLINE_AFTER_S + 1)
    assert [listener.latest[topic] for topic in availability] == ["online", "offline"]
    assert listener.latest[COUGH] == "OFF"


def test_a_long_sound_stays_on_across_continuations(stack, mosquitto, listen):
    listener, harness = (
        listen(mosquitto.port),
        BridgeHarness(stack, mosquitto.port, labels=["cough"]),
    )
    harness.step(listener, build_status(labels=LABELS), build_event("knock"))
    harness.step(listener, build_event(offset=8.0), build_start(id="next", onset=8.0))
    harness.step(listener, build_status(), after_s=8)
    harness.step(listener, build_event(id="next", onset=8.0, offset=16.0))
    assert listener.get_payloads(COUGH)[-2:] == ["OFF", "ON"]
    assert listener.get_payloads(COUGH).count("ON") == 1
    harness.step(listener, after_s=4)
    assert listener.latest[COUGH] == "OFF"
    assert not any("knock" in topic for topic, _ in listener.received)
    assert len(listener.get_payloads(EVENTS)) == 2


@pytest.mark.parametrize(("early", "state"), [(False, "OFF"), (True, "ON")])
def test_a_provisional_label_counts_only_if_asked(stack, mosquitto, listen, early, state):
    listener = listen(mosquitto.port)
    harness = BridgeHarness(stack, mosquitto.port, early=early, discovery=False)
    harness.step(listener, build_status(labels=LABELS), build_update())
    assert (listener.latest[COUGH], list_discovery_configs(listener)) == (state, [])


def test_a_smoke_alarm_is_on_for_as_long_as_it_sounds(stack, mosquitto, listen):
    listener, harness = listen(mosquitto.port), BridgeHarness(stack, mosquitto.port)
    harness.step(listener, build_status(labels=["alarm"]), build_event("alarm", kind="low_battery"))
    assert listener.get_payloads(SMOKE) == ["OFF"]
    harness.step(listener, build_update("alarm", kind="smoke", id="a"))
    for _ in range(12):
        harness.step(listener, build_status(sounding=["a"]), after_s=8)
    assert listener.get_payloads(SMOKE) == ["OFF", "ON"]
    harness.step(
        listener, build_event("alarm", kind="smoke", id="a"), build_event("alarm", kind="co")
    )
    harness.step(listener, after_s=max(HOLD_S.values()) + 1)
    states = {
        config.get("device_class"): listener.get_payloads(config["state_topic"])
        for config in list_discovery_configs(listener)
    }
    assert states["smoke"] == states["carbon_monoxide"] == ["OFF", "ON", "OFF"]


@pytest.mark.parametrize("labels", [[], ["cough"]])
def test_a_co_alarm_with_one_group_a_minute_stays_on_whatever_the_labels(
    stack, mosquitto, listen, labels
):
    listener, harness = listen(mosquitto.port), BridgeHarness(stack, mosquitto.port, labels=labels)
    harness.step(listener, build_status(labels=["cough"]))
    for _ in range(3):
        harness.step(listener, build_event("alarm", kind="co"), after_s=5)
        for _ in range(12):
            harness.step(listener, build_status(labels=["cough"]), after_s=5)
    assert (listener.get_payloads(CO), len(listener.get_payloads(EVENTS))) == (["OFF", "ON"], 3)
    harness.step(listener, build_status(labels=["cough"]), after_s=31)
    assert (listener.latest[CO], listener.get_payloads(SMOKE)) == ("OFF", ["OFF"])


def test_calibration_does_not_change_the_unit_of_an_entity(stack, mosquitto, listen):
    listener, harness = listen(mosquitto.port), BridgeHarness(stack, mosquitto.port)
    level = Level(room="kitchen", time=datetime.now(UTC), onset=0, offset=60, leq_db=41, max_db=60)
    harness.step(listener, level, replace(level, calibrated=True))
    entities = [
        config
        for config in list_discovery_configs(listener)
        if config["state_topic"].endswith("/level")
    ]
    assert [(entity["unit_of_measurement"], entity["value_template"]) for entity in entities] == [
        ("dBFS", "{{ value_json.leq_db if not value_json.calibrated else None }}"),
        ("dBA", "{{ value_json.leq_db if value_json.calibrated else None }}"),
    ]
    assert len({entity["name"] for entity in entities}) == 2


def test_it_connects_to_a_broker_that_requires_a_client_id(tmp_path, stack):
    port = find_free_port()
    settings = ["allow_anonymous true", "allow_zero_length_clientid false"]
    stack.callback(Mosquitto(tmp_path, f"listener {port} 127.0.0.1", *settings).stop)
    assert BridgeHarness(stack, port).broker.connected


@pytest.mark.parametrize("unknown", [False, True])
def test_minutes_today_the_level_and_unknown(stack, mosquitto, listen, unknown):
    listener, harness = (
        listen(mosquitto.port),
        BridgeHarness(stack, mosquitto.port, unknown=unknown),
    )
    now = datetime.now(UTC)
    level = Level(
        room="kitchen", time=now, onset=0, offset=60, leq_db=41, max_db=60, calibrated=True
    )
    harness.step(
        listener,
        build_event(offset=91.0),
        build_event(time=now - timedelta(2)),
        build_event("unknown"),
        level,
    )
    restarted = BridgeHarness(stack, mosquitto.port, state=harness.bridge.encode_state())
    restarted.step(listener := listen(mosquitto.port), build_event(offset=31.0))
    assert listener.latest["streamfuse/kitchen/minutes/cough"] == "2.00"
    entities = {config["name"]: config for config in list_discovery_configs(listener)}
    assert ("Unknown" in entities) == unknown
    assert entities["Sound pressure level"]["unit_of_measurement"] == "dBA"
    assert decode_message(listener.latest[entities["Sound pressure level"]["state_topic"]]) == level


def test_the_pause_switch_obeys_only_a_new_command(stack, mosquitto, listen):
    listener, pauses = listen(mosquitto.port), []
    listener.client.publish("streamfuse/kitchen/paused/set", "ON", 1, True).wait_for_publish()
    harness = BridgeHarness(stack, mosquitto.port, on_pause=lambda *command: pauses.append(command))
    harness.step(listener, build_status(paused=True))
    [switch] = [config for config in list_discovery_configs(listener) if "command_topic" in config]
    assert listener.latest[switch["state_topic"]] == "ON"
    listener.client.publish("streamfuse/nowhere/paused/set", "ON")
    for payload in "maybe", "OFF":
        listener.client.publish(switch["command_topic"], payload)
    harness.run_until(lambda: pauses)
    assert pauses == [("kitchen", False)]


@pytest.mark.parametrize(("outage_s", "topic", "state"), [(5, EVENTS, "ON"), (600, PAST, "OFF")])
def test_events_wait_for_a_broker_and_for_home_assistant(
    stack, mosquitto, listen, outage_s, topic, state, caplog
):
    harness, events = BridgeHarness(stack, mosquitto.port), [build_event() for _ in range(50)]
    mosquitto.stop()
    for sent_event in events:  # some go into a connection that is not yet known to be dead
        harness.bridge.process_message(sent_event)
    wait_until(lambda: harness.broker.poll() or "cannot be reached" in caplog.text)
    mosquitto.start()
    wait_until(lambda: harness.broker.poll() or harness.broker.connected)
    harness.now_s += outage_s
    harness.bridge.poll()
    listener = listen(mosquitto.port)
    harness.step(listener, after_s=RECONNECT_WAIT_S - 1)
    assert not harness.bridge.is_drained and not listener.get_payloads(topic)
    harness.step(listener, after_s=2)
    assert [decode_message(body) for body in listener.get_payloads(topic)] == events
    assert listener.latest[COUGH] == state
    wait_until(lambda: harness.bridge.is_drained)


def test_a_restart_of_the_command_loses_no_event(monitor, mosquitto, listen, run_command):
    listener, events = listen(mosquitto.port), [build_event("alarm") for _ in range(4)]
    bridge = run_command("--broker", f"127.0.0.1:{mosquitto.port}")
    wait_until(lambda: listener.latest.get(COUGH) == "OFF")
    monitor.publish(events[0])
    wait_until(lambda: listener.get_payloads(EVENTS))
    bridge.terminate()
    assert bridge.wait(30) == 0
    monitor.publish(*events[1:])
    run_command("--broker", f"127.0.0.1:{mosquitto.port}")
    wait_until(lambda: len(listener.get_payloads(EVENTS)) >= 4)
    assert [decode_message(body) for body in listener.get_payloads(EVENTS)] == events


def test_the_command_outlasts_the_broker_and_leaves_a_will(monitor, mosquitto, listen, run_command):
    listener = listen(mosquitto.port)
    bridge = run_command("--broker", f"127.0.0.1:{mosquitto.port}", "--hold", 1000)
    wait_until(lambda: listener.latest.get(COUGH) == "OFF")
    listener.close()
    mosquitto.stop()
    monitor.publish(build_event())
    mosquitto.start()
    listener = listen(mosquitto.port)
    wait_until(lambda: listener.latest.get("streamfuse/status") == "online")
    wait_until(lambda: listener.get_payloads("streamfuse/kitchen/paused"))
    listener.client.publish("homeassistant/status", "online")
    wait_until(
        lambda: listener.latest.get(COUGH) == "ON" and len(list_discovery_configs(listener)) == 34
    )

    def repeats_when_home_assistant_starts():
        listener.client.publish("homeassistant/status", "online")
        return len(listener.get_payloads(COUGH)) > 2

    wait_until(repeats_when_home_assistant_starts)
    bridge.kill()
    wait_until(lambda: listener.latest["streamfuse/status"] == "offline")

    monitor.rooms = {}
    bridge = run_command("--broker", f"127.0.0.1:{mosquitto.port}")
    leftovers = ["streamfuse/status", "streamfuse/kitchen/availability", COUGH]
    wait_until(
        lambda: [listener.latest[topic] for topic in leftovers] == ["online", "offline", "OFF"]
    )
    listener.client.publish("streamfuse/status", "offline", retain=True)  # a late will
    wait_until(lambda: listener.get_payloads("streamfuse/status").count("offline") == 2)
    wait_until(lambda: listener.latest["streamfuse/status"] == "online")
    bridge.send_signal(signal.SIGTERM)
    assert bridge.wait(30) == 0
    wait_until(lambda: listener.latest["streamfuse/status"] == "offline")


def test_passwords_and_certificates(tmp_path, stack, listen, run_command):
    certificate, key = make_certificate(tmp_path)
    port, users = find_free_port(), tmp_path / "users"
    broker_settings = [
        *(f"listener {port} 127.0.0.1", f"password_file {users}", "require_certificate true"),
        *(f"cafile {certificate}", f"certfile {certificate}", f"keyfile {key}"),
    ]
    Mosquitto.add_user(users, "ears", "p@ss wörd")
    (tmp_path / "password").write_text("p@ss wörd\n", "utf-8")
    mosquitto = Mosquitto(tmp_path, *broker_settings)
    stack.callback(mosquitto.stop)
    listener = listen(mosquitto.port)
    tls = ["--ca-file", certificate, "--certificate", certificate, "--private-key", key]

    untrusting = run_command("--broker", f"mqtts://127.0.0.1:{port}")
    mistaken = run_command("--broker", f"mqtts://ears:hunter2@127.0.0.1:{port}", *tls)
    for process, cause in (untrusting, "--ca-file"), (mistaken, "Not authorized"):
        (line,) = process.stderr.read().splitlines()
        assert (process.wait(), cause in line, "hunter2" in line) == (1, True, False)
    credentials = ["--username", "ears", "--password-file", tmp_path / "password"]
    run_command("--broker", f"127.0.0.1:{port}", *credentials, *tls)
    wait_until(lambda: listener.latest.get(COUGH) == "OFF")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (" Broker.test ", ("broker.test", 1883, None, None, False)),
        ("broker.test:8883", ("broker.test", 8883, None, None, True)),
        ("MQTTS://me:p%40ss@[::1]/", ("::1", 8883, "me", "p@ss", True)),
    ],
)
def test_addresses_as_people_type_them(url, expected):
    address = parse_broker_address(url)
    assert (
        address.host,
        address.port,
        address.username,
        address.password,
        bool(address.tls),
    ) == expected


@pytest.mark.parametrize("url", ["", "http://a:1", "a:port", "me:se/cret@a", "a..b", "a:99999"])
def test_a_bad_address_is_refused_without_repeating_it(url):
    with pytest.raises(StreamfuseError, match="must look like") as caught:
        parse_broker_address(url)
    assert "cret" not in str(caught.value)


@pytest.mark.parametrize("prefix", ["", "a/#", "a/+/b", "$SYS", "~", "a\n", "a" * 201])
def test_a_prefix_cannot_hold_a_wildcard(prefix):
    with pytest.raises(StreamfuseError, match="cannot begin a topic"):
        MqttTopics(prefix)


@given(
    st.sets(st.tuples(*[st.text("aA _-é咳/+#", max_size=3).map(sanitise_name)] * 2), max_size=20)
)
def test_any_names_give_distinct_topics_that_discovery_accepts(pairs):
    topics = {RoomDevice(MqttTopics(), room).build_sound_entity(label)[0] for room, label in pairs}
    assert len(topics) == len(pairs)
    for topic in topics:
        assert re.fullmatch(r"homeassistant/binary_sensor/[a-zA-Z0-9_-]+/config", topic)
