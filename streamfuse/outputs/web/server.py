"""Runs the dashboard: one thread reads the messages, and uvicorn serves the browsers."""

import asyncio
import logging
import socket
import threading
from pathlib import Path

import uvicorn

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import Client, NoResponseError
from streamfuse.messaging.history import History
from streamfuse.messaging.keys import ClientKeys
from streamfuse.messaging.protocol import Request
from streamfuse.messaging.subscriber import Subscriber
from streamfuse.outputs.web.access import Access
from streamfuse.outputs.web.app import create_app
from streamfuse.outputs.web.review_api import ReviewSource
from streamfuse.outputs.web.state import DashboardState

_PROBE_TIMEOUT_S = 2.0


def _is_unexpected_error(record: logging.LogRecord) -> bool:
    """False for a request that Ctrl-C cancelled, which needs no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


class _ProbingClient(Client):
    """Without heartbeats it first sends a probe, whose timeout is shorter than a query's."""

    def __init__(
        self, endpoint: str, keys: ClientKeys | Path | None, dashboard_state: DashboardState
    ) -> None:
        super().__init__(endpoint, keys=keys)
        self._probe, self._dashboard_state = (
            Client(endpoint, keys=keys, timeout_s=_PROBE_TIMEOUT_S),
            dashboard_state,
        )

    def send_request(self, request: Request) -> bytes:
        if not any(room.is_up for room in self._dashboard_state.list_rooms()):
            try:
                self._probe.page(limit=1)
            except NoResponseError:
                raise
            except StreamfuseError:
                pass  # an error response shows that the monitor is reachable
        return super().send_request(request)


class Dashboard:
    """The server for the monitor or hub at `endpoint`. `certificate` turns on HTTPS.

    With `history` it serves that file instead, and `endpoint` is only the name that it shows.
    """

    def __init__(
        self,
        listener: socket.socket,
        endpoint: str,
        access: Access,
        *,
        keys: ClientKeys | Path | None = None,
        certificate: Path | None = None,
        private_key: Path | None = None,
        config_path: Path | None = None,
        history: History | None = None,
    ) -> None:
        self.config_path = config_path  # the file that the monitor reloads, if it started us
        self._listener, self._endpoint, self._keys = listener, endpoint, keys
        self._dashboard_state = DashboardState()
        self._failure: Exception | None = None
        self._is_live = history is None
        client = (
            ReviewSource(history)
            if history
            else _ProbingClient(endpoint, keys, self._dashboard_state)
        )
        config = uvicorn.Config(
            create_app(self._dashboard_state, client, endpoint, access, config_path),
            lifespan="off",
            ws="none",
            log_level="error",
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
            ssl_certfile=certificate,
            ssl_keyfile=private_key,
        )
        try:
            config.load()
        except OSError as error:
            raise StreamfuseError(
                f"cannot use {certificate} as a PEM certificate: {error}"
            ) from None
        logging.getLogger("uvicorn.error").addFilter(_is_unexpected_error)
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serves until `stop`, or in the main thread until Ctrl-C or SIGTERM."""
        reader = threading.Thread(target=self._read_messages, name="messages")
        reader.start()
        try:
            self._server.run([self._listener])
        finally:
            self.stop()
            reader.join()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self._server.should_exit = True

    def _read_messages(self) -> None:
        if not self._is_live:
            return
        try:
            with Subscriber(connect=self._endpoint, keys=self._keys) as messages:
                while not self._server.should_exit:
                    for delivery in messages.receive_batch(0.1):
                        self._dashboard_state.process_message(delivery.message, delivery.late_s)
                    self._dashboard_state.missed_count = messages.missed
        except Exception as error:  # stop, or the page would show stale state
            self._failure = error
            self.stop()
