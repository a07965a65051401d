"""Requests history, counts and clips from a monitor or a hub."""

from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import msgspec
import zmq

from streamfuse.defaults import DEFAULT_ENDPOINT, ZONE_ENROLMENT_S
from streamfuse.errors import StreamfuseError
from streamfuse.messaging import protocol
from streamfuse.messaging.continuations import join_continuations
from streamfuse.messaging.endpoints import Endpoint
from streamfuse.messaging.export import format_lines
from streamfuse.messaging.history import History
from streamfuse.messaging.keys import ClientKeys, load_client_keys
from streamfuse.messaging.messages import (
    Event,
    Status,
    Stored,
    TableRow,
    encode_message,
    sanitise_text,
)
from streamfuse.messaging.protocol import (
    Alert,
    Count,
    Filter,
    Grouping,
    KnownNames,
    LevelSummary,
    PageRequest,
    RawPage,
    Request,
)
from streamfuse.messaging.raven import RavenTable
from streamfuse.messaging.resolver import NoResponseError as NoResponseError
from streamfuse.messaging.resolver import resolve_endpoint
from streamfuse.messaging.sockets import Connector, create_socket
from streamfuse.messaging.storage import queries
from streamfuse.messaging.storage.archive import Archive
from streamfuse.messaging.storage.recordings import RecordingIndex
from streamfuse.messaging.tokens import find_token
from streamfuse.names import validate_name

T = TypeVar("T")
_ALL_EVENTS = Filter()
_BULK_ROWS = 1000
_STORED_DECODER: msgspec.json.Decoder[Stored] = msgspec.json.Decoder(Stored)
_TABLE_ROW_DECODER = msgspec.json.Decoder(TableRow)
_EVENT_DECODER = msgspec.json.Decoder(Event)
_Entry = tuple[msgspec.Raw, str | None]  # a message and its corrected label


class Page(NamedTuple):
    messages: list[Stored]
    cursor: str | None  # pass it to get the next page; None after the last


class _Page(msgspec.Struct):
    messages: list[Stored]
    cursor: str | None


