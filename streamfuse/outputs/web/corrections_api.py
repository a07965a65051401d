"""The routes that correct an event's label, and teach or forget it."""

from typing import NamedTuple

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from streamfuse.messaging.client import BaseClient
from streamfuse.messaging.messages import Event
from streamfuse.outputs.web.history_api import build_json_response
from streamfuse.outputs.web.state import DashboardState
from streamfuse.training.spelling import find_similar_label, resolve_label


class _Correction(msgspec.Struct, forbid_unknown_fields=True):
    label: str | None
    check_spelling: bool = False  # if set, a probable misspelling is not saved


class _ForgetRequest(msgspec.Struct, forbid_unknown_fields=True):
    label: str
    room: str


class _LessonsQuery(msgspec.Struct, forbid_unknown_fields=True):
    id: str | None = None


class _ResolvedLabel(NamedTuple):
    label: str
    suggestion: str | None  # a known label that differs from `label` by one typing error


class CorrectionsApi:
    def __init__(self, client: BaseClient, dashboard_state: DashboardState) -> None:
        self._client, self._dashboard_state = client, dashboard_state

    def build_routes(self) -> list[Route]:
        return [
            Route(
                "/api/corrections", lambda request: build_json_response(self._client.corrections())
            ),
            Route("/api/events/{id}/correction", self._correct_event, methods=["PUT"]),
            Route("/api/events/{id}/lesson", self._teach_event, methods=["POST"]),
            Route("/api/lessons", self._list_lessons),
            Route("/api/lessons/forget", self._forget_label, methods=["POST"]),
            Route("/api/labels", self._list_room_labels),
        ]

    async def _correct_event(self, request: Request) -> Response:
        correction = msgspec.json.decode(await request.body(), type=_Correction)
        return await run_in_threadpool(self._save_correction, request.path_params["id"], correction)

    def _save_correction(self, id: str, correction: _Correction) -> Response:
        label = correction.label
        if label is not None:
            label, suggestion = self._resolve_label(id, label)
            if suggestion and correction.check_spelling:
                return build_json_response({"label": label, "suggestion": suggestion})
        self._client.correct(id, label)
        return build_json_response({"label": label})

    def _resolve_label(self, id: str, text: str) -> _ResolvedLabel:
        event = self._dashboard_state.find_event(id) or self._client.event(id)
        model_labels = set(event.scores) if isinstance(event, Event) else set()
        for room in self._dashboard_state.list_rooms():
            model_labels.update(room.status.labels if room.status else ())
        corrections = self._client.corrections()
        user_labels = sorted({label for other_id, label in corrections.items() if other_id != id})
        # The model's spelling has precedence over that of earlier corrections.
        label = resolve_label(resolve_label(text, user_labels), sorted(model_labels))
        if label == corrections.get(id):
            return _ResolvedLabel(label, None)
        return _ResolvedLabel(
            label, find_similar_label(label, [*sorted(model_labels), *user_labels])
        )

    def _teach_event(self, request: Request) -> Response:
        self._client.teach(request.path_params["id"])
        return build_json_response(None)

    def _list_lessons(self, request: Request) -> Response:
        query = msgspec.convert(dict(request.query_params), _LessonsQuery)
        return build_json_response(self._client.lessons(query.id))

    async def _forget_label(self, request: Request) -> Response:
        body = msgspec.json.decode(await request.body(), type=_ForgetRequest)
        await run_in_threadpool(self._client.forget, body.label, body.room)
        return build_json_response(None)

    async def _list_room_labels(self, request: Request) -> Response:
        """The labels that a room reports, or null if it has no heartbeat."""
        name = request.query_params.get("room", "")
        rooms = (
            room
            for room in self._dashboard_state.list_rooms(name)
            if room.name == name and room.is_up
        )
        return build_json_response(
            next((room.status and room.status.labels for room in rooms), None)
        )
