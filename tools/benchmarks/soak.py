"""Runs streamfuse for a long time under faults, and checks that nothing was lost.

    uv run -m tools.benchmarks.soak live [--minutes 20]
        virtual microphones, a fault every few seconds
    uv run -m tools.benchmarks.soak replay [--hours 24]
        a pipe, with workers killed and frozen

It passes if every published event is in the history once, every start was ended, and memory is
within 10% of its value after warm-up. It needs PulseAudio and the shared audio.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from streamfuse.model.file import STARTER
from tools.support import harness, signals
from tools.support.harness import BackgroundCommand, MessageCollector
from tools.support.virtual_microphones import VirtualMicrophones
from tools.support.waiting import wait_until
from tools.support.yardstick import SHARED

MEMORY_TOLERANCE = 0.10
LOOP_S = 120
DEVICES = {"array": (4, 48_000), "desk": (1, 44_100), "door": (2, 16_000)}
CONFIG = """
model = "model.sfm"
scene_model = "starter"
history.path = "history.sqlite3"
clips = { enabled = true, folder = "clips", max_mb = 2 }
recording = { folder = "recorded", max_mb = 20 }
[rooms.hall.microphones]
array = { device = "array", channel = 1 }
second = { device = "array", channel = 2 }
third = { device = "array", channel = 3 }
fourth = { device = "array", channel = 4 }
[rooms.study.microphones]
desk = "desk"
door = { device = "door", channel = 1 }
other = { device = "door", channel = 2 }
"""
RECEIVING_STATES = ("ok", "humming", "crackling", "clipping")


class LiveSoak:
    """Each fault returns once the monitor has detected it and recovered."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.detection_delays_s: list[float] = []
        self.recovery_delays_s: list[float] = []
        self._directory, self._stack, self._random = directory, stack, random.Random(0)
        self._microphones = stack.enter_context(VirtualMicrophones(SHARED))
        os.environ.update(self._microphones.environment)
        self._players: dict[str, subprocess.Popen[bytes]] = {}
        for name, (channels, rate_hz) in DEVICES.items():
            self._microphones.add(name, channels, rate_hz)
            signals.write_audio(
                directory / f"{name}.wav", signals.mix_real_sounds(SHARED, LOOP_S, channels)[0]
            )
        shutil.copy(STARTER, directory / "model.sfm")
        (directory / "config.toml").write_text(CONFIG)
        self._endpoint = harness.find_free_endpoint()
        self.listener = stack.enter_context(MessageCollector(self._endpoint))
        arguments = ["monitor", "--config", directory / "config.toml", "--publish", self._endpoint]
        self.monitor = stack.enter_context(BackgroundCommand(*arguments))
        self.monitor.wait_for_endpoint()
        self._start_subscriber()
        self.restart_players()
        for name in DEVICES:
            self.listener.wait_for_state(name, *RECEIVING_STATES)

    def iterate_faults(self) -> Iterator[Callable[[], None]]:
        # The first two change memory use permanently, so they belong to the warm-up.
        faults = [self.kill_workers, self.replace_model, self.unplug, self.freeze_workers]
        faults += [self.freeze_sound_server, self.stall_subscriber, self.kill_capture, self.mute]
        faults += [self.kill_subscriber, self.stall_monitor, self.damage_model]
        while True:
            yield from faults
            self._random.shuffle(faults)

    def restart_players(self) -> None:
        for name in DEVICES:
            if name not in self._players or self._players[name].poll() is not None:
                self._players[name] = self._microphones.play(name, self._directory / f"{name}.wav")

    def is_subscriber_complete(self) -> bool:
        """Whether the stalled and killed subscriber has printed every event exactly once."""
        published = {event["id"] for event in self.listener.get_messages("event")}

        def get_printed_ids() -> list[str]:
            messages = map(json.loads, self._subscriber.output.split("\n")[:-1])
            return [message["id"] for message in messages if message["type"] == "event"]

        with suppress(TimeoutError):
            wait_until(lambda: published <= set(get_printed_ids()))
        counts = Counter(get_printed_ids())
        return all(counts[id] == 1 for id in published)

    def unplug(self) -> None:
        self._inject_device_fault(
            self._microphones.unplug, self._microphones.plug, "absent", "frozen"
        )

    def freeze_sound_server(self) -> None:
        self._inject_device_fault(
            self._microphones.suspend_server, self._microphones.resume_server, "frozen", "absent"
        )

    def mute(self) -> None:
        self._inject_device_fault(
            lambda name: self._players[name].kill(), lambda name: None, "silent"
        )

    def kill_capture(self) -> None:
        self._random.choice(self.monitor.find_children("capture_process")).kill()
        wait_until(lambda: len(self.monitor.find_children("capture_process")) == len(DEVICES))
        for name in DEVICES:
            self.listener.wait_for_state(name, *RECEIVING_STATES)

    def kill_workers(self) -> None:
        self._signal_workers(signal.SIGKILL)

    def freeze_workers(self) -> None:
        self._signal_workers(signal.SIGSTOP)

    def stall_subscriber(self) -> None:
        self._stall(self._subscriber)

    def stall_monitor(self) -> None:
        self._stall(self.monitor)

    def kill_subscriber(self) -> None:
        self._subscriber.stop(signal.SIGKILL)
        self._start_subscriber()

    def replace_model(self) -> None:
        reload_count = self.monitor.log.count("now using")
        shutil.copy(STARTER, self._directory / "model.sfm")
        wait_until(lambda: self.monitor.log.count("now using") > reload_count, "the new model")

    def damage_model(self) -> None:
        (self._directory / "model.sfm").write_bytes(STARTER.read_bytes()[:5000])
        self.listener.wait_for_message("status", lambda status: "model" in str(status["problems"]))
        self.replace_model()

    def _inject_device_fault(
        self, inject: Callable[[str], object], repair: Callable[[str], object], *states: str
    ) -> None:
        name = self._random.choice(list(DEVICES))
        start_s = time.time()
        inject(name)
        self.detection_delays_s.append(
            self.listener.wait_for_state(name, *states)["received_at_s"] - start_s
        )
        time.sleep(self._random.uniform(0, 3))
        repair(name)
        repaired_s = time.time()
        self._players[name].kill()
        self._players[name].wait()
        self.restart_players()
        self.recovery_delays_s.append(
            self.listener.wait_for_state(name, *RECEIVING_STATES)["received_at_s"] - repaired_s
        )

    def _signal_workers(self, signal_number: int) -> None:
        workers = [worker for worker in self.monitor.get_workers() if worker.nice() == os.nice(0)]
        if (
            signal_number == signal.SIGKILL
        ):  # a frozen scene worker's timeout is too long to wait for
            workers = self.monitor.get_workers()
        for worker in workers:
            worker.send_signal(signal_number)

        def are_replaced() -> bool:
            self.restart_players()
            return not any(worker.is_running() for worker in workers)

        wait_until(are_replaced, "new workers")
        self.listener.wait_for_message("event")

    def _stall(self, running: BackgroundCommand) -> None:
        running.process.suspend()
        time.sleep(3)
        running.process.resume()
        self.listener.wait_for_message("status", lambda status: status["lag_s"] < 0.5)

    def _start_subscriber(self) -> None:
        arguments = ["subscribe", "--connect", self._endpoint, "--since", "all"]
        self._subscriber = self._stack.enter_context(
            BackgroundCommand(*arguments, "--format", "jsonl")
        )


