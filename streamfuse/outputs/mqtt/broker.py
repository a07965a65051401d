"""A connection to an MQTT broker that survives the broker's restarts."""

import logging
import queue
import secrets
import ssl
import sys
import time
from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, Generic, Self, TypeVar
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from streamfuse.errors import StreamfuseError

log = logging.getLogger(__name__)

ONLINE, OFFLINE = b"online", b"offline"
_KEEPALIVE_S = 20
_MAX_RETRY_S = 10
_PORTS = {"mqtt": 1883, "mqtts": 8883}

Receipt = TypeVar("Receipt")


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_broker_address(
    url: str,
    *,
    username: str | None = None,
    password: str | None = None,
    ca_file: Path | None = None,
    certificate: Path | None = None,
    private_key: Path | None = None,
) -> BrokerAddress:
    """Reads `[mqtt[s]://][user[:password]@]host[:port]`. Any certificate implies `mqtts`."""
    url = url.strip()
    if "://" not in url:
        secure = ca_file or certificate or url.endswith(f":{_PORTS['mqtts']}")
        url = f"{'mqtts' if secure else 'mqtt'}://{url}"
    try:
        parts = urlsplit(url)
        port = _PORTS[parts.scheme] if parts.port is None else parts.port
        host = (parts.hostname or "").encode("idna").decode()
        remainder = parts.path.strip("/") + parts.query + parts.fragment
        if parts.scheme not in _PORTS or not host or not port or remainder:
            raise ValueError
    except (ValueError, KeyError):
        # The address is not repeated: it may hold a password.
        raise StreamfuseError(
            "--broker must look like HOST, mqtt://HOST:1883 or mqtts://HOST:8883"
        ) from None
    if parts.scheme == "mqtt" and (ca_file or certificate):
        raise StreamfuseError("certificates need TLS: write mqtts:// in --broker")
    if private_key and not certificate:
        raise StreamfuseError("--private-key needs --certificate")
    username = username or unquote(parts.username or "") or None
    password = password or unquote(parts.password or "") or None
    if password and not username:
        raise StreamfuseError("a password for the broker needs --username")
    tls = (
        _create_tls_context(ca_file, certificate, private_key) if parts.scheme == "mqtts" else None
    )
    return BrokerAddress(host, port, username, password, tls)


def _create_tls_context(
    ca_file: Path | None, certificate: Path | None, private_key: Path | None
) -> ssl.SSLContext:
    current_path = ca_file
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if certificate:
            current_path = certificate
            context.load_cert_chain(certificate, private_key)
    except OSError as error:
        raise StreamfuseError(f"cannot use {current_path} as a PEM certificate: {error}") from None
    return context


class _ConnectionChange(Enum):
    UP = auto()
    DOWN = auto()


