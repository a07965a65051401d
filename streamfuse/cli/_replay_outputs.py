"""Where the results of `replay` go: standard output, plots and the log."""

import logging
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from streamfuse.audio.source import Block
from streamfuse.cli.options import ReplayFormat
from streamfuse.cli.output import format_count, log_info, show_progress
from streamfuse.detection.results import MinuteLevel
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.export import describe_location, format_alert_line, format_json_line
from streamfuse.messaging.messages import EPOCH, Event, Level, Message, Stored
from streamfuse.names import get_label_key
from streamfuse.outputs.alerts.watcher import Watcher
from streamfuse.runtime.config import Config
from streamfuse.runtime.config.alert_rules import find_unreported_labels
from streamfuse.runtime.playback.event_formats import EVENT_FORMATS
from streamfuse.runtime.playback.inputs import ReplayInput, ReplayResult
from streamfuse.runtime.playback.replay import Replay
from streamfuse.runtime.wakeup import stop_on_signals

if TYPE_CHECKING:
    from streamfuse.outputs.reports.recording import RecordingPlot
    from streamfuse.outputs.reports.replay_report import ReportedRecording

log = logging.getLogger(__name__)

_SCENE_PREFIX = "scene: "
_MIN_LABEL_WIDTH = 20


class Output:
    """Receives each recording's messages and then its result. It is closed after the last one."""

    accepts_unreported = False  # events whose label the config excludes

    def handle_message(self, result: ReplayResult, message: Message) -> None:
        pass

    def finish_recording(self, result: ReplayResult) -> None:
        pass

    def close(self) -> None:
        pass


def run_replay(job: Replay, outputs: Sequence[Output]) -> int:
    """Returns the exit status."""
    has_failed = False
    with (
        stop_on_signals(exits_immediately=job.is_batch) as stop,
        show_progress() as progress,
        closing(job.run(stop, progress)) as steps,
    ):
        for result, message in steps:
            if message is None:
                has_failed |= result.error is not None
                for output in outputs:
                    output.finish_recording(result)
                continue
            is_reported = not isinstance(message, Stored) or job.is_result(message)
            for output in outputs:
                if is_reported or output.accepts_unreported:
                    output.handle_message(result, message)
    for output in outputs:
        output.close()
    return 128 + stop.signal_number if stop.signal_number else int(has_failed)


def _format_table_header(width: int) -> str:
    return f"{'onset':>9} {'offset':>9}  {'label':<{width}} {'score':>5} {'level':>7}  room\n"


def _format_table_line(width: int, message: Stored) -> str:
    label, level = _SCENE_PREFIX + message.label, ""
    if isinstance(message, Event):
        label, level = message.label, f"{message.level_db:.0f} dB"
        label += f" ({message.kind})" if message.kind else ""
        label += f" x{message.count}" if message.count else ""
    return (
        f"{message.onset:9.2f} {message.offset:9.2f}  {label:<{width}} {message.score:5.2f} "
        f"{level:>7}  {message.room}{describe_location(message)}\n"
    )


class Printer(Output):
    """Standard output. Only the table and JSON show scenes, which could be mistaken for events."""

    def __init__(self, job: Replay, format: ReplayFormat) -> None:
        if format == ReplayFormat.LABELS and len(job.pending_recordings) > 1:
            log.warning("this format is for one recording at a time: add --out DIR")
        scenes = job.models.scenes.labels if job.models.scenes else []
        labels = [f"{label} x99" for label in job.labels]
        labels += [_SCENE_PREFIX + label for label in scenes]
        self._width = max(_MIN_LABEL_WIDTH, *map(len, labels))
        self._format = format
        is_table = format == ReplayFormat.TABLE
        self._header = (
            _format_table_header(self._width) if is_table else EVENT_FORMATS[format].header
        )

    def handle_message(self, result: ReplayResult, message: Message) -> None:
        if not isinstance(message, Stored):
            return
        if self._format == ReplayFormat.TABLE:
            self._print(_format_table_line(self._width, message))
        elif self._format == ReplayFormat.JSONL:
            self._print(format_json_line(message))
        elif isinstance(message, Event):
            self._print("".join(EVENT_FORMATS[self._format].create_formatter()(result, [message])))

    def finish_recording(self, result: ReplayResult) -> None:
        if self._format != ReplayFormat.TABLE and not result.error:
            self._print("")  # a file of no events still needs its header

    def _print(self, line: str) -> None:
        sys.stdout.write(self._header + line)
        sys.stdout.flush()
        self._header = ""