class BaseClient:
    """The request methods, implemented in terms of `send_request`."""

    def send_request(self, request: Request) -> bytes:
        """Returns the content of the response."""
        raise NotImplementedError

    def page(
        self,
        filter: Filter = _ALL_EVENTS,
        *,
        limit: int = 100,
        newest_first: bool = True,
        cursor: str | None = None,
    ) -> Page:
        """Up to `limit` stored messages, by time."""
        request = PageRequest(filter, limit, newest_first, cursor)
        page = self._fetch_decoded(request, _Page)
        return Page(page.messages, page.cursor)

    def messages(self, filter: Filter = _ALL_EVENTS) -> Iterator[Stored]:
        """Every stored message that matches, oldest first, fetched a page at a time."""
        return (
            _decode_response(body, _STORED_DECODER)
            for body, _ in self._iterate_entries(filter, newest_first=False)
        )

    def export(
        self,
        filter: Filter = _ALL_EVENTS,
        format: str = "csv",
        *,
        latest: int | None = None,
        join: bool = False,
    ) -> Iterator[str]:
        """All matching messages, or the `latest` N, oldest first, with their corrections.

        `format` is `raven` or a format of `format_lines`. With `join`, an event and its
        continuations are one row.
        """
        if format == "jsonl":
            return self._export_json(filter, latest, join)
        rows = self.iterate_rows(filter, latest=latest, join=join)
        return self._export_raven(filter, rows) if format == "raven" else format_lines(rows, format)

    def iterate_rows(
        self, filter: Filter = _ALL_EVENTS, *, latest: int | None = None, join: bool = False
    ) -> Iterator[TableRow]:
        """The rows of an export."""
        rows = (
            (_decode_response(body, _TABLE_ROW_DECODER), label)
            for body, label in self._select_entries(filter, latest)
        )
        for row, correction in join_continuations(rows) if join else rows:
            row.corrected_label = correction and validate_name(correction, "label")
            yield row

    def index_recordings(self) -> RecordingIndex:
        """Empty unless the history is a local file: a monitor does not disclose file paths."""
        return RecordingIndex(None)

    def counts(
        self,
        filter: Filter = _ALL_EVENTS,
        *,
        by: Sequence[Grouping] = ("label",),
        zone: str | None = "UTC",
    ) -> list[Count]:
        """Counts for the groups that are not empty. Hours and days are those of `zone`."""
        return self._fetch_decoded(protocol.CountsRequest(filter, tuple(by), zone), list[Count])

    def levels(
        self,
        filter: Filter = _ALL_EVENTS,
        *,
        by: Literal["minute", "hour", "day"] = "hour",
        zone: str | None = "UTC",
    ) -> list[LevelSummary]:
        """The A-weighted levels of the filter's rooms and times, sorted by time and room."""
        return self._fetch_decoded(protocol.LevelsRequest(filter, by, zone), list[LevelSummary])

    def count_directions(self, filter: Filter = _ALL_EVENTS) -> list[protocol.DirectionCount]:
        """Counts of the events that have an azimuth, by room, zone and sector of 10 degrees."""
        return self._fetch_decoded(
            protocol.DirectionsRequest(filter), list[protocol.DirectionCount]
        )

    def count_scores(self, filter: Filter = _ALL_EVENTS) -> list[protocol.ScoreCount]:
        """A histogram of each label's scores, without smoke and CO alarms."""
        return self._fetch_decoded(protocol.ScoreCountsRequest(filter), list[protocol.ScoreCount])

    def get_label_settings(self, room: str) -> list[protocol.LabelSetting]:
        """Every label of a live monitor's model, with the settings that `room` is running with."""
        return self._fetch_decoded(protocol.LabelSettingsRequest(room), list[protocol.LabelSetting])

    def alerts(self, limit: int = 100) -> list[Alert]:
        """The latest alerts, newest first."""
        return self._fetch_decoded(protocol.AlertsRequest(limit), list[Alert])

    def get_alert_page(self, limit: int = 100, cursor: str | None = None) -> protocol.AlertPage:
        """Up to `limit` alerts, newest first. Pass a page's `cursor` to get the next page."""
        return self._fetch_decoded(protocol.AlertPageRequest(limit, cursor), protocol.AlertPage)

    def pause(
        self, room: str | None = None, paused: bool = True, *, for_s: float | None = None
    ) -> None:
        """Pauses or resumes `room`, or all rooms: indefinitely, or for `for_s` seconds."""
        self.send_request(protocol.PauseRequest(room, paused, for_s))

    def learn_zone(self, room: str, name: str, duration_s: float = ZONE_ENROLMENT_S) -> None:
        """Starts learning the active source as a zone. The room's status reports the result."""
        self.send_request(protocol.LearnZoneRequest(room, name, duration_s))

    def get_status(self) -> list[Status]:
        """The latest status of each room. A hub returns those of the monitors that respond."""
        return self._fetch_decoded(protocol.StatusRequest(), list[Status])

    def names(self, type: Literal["event", "scene", "level"] = "event") -> KnownNames:
        """The rooms, labels and zones that occur in the history."""
        return self._fetch_decoded(protocol.NamesRequest(type), KnownNames)

    def event(self, id: str) -> Event:
        return self._fetch_decoded(protocol.EventRequest(id), Event)

    def clip(self, id: str) -> bytes:
        """An event's audio as a WAV file: mono, 16 bits, 16 kHz."""
        return self.send_request(protocol.EventAudioRequest(id))

    def correct(self, id: str, label: str | None) -> None:
        """Sets an event's corrected label, for `teach`. None removes the correction."""
        self.send_request(protocol.CorrectRequest(id, label))

    def correction(self, id: str) -> str | None:
        """The event's corrected label, if any."""
        label: str | None = msgspec.json.decode(self.send_request(protocol.CorrectionRequest(id)))
        return label

    def corrections(self) -> dict[str, str]:
        """The corrected label of each corrected event, by id."""
        return self._fetch_decoded(protocol.CorrectionsRequest(), dict[str, str])

    def teach(self, id: str) -> None:
        """Makes the monitor learn a corrected event. `lessons` reports the progress."""
        self.send_request(protocol.TeachRequest(id))

    def forget(self, label: str, room: str | None = None) -> None:
        """Makes the room's monitor, or every monitor, delete the lessons of `label`."""
        self.send_request(protocol.ForgetRequest(label, room))

    def lessons(self, id: str | None = None) -> list[protocol.Lessons]:
        """The lessons of each monitor, or of the one that detected the event `id`."""
        return self._fetch_decoded(protocol.LessonsRequest(id), list[protocol.Lessons])

    def _fetch_decoded(self, request: Request, response_type: type[T]) -> T:
        return _decode_response(self.send_request(request), msgspec.json.Decoder(response_type))

    def _fetch_raw_page(self, request: PageRequest) -> RawPage:
        return self._fetch_decoded(request, RawPage)

    def _iterate_entries(self, filter: Filter, newest_first: bool) -> Iterator[_Entry]:
        page = RawPage([], None)
        while True:
            page = self._fetch_raw_page(PageRequest(filter, _BULK_ROWS, newest_first, page.cursor))
            yield from zip(page.messages, page.corrected_labels or repeat(None), strict=False)
            if page.cursor is None:
                return

    def _select_entries(self, filter: Filter, latest: int | None) -> Iterator[_Entry]:
        entries = self._iterate_entries(filter, newest_first=latest is not None)
        return entries if latest is None else reversed(list(islice(entries, latest)))

    def _export_json(self, filter: Filter, latest: int | None, join: bool) -> Iterator[str]:
        entries = self._select_entries(filter, latest)
        if join and filter.type == "event":
            events = join_continuations(
                (_decode_response(body, _EVENT_DECODER), label) for body, label in entries
            )
            entries = ((msgspec.Raw(encode_message(event)), label) for event, label in events)
        for body, correction in entries:
            value = msgspec.json.encode(correction).decode()
            yield f'{str(body, "utf-8", "replace")[:-1]},"corrected_label":{value}}}\n'

    def _export_raven(self, filter: Filter, rows: Iterator[TableRow]) -> Iterator[str]:
        table, index = RavenTable(with_corrections=True), self.index_recordings()
        for selected_recording in index.select(filter):
            table.append_files(selected_recording.files)
        yield table.header
        for row in rows:
            recording = index.find(row.run, row.room, row.order)
            yield table.format_row(row, recording.files if recording else ())


