"""The routes that pass a page's queries to the request socket.

They are plain functions, which Starlette runs in threads, because the client blocks. The client
has the rights of the dashboard's owner, so audio needs the token. `AuthMiddleware` requires it for
every change.
"""

import io
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import soundfile
from starlette.authentication import requires
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import BaseClient
from streamfuse.messaging.messages import Event, Time
from streamfuse.messaging.protocol import Filter
from streamfuse.outputs.reports.overview import Overview
from streamfuse.outputs.web.auth import OWNER
from streamfuse.outputs.web.recent import fetch_recent_events
from streamfuse.outputs.web.state import DashboardState, summarise_event

T = TypeVar("T")

_SPECTROGRAM_COLUMNS = 200
_EXPORTS = {
    "csv": ("csv", "text/csv"),
    "jsonl": ("jsonl", "application/jsonl"),
    "labels": ("txt", "text/plain"),
    "raven": ("selections.txt", "text/plain"),
}


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    since: Time | None = None
    until: Time | None = None
    room: str = ""
    label: str = ""
    min_score: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    corrected: bool = False
    from_zone: str = ""  # after a `!`, every event but this zone's
    azimuth: Annotated[str, msgspec.Meta(pattern=r"^(\d{1,3}-\d{1,3})?$")] = ""

    def build_filter(self) -> Filter:
        zone, is_excluded = self.from_zone.removeprefix("!"), self.from_zone.startswith("!")
        start_deg, _, end_deg = self.azimuth.partition("-")
        return Filter(
            since=self.since,
            until=self.until,
            rooms=(self.room,) if self.room else (),
            labels=(self.label,) if self.label else (),
            min_score=self.min_score,
            corrected=self.corrected,
            zones=(zone,) if zone and not is_excluded else (),
            ignore_zones=(zone,) if is_excluded else (),
            azimuth_deg=(int(start_deg), int(end_deg)) if self.azimuth else None,
        )


class _PageQuery(_Query):
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 50
    cursor: str | None = None


class _CountsQuery(_Query):
    by: Literal["hour", "day"] = "hour"
    zone: str = "UTC"


class _LevelsQuery(_Query):
    by: Literal["minute", "hour", "day"] = "hour"
    zone: str = "UTC"


class _ExportQuery(_Query):
    format: Literal["csv", "jsonl", "labels", "raven"] = "csv"
    join: bool = False


class _Pause(msgspec.Struct, forbid_unknown_fields=True):
    room: str
    paused: bool
    for_s: float | None = None


class _NewZone(msgspec.Struct, forbid_unknown_fields=True):
    room: str
    name: str


def build_json_response(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def _parse_query(request: Request, kind: type[T]) -> T:
    return msgspec.convert(dict(request.query_params), kind, strict=False)


def _join_chunks(lines: Iterator[str]) -> Iterator[str]:
    """Each item costs a thread switch, so lines are batched."""
    while chunk := "".join(islice(lines, 1000)):
        yield chunk


class HistoryApi:
    def __init__(self, client: BaseClient, dashboard_state: DashboardState) -> None:
        self._client, self._dashboard_state = client, dashboard_state

    def build_routes(self) -> list[Route]:
        return [
            Route("/api/names", self.get_names),
            Route("/api/counts", self.get_counts),
            Route("/api/levels", self.get_levels),
            Route("/api/pause", self.pause_room, methods=["POST"]),
            Route("/api/directions", self.count_directions),
            Route("/api/zones", self.learn_zone, methods=["POST"]),
            Route("/api/recent", self.get_recent_events),
            Route("/api/export", self.export_events),
            Route("/api/events", self.get_events),
            Route("/api/events/{id}", self.get_event),
            Route("/api/events/{id}/clip.wav", self.get_clip),
            Route("/api/events/{id}/spectrogram", self.get_spectrogram),
        ]

    def get_names(self, request: Request) -> Response:
        return build_json_response(self._client.names())

    def get_counts(self, request: Request) -> Response:
        query = _parse_query(request, _CountsQuery)
        counts = self._client.counts(query.build_filter(), by=(query.by, "label"), zone=query.zone)
        return build_json_response(counts)

    def get_levels(self, request: Request) -> Response:
        query = _parse_query(request, _LevelsQuery)
        return build_json_response(
            self._client.levels(query.build_filter(), by=query.by, zone=query.zone)
        )

    async def pause_room(self, request: Request) -> Response:
        body = msgspec.json.decode(await request.body(), type=_Pause)
        await run_in_threadpool(self._client.pause, body.room, body.paused, for_s=body.for_s)
        return build_json_response(None)

    def count_directions(self, request: Request) -> Response:
        return build_json_response(
            self._client.count_directions(_parse_query(request, _Query).build_filter())
        )

    async def learn_zone(self, request: Request) -> Response:
        zone = msgspec.json.decode(await request.body(), type=_NewZone)
        await run_in_threadpool(self._client.learn_zone, zone.room, zone.name)
        return build_json_response(None)

    def get_recent_events(self, request: Request) -> Response:
        search_text = request.query_params.get("find", "")
        rooms = self._dashboard_state.list_rooms(search_text)
        return build_json_response(
            fetch_recent_events(self._client, rooms, is_filtered=bool(search_text))
        )

    def get_events(self, request: Request) -> Response:
        query = _parse_query(request, _PageQuery)
        events, cursor = self._client.page(
            query.build_filter(), limit=query.limit, cursor=query.cursor
        )
        rows = [summarise_event(event) for event in events if isinstance(event, Event)]
        return build_json_response({"events": rows, "cursor": cursor})

    def export_events(self, request: Request) -> Response:
        query = _parse_query(request, _ExportQuery)
        chunks = _join_chunks(
            self._client.export(query.build_filter(), query.format, join=query.join)
        )
        first_chunk = next(chunks, "")  # fetched now, while a failure can still set the status
        suffix, media_type = _EXPORTS[query.format]
        name = f"streamfuse-{datetime.now():%Y%m%d-%H%M%S}.{suffix}"
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return StreamingResponse(
            chain([first_chunk], chunks), headers=headers, media_type=media_type
        )

    def get_event(self, request: Request) -> Response:
        id = request.path_params["id"]
        return build_json_response(self._dashboard_state.find_event(id) or self._client.event(id))

    @requires(OWNER, 401)
    def get_clip(self, request: Request) -> Response:
        return Response(self._client.clip(request.path_params["id"]), media_type="audio/wav")

    @requires(OWNER, 401)
    def get_spectrogram(self, request: Request) -> Response:
        wav = io.BytesIO(self._client.clip(request.path_params["id"]))
        try:
            samples, _ = soundfile.read(wav, dtype="float32", always_2d=True)
        except soundfile.SoundFileError:
            raise StreamfuseError("the saved clip is damaged") from None
        overview = Overview(_SPECTROGRAM_COLUMNS)
        overview.push(samples.T)
        return build_json_response(
            {
                "edges_s": overview.get_edges_s().tolist(),
                "frequencies_hz": overview.get_frequencies_hz().tolist(),
                "power_db": overview.get_spectrogram_db().round().astype(int).tolist(),
            }
        )
