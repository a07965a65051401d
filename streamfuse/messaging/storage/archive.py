"""Serves requests from a history and a clip directory, and enforces their limits."""

from pathlib import Path

import msgspec

from streamfuse.errors import StreamfuseError
from streamfuse.messaging import protocol
from streamfuse.messaging.history import History
from streamfuse.messaging.protocol import Request
from streamfuse.messaging.storage import queries
from streamfuse.messaging.storage.alert_store import AlertStore
from streamfuse.messaging.storage.event_audio import EventAudioStore
from streamfuse.names import validate_name


class Archive:
    """`run` is that of the monitor that writes to `history`; a hub has none."""

    def __init__(
        self, history: History | None, clips: EventAudioStore | None = None, run: str | None = None
    ) -> None:
        self._history = history
        self._clips = clips
        self._run = run
        self.alerts = AlertStore(history)

    def handle_request(self, request: Request) -> bytes:
        """Returns the content of the response."""
        if not isinstance(request, protocol.EventAudioRequest):
            return msgspec.json.encode(self._dispatch_request(request))
        if self._clips is None:
            raise StreamfuseError("this monitor saves no clips")
        return self._clips.read(request.id)

    def get_correction(self, id: str) -> str | None:
        return self._get_corrections().get(id)

    def find_clip_path(self, id: str) -> Path | None:
        return self._clips.find_path(id) if self._clips else None

    def prune_expired(self) -> bool:
        """Deletes one batch of expired data. True if more may remain."""
        if self._clips:
            self._clips.prune()
        if self._history:
            if self._history.prune():
                return True
            self._history.checkpoint()
        return False

    @property
    def _required_history(self) -> History:
        if self._history is None:
            raise StreamfuseError("this publisher keeps no history")
        return self._history

    def _dispatch_request(self, request: Request) -> object:
        match request:
            case protocol.CatchUpRequest() if self._history is None:
                return protocol.Backlog()
            case protocol.CatchUpRequest():
                return queries.select_backlog(self._required_history, request, self._run)
            case protocol.PageRequest():
                return queries.select_page(self._required_history, request)
            case protocol.CountsRequest():
                return queries.select_counts(self._required_history, request)
            case protocol.LevelsRequest():
                return queries.select_levels(self._required_history, request)
            case protocol.DirectionsRequest():
                return queries.count_directions(self._required_history, request.filter)
            case protocol.ScoreCountsRequest():
                return queries.count_scores(self._required_history, request.filter)
            case protocol.NamesRequest():
                return queries.select_names(self._required_history, request.type)
            case protocol.EventRequest():
                return msgspec.Raw(queries.select_event(self._required_history, request.id)[0])
            case protocol.CorrectRequest():
                return self._set_correction(request.id, request.label)
            case protocol.CorrectionRequest():
                return self.get_correction(request.id)
            case protocol.CorrectionsRequest():
                return self._get_corrections()
            case protocol.StoreAlertRequest():
                self.alerts.store(request.alert)
                return None
            case protocol.AlertsRequest():
                return self.alerts.get_page(request.limit).alerts
            case protocol.AlertPageRequest():
                return self.alerts.get_page(request.limit, request.cursor)
        raise StreamfuseError("only a live monitor takes that request")

    def _set_correction(self, id: str, label: str | None) -> str | None:
        """Stores the correction in the history, and moves any clip to where `teach` reads it."""
        label = label if label is None else validate_name(label, "label")
        if not self.find_clip_path(id):
            queries.select_event(self._required_history, id)
        elif self._clips:
            self._clips.set_correction(id, label)
        if self._history:
            self._history.set_correction(id, label)
        return label

    def _get_corrections(self) -> dict[str, str]:
        stored_corrections = queries.select_corrections(self._history) if self._history else {}
        return stored_corrections | (self._clips.get_corrections() if self._clips else {})
