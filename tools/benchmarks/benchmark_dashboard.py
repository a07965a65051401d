"""Times the dashboard's requests over a large history and many rooms.

    uv run -m tools.benchmarks.benchmark_dashboard [--events 1000000] [--rooms 1000]

The history is temporary and takes about 1 GB for a million events.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil

from streamfuse.messaging.history import History
from streamfuse.messaging.publisher import Publisher
from streamfuse.outputs.web import serve_dashboard
from tools.support.http_client import send_http_request
from tools.support.sample_messages import CHANNEL_SCORES, LABELS, build_event, build_status

DAYS = 90
BATCH_SIZE = 10_000
REPEAT_COUNT = 3


def fill_history(publisher: Publisher, event_count: int, rooms: list[str]) -> None:
    choose, now = random.Random(0).choice, datetime.now(UTC)
    interval = timedelta(days=DAYS) / event_count
    for start_index in range(0, event_count, BATCH_SIZE):
        times = (
            now - (event_count - n) * interval
            for n in range(start_index, min(start_index + BATCH_SIZE, event_count))
        )
        publisher.publish(
            *(
                build_event(
                    choose(LABELS), choose(rooms), time=event_time, microphones=CHANNEL_SCORES[:1]
                )
                for event_time in times
            )
        )


def build_request_paths(room: str) -> dict[str, str]:
    def format_since_query(days: int) -> str:
        return urlencode({"since": (datetime.now(UTC) - timedelta(days=days)).isoformat()})

    return {
        "Live view": "/api/live",
        "Metrics": "/metrics",
        "Filter choices": "/api/names",
        "A page of events": "/api/events",
        "A page of one room and label": f"/api/events?room={room}&label=cough",
        "Counts of 24 hours": f"/api/counts?{format_since_query(1)}",
        "Counts of 7 days": f"/api/counts?{format_since_query(7)}",
        "Counts of all time": "/api/counts?by=day",
        "Counts of all time, score from 0.5": "/api/counts?by=day&min_score=0.5",
        "CSV export of 7 days": f"/api/export?{format_since_query(7)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--rooms", type=int, default=1000)
    options = parser.parse_args()
    rooms = [f"room{number}" for number in range(options.rooms)]
    with (
        tempfile.TemporaryDirectory() as directory,
        Publisher("tcp://127.0.0.1:0", history=History(Path(directory, "history"))) as publisher,
    ):
        fill_history(publisher, options.events, rooms)
        with serve_dashboard(str(publisher.endpoint), port=0) as url:
            port = urlsplit(url).port
            processes = [psutil.Process(), *psutil.Process().children()]

            def publish_heartbeats() -> None:
                publisher.publish(*(build_status(room, labels=LABELS) for room in rooms))
                time.sleep(0.3)

            def get_cpu_time_s() -> float:
                return sum(sum(process.cpu_times()[:2]) for process in processes)

            while json.loads(send_http_request(port, "/healthz").body)["rooms"] < len(rooms):
                publish_heartbeats()
            print(f"{options.events:,} events over {DAYS} days, {len(rooms):,} rooms\n")
            print("| Request | Time (ms) | CPU (ms) | Size (kB) |\n|---|---|---|---|")
            for name, path in build_request_paths(rooms[0]).items():
                times_s, cpus_s = [], []
                for _ in range(REPEAT_COUNT):
                    publish_heartbeats()
                    start_s, cpu_before_s = time.perf_counter(), get_cpu_time_s()
                    response = send_http_request(port, path)
                    times_s.append(time.perf_counter() - start_s)
                    cpus_s.append(get_cpu_time_s() - cpu_before_s)
                    if response.status != 200:
                        sys.exit(f"{name}: {response.body.decode()}")
                time_ms, cpu_ms = (
                    1000 * statistics.median(values_s) for values_s in (times_s, cpus_s)
                )
                print(
                    f"| {name} | {time_ms:.0f} | {cpu_ms:.0f} | {len(response.body) / 1e3:,.0f} |"
                )


if __name__ == "__main__":
    main()
