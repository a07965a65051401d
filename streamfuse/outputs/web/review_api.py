"""The routes and the data source of `dashboard --history`, which needs no monitor.

No request carries a path. Audio is read only from the files that the history records for an event.
"""

import io
import zipfile
from datetime import timedelta
from pathlib import Path, PurePath
from typing import Any, Literal
from urllib.parse import quote

import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from streamfuse.audio.excerpts import read_excerpt
from streamfuse.audio.files import find_loudest_channel
from streamfuse.errors import StreamfuseError
from streamfuse.messaging import protocol
from streamfuse.messaging.client import HistoryReader
from streamfuse.messaging.messages import Event, sanitise_text
from streamfuse.messaging.storage.event_audio import encode_wav
from streamfuse.messaging.storage.recordings import Recording, find_recording
from streamfuse.outputs.label_export import build_label_files
from streamfuse.outputs.web.history_api import build_json_response

CONTEXT_S = 0.5  # played before and after an event
MAX_EXCERPT_S = 60.0
_STATIC = Path(__file__).with_name("static")


class ReviewSource(HistoryReader):
    """Serves the dashboard's requests from a history file. Clips come from the source files."""

    def event(self, id: str) -> Event:
        event = super().event(id)
        event.clip = self._find_recording(event) is not None
        event.no_clip = None
        return event

    def clip(self, id: str) -> bytes:
        event = super().event(id)
        if (recording := self._find_recording(event)) is None:
            raise StreamfuseError(f"the history records no source file for event {id}")
        start_s = max(0.0, event.onset - CONTEXT_S)
        end_s = min(event.offset + CONTEXT_S, start_s + MAX_EXCERPT_S, recording.duration_s)
        samples = read_excerpt(recording.files, start_s, end_s)
        weights = [microphone.weight for microphone in event.microphones]
        is_weighted = len(weights) == len(samples)
        channel = weights.index(max(weights)) if is_weighted else find_loudest_channel([samples])
        return encode_wav(samples[channel] - samples[channel].mean())

    def _find_recording(self, event: Event) -> Recording | None:
        recording = find_recording(self._history, event)
        return recording if recording and recording.files else None


class _RecordingQuery(msgspec.Struct, forbid_unknown_fields=True):
    room: str = ""
    key: str = ""


class _ExportQuery(_RecordingQuery):
    """With no `key`, every recording is exported."""

    format: Literal["labels", "raven"] = "labels"
    join: bool = False
    corrected: bool = False


class ReviewApi:
    def __init__(self, source: ReviewSource) -> None:
        self._source = source

    def build_routes(self) -> list[Route]:
        return [
            Route("/", _render_page),
            Route("/api/review/recordings", self.list_recordings),
            Route("/api/review/events", self.list_events),
            Route("/api/review/export", self.export_labels),
        ]

    def list_recordings(self, request: Request) -> Response:
        recordings = [
            {
                "room": recording.room,
                "key": recording.key,
                "name": sanitise_text(PurePath(recording.files[0].path).name),
                "start": recording.start,
            }
            for recording in self._source.index_recordings().recordings
            if recording.files
        ]
        return build_json_response({"context_s": CONTEXT_S, "recordings": recordings})

    def list_events(self, request: Request) -> Response:
        query = msgspec.convert(dict(request.query_params), _RecordingQuery)
        recording, index = self._get_recording(query), self._source.index_recordings()
        rows = self._source.iterate_rows(_build_filter(recording))
        return build_json_response(
            [row for row in rows if index.find(row.run, row.room, row.order) == recording]
        )

    def export_labels(self, request: Request) -> Response:
        """One file, or a ZIP archive of several."""
        query = msgspec.convert(dict(request.query_params), _ExportQuery, strict=False)
        recording = self._get_recording(query) if query.key else None
        filter = _build_filter(recording, corrected=query.corrected)
        contents = build_label_files(
            self._source, filter, query.format, join=query.join, recording=recording
        )
        if len(contents) == 1:
            return _build_download(*contents.popitem(), "text/plain")
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
            for name, content in contents.items():
                writer.writestr(sanitise_text(name), content)
        return _build_download(f"{query.format}.zip", archive.getvalue(), "application/zip")

    def _get_recording(self, query: _RecordingQuery) -> Recording:
        for recording in self._source.index_recordings().recordings:
            if (recording.room, recording.key) == (query.room, query.key):
                return recording
        raise StreamfuseError("the history no longer has this recording: reload the page")


def _render_page(request: Request) -> Response:
    """The dashboard's page, with the review view in place of the live one."""
    page, view = ((_STATIC / name).read_text("utf-8") for name in ("index.html", "review.html"))
    link = '<a id="review-link" href="#review">Review</a><a hidden id="live-link"'
    return HTMLResponse(page.replace("<main>", f"<main>{view}").replace('<a id="live-link"', link))


def _build_filter(recording: Recording | None, **fields: Any) -> protocol.Filter:
    if recording is None:
        return protocol.Filter(**fields)
    end = recording.start + timedelta(seconds=recording.duration_s + 1)
    since = recording.start - timedelta(seconds=1)
    return protocol.Filter(rooms=(recording.room,), since=since, until=end, **fields)


def _build_download(name: str, content: bytes, media_type: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(sanitise_text(name), safe='')}"
    return Response(content, headers={"Content-Disposition": disposition}, media_type=media_type)