def soak_live(directory: Path, minutes: float) -> bool:
    injected: Counter[str] = Counter()
    memory_mb = []
    with ExitStack() as stack:
        soak = LiveSoak(directory, stack)
        end_s = time.monotonic() + 60 * minutes
        for fault in soak.iterate_faults():
            soak.restart_players()
            fault()
            injected[fault.__name__] += 1
            time.sleep(1)
            if injected.total() >= 2:
                memory_mb.append(soak.monitor.get_memory_mb("Pss_Anon"))
            if time.monotonic() > end_s and soak.recovery_delays_s:
                break
        failures = (
            [] if soak.is_subscriber_complete() else ["`subscribe` missed or duplicated an event"]
        )
        failures += stop_and_check(soak.monitor)
        soak.listener.wait_until_idle()
    if minutes >= 20 and injected.total() < 50:
        failures.append("fewer than 50 faults")
    rows = {
        "Live": f"{minutes:g} min",
        "Microphone fault to `status`, slowest": f"{max(soak.detection_delays_s):.1f} s",
        "Microphone back, slowest": f"{max(soak.recovery_delays_s):.1f} s",
    }
    return report_results(directory, soak.listener, injected, memory_mb, rows, failures)


def soak_replay(directory: Path, hours: float) -> bool:
    loop = signals.encode_pcm(signals.mix_real_sounds(SHARED, LOOP_S, every_s=6)[0])
    loops = max(1, round(hours * 3600 / LOOP_S))
    endpoint = harness.find_free_endpoint()
    arguments = ["replay", "-", "--publish", endpoint, "--history", directory / "history.sqlite3"]
    injected: Counter[str] = Counter()
    memory_mb = []
    signal_numbers = itertools.cycle([signal.SIGKILL, signal.SIGKILL, signal.SIGSTOP])
    with (
        MessageCollector(endpoint) as listener,
        BackgroundCommand(*arguments, stdin=subprocess.PIPE) as replay,
    ):
        with replay.popen.stdin as pipe:
            pipe.write(signals.build_pipe_header(4))
            for index in range(loops):
                pipe.write(loop)
                if index % 30 == 0:
                    signal_number = next(signal_numbers)
                    injected[signal_number.name] += 1
                    for worker in replay.get_workers():
                        with suppress(psutil.NoSuchProcess):
                            worker.send_signal(signal_number)
                elif index % 30 >= 15:
                    memory_mb.append(replay.get_memory_mb("Pss_Anon"))
        failures = [f"exit status {status}"] if (status := replay.popen.wait(300)) else []
        listener.wait_until_idle()
    processed_h = listener.get_messages("status")[-1]["position"] / 3600
    if abs(processed_h * 3600 - loops * LOOP_S) > 1:
        failures.append("not all of the audio was processed")
    return report_results(
        directory, listener, injected, memory_mb, {"Replayed": f"{processed_h:.1f} h"}, failures
    )


