"""Times the Settings page's requests, and the reload that a save causes, in a real monitor.

    uv run -m tools.benchmarks.benchmark_settings [--rooms 100] [--events 1000000]

Each room has an alert. The history spans a year, and one room has a tenth of it. Half of the
events are `unknown`, and one in 500 is corrected. The audio loop does not run, so that the CPU
times are those of the requests; `benchmark_reload` measures its part of a reload.
"""

import argparse
import json
import logging
import os
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from streamfuse.api.service import MonitorService
from streamfuse.messaging.history import History, Record
from streamfuse.messaging.messages import encode_message
from streamfuse.runtime.config.devices import assign_devices
from tools.benchmarks.benchmark_reload import SHARED
from tools.support.harness import EPHEMERAL_ENDPOINT, find_free_endpoint
from tools.support.http_client import send_http_request
from tools.support.sample_messages import CHANNEL_SCORES, LABELS, build_event
from tools.support.virtual_microphones import VirtualMicrophones

TOKEN = "benchmark-settings-token"
BATCH_SIZE = 10_000
REPEAT_COUNT = 3


def fill_history(path, event_count, rooms):
    rng, now = random.Random(0), datetime.now(UTC)
    interval = timedelta(days=365) / event_count

    def create_record(index):
        label, score = rng.choice(LABELS), round(rng.random(), 3)
        message = build_event(
            label if score >= 0.5 else "unknown",
            rooms[0] if rng.random() < 0.1 else rng.choice(rooms),
            time=now - (event_count - index) * interval,
            scores=dict.fromkeys(LABELS, 0.001) | {label: score},
            microphones=CHANNEL_SCORES[:1],
            order=index,
            sent=now,
        )
        return Record(message, encode_message(message))

    with History(path) as history:
        for start in range(0, event_count, BATCH_SIZE):
            records = list(map(create_record, range(start, min(start + BATCH_SIZE, event_count))))
            history.add(records)
            for record in records[::500]:
                history.set_correction(
                    record.message.id, rng.choice(["unknown", record.message.label])
                )


def write_config(path, rooms, port):
    lines = [f'publish = "{EPHEMERAL_ENDPOINT}"\nworkers = 0\n[history]\npath = "history.sqlite3"']
    lines.append(f"[web]\nport = {port}")
    for room in rooms:
        lines.append(f'[rooms.{room}.microphones]\na = "desk"')
        lines.append(f'[[alerts]]\nname = "{room}"\nlabels = ["knock"]\nrooms = ["{room}"]')
    path.write_text("\n".join(lines))


def measure_requests(service, port, rooms):
    def publish_statuses():
        publisher = service._monitor._driver.publisher
        publisher.publish(*(runner.get_status() for runner in service.rooms.values()))
        publisher.flush()
        time.sleep(0.5)

    [dashboard] = (
        child
        for child in psutil.Process().children()
        if any(socket.laddr.port == port for socket in child.net_connections())
    )

    def send_request(route, method="GET", body=None):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        response = send_http_request(
            port, f"/api/settings{route}", method, json.dumps(body), **headers
        )
        assert response.status == 200, response.body
        return response

    def measure_request(name, send):
        samples = []
        for index in range(REPEAT_COUNT):
            publish_statuses()
            start = time.perf_counter(), time.process_time(), sum(dashboard.cpu_times()[:2])
            send(index)
            end = time.perf_counter(), time.process_time(), sum(dashboard.cpu_times()[:2])
            samples.append(
                [1000 * (after - before) for before, after in zip(start, end, strict=True)]
            )
        medians = (f"{statistics.median(column):.0f}" for column in zip(*samples, strict=True))
        print(f"| {name} | {' | '.join(medians)} |", flush=True)

    def save_threshold(index):
        change = {"room": rooms[0], "label": "knock", "min_score": 0.8 + index / 100}
        send_request("/labels", "PATCH", change)

    def save_and_reload(index):
        save_threshold(REPEAT_COUNT + index)
        deadline_s = time.monotonic() + 60
        while (
            service.config.room(rooms[0]).min_scores.get("knock")
            != 0.8 + (REPEAT_COUNT + index) / 100
        ):
            assert time.monotonic() < deadline_s, service.problems
            time.sleep(0.02)

    while len(send_request("").json()["rooms"]) < len(rooms):
        publish_statuses()
    print("| Request | Time (ms) | Monitor CPU (ms) | Dashboard CPU (ms) |\n|---|---|---|---|")
    measure_request("Rooms and alerts", lambda _: send_request(""))
    measure_request("Live scores", lambda _: send_request(f"/status?room={rooms[0]}"))
    measure_request("Labels of a usual room", lambda _: send_request(f"/labels?room={rooms[-1]}"))
    measure_request(
        "Labels of the busiest room", lambda _: send_request(f"/labels?room={rooms[0]}")
    )
    measure_request("Save a threshold", save_threshold)
    measure_request("Save it and reload", save_and_reload)
    rule = {"values": {"labels": ["cough"]}}
    measure_request("Add an alert", lambda _: send_request("/alerts", "POST", rule))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rooms", type=int, default=100)
    parser.add_argument("--events", type=int, default=1_000_000)
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # each room reports its absent microphone
    rooms = [f"room{number}" for number in range(options.rooms)]
    port = urlsplit(find_free_endpoint()).port
    with tempfile.TemporaryDirectory() as directory, VirtualMicrophones(SHARED) as microphones:
        fill_history(Path(directory, "history.sqlite3"), options.events, rooms)
        write_config(path := Path(directory, "config.toml"), rooms, port)
        microphones.add("desk", plugged=False)
        os.environ.update(microphones.environment, XDG_DATA_HOME=directory, STREAMFUSE_TOKEN=TOKEN)
        print(f"{options.events:,} events over a year, {len(rooms)} rooms\n", flush=True)
        with MonitorService(path, assign_devices) as service:
            measure_requests(service, port, rooms)


if __name__ == "__main__":
    main()
