"""The replay logic that the command and the Python function share."""

import logging
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from streamfuse.conventions import Progress, ignore_progress
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.messaging.history import History
from streamfuse.messaging.messages import Event, Stored
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.storage.overlap import has_messages_in_span
from streamfuse.model.model import Model
from streamfuse.runtime.config import Config
from streamfuse.runtime.config.settings import HistorySettings, apply_overrides
from streamfuse.runtime.models import load_models, read_file_stamp
from streamfuse.runtime.playback.batch import replay_batch
from streamfuse.runtime.playback.event_formats import EVENT_FORMATS
from streamfuse.runtime.playback.history_entries import begin_recording, finish_recording
from streamfuse.runtime.playback.inputs import ReplayInput, ReplayResult
from streamfuse.runtime.playback.output_directory import OutputDirectory
from streamfuse.runtime.playback.player import OnBlock, Playback, ReplayStep
from streamfuse.runtime.room_labels import RoomLabels
from streamfuse.runtime.wakeup import StopRequest

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    speed: float | None = None
    publish: str | None = None
    history: Path | None = None
    scheduler: str | None = None
    out: Path | None = None
    format: str = "labels"  # of the files in `out`
    overwrite: bool = False
    resume: bool = True
    on_block: OnBlock | None = None


def open_publisher(config: Config, endpoint: str | None, history: Path | None) -> Publisher:
    """A publisher with backpressure, for sources that can wait."""
    store = None
    if history:
        limits = config.history
        if limits.path and limits.path.resolve() != history.resolve():
            limits = HistorySettings()  # they are those of another file
        store = History(history, keep_days=limits.keep_days, max_mb=limits.max_mb)
    return Publisher(endpoint, history=store, keys=config.keys, backpressure=True)


def _reject_double_counts(recordings: Sequence[ReplayInput], path: Path) -> None:
    """The monitor's own events are not replaced, since they have clips and corrections."""
    for recording in recordings:
        if span := recording.find_monitored_span():
            with History(path) as history:
                if has_messages_in_span(
                    history, recording.room, *span, recording.compute_fingerprint()
                ):
                    raise StreamfuseError(
                        f"{path} already holds room {recording.room!r} at the time of {recording}, "
                        "so its events would count twice: give another --history or --room"
                    )


class Replay:
    """Validates its inputs before processing, so that a long replay does not fail late.

    A recording that cannot be read gets an error in its result, and the others are processed.
    """

    def __init__(
        self,
        recordings: Sequence[ReplayInput],
        config: Config,
        options: ReplayOptions,
        model: Model | None = None,
    ) -> None:
        needs_streams = (
            options.speed is not None
            or options.publish is not None
            or options.on_block is not None
            or any(recording.is_pipe for recording in recordings)
        )
        if options.scheduler and needs_streams:
            raise StreamfuseError(
                "--scheduler takes whole files: no pipe, --speed, --publish or --plot"
            )
        if options.format not in EVENT_FORMATS:
            hint = format_suggestion(options.format, EVENT_FORMATS)
            raise StreamfuseError(f"there is no format {options.format!r:.40}; {hint}")
        is_parallel = len(recordings) > 1 and config.workers != 0
        self.is_batch = bool(options.scheduler) or (is_parallel and not needs_streams)
        self.models = load_models(config, model)
        self._config = apply_overrides(config, clips=apply_overrides(config.clips, enabled=False))
        self._options = options
        self._room_labels = {
            room: RoomLabels(config.room(room), self.models.events)
            for room in {recording.room for recording in recordings}
        }
        classes = [labels.audioset_labels for labels in self._room_labels.values()]
        self.labels = [*self.models.events.labels, *sorted(set().union(*classes))]
        self._output, self.pending_recordings = None, recordings
        if options.out:
            format = EVENT_FORMATS[options.format]
            self._output = OutputDirectory(options.out, format, self._collect_label_settings())
            self.pending_recordings = self._output.select_pending(
                recordings, options.overwrite, options.resume
            )
        if options.history:
            _reject_double_counts(self.pending_recordings, options.history)

    def run(
        self, stop: StopRequest | None = None, progress: Progress = ignore_progress
    ) -> Generator[ReplayStep, None, None]:
        """Every message. A batch ignores `stop`: close the generator."""
        stop = stop or StopRequest()
        events: dict[ReplayResult, list[Event]] = defaultdict(list)
        with closing(
            self._run_batch(progress) if self.is_batch else self._run_streams(stop, progress)
        ) as run:
            for result, message in run:
                if self._output and message is None:
                    self._output.write(result, events.pop(result, []))
                elif self._output and isinstance(message, Event) and self.is_result(message):
                    events[result].append(message)
                yield result, message
        if self._output and not stop.requested:
            self._output.finish()

    def is_result(self, message: Stored) -> bool:
        """Whether it is a result, and not only the end of a sound that is not to be reported."""
        return self._room_labels[message.room].is_result(message)

    def _open_publisher(self) -> Publisher:
        return open_publisher(self._config, self._options.publish, self._options.history)

    def _run_streams(
        self, stop: StopRequest, progress: Progress
    ) -> Generator[ReplayStep, None, None]:
        with Playback(
            self.pending_recordings,
            self.models,
            self._config,
            speed=self._options.speed,
            open_publisher=self._open_publisher,
            replaces_earlier=self._options.history is not None,
            on_block=self._options.on_block,
        ) as playback:
            if playback.endpoint:
                log.info("Publishing on %s.", playback.endpoint)
            yield from playback.run(stop, progress)

    def _run_batch(self, progress: Progress) -> Generator[ReplayStep, None, None]:
        options = self._options
        results = replay_batch(
            self.pending_recordings, self.models, self._config, options.scheduler, progress
        )
        with ExitStack() as stack:
            publisher = None
            for result, messages in stack.enter_context(closing(results)):
                # Not before the workers are forked: a history has a thread.
                publisher = publisher or stack.enter_context(self._open_publisher())
                stored = options.history and begin_recording(publisher, result, result.duration_s)
                publisher.publish(*messages)
                if stored:
                    finish_recording(publisher, result, stored)
                yield from ((result, message) for message in [*messages, None])

    def _collect_label_settings(self) -> object:
        rooms = [self._config.room(name) for name in ["", *self._config.rooms]]
        stamps = [
            read_file_stamp(path) for room in rooms for path in (room.calibration, room.zones)
        ]
        return self.models.events.id, read_file_stamp(self.models.events.yamnet_path), rooms, stamps