class RavenPrinter(Output):
    """One table for all recordings. Each is printed once the durations before it are known."""

    def __init__(self, recordings: Sequence[ReplayInput]) -> None:
        self._header = EVENT_FORMATS["raven"].header
        self._format_rows = EVENT_FORMATS["raven"].create_formatter()
        self._pending = deque(recordings)
        self._results: dict[ReplayInput, ReplayResult] = {}
        self._events: dict[ReplayResult, list[Event]] = defaultdict(list)

    def handle_message(self, result: ReplayResult, message: Message) -> None:
        if isinstance(message, Event):
            self._events[result].append(structs.replace(message, scores={}, microphones=[]))

    def finish_recording(self, result: ReplayResult) -> None:
        self._results[result.recording] = result
        while self._pending and self._pending[0] in self._results:
            result = self._results.pop(self._pending.popleft())
            if result.start:
                events = sorted(self._events.pop(result, []), key=lambda event: event.onset)
                sys.stdout.writelines([self._header, *self._format_rows(result, events)])
                sys.stdout.flush()
                self._header = ""


class SummaryOutput(Output):
    """The log: each error, where the clock times came from, and the totals."""

    def __init__(self, recording_count: int) -> None:
        self._start_s = time.monotonic()
        self._recording_count = recording_count
        self._event_count = self._failure_count = 0
        self._duration_s = 0.0
        self._origins: Counter[str] = Counter()

    def handle_message(self, result: ReplayResult, message: Message) -> None:
        self._event_count += isinstance(message, Event)

    def finish_recording(self, result: ReplayResult) -> None:
        self._duration_s += result.duration_s
        if result.error:
            self._failure_count += 1
            log.error("%s", result.error)
        if result.start and self._recording_count > 1:
            self._origins[result.start.origin] += 1
        elif result.start:
            start_time = result.start.moment.astimezone()
            log_info(f"Start time: {start_time:%Y-%m-%d %H:%M:%S %Z}, from {result.start.origin}.")

    def close(self) -> None:
        for origin, count in self._origins.most_common():
            log_info(f"Start time of {format_count(count, 'recording')}: from {origin}.")
        if self._duration_s or not self._failure_count:
            log_info(
                f"{format_count(self._event_count, 'event')} in {self._duration_s:,.0f} s "
                f"of audio, which took {time.monotonic() - self._start_s:.1f} s."
            )
        if self._failure_count and self._recording_count > 1:
            log.error(
                "%d of %d recordings failed; see above", self._failure_count, self._recording_count
            )


class AlertOutput(Output):
    """Logs the alerts that each recording would have fired, and sends none."""

    accepts_unreported = True

    def __init__(self, config: Config, job: Replay) -> None:
        rules = config.alerts
        rooms_by_setting = {}  # one room for each distinct setting, to warn once for many files
        for room in (recording.room for recording in job.pending_recordings):
            selected_keys = set(map(get_label_key, config.room(room).labels or job.labels))
            labels = tuple(label for label in job.labels if get_label_key(label) in selected_keys)
            rooms_by_setting[labels, tuple(rule.covers_room(room) for rule in rules)] = room
        for (labels, _), room in rooms_by_setting.items():
            for warning in find_unreported_labels(rules, room, labels):
                log.warning("%s", warning)
        self._watchers: dict[ReplayResult, Watcher] = defaultdict(lambda: Watcher(rules))
        self._alert_count = 0

    def handle_message(self, result: ReplayResult, message: Message) -> None:
        for _, alert in self._watchers[result].process_message(message):
            self._alert_count += 1
            log_info(format_alert_line(alert).rstrip())

    def finish_recording(self, result: ReplayResult) -> None:
        self._watchers.pop(result, None)

    def close(self) -> None:
        log_info(f"{format_count(self._alert_count, 'alert')} would have fired; replay sends none.")