def stop_and_check(running: BackgroundCommand) -> list[str]:
    family = running.list_processes()
    status = running.stop()
    wait_until(lambda: all(map(harness.has_process_ended, family)), "every process to end")
    failures = [f"exit status {status}"] if status else []
    return failures + (["a traceback in the log"] if "Traceback" in running.log else [])


def report_results(
    directory: Path,
    listener: MessageCollector,
    injected: Counter[str],
    memory_mb: list[float],
    rows: dict[str, str],
    failures: list[str],
) -> bool:
    published = [event["id"] for event in listener.get_messages("event")]
    stored = harness.read_stored_ids(directory / "history.sqlite3")
    failures += harness.find_protocol_violations(listener.messages)
    if not published or sorted(stored) != sorted(published):
        failures.append(f"{len(published)} events were published, {len(stored)} are in the history")
    latest_drops = {status["room"]: status["drops"] for status in listener.get_messages("status")}
    drops = sum(map(Counter, latest_drops.values()), Counter())
    if drops["events"]:
        failures.append(f"{drops['events']} sounds were not classified")
    window_size = max(1, len(memory_mb) // 8)
    early_mb, late_mb = (
        statistics.median(memory_mb[:window_size]),
        statistics.median(memory_mb[-window_size:]),
    )
    if late_mb > early_mb * (1 + MEMORY_TOLERANCE):
        failures.append("memory grew")
    rows |= {
        "Faults": f"{injected.total()}: " + ", ".join(f"{n} {k}" for k, n in injected.items()),
        "Events published, in history": f"{len(published):,}, {len(stored):,}",
        "Dropped": ", ".join(f"{n} {kind}" for kind, n in drops.items()) or "nothing",
        "Memory after warm-up, at the end (anonymous PSS)": f"{early_mb:.0f} MB, {late_mb:.0f} MB",
        "Result": "; ".join(failures[:10]) or "passed",
    }
    print("| Measure | Result |\n|---|---|")
    print("\n".join(f"| {name} | {value} |" for name, value in rows.items()))
    return not failures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    kinds = parser.add_subparsers(dest="kind", required=True)
    kinds.add_parser("live").add_argument("--minutes", type=float, default=20)
    kinds.add_parser("replay").add_argument("--hours", type=float, default=24)
    arguments = parser.parse_args()
    if arguments.kind == "replay" and arguments.hours < 1:
        parser.error("--hours must be at least 1")
    with tempfile.TemporaryDirectory() as directory:
        if arguments.kind == "live":
            passed = soak_live(Path(directory), arguments.minutes)
        else:
            passed = soak_replay(Path(directory), arguments.hours)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
