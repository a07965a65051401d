"""The routes of the Settings page. All of them need the token, also those that only read."""

from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from starlette.authentication import requires
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import BaseClient, NoResponseError
from streamfuse.messaging.protocol import Filter, ScoreCount
from streamfuse.names import get_label_key, get_name_key
from streamfuse.outputs.alerts.actions import send_test_alert
from streamfuse.outputs.web.auth import OWNER
from streamfuse.outputs.web.history_api import build_json_response
from streamfuse.outputs.web.launch import get_remote_url
from streamfuse.outputs.web.settings.labels import (
    LabelChange,
    apply_label_change,
    get_configured_setting,
    score_to_percent,
    suggest_threshold,
)
from streamfuse.outputs.web.settings.notify_urls import check_notify_url
from streamfuse.outputs.web.settings.rules import (
    RuleChange,
    apply_rule_change,
    describe_rule,
    find_rule_index,
)
from streamfuse.outputs.web.state import DashboardState
from streamfuse.runtime.config import Config
from streamfuse.runtime.config.alert_rules import find_unreported_labels
from streamfuse.runtime.config.editor import edit_config, remove_alert
from streamfuse.runtime.config.reader import parse_config, read_config_text

_PREVIEW_PERIOD = timedelta(days=7)
_parse_config_cached = lru_cache(maxsize=1)(parse_config)

_Handler = Callable[[Request, bytes], object]


