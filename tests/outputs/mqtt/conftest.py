import getpass
import os
import shutil
import socket
import subprocess
import threading

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.conftest import skip_unavailable
from tests.outputs.web.conftest import hub, monitor  # noqa: F401 (fixtures)
from tools.support.waiting import wait_until

PROGRAM = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Mosquitto:
    """A real broker on loopback that persists nothing across a restart. `port` is open to all."""

    def __init__(self, directory, *more_settings):
        if not PROGRAM:
            skip_unavailable("needs Mosquitto: apt install mosquitto")
        self.port = find_free_port()
        self._settings = directory / "mosquitto.conf"
        lines = [f"user {getpass.getuser()}", "per_listener_settings true", *more_settings]
        lines += [f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        self._settings.write_text("\n".join(lines) + "\n")
        self.start()

    @staticmethod
    def add_user(path, name, password):
        if not shutil.which("mosquitto_passwd"):
            skip_unavailable("needs Mosquitto: apt install mosquitto")
        subprocess.run(["mosquitto_passwd", "-b", "-c", path, name, password], check=True)

    def start(self):
        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self._process = subprocess.Popen([PROGRAM, "-c", self._settings], stderr=subprocess.DEVNULL)
        wait_until(is_listening)

    def stop(self):
        self._process.kill()
        self._process.wait()


class BrokerListener:
    """Subscribes to every topic of a broker."""

    def __init__(self, port):
        self.received, self.latest = [], {}
        subscribed = threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = self._record_message
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.connect("127.0.0.1", port)
        self.client.subscribe("#", 1)
        self.client.loop_start()
        assert subscribed.wait(30)

    def _record_message(self, client, userdata, message):
        self.received.append((message.topic, message.payload.decode()))
        self.latest[message.topic] = message.payload.decode()

    def get_payloads(self, topic):
        return [payload for message_topic, payload in list(self.received) if message_topic == topic]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


@pytest.fixture
def mosquitto(tmp_path, stack):
    broker = Mosquitto(tmp_path)
    stack.callback(broker.stop)
    return broker


@pytest.fixture
def listen(stack):
    def listen(port):
        listener = BrokerListener(port)
        stack.callback(listener.close)
        return listener

    return listen