class ReportOutput(Output):
    """`--report`: one page for all the recordings."""

    def __init__(self, path: Path, config: Config) -> None:
        if path.is_dir() or not path.parent.is_dir():
            raise StreamfuseError(f"--report takes a file in an existing directory, not {path}")
        if path.suffix.lower() not in (".html", ".htm"):
            raise StreamfuseError(f"--report writes a web page: end its name in .html, not {path}")
        self._path, self._config = path, config
        self._results: list[ReplayResult] = []
        self._events: dict[ReplayResult, list[Event]] = defaultdict(list)
        self._levels: dict[ReplayResult, list[Level]] = defaultdict(list)

    def handle_message(self, result: ReplayResult, message: Message) -> None:
        if isinstance(message, Event):
            self._events[result].append(structs.replace(message, scores={}, microphones=[]))
        elif isinstance(message, Level):
            self._levels[result].append(message)

    def finish_recording(self, result: ReplayResult) -> None:
        self._results.append(result)

    def close(self) -> None:
        from streamfuse.outputs.reports.replay_report import write_report

        write_report(self._path, list(map(self._build_report_entry, self._results)))
        log_info(f"Report: {self._path}")

    def _build_report_entry(self, result: ReplayResult) -> "ReportedRecording":
        from streamfuse.outputs.reports.replay_report import ReportedRecording

        recording = result.recording
        offset_db = self._config.room(recording.room).level_offset_db
        added_db = offset_db or 0.0
        return ReportedRecording(
            recording.name,
            recording.room,
            *(result.start or (EPOCH, "")),
            result.duration_s,
            self._events[result],
            [
                MinuteLevel(m.onset, m.offset - m.onset, m.leq_db - added_db, m.max_db - added_db)
                for m in self._levels[result]
            ],
            offset_db,
            result.error,
        )


class PlotOutput(Output):
    """`--plot`: one file, or a directory with an image for each recording."""

    def __init__(self, recordings: Sequence[ReplayInput], output_path: Path) -> None:
        from streamfuse.outputs.reports.recording import check_plot_path

        self._plots: dict[ReplayResult, RecordingPlot] = {}
        self._events: dict[ReplayResult, list[tuple[float, float, str]]] = defaultdict(list)
        if output_path.suffix and not output_path.is_dir():
            check_plot_path(output_path)
            if len(recordings) > 1:
                raise StreamfuseError(
                    f"{output_path} can show one recording: for several, give --plot a directory"
                )
            self._paths = {recordings[0]: output_path}
            return
        self._paths = {recording: output_path / f"{recording.name}.png" for recording in recordings}
        for directory in {path.parent for path in self._paths.values()}:
            directory.mkdir(parents=True, exist_ok=True)

    def draw(self, result: ReplayResult, block: Block) -> None:
        from streamfuse.outputs.reports.recording import RecordingPlot

        if result not in self._plots:
            self._plots[result] = RecordingPlot(Path(result.recording.paths[0]).name)
        self._plots[result].push(block.samples)

    def handle_message(self, result: ReplayResult, message: Message) -> None:
        if isinstance(message, Event):
            self._events[result].append((message.onset, message.offset, message.label))

    def finish_recording(self, result: ReplayResult) -> None:
        events = sorted(self._events.pop(result, []))
        if plot := self._plots.pop(result, None):
            plot.save(self._paths[result.recording], events)
