"""Measures a hub with simulated rooms on loopback, and a history with a million events.

    uv run -m tools.benchmarks.benchmark_hub hub [--rooms 1000] [--monitors 10] [--keys]
    uv run -m tools.benchmarks.benchmark_hub history [--rows 1000000]     needs 3 GB of disk

The monitors are real publishers with their own histories, and the hub is the real command. Each
room sends a status a second, and a start and an event of four microphones for each sound.
"""

import argparse
import multiprocessing
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import psutil

from streamfuse.messaging.client import Client
from streamfuse.messaging.history import History, Record
from streamfuse.messaging.keys import create_keys
from streamfuse.messaging.messages import encode_message
from streamfuse.messaging.protocol import Filter
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.subscriber import Subscriber
from tools.support.sample_messages import LABELS, build_event, build_start, build_status

COMMAND = [sys.executable, "-m", "streamfuse"]
POLL_INTERVAL_S = 0.005


def simulate_monitors(directory, keys, monitors, rooms, pipe):
    """Runs all monitors in one process, for each (events a second, seconds) that it is sent."""
    rng = random.Random(0)
    with ExitStack() as stack:
        publishers = [
            stack.enter_context(
                Publisher("127.0.0.1:0", history=History(directory / f"{index}.sqlite3"), keys=keys)
            )
            for index in range(monitors)
        ]
        pipe.send([publisher.endpoint for publisher in publishers])
        for rate_hz, duration_s in iter(pipe.recv, None):
            start_s, event_count, heartbeat_count = time.monotonic(), 0, 0
            while (elapsed_s := time.monotonic() - start_s) < duration_s:
                batches = [[] for _ in publishers]
                while event_count < min(elapsed_s * rate_hz, duration_s * rate_hz):
                    room = rng.randrange(rooms)
                    message = build_event(rng.choice(LABELS), f"room{room}")
                    batches[room % monitors] += [build_start(message.room, id=message.id), message]
                    event_count += 1
                while heartbeat_count < elapsed_s * rooms:
                    batches[heartbeat_count % rooms % monitors].append(
                        build_status(f"room{heartbeat_count % rooms}")
                    )
                    heartbeat_count += 1
                for publisher, batch in zip(publishers, batches, strict=True):
                    if batch:
                        publisher.publish(*batch)
                time.sleep(POLL_INTERVAL_S)
            pipe.send(event_count)


def benchmark_hub(directory, options):
    keys = directory / "keys" if options.keys else None
    if keys:
        create_keys(keys)
    pipe, child_pipe = multiprocessing.Pipe()
    arguments = (directory, keys, options.monitors, options.rooms, child_pipe)
    simulator = multiprocessing.Process(target=simulate_monitors, args=arguments, daemon=True)
    simulator.start()
    command = [*COMMAND, "hub", "--publish", "127.0.0.1:0", "--history", directory / "hub.sqlite3"]
    command += [f"--connect={endpoint}" for endpoint in pipe.recv()]
    command += ["--keys", keys, "--connect-keys", keys] if keys else []
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as hub, ExitStack() as stack:
        stack.callback(hub.terminate)
        endpoint = hub.stderr.readline().split()[2].rstrip(";")
        subscriber = stack.enter_context(Subscriber("event", endpoint, keys=keys))
        client = Client(endpoint, keys=keys)
        total = len(run_load(pipe, subscriber, 100, 2)[1])  # warms up
        print(
            f"{options.rooms:,} rooms on {options.monitors} monitors, {options.seconds} s a row\n"
        )
        print(
            "| Events/s offered | Received/s | Delay, median | 99th percentile | Lost "
            "| Not in the hub's history | Hub CPU | Hub memory |\n" + "|---" * 8 + "|"
        )
        for rate_hz in options.rates:
            start_s, start_cpu_s = time.monotonic(), sum(hub.cpu_times()[:2])
            sent, delays_s = run_load(pipe, subscriber, rate_hz, options.seconds)
            elapsed_s, total = time.monotonic() - start_s, total + sent
            while (stored_count := sum(group.count for group in client.counts())) < total:
                if time.monotonic() - start_s > elapsed_s + 30:
                    break
                time.sleep(0.1)
            median_ms, p99_ms = 1000 * np.percentile(delays_s, [50, 99])
            print(
                f"| {rate_hz:,} | {len(delays_s) / elapsed_s:,.0f} | {median_ms:.1f} ms "
                f"| {p99_ms:.1f} ms | {sent - len(delays_s)} | {total - stored_count} "
                f"| {(sum(hub.cpu_times()[:2]) - start_cpu_s) / (time.monotonic() - start_s):.0%} "
                f"| {hub.memory_info().rss / 1e6:.0f} MB |",
                flush=True,
            )
    pipe.send(None)
    simulator.join()