class SettingsApi:
    """`config_path` is the file that the monitor reloads, or None if there is none."""

    def __init__(
        self, client: BaseClient, dashboard_state: DashboardState, config_path: Path | None
    ) -> None:
        self._client, self._dashboard_state, self._config_path = (
            client,
            dashboard_state,
            config_path,
        )

    def build_routes(self) -> list[Route]:
        return [
            _build_route("GET", "", self._get_overview),
            _build_route("GET", "/status", self._get_room_status),
            _build_route("GET", "/labels", self._list_labels),
            _build_route("PATCH", "/labels", self._change_label),
            _build_route("POST", "/alerts", self._save_rule),
            _build_route("PATCH", "/alerts/{id}", self._save_rule),
            _build_route("DELETE", "/alerts/{id}", self._remove_rule),
            _build_route("POST", "/alerts/{id}/test", self._test_rule),
        ]

    def _get_path(self) -> Path:
        if self._config_path is None:
            raise StreamfuseError(
                "this dashboard has no config file to edit. Settings needs the dashboard that "
                "`streamfuse monitor` runs, with --web or [web]"
            )
        return self._config_path

    def _load_config(self) -> Config:
        path = self._get_path()
        try:
            return _parse_config_cached(
                read_config_text(path) if path.exists() else "", path.parent
            )
        except StreamfuseError as error:
            raise StreamfuseError(f"the config file has an error: {error}") from None

    def _get_overview(self, request: Request, body: bytes) -> object:
        rules = self._load_config().alerts
        return {
            "rooms": [room.name for room in self._dashboard_state.list_rooms() if room.status],
            "alerts": [describe_rule(index, rule) for index, rule in enumerate(rules)],
        }

    def _get_room_status(self, request: Request, body: bytes) -> object:
        """The page polls this. `is_applied` tells whether the room runs as the file says."""
        name = request.query_params.get("room", "")
        room = next(
            (room for room in self._dashboard_state.list_rooms(name) if room.name == name), None
        )
        if room is None or room.status is None or not room.is_up:
            return None
        settings = self._load_config().room(name)
        running = self._client.get_label_settings(name)
        return {
            "activity": room.status.activity,
            "top_scores": list(room.status.top_scores.items()),
            "is_applied": all(get_configured_setting(settings, row) == row for row in running),
        }

    def _list_labels(self, request: Request, body: bytes) -> object:
        name, config = request.query_params.get("room", ""), self._load_config()
        room = config.room(name)
        settings = [
            get_configured_setting(room, row) for row in self._client.get_label_settings(name)
        ]
        load_publisher_keys = {
            get_label_key(label)
            for listed_name, listed_room in config.rooms.items()
            if get_name_key(listed_name) == get_name_key(name)
            for label in listed_room.min_scores
        }
        history_error = None
        try:
            recent, corrected = self._fetch_histograms(name, room.ignore_zones)
        except NoResponseError:
            raise
        except StreamfuseError as error:
            recent, corrected, history_error = {}, {}, str(error)
        rows = []
        for setting in settings:
            min_percent = score_to_percent(setting.model_min_score)
            percent = max(min_percent, score_to_percent(setting.min_score))
            suggestion = suggest_threshold(corrected.get(setting.label, []), percent, min_percent)
            rows.append(
                {
                    "label": setting.label,
                    "enabled": setting.enabled,
                    "percent": percent,
                    "min_percent": min_percent,
                    "has_own_threshold": get_label_key(setting.label) in load_publisher_keys,
                    "histogram": recent.get(setting.label, []),
                    "suggestion": suggestion and suggestion._asdict(),
                }
            )
        enabled_labels = [setting.label for setting in settings if setting.enabled]
        return {
            "labels": rows,
            "history_error": history_error,
            "warnings": list(find_unreported_labels(config.alerts, name, enabled_labels)),
        }

    def _fetch_histograms(
        self, room: str, ignore_zones: list[str]
    ) -> tuple[dict[str, list[ScoreCount]], ...]:
        """By label: of the last week, and of the corrected events of any age."""
        ignored_keys = set(map(get_label_key, ignore_zones))
        stored_zones = self._client.names().zones if ignored_keys else []
        zones = tuple(zone for zone in stored_zones if get_label_key(zone) in ignored_keys)
        filters = (
            Filter(rooms=(room,), ignore_zones=zones, since=datetime.now(UTC) - _PREVIEW_PERIOD),
            Filter(rooms=(room,), ignore_zones=zones, corrected=True),
        )
        return tuple(_group_by_label(self._client.count_scores(filter)) for filter in filters)

    def _change_label(self, request: Request, body: bytes) -> None:
        change = msgspec.json.decode(body, type=LabelChange)
        known_labels = [row.label for row in self._client.get_label_settings(change.room)]
        with edit_config(self._get_path()) as document:
            apply_label_change(document, self._load_config(), known_labels, change)

    def _save_rule(self, request: Request, body: bytes) -> None:
        change = msgspec.json.decode(body, type=RuleChange)
        for url in change.added_urls:  # before the lock, since Apprise takes seconds to load
            check_notify_url(url)
        with edit_config(self._get_path()) as document:
            rules = self._load_config().alerts
            apply_rule_change(document, rules, request.path_params.get("id"), change)

    def _remove_rule(self, request: Request, body: bytes) -> None:
        with edit_config(self._get_path()) as document:
            rules = self._load_config().alerts
            remove_alert(document, find_rule_index(rules, request.path_params["id"]))

    def _test_rule(self, request: Request, body: bytes) -> object:
        config = self._load_config()
        rule = config.alerts[find_rule_index(config.alerts, request.path_params["id"])]
        port = request.scope["server"][1]
        dashboard_url = get_remote_url(config.web, port) if config.web else None
        deliveries = send_test_alert(rule, dashboard_url)
        if rule.command:
            deliveries[-1].name = "command"  # instead of the program's name
        return deliveries


def _group_by_label(counts: list[ScoreCount]) -> dict[str, list[ScoreCount]]:
    groups = defaultdict(list)
    for row in counts:
        groups[row.label].append(row)
    return groups


def _build_route(method: str, path: str, handler: _Handler) -> Route:
    """`handler` blocks, so it runs in a thread. Its result is sent as JSON."""

    @requires(OWNER, 401)
    async def respond(request: Request) -> Response:
        content: Any = await run_in_threadpool(handler, request, await request.body())
        return build_json_response(content)

    return Route(f"/api/settings{path}", respond, methods=[method])
