"""The routes that list alerts, and the summary of their deliveries."""

import threading
import time
from contextlib import suppress
from typing import Annotated

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import BaseClient
from streamfuse.messaging.protocol import Alert
from streamfuse.messaging.storage.alert_store import AlertStore
from streamfuse.outputs.web.history_api import build_json_response

_SUMMARY_ALERT_COUNT = 1000
_SUMMARY_MAX_AGE_S = 1.0
_LATEST_COUNT = 5
_MAX_PINNED_COUNT = 3
_PINNED_FOR_S = 86_400.0


class AlertSummary(msgspec.Struct):
    """`pinned` and the counts cover the last 24 hours."""

    pinned: list[Alert] = []  # critical or undelivered, so that later alerts do not hide them
    latest: list[Alert] = []
    problems: list[str] = []  # one for each action whose newest alert is undelivered
    retrying_count: int = 0
    failed_count: int = 0


class _PageQuery(msgspec.Struct, forbid_unknown_fields=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 50
    cursor: str | None = None


def _is_critical(alert: Alert) -> bool:
    # Alerts that earlier releases stored have no priority.
    return alert.priority == "critical" or alert.kind in ("smoke", "co")


def summarise_alerts(alerts: list[Alert], now_s: float) -> AlertSummary:
    """`alerts` is sorted newest first, and `now_s` is a Unix time."""
    recent = [alert for alert in alerts if now_s - alert.time.timestamp() < _PINNED_FOR_S]
    undelivered = [alert for alert in recent if alert.delivery in ("retrying", "failed")]
    candidates = [*filter(_is_critical, recent), *(a for a in undelivered if not _is_critical(a))]
    pinned = candidates[:_MAX_PINNED_COUNT]
    # A hub's own alerts are in no `Status.problems`, so the same lines are derived here.
    store = AlertStore(None)
    for alert in reversed(alerts):
        store.store(alert)
    return AlertSummary(
        pinned=pinned,
        latest=[alert for alert in alerts[:_LATEST_COUNT] if alert not in pinned],
        problems=store.get_problems(),
        retrying_count=sum(alert.delivery == "retrying" for alert in undelivered),
        failed_count=sum(alert.delivery == "failed" for alert in undelivered),
    )


class AlertsApi:
    def __init__(self, client: BaseClient) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._refresh_thread: threading.Thread | None = None
        self._summary, self._expiry_s = AlertSummary(), 0.0

    def build_routes(self) -> list[Route]:
        return [
            Route("/api/alerts", self._serve_page),
            Route("/api/alerts/summary", lambda request: build_json_response(self.get_summary())),
        ]

    def get_summary(self, timeout_s: float = 5.0) -> AlertSummary:
        """The previous summary, if the monitor does not respond within `timeout_s`.

        Callers share one request, so that the monitor's load does not grow with the open pages.
        """
        with self._lock:
            thread = self._refresh_thread
            if thread is None or (not thread.is_alive() and time.monotonic() >= self._expiry_s):
                thread = threading.Thread(target=self._refresh_summary, daemon=True)
                self._refresh_thread = thread
                thread.start()
        thread.join(timeout_s)
        return self._summary

    def _refresh_summary(self) -> None:
        with suppress(StreamfuseError):  # the rooms' heartbeats show an unreachable monitor
            self._summary = summarise_alerts(self._client.alerts(_SUMMARY_ALERT_COUNT), time.time())
        self._expiry_s = time.monotonic() + _SUMMARY_MAX_AGE_S

    def _serve_page(self, request: Request) -> Response:
        query = msgspec.convert(dict(request.query_params), _PageQuery, strict=False)
        return build_json_response(self._client.get_alert_page(query.limit, query.cursor))