def _decode_response(content: bytes | msgspec.Raw, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        return decoder.decode(content)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StreamfuseError(f"unreadable response: {sanitise_text(str(error))}") from None


class Client(BaseClient):
    """`endpoint` is the one that subscribers use. Thread-safe; it needs no closing."""

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        keys: ClientKeys | Path | str | None = None,
        timeout_s: float = 10.0,
    ) -> None:
        self._endpoint = Endpoint.parse_publisher(endpoint)
        self._keys = load_client_keys(keys)
        self._timeout_s = timeout_s

    def send_request(self, request: Request) -> bytes:
        if not isinstance(request, protocol.OwnerRequest):
            return self._exchange_messages(request)
        token = self._read_token()
        try:
            return self._exchange_messages(msgspec.structs.replace(request, token=token))
        except NoResponseError:
            raise
        except StreamfuseError:
            # A request that waited for a restarting publisher has the previous run's token.
            if (new_token := self._read_token()) in (None, token):
                raise
        return self._exchange_messages(msgspec.structs.replace(request, token=new_token))

    def _read_token(self) -> str | None:
        is_required = self._keys is None and self._endpoint.is_local
        return find_token(self._endpoint) if is_required else None

    def _exchange_messages(self, request: Request) -> bytes:
        # One socket per request, so a late response cannot be matched to the next request.
        with create_socket(zmq.Context.instance(), zmq.REQ) as socket:
            socket.sndtimeo = socket.rcvtimeo = round(self._timeout_s * 1000)
            Connector(socket, self._keys).connect_to(resolve_endpoint(self._endpoint).requests)
            try:
                socket.send(msgspec.json.encode(request))
                return protocol.unpack_response(socket.recv_multipart())
            except zmq.Again:
                raise NoResponseError(self._endpoint) from None


class HistoryReader(BaseClient):
    """Serves the same requests from a history file, without a running monitor."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._archive = Archive(history)

    def send_request(self, request: Request) -> bytes:
        return self._archive.handle_request(request)

    def index_recordings(self) -> RecordingIndex:
        return RecordingIndex(self._history)

    def _fetch_raw_page(self, request: PageRequest) -> RawPage:
        return queries.select_page(self._history, request)
