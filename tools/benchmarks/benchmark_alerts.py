"""Times alerts from a published message to a mock ntfy server, also across outages.

python -m tools.benchmarks.benchmark_alerts
"""

import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from streamfuse.messaging.publisher import Publisher
from streamfuse.outputs.alerts.service import run_alert_service
from streamfuse.outputs.alerts.watcher import Watcher
from streamfuse.runtime.config.alert_rules import AlertRule
from tools.support.notification_server import NotificationServer
from tools.support.sample_messages import LABELS, build_event, build_status
from tools.support.waiting import wait_until

OUTAGES_S = (31, 34, 37)  # they end at different phases of the backoff


@contextmanager
def run_service(room_count=1):
    with NotificationServer() as server, Publisher("127.0.0.1:0") as monitor:
        rooms = ["kitchen", "hall", "attic"][:room_count]
        rule = AlertRule(
            labels=["alarm", "knock"], rooms=rooms, cooldown="0s", notify=[server.ntfy_url]
        )
        with run_alert_service([rule], monitor.endpoint):
            monitor.wait_for_subscribers(30)
            yield monitor, server


def measure_latency(room_count, **fields):
    """The median, in seconds."""
    latencies_s = []
    with run_service(room_count) as (monitor, server):
        for _ in range(9):
            server.accepted.clear()
            start_s = time.monotonic()
            monitor.publish(build_event(**fields))
            latencies_s.append(wait_until(lambda: server.accepted)[0].time_s - start_s)
    return statistics.median(latencies_s)


def measure_recovery(outage_s, is_hanging):
    """Seconds from the end of an outage to the arrival of a smoke alert."""
    with run_service() as (monitor, server):
        server.status = 503
        server.is_post_hanging = server.is_head_hanging = is_hanging
        monitor.publish(build_event("alarm", kind="smoke"))
        time.sleep(outage_s)
        server.status, server.is_post_hanging, server.is_head_hanging = 200, False, False
        recovery_s = time.monotonic()
        return wait_until(lambda: server.accepted)[0].time_s - recovery_s


def count_deliveries(response_delay_s):
    """How often a slow server receives one smoke alert in 60 s."""
    posts = []
    with run_service() as (monitor, server):
        server.get_status = lambda post: posts.append(post) or time.sleep(response_delay_s) or 200
        monitor.publish(build_event("alarm", kind="smoke"))
        time.sleep(60)
    return len(posts)


def measure_rule_cost(room_count):
    """CPU milliseconds for a heartbeat and an event from each room, with a rule for each label."""
    watcher = Watcher([AlertRule(labels=[label]) for label in LABELS])
    rooms = [f"room {index}" for index in range(room_count)]
    messages = [
        message for room in rooms for message in (build_status(room), build_event(room=room))
    ]
    for _ in range(2):  # the first pass creates the state
        start_s = time.process_time()
        for message in messages:
            watcher.process_message(message)
    return 1000 * (time.process_time() - start_s)


def main():
    for room_count in 1, 3:
        smoke_s = measure_latency(room_count, label="alarm", kind="smoke")
        knock_s = measure_latency(room_count, label="knock")
        print(f"latency, {room_count} room(s): smoke {smoke_s:.3f} s, knock {knock_s:.3f} s")
    for room_count in 100, 1000:
        print(f"rules, {room_count} rooms: {measure_rule_cost(room_count):.1f} ms of CPU")
    with ThreadPoolExecutor(8) as pool:
        delivery_counts = pool.map(count_deliveries, (6, 15))
        errors_s = pool.map(measure_recovery, OUTAGES_S, [False] * 3)
        hangs_s = pool.map(measure_recovery, OUTAGES_S, [True] * 3)
        print(f"longest recovery: HTTP 503 {max(errors_s):.1f} s, no response {max(hangs_s):.1f} s")
        print("copies at a server that responds after 6 s and after 15 s:", *delivery_counts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["XDG_DATA_HOME"]:
        main()
