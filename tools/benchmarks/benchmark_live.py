"""Measures the live monitor: delays, CPU, memory and start-up. Run it on an idle machine.

    uv run -m tools.benchmarks.benchmark_live ROOMS [--model MODEL] [--seconds 150] [--only PART]...

It takes about five minutes.
ROOMS is a directory from the shared `render_rooms.py`. Audio goes through virtual microphones into
the real command, and a plain SUB socket in this process takes the times. Only the 64 rooms are
fed from paced files, since 64 sound servers would cost more than the monitor. A sound begins when
its labelled onset reaches PortAudio, so the delays include the device's period of 40 ms.
"""

import argparse
import os
import re
import select
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Self

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import soundfile

from streamfuse import cli
from streamfuse.api.monitoring import replay
from streamfuse.audio.files import open_recording
from streamfuse.conventions import RATE_HZ
from streamfuse.datasets.labels import read_labels
from streamfuse.detection.pipeline import Pipeline, RoomContext, classify_event
from streamfuse.detection.results import ScoreRequest
from streamfuse.model.file import load_model
from streamfuse.model.model import Model
from streamfuse.runtime import live
from streamfuse.runtime.pacing import PacedSource
from tools.support import harness, signals
from tools.support.harness import BackgroundCommand, MessageCollector
from tools.support.virtual_microphones import VirtualMicrophones
from tools.support.yardstick import SHARED

WARM_UP_S = 4.0  # a stream's first seconds are used to estimate the noise floor
SAME_ONSET_S = 0.2  # as in onset F1
DEVICE_BLOCK_S = 0.04

Row = tuple[str, str]


def run_monitor_logging_closes() -> None:
    """The command, logging when the pipeline got the block in which each sound closed."""
    push = Pipeline.push_samples

    def timed_push(*arguments: Any, **options: Any) -> Any:
        start_s = time.time()
        outputs = push(*arguments, **options)
        for request in outputs:
            if isinstance(request, ScoreRequest) and request.is_final:
                print(
                    f"closed {request.onset_s:.3f} {request.offset_s:.3f} {start_s}",
                    file=sys.stderr,
                )
        return outputs

    Pipeline.push_samples = timed_push
    cli.main(sys.argv[2:])


class FileCapture:
    """A fake `Capture`. Each room's device is a file, played in real time."""

    def __init__(self, rooms: Mapping[str, Sequence[Any]]) -> None:
        self.sources = {
            room: PacedSource(open_recording([specs[0].device]), 1.0)
            for room, specs in rooms.items()
        }
        self._last_wake_s = 0.0

    def __enter__(self) -> Self:
        for source in self.sources.values():
            source.read()  # starts its clock
        return self

    def __exit__(self, *exception: object) -> None:
        for source in self.sources.values():
            source.close()

    def wait(self, timeout_s: float, also: Sequence[int]) -> None:
        select.select(also, [], [], max(0, self._last_wake_s + DEVICE_BLOCK_S - time.monotonic()))
        self._last_wake_s = time.monotonic()


def run_monitor_on_files() -> None:
    live.Capture = FileCapture
    cli.main(sys.argv[2:])


def iterate_live_requests(model: Model, path: Path) -> Iterator[ScoreRequest]:
    with closing(open_recording([path], block_s=DEVICE_BLOCK_S)) as source:
        pipeline = Pipeline(model, len(source.microphones), with_updates=True)
        while block := source.read():
            yield from (
                request
                for request in pipeline.push_samples(block.samples)
                if isinstance(request, ScoreRequest)
            )


def format_percentile(delays_s: Sequence[float], percent: int) -> str:
    median, high = 1000 * np.percentile(delays_s, [50, percent])
    return f"{high:.0f} ms (median {median:.0f}, {len(delays_s)} sounds)"


