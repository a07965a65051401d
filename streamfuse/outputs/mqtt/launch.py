"""Builds the bridge from its settings, for `streamfuse mqtt` and for a monitor's `[mqtt]`."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from streamfuse.credentials import read_secret
from streamfuse.extras import require_extra

if TYPE_CHECKING:
    from streamfuse.messaging.subscriber import Keys
    from streamfuse.runtime.config import MqttSettings

PASSWORD_VARIABLE = "STREAMFUSE_MQTT_PASSWORD"


def prepare_bridge(
    settings: "MqttSettings", endpoints: Sequence[str], keys: "Keys"
) -> Callable[[threading.Event], None]:
    """Validates `settings`, and returns a function that runs the bridge until its event is set."""
    require_extra("mqtt", "the MQTT bridge", "paho")
    from streamfuse.messaging.checkpoint import derive_name
    from streamfuse.outputs.mqtt.broker import Broker, parse_broker_address
    from streamfuse.outputs.mqtt.event_queue import QueuedEvent
    from streamfuse.outputs.mqtt.home_assistant import MqttTopics
    from streamfuse.outputs.mqtt.mqtt import Bridge, list_topic_filters
    from streamfuse.outputs.mqtt.relay import Relay

    address = parse_broker_address(
        settings.broker,
        username=settings.username,
        password=settings.password or read_secret(settings.password_file, PASSWORD_VARIABLE),
        ca_file=settings.ca_file,
        certificate=settings.certificate,
        private_key=settings.private_key,
    )
    topics = MqttTopics(
        settings.prefix.strip().rstrip("/"), settings.discovery_prefix.strip().rstrip("/")
    )

    def run_bridge(stop: threading.Event) -> None:
        relay = Relay(endpoints, keys, derive_name("mqtt", str(address), topics.prefix))
        connection = Broker[QueuedEvent](address, topics.status, list_topic_filters(topics))
        bridge = Bridge(
            connection,
            topics,
            hold_s=settings.hold_s,
            early=settings.early,
            discovery=settings.discovery,
            labels=settings.labels,
            unknown=settings.unknown,
            on_pause=relay.set_paused if settings.pause else None,
            state=relay.checkpoint.state,
        )
        relay.run(bridge, connection, stop)

    return run_bridge
