"""The live monitor: processes microphones until a stop is requested."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from streamfuse.audio.capture.recorder import Recorder
from streamfuse.audio.live import Capture, CapturedRoom, MicrophoneSpec
from streamfuse.defaults import get_default_clips_directory
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.history import History
from streamfuse.messaging.messages import Message
from streamfuse.messaging.protocol import LabelSettingsRequest, LearnZoneRequest, Request
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.storage.archive import Archive
from streamfuse.messaging.storage.event_audio import EventAudioStore
from streamfuse.model.model import Model
from streamfuse.runtime.config import Config, RoomSettings
from streamfuse.runtime.config.alert_rules import find_unknown_zones
from streamfuse.runtime.config.changes import needs_room_restart
from streamfuse.runtime.driver import STATUS_INTERVAL_S, Driver, PacingMode, choose_worker_count
from streamfuse.runtime.live_reader import LiveSourceReader
from streamfuse.runtime.memory import HeapTrimmer
from streamfuse.runtime.models import ModelWatch, load_models
from streamfuse.runtime.pausing import (
    Pause,
    load_pause,
    reports_alarms_while_paused,
    request_pause,
)
from streamfuse.runtime.room_labels import RoomLabels
from streamfuse.runtime.room_runner import RoomRunner
from streamfuse.runtime.teacher import Teacher
from streamfuse.runtime.wakeup import StopRequest
from streamfuse.runtime.zone_requests import start_enrolment

log = logging.getLogger(__name__)

_OVERLOAD_LOG_INTERVAL_S = 60.0


def _list_microphones(settings: RoomSettings) -> list[MicrophoneSpec]:
    return [
        MicrophoneSpec(name, microphone.device, microphone.channel)
        for name, microphone in settings.microphones.items()
    ]


def check_monitor_config(config: Config) -> None:
    """Raises for a model, label or device that would keep a `Monitor` from starting."""
    model = load_models(config, ModelWatch(config).load()).events
    for name in config.rooms:
        _list_microphones(config.room(name))
        RoomLabels(config.room(name), model)


def _check_new_labels(old: RoomSettings, new: RoomSettings, model: Model) -> None:
    """An unknown label that the room already runs with must not block every other change."""
    new_problems = RoomLabels(new, model, is_lenient=True).problems
    if new_problems and new_problems != RoomLabels(old, model, is_lenient=True).problems:
        RoomLabels(new, model)


def _open_publisher(
    config: Config,
    on_pause: Callable[[str | None, bool, float | None], None],
    request_handler: Callable[[Request, Archive], bytes],
    on_sent: Callable[[Sequence[Message]], None],
) -> Publisher:
    history_settings, clip_settings = config.history, config.clips
    clips = earlier_clips = history = None
    if clip_settings.enabled:
        clips = EventAudioStore(
            clip_settings.folder,
            keep_days=clip_settings.keep_days,
            max_mb=clip_settings.max_mb,
            keep_speech=clip_settings.keep_speech,
        )
    elif os.path.isdir(clip_settings.folder or get_default_clips_directory()):  # noqa: PTH112, it never raises
        # A clip's directory holds its correction, which would otherwise outlive an undo.
        earlier_clips = EventAudioStore(clip_settings.folder, keep_days=math.inf, max_mb=math.inf)
    if history_settings.enabled:
        history = History(
            history_settings.path,
            keep_days=history_settings.keep_days,
            max_mb=history_settings.max_mb,
        )
    return Publisher(
        config.publish,
        history=history,
        clips=clips,
        earlier_clips=earlier_clips,
        keys=config.keys,
        live=True,
        on_sent=on_sent,
        on_pause=on_pause,
        request_handler=request_handler,
    )


class _NewRoom(NamedTuple):
    source: CapturedRoom
    runner: RoomRunner
    recorder: Recorder | None


class ConfigChange(NamedTuple):
    """A validated change, which the audio loop can apply without a disk and without failing."""

    config: Config
    model: Model  # the model that the other fields were built with
    new_rooms: dict[str, _NewRoom]
    updated_rooms: list[str]
    pauses: dict[str, Pause]  # of every room


class Monitor:
    """Opens microphones, workers, history and sockets, and closes them when its block ends.

    Every room of `config` must have microphones. `problems` appear in each `status`.
    """

    def __init__(self, config: Config, problems: dict[str, str]) -> None:
        self.rooms: dict[str, RoomRunner] = {}  # replaced at a change, never modified
        self._problems, self._alert_rules = problems, config.alerts
        self._model_watch = ModelWatch(config)
        self._model_poll: Future[Model | None] | None = None
        self._trimmer = HeapTrimmer()
        self._warned_s = float("-inf")
        self._drop_count = 0
        self._recorders: dict[str, Recorder] = {}
        # Each iteration of `run` empties both.
        self._sent_messages: deque[Message] = deque()
        self._changes: deque[ConfigChange] = deque()
        microphones_by_room = {name: _list_microphones(room) for name, room in config.rooms.items()}
        worker_count = (
            choose_worker_count(len(microphones_by_room))
            if config.workers is None
            else config.workers
        )
        self._pauses = {name: load_pause(config, name) for name in microphones_by_room}
        with ExitStack() as stack:
            models = load_models(config, self._model_watch.load())
            self._model = models.events
            self._teacher = Teacher(
                self._model, self._model_watch, config.pretrained, list(microphones_by_room)
            )
            stack.callback(self._teacher.close)
            if config.model != self._model_watch.path and self._model_watch.path.exists():
                name = config.model or "the starter"
                log.info("using %s with the lessons in %s", name, self._model_watch.path)
            self._driver = Driver(
                models,
                config,
                worker_count,
                PacingMode.LIVE,
                lambda: _open_publisher(
                    config, self._request_pause, self._handle_request, self._sent_messages.extend
                ),
            )
            stack.enter_context(self._driver)
            self.endpoint = str(self._driver.publisher.endpoint)
            self._capture = stack.enter_context(Capture(microphones_by_room))
            self._disk_executor = stack.enter_context(ThreadPoolExecutor(1, "disk"))
            stack.callback(self._close_recorders)
            for name, source in self._capture.sources.items():
                self._start_room(self._build_room(name, source, config), config)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with closing(self._cleanup):
            self.finish()

    def run(self, stop: StopRequest) -> Generator[list[Message], None, None]:
        """Yields the newly published messages, even if none, many times a second.

        After a stop request it yields the events of the sounds that were active.
        """
        self._driver.publisher.wait_for_subscribers(0.2)
        maintenance_at_s = 0.0
        for _ in self._driver.run(self._capture.wait):
            yield self._pop_sent_messages()
            if stop.requested:
                break
            while self._changes:
                self._apply_change(self._changes.popleft())
            if self._model_poll and self._model_poll.done():
                self._finish_model_poll(self._model_poll.result())
            if time.monotonic() >= maintenance_at_s:
                maintenance_at_s = time.monotonic() + STATUS_INTERVAL_S
                self._run_maintenance()
        self._driver.run_iteration()
        self.finish()
        yield self._pop_sent_messages()

    def finish(self) -> None:
        """Ends every open sound, and returns once its event has been sent."""
        self._driver.finish()
        self._driver.publisher.flush()

    def prepare_change(self, old: Config, new: Config) -> ConfigChange:
        """From any thread. It raises if `new` cannot be run, and changes nothing.

        `old` is the last config submitted, and `needs_monitor_restart` must be false for the two.
        """
        model, new_rooms, updated_rooms = self._model, {}, []
        for name in new.rooms:
            settings = new.room(name)
            if needs_room_restart(old, new, name):
                _check_new_labels(old.room(name), settings, model)
                source = CapturedRoom(_list_microphones(settings))
                new_rooms[name] = self._build_room(name, source, new)
            elif settings != old.room(name):
                _check_new_labels(old.room(name), settings, model)
                updated_rooms.append(name)
        pauses = {name: load_pause(new, name) for name in new.rooms}
        return ConfigChange(new, model, new_rooms, updated_rooms, pauses)

    def submit_change(self, change: ConfigChange) -> None:
        """From any thread. The next iteration of `run` applies it."""
        self._changes.append(change)

    def _apply_change(self, change: ConfigChange) -> None:
        config, self._alert_rules = change.config, change.config.alerts
        removed_rooms = [name for name in self.rooms if name not in config.rooms]
        for name in [*removed_rooms, *(self.rooms.keys() & change.new_rooms.keys())]:
            self.rooms[name].end()
            if recorder := self._recorders.pop(name, None):
                self._disk_executor.submit(recorder.close)
        for reader in self._driver.readers:
            if isinstance(reader, LiveSourceReader) and reader.room.name not in config.rooms:
                reader.is_removed = True
        sources = {name: room.source for name, room in change.new_rooms.items()}
        self._capture.replace_rooms({**dict.fromkeys(removed_rooms), **sources})
        # A running room retains its `Pause`, whose last request may be newer or not yet stored.
        self._pauses = {name: self._pauses.get(name, new) for name, new in change.pauses.items()}
        for name, pause in change.pauses.items():
            self._pauses[name].schedule = pause.schedule
        for room in change.new_rooms.values():
            if change.model is not self._model:
                room.runner.set_model(self._model)
            self._start_room(room, config)
        self.rooms = {name: self.rooms[name] for name in config.rooms}
        for name in change.updated_rooms:
            self.rooms[name].apply_settings(config.room(name), self._model)
        for name, runner in self.rooms.items():
            runner.alarms_while_paused = reports_alarms_while_paused(config, name)
        self._teacher.rooms = list(self.rooms)
        log.info(
            "reloaded the config: rooms started %d, stopped %d, updated in place %d",
            len(change.new_rooms),
            len(removed_rooms),
            len(change.updated_rooms),
        )

    def _build_room(self, name: str, source: CapturedRoom, config: Config) -> _NewRoom:
        runner = self._driver.create_room(name, source, config=config)
        if config.clips.enabled:
            runner.enable_audio_buffer()
        if config.history.enabled:  # or no event without a clip can be corrected
            runner.on_event_features = self._teacher.recent_features.add
        recorder, recording = None, config.recording
        if recording.folder is not None:
            max_bytes, max_age_s = round(recording.max_mb * 1e6), recording.keep_days * 86_400
            recorder = Recorder(
                Path(recording.folder), name, source, max_bytes=max_bytes, max_age_s=max_age_s
            )
        return _NewRoom(source, runner, recorder)

    def _start_room(self, room: _NewRoom, config: Config) -> None:
        runner, name = room.runner, room.runner.name
        runner.alarms_while_paused = reports_alarms_while_paused(config, name)
        self.rooms = self.rooms | {name: runner}
        if room.recorder:
            self._recorders[name] = room.recorder
        pause = self._pauses[name]
        self._driver.add_reader(
            LiveSourceReader(runner, room.recorder, pause, self._driver.score_queue, self._problems)
        )

    def _close_recorders(self) -> None:
        for recorder in self._recorders.values():
            recorder.close()

    def _request_pause(self, room: str | None, paused: bool, for_s: float | None) -> None:
        request_pause(self._pauses, room, paused, for_s)

    def _handle_request(self, request: Request, archive: Archive) -> bytes:
        if isinstance(request, LearnZoneRequest):
            start_enrolment(self.rooms.values(), request)
            return b"null"
        if not isinstance(request, LabelSettingsRequest):
            return self._teacher.handle_request(request, archive)
        if (runner := self.rooms.get(request.room)) is None:
            raise StreamfuseError(f"this monitor has no room {request.room!r:.100}")
        return msgspec.json.encode(runner.labels.list_settings())

    def _reload_zones(self) -> None:
        for room in self.rooms.values():
            room.zones.reload_if_changed()
        zones_by_room = {name: room.zones.names for name, room in self.rooms.items()}
        if not (problem := next(find_unknown_zones(self._alert_rules, zones_by_room), None)):
            self._problems.pop("zones", None)
        elif problem != self._problems.get("zones"):
            log.warning("%s", problem)
            self._problems["zones"] = problem

    def _pop_sent_messages(self) -> list[Message]:
        return [self._sent_messages.popleft() for _ in range(len(self._sent_messages))]

    def _finish_model_poll(self, model: Model | None) -> None:
        self._model_poll = None
        if model:
            self._driver.set_model(model)
            self._model = self._teacher.model = model
        self._model_watch.mark_applied()
        if self._model_watch.problem:
            self._problems["model"] = self._model_watch.problem
        else:
            self._problems.pop("model", None)

    def _run_maintenance(self) -> None:
        self._trimmer.poll()
        self._reload_zones()
        self._model_poll = self._model_poll or self._disk_executor.submit(self._model_watch.poll)
        self._teacher.recent_features.expire()
        drop_count = sum(room.drop_counts.total() for room in self.rooms.values())
        now_s = time.monotonic()
        if drop_count > self._drop_count and now_s > self._warned_s + _OVERLOAD_LOG_INTERVAL_S:
            log.warning("falling behind: some work was dropped, as counted in `status`")
            self._warned_s = now_s
        self._drop_count = drop_count