def parse_timestamp(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


class Benchmark:
    def __init__(self, arguments: argparse.Namespace, directory: Path) -> None:
        self._model, self._duration_s, self._directory = (
            arguments.model,
            arguments.seconds,
            directory,
        )
        self._room_count = arguments.room_count
        recordings = sorted(arguments.rooms.glob("*.flac"))
        self._labelled_paths = [
            path for path in recordings if read_labels(path.with_suffix(".txt"))
        ]

    def measure_startup(self) -> Iterator[Row]:
        times_s = []
        for _ in range(7):
            start_s = time.monotonic()
            harness.run_streamfuse("--help", check=True)
            times_s.append(time.monotonic() - start_s)
        yield "`--help`", f"{np.median(times_s):.2f} s"
        with self._open_devices({"a": 4}) as microphones:
            microphones.play("a", self._write_excerpt(0, 0, 20))
            start_s = time.monotonic()
            with self._start_monitor({"a": ("a", 4)}) as (monitor, listener):
                yield "`monitor` listening", f"{time.monotonic() - start_s:.2f} s"
                for _ in range(2):
                    listener.wait_for_message("event")
                yield "Memory, 4 microphones (PSS)", f"{monitor.get_memory_mb():.0f} MB"

    def measure_quiet(self) -> Iterator[Row]:
        for channel_count in (4, 8):
            with self._open_devices({"a": channel_count}) as microphones:
                microphones.play(
                    "a",
                    signals.write_audio(
                        self._directory / "a.wav", signals.synthesise_noise(40, channel_count)
                    ),
                )
                with self._start_monitor({"a": ("a", channel_count)}) as (monitor, _):
                    cpu_fraction = self._measure_cpu_fraction(monitor, 10)
            yield (
                f"A quiet room, {channel_count} microphones at 48 kHz",
                f"{cpu_fraction:.1%} of a core",
            )

    def measure_delays(self) -> Iterator[Row]:
        indices = range(0, len(self._labelled_paths), max(1, len(self._labelled_paths) // 4))[:4]
        rooms = {f"r{index}": self._write_excerpt(index, 0, self._duration_s) for index in indices}
        room_devices = {room: (room, 4) for room in rooms}
        with (
            self._open_devices(dict.fromkeys(rooms, 4)) as microphones,
            self._start_monitor(room_devices, run_monitor_logging_closes.__name__) as (
                monitor,
                listener,
            ),
        ):
            for player in [microphones.play(room, path) for room, path in rooms.items()]:
                player.wait()
            listener.wait_for_message("status")
            lines = re.findall(r"closed (\S+ \S+) (\S+)", monitor.log)
            closed_s = {span: float(time_s) for span, time_s in lines}
        start_delays_s, label_delays_s = [], []
        first_labels = {m["id"]: m for m in reversed(listener.messages) if "label" in m}
        for index, (room, path) in zip(indices, rooms.items(), strict=True):
            starts = [start for start in listener.get_messages("start") if start["room"] == room]
            for start, start_s in self._match_reference_onsets(
                starts, path, self._labelled_paths[index]
            ):
                start_delays_s.append(start["received_at_s"] - start_s)
                if start["id"] in first_labels:
                    label_delays_s.append(first_labels[start["id"]]["received_at_s"] - start_s)
        spans = {
            f"{e['onset']:.3f} {e['offset']:.3f}": e["received_at_s"]
            for e in listener.get_messages("event")
        }
        event_delays_s = [spans[span] - closed_s[span] for span in spans.keys() & closed_s.keys()]
        yield "Sound begins to `start`, 95th percentile", format_percentile(start_delays_s, 95)
        yield "Sound begins to first label, 95th percentile", format_percentile(label_delays_s, 95)
        yield "Sound closes to `event`, 99th percentile", format_percentile(event_delays_s, 99)

    def measure_agreement(self) -> Iterator[Row]:
        """From the pipeline alone, unpaced, in blocks of `DEVICE_BLOCK_S`."""
        model = load_model(self._model)
        agreements = []
        for path in self._labelled_paths:
            truth = read_labels(path.with_suffix(".txt"))
            targets_s = [onset_s for onset_s, _, label in truth if label in model.labels]
            first_requests: dict[int, ScoreRequest] = {}
            for request in iterate_live_requests(model, path):
                first_requests.setdefault(request.event_index, request)
                if request.is_final and any(
                    abs(time_s - request.onset_s) < SAME_ONSET_S for time_s in targets_s
                ):
                    early, final = (
                        classify_event(model, r, RoomContext())
                        for r in (first_requests[request.event_index], request)
                    )
                    agreements.append(early.label == final.label)
        yield "First label equals the final one", f"{np.mean(agreements):.0%} of {len(agreements)}"

    def measure_rooms(self) -> Iterator[Row]:
        recording_count, duration_s = len(self._labelled_paths), self._duration_s / 5
        room_devices = {
            f"r{n}": (
                str(
                    self._write_excerpt(
                        n % recording_count, 29 * (n // recording_count % 8), duration_s + 20
                    )
                ),
                4,
            )
            for n in range(self._room_count)
        }
        with self._start_monitor(room_devices, run_monitor_on_files.__name__) as (
            monitor,
            listener,
        ):
            cpu_fraction = self._measure_cpu_fraction(monitor, duration_s)
            memory_mb = monitor.get_memory_mb()
        statuses = listener.get_messages("status")
        drops = sum({s["room"]: Counter(s["drops"]) for s in statuses}.values(), Counter())
        yield (
            f"{self._room_count} busy rooms of 4 microphones",
            f"dropped {dict(drops)} in {len(listener.get_messages('event'))} events, "
            f"{cpu_fraction:.2f} cores, "
            f"{memory_mb:.0f} MB, lag up to {max(s['lag_s'] for s in statuses):.2f} s",
        )

    def _match_reference_onsets(
        self, starts: list[Any], excerpt: Path, recording_path: Path
    ) -> Iterator[Any]:
        """Each start with the wall-clock time at which its labelled sound reached PortAudio."""
        live_s = np.array([parse_timestamp(start["time"]) for start in starts])
        replay_onsets_s = np.array([event.onset for event in replay(excerpt, model=self._model)])
        # The file began at the time that aligns most onsets of the two runs.
        gaps_s = np.subtract.outer(live_s, replay_onsets_s).ravel()
        agree = np.abs(np.subtract.outer(gaps_s, gaps_s)) < 0.02
        file_start_s = np.median(gaps_s[agree[agree.sum(axis=1).argmax()]])
        for onset_s, _, _ in read_labels(recording_path.with_suffix(".txt")):
            errors_s = np.abs(live_s - file_start_s - onset_s)
            if onset_s > WARM_UP_S and errors_s.min() < SAME_ONSET_S:
                yield starts[errors_s.argmin()], file_start_s + onset_s

    def _write_excerpt(self, index: int, begin_s: float, duration_s: float) -> Path:
        frames, start = round(duration_s * RATE_HZ), round(begin_s * RATE_HZ)
        samples = soundfile.read(self._labelled_paths[index], frames, start)[0]
        return signals.write_audio(self._directory / f"{index}-{start}-{frames}.wav", samples.T)

    def _measure_cpu_fraction(self, monitor: BackgroundCommand, duration_s: float) -> float:
        time.sleep(WARM_UP_S)
        before_s = monitor.get_cpu_s()
        time.sleep(duration_s)
        return (monitor.get_cpu_s() - before_s) / duration_s

    @contextmanager
    def _open_devices(self, channels: Mapping[str, int]) -> Iterator[VirtualMicrophones]:
        with VirtualMicrophones(SHARED) as microphones:
            os.environ.update(microphones.environment)
            for name, channel_count in channels.items():
                microphones.add(name, channel_count, 48_000)
            yield microphones

    @contextmanager
    def _start_monitor(
        self, room_devices: Mapping[str, tuple[str, int]], variant: str | None = None
    ) -> Iterator[tuple[BackgroundCommand, MessageCollector]]:
        lines = [
            f"rooms.{room}.microphones.m{channel} = {{device = '{device}', channel = {channel}}}\n"
            for room, (device, channels) in room_devices.items()
            for channel in range(1, channels + 1)
        ]
        config = self._directory / "config.toml"
        config.write_text("history.path = 'history.sqlite3'\n" + "".join(lines))
        arguments = ["monitor", "--config", config, "--publish", harness.EPHEMERAL_ENDPOINT]
        arguments += ["--model", self._model] if self._model else []
        command = [sys.executable, "-m", __spec__.name, variant] if variant else harness.COMMAND
        with (
            BackgroundCommand(*arguments, command=command) as monitor,
            MessageCollector(monitor.wait_for_endpoint()) as listener,
        ):
            yield monitor, listener


def main() -> None:
    parts = ["startup", "quiet", "delays", "agreement", "rooms"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rooms", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--seconds", type=float, default=150, help="of live audio for the delays")
    parser.add_argument("--room-count", type=int, default=64)
    parser.add_argument("--only", action="append", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = Benchmark(arguments, Path(directory))
        print("| Measure | Result |\n|---|---|")
        for part in arguments.only or parts:
            for row in getattr(benchmark, f"measure_{part}")():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    variants = {
        function.__name__: function
        for function in (run_monitor_logging_closes, run_monitor_on_files)
    }
    variants.get("".join(sys.argv[1:2]), main)()