def run_load(pipe, subscriber, rate_hz, duration_s):
    """How many events were sent, and each one's delay from `publish` to the subscriber."""
    pipe.send((rate_hz, duration_s))
    sent, delays_s, last_received_s = None, [], time.monotonic()
    while sent is None or (len(delays_s) < sent and time.monotonic() - last_received_s < 10):
        if batch := subscriber.receive_batch(0.05):
            now, last_received_s = datetime.now(UTC), time.monotonic()
            delays_s += [(now - delivery.message.sent).total_seconds() for delivery in batch]
        if sent is None and pipe.poll():
            sent = pipe.recv()
    return sent, delays_s


def fill_history(path, rows, rooms, days):
    """Returns the id of the last event."""
    rng = random.Random(0)
    now = datetime.now(UTC)
    seq = Counter()
    with History(path) as history:
        for start_index in range(0, rows, 10_000):
            records = []
            for order in range(start_index, min(rows, start_index + 10_000)):
                event_time = now - timedelta(days=days * (1 - order / rows))
                message = build_event(
                    rng.choice(LABELS), f"room{rng.randrange(rooms)}", time=event_time
                )
                seq[message.topic] += 1
                message.sent, message.order, message.seq = event_time, order + 1, seq[message.topic]
                records.append(Record(message, encode_message(message)))
            history.add(records)
    return message.id


def benchmark_history(directory, options):
    path = directory / "history.sqlite3"
    last_id = fill_history(path, options.rows, options.rooms, days=80)
    now = datetime.now(UTC)
    day_filter, month_ago = Filter(since=now - timedelta(days=1)), now - timedelta(days=30)
    room_filter = Filter(rooms=("room1",), labels=("cough",))
    print(f"{options.rows:,} events of {options.rooms:,} rooms over 80 days: ", end="")
    print(f"{path.stat().st_size / 1e9:.1f} GB\n\n| Task | Time | CPU time |\n|---|---|---|")

    def run_command(*arguments):
        subprocess.run([*COMMAND, *arguments], stdout=subprocess.DEVNULL, check=True)

    with Publisher("127.0.0.1:0", history=History(path)) as monitor:
        client = Client(monitor.endpoint, timeout_s=120)
        rows = str(min(options.rows, 100_000))
        tasks = {
            "latest 100": client.page,
            "100 from a month ago": lambda: client.page(Filter(until=month_ago)),
            "100 of one label in one room": lambda: client.page(room_filter),
            "100 of three labels": lambda: client.page(Filter(labels=tuple(LABELS[:3]))),
            "one event by id": lambda: client.event(last_id),
            "all rooms and labels": client.names,
            "a day by hour and label": lambda: client.counts(day_filter, by=["hour", "label"]),
            "all by label": client.counts,
            "all by room": lambda: client.counts(by=["room"]),
            "all by day and label": lambda: client.counts(by=["day", "label"]),
            "all by hour and label": lambda: client.counts(by=["hour", "label"]),
            "one room by hour and label": lambda: client.counts(room_filter, by=["hour", "label"]),
            "store and publish 1,000 events singly": lambda: [
                monitor.publish(build_event()) for _ in range(1000)
            ],
            "`history --count`": lambda: run_command("history", "--history", path, "--count"),
            "`history --format csv`, all": lambda: run_command(
                "history", "--history", path, "--format=csv"
            ),
            "`history --format jsonl`, all": lambda: run_command(
                "history", "--history", path, "--format=jsonl"
            ),
            f"`subscribe --since`, {int(rows):,} events": lambda: run_command(
                *("subscribe", "--connect", monitor.endpoint, "--since=all"),
                *("--count", rows, "--format=jsonl"),
            ),
        }
        for name, task in tasks.items():
            start_s, start_cpu_s = time.perf_counter(), get_cpu_time_s()
            task()
            wall_ms, cpu_ms = (
                1000 * (time.perf_counter() - start_s),
                1000 * (get_cpu_time_s() - start_cpu_s),
            )
            print(f"| {name} | {wall_ms:,.0f} ms | {cpu_ms:,.0f} ms |", flush=True)


def get_cpu_time_s():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["hub", "history"], nargs="?", default="hub")
    parser.add_argument("--rooms", type=int, default=1000)
    parser.add_argument("--monitors", type=int, default=10)
    parser.add_argument("--rates", type=int, nargs="+", default=[200, 1000, 3000, 6000])
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--keys", action="store_true", help="use CURVE on every connection")
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        {"hub": benchmark_hub, "history": benchmark_history}[options.part](Path(name), options)
