"""The bridge's side towards the monitors: it subscribes, checkpoints and forwards pauses."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.checkpoint import ResumeCheckpoint
from streamfuse.messaging.client import Client
from streamfuse.messaging.subscriber import Keys, Subscriber, parse_peers
from streamfuse.outputs.mqtt.mqtt import POLL_INTERVAL_S, Bridge

_SAVE_INTERVAL_S = 1.0
_PAUSE_TIMEOUT_S = 2.0
_MAX_BATCH_SIZE = 200  # fewer than a poll can send, so a long catch-up cannot fill the queue

log = logging.getLogger(__name__)


class Relay:
    def __init__(self, connect: Sequence[str], keys: Keys, name: str) -> None:
        self.checkpoint = ResumeCheckpoint(name)
        self._connect, self._keys = connect, keys
        self._clients = {
            str(peer): Client(str(peer), keys=peer_keys, timeout_s=_PAUSE_TIMEOUT_S)
            for peer, peer_keys in parse_peers(connect, keys).items()
        }
        self._endpoints: dict[str, str] = {}  # by room

    def set_paused(self, room: str, paused: bool) -> None:
        try:
            self._clients[self._endpoints[room]].pause(room, paused)
        except StreamfuseError as error:
            log.error("cannot %s %s: %s", "pause" if paused else "resume", room, error)

    def run(
        self, bridge: Bridge, connection: AbstractContextManager[object], stop: threading.Event
    ) -> None:
        """Until `stop` is set. The checkpoint advances only when the broker has every event."""
        save_at_s = 0.0
        self._save_checkpoint(bridge)
        with (
            Subscriber((), self._connect, keys=self._keys, resume=self.checkpoint) as subscriber,
            connection,
        ):
            while not stop.is_set():
                batch = subscriber.receive_batch(POLL_INTERVAL_S, limit=_MAX_BATCH_SIZE)
                for message, _, endpoint, late_s in batch:
                    self._endpoints[message.room] = endpoint
                    bridge.process_message(message, late_s)
                bridge.poll()
                if len(batch) == _MAX_BATCH_SIZE and not bridge.is_drained:
                    stop.wait(POLL_INTERVAL_S)
                if time.monotonic() >= save_at_s and self._save_checkpoint(bridge):
                    save_at_s = time.monotonic() + _SAVE_INTERVAL_S
        self._save_checkpoint(bridge)

    def _save_checkpoint(self, bridge: Bridge) -> bool:
        if not bridge.is_drained:
            return False
        self.checkpoint.state = bridge.encode_state()
        self.checkpoint.save()
        return True