class Broker(Generic[Receipt]):
    """Sends events, and keeps the retained states up to date at the broker.

    States are sent again on each connection, since a restarted broker may have lost them.
    Each connection has a new paho client: the old one would resend its events at once, however
    stale. Only `poll` acts on what paho's thread has received.
    """

    def __init__(self, address: BrokerAddress, status_topic: str, subscriptions: list[str]) -> None:
        self.connected = False
        self.outage_count = 0  # the lost connections and failed attempts before this connection
        self._failure_count = 0
        # A broker may refuse an empty id, and must accept one of up to 23 letters and digits.
        self._client_id = f"streamfuse{secrets.token_hex(6)}"
        self._address, self._status_topic = address, status_topic
        self._subscriptions = [status_topic, *subscriptions]
        self._states = {status_topic: ONLINE}
        self._inbox: queue.SimpleQueue[MQTTMessage | StreamfuseError | _ConnectionChange] = (
            queue.SimpleQueue()
        )
        self._in_flight: deque[tuple[MQTTMessageInfo, Receipt]] = deque()
        self._unacknowledged: list[Receipt] = []
        self._has_connected = self._closing = False
        self._last_error = ""
        self._retry_s = 1
        self._retry_at_s: float | None = None

    def __enter__(self) -> Self:
        self._connect()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing = True
        if self._client.is_connected():
            # A clean disconnection cancels the will. Sent last, this also flushes the events.
            offline_message = self._client.publish(self._status_topic, OFFLINE, qos=1, retain=True)
            if offline_message.rc == MQTTErrorCode.MQTT_ERR_SUCCESS:
                offline_message.wait_for_publish(5)
        self._client.disconnect()
        self._client.loop_stop()

    @property
    def unacknowledged_count(self) -> int:
        """How many events the broker has not acknowledged."""
        while self._in_flight and _is_acknowledged(self._in_flight[0][0]):
            self._in_flight.popleft()
        return len(self._in_flight) + len(self._unacknowledged)

    def send(self, topic: str, payload: bytes, receipt: Receipt) -> None:
        """If the connection breaks before the PUBACK, `pop_unacknowledged` returns `receipt`."""
        self._in_flight.append((self._client.publish(topic, payload, qos=1), receipt))

    def pop_unacknowledged(self) -> list[Receipt]:
        receipts, self._unacknowledged = self._unacknowledged, []
        return receipts

    def set_state(self, topic: str, payload: bytes) -> None:
        """Sets a retained state, if it has changed."""
        if self._states.get(topic) != payload:
            self._states[topic] = payload
            self._client.publish(topic, payload, retain=True)

    def set_default_state(self, topic: str, payload: bytes) -> None:
        """Sets a retained state, unless this run has set it already."""
        self.set_state(topic, self._states.get(topic, payload))

    def republish_states(self) -> None:
        for topic, payload in self._states.items():
            self._client.publish(topic, payload, retain=True)

    def poll(self) -> list[MQTTMessage]:
        """The messages on the subscribed topics. Raises if the broker's refusal is permanent."""
        messages = []
        while not self._inbox.empty():
            item = self._inbox.get()
            if isinstance(item, StreamfuseError):
                raise item
            if item is _ConnectionChange.DOWN:
                self._handle_disconnect()
            elif item is _ConnectionChange.UP:
                self.connected, self.outage_count, self._retry_s = True, self._failure_count, 1
                self.republish_states()
                self._client.subscribe([(topic, 0) for topic in self._subscriptions])
            elif item.topic != self._status_topic:
                messages.append(item)
            elif item.payload != ONLINE:
                # The will of an earlier connection, which the broker has only now timed out.
                self._client.publish(self._status_topic, ONLINE, retain=True)
        if self._retry_at_s is not None and time.monotonic() >= self._retry_at_s:
            self._connect()
        return messages

    def _connect(self) -> None:
        address, self._retry_at_s = self._address, None
        client = self._client = Client(
            CallbackAPIVersion.VERSION2, self._client_id, reconnect_on_failure=False
        )
        client.username_pw_set(address.username, address.password)
        if address.tls:
            client.tls_set_context(address.tls)
        client.will_set(self._status_topic, OFFLINE, qos=1, retain=True)
        client.reconnect_delay_set(0, 0)  # or its thread sleeps before it ends
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.on_disconnect = self._on_disconnect
        client.on_message = lambda client, userdata, message: self._inbox.put(message)
        client.connect_async(address.host, address.port, _KEEPALIVE_S)
        client.loop_start()

    def _handle_disconnect(self) -> None:
        self._client.loop_stop()
        self._unacknowledged += [
            receipt for info, receipt in self._in_flight if not _is_acknowledged(info)
        ]
        self._in_flight.clear()
        self.connected, self._retry_at_s = False, time.monotonic() + self._retry_s
        self._retry_s = min(2 * self._retry_s, _MAX_RETRY_S)

    def _on_connect(self, client: Client, _: Any, flags: Any, reason: ReasonCode, __: Any) -> None:
        if not reason.is_failure:
            log.info("connected to the broker at %s", self._address)
            self._has_connected, self._last_error = True, ""
            self._inbox.put(_ConnectionChange.UP)
        elif reason.getName() == "Server unavailable":
            self._report_error("is not ready")
        elif reason.getName() == "Client identifier not valid":
            fix = "allow ids that start with `streamfuse`"
            self._report_error(f"refused the client id {self._client_id}: {fix}", is_permanent=True)
        else:
            fix = "check --username and the password"
            self._report_error(f"refused the connection ({reason}): {fix}", is_permanent=True)

    def _on_connect_fail(self, client: Client, _: Any) -> None:
        error = sys.exception()  # paho calls this from its `except` clause, without the error
        if isinstance(error, ssl.SSLCertVerificationError):
            fix = "check its name and --ca-file"
            self._report_error(f"is not trusted ({error.verify_message}): {fix}", is_permanent=True)
        else:
            self._report_error(f"cannot be reached ({error})")
        self._inbox.put(_ConnectionChange.DOWN)

    def _on_disconnect(self, *arguments: Any) -> None:
        self._inbox.put(_ConnectionChange.DOWN)
        if not self._closing and not self._last_error:
            hint = "" if self._has_connected else " (does it require mqtts:// or a certificate?)"
            self._report_error(f"closed the connection{hint}")

    def _report_error(self, error_text: str, *, is_permanent: bool = False) -> None:
        self._failure_count += 1
        text = f"the broker at {self._address} {error_text}"
        if is_permanent and not self._has_connected:
            self._inbox.put(StreamfuseError(text))
        elif error_text != self._last_error:
            log.warning("%s; trying again", text)
        self._last_error = error_text


def _is_acknowledged(info: MQTTMessageInfo) -> bool:
    return info.rc == MQTTErrorCode.MQTT_ERR_SUCCESS and info.is_published()
