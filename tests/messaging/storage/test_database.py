import json
import random
import signal
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import Client, HistoryReader
from streamfuse.messaging.history import History, Record
from streamfuse.messaging.messages import Level, encode_message
from streamfuse.messaging.protocol import Filter
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.subscriber import Subscriber
from streamfuse.runtime.config import Config
from streamfuse.runtime.config.settings import HistorySettings
from streamfuse.runtime.playback.replay import open_publisher
from tests.messaging.waiting import receive_messages
from tools.support.sample_messages import build_event, build_scene, build_start, build_status
from tools.support.waiting import wait_until

START_TIME = datetime(2026, 10, 23, tzinfo=UTC)  # two days before Europe's clocks go back
ROOMS, LABELS = ["hall", "it's", "Küche"], ["cough", "knock", "unknown"]


@pytest.fixture(scope="module")
def populated(tmp_path_factory):
    """A reader of events published out of order, many at equal times."""
    rng = random.Random(0)
    events = [
        build_event(
            rng.choice(LABELS),
            rng.choice(ROOMS),
            time=START_TIME + timedelta(minutes=20 * rng.randrange(300)),
            score=rng.random(),
        )
        for _ in range(300)
    ]
    history = History(tmp_path_factory.mktemp("filled") / "history.sqlite3")
    with Publisher(None, history=history) as publisher:
        publisher.publish(*events, build_scene(), build_start(), build_status())
        yield HistoryReader(history), events


timestamps = st.none() | st.integers(0, 600).map(
    lambda step_index: START_TIME + timedelta(minutes=10 * step_index)
)
filters = st.builds(
    Filter,
    since=timestamps,
    until=timestamps,
    rooms=st.sets(st.sampled_from(ROOMS)).map(tuple),
    labels=st.sets(st.sampled_from(LABELS)).map(tuple),
    min_score=st.sampled_from([None, 0.5]),
)


def filter_events(events, event_filter):
    return [
        item
        for item in sorted(events, key=lambda item: item.time)
        if (event_filter.since or item.time)
        <= item.time
        < (event_filter.until or item.time + timedelta(1))
        and item.room in (event_filter.rooms or ROOMS)
        and item.label in (event_filter.labels or LABELS)
        and item.score >= (event_filter.min_score or 0)
    ]


@given(filters, st.integers(1, 40), st.booleans())
def test_pages_add_up_to_a_plain_filter(populated, event_filter, limit, newest_first):
    reader, events = populated
    messages, cursor = reader.page(event_filter, limit=limit, newest_first=newest_first)
    while cursor:
        page_messages, cursor = reader.page(
            event_filter, limit=limit, newest_first=newest_first, cursor=cursor
        )
        messages += page_messages
    assert messages == filter_events(events, event_filter)[:: -1 if newest_first else 1]


@pytest.mark.parametrize("period", [None, "hour", "day"])
@given(
    filters,
    st.sets(st.sampled_from(["label", "room"])),
    st.sampled_from(["UTC", "Europe/Paris", "Asia/Kathmandu"]),
)
def test_counts_equal_a_plain_count(populated, period, event_filter, by, zone):
    def get_group_key(item):
        local = item.time.astimezone(ZoneInfo(zone)).replace(minute=0)
        time = period and (local if period == "hour" else local.replace(hour=0)).astimezone(UTC)
        return time, item.label if "label" in by else None, item.room if "room" in by else None

    reader, events = populated
    counts = reader.counts(event_filter, by=[*by, period] if period else [*by], zone=zone)
    expected = Counter(map(get_group_key, filter_events(events, event_filter)))
    assert [((total.time, total.label, total.room), total.count) for total in counts] == sorted(
        expected.items()
    )


def test_names_one_event_and_scenes(populated):
    reader, events = populated
    assert (reader.names().rooms, reader.names().labels) == (sorted(ROOMS), LABELS)
    assert reader.event(events[7].id) == events[7]
    assert [message.label for message in reader.messages(Filter(type="scene"))] == ["rain"]
    with pytest.raises(StreamfuseError, match="no event"):
        reader.event("nothing")
    with pytest.raises(StreamfuseError, match="time zone"):
        reader.counts(by=["day"], zone="../Mars")


def build_old_records(record_count, days):
    sent = datetime.now(UTC) - timedelta(days=days)
    events = [
        build_event(sent=sent, run=f"run{days}", order=order) for order in range(record_count)
    ]
    return [Record(message, encode_message(message)) for message in events]


def test_a_publisher_prunes_expired_messages(stack):
    history = History()
    history.add([*build_old_records(450, days=91), *build_old_records(3, days=89)])
    monitor = stack.enter_context(Publisher("127.0.0.1:0", history=history))
    # An old recording, replayed today.
    monitor.publish(build_event(time=START_TIME - timedelta(days=999)))
    wait_until(lambda: Client(monitor.endpoint).counts(by=[])[0].count == 4)


@pytest.mark.parametrize(
    ("settings", "expected_count"),
    [({}, 3), ({"keep_days": 30}, 0), ({"keep_days": 30, "path": Path("monitor.sqlite3")}, 3)],
)
def test_a_named_file_is_pruned_only_by_a_limit_that_was_set(tmp_path, settings, expected_count):
    path = tmp_path / "nights.sqlite3"
    with History(path) as history:
        history.add(build_old_records(3, days=400))
        with open_publisher(Config(history=HistorySettings(**settings)), None, path) as replay:
            replay._archive.prune_expired()
        history.prune()
        assert len(list(HistoryReader(history).messages())) == expected_count


def test_past_the_size_limit_the_oldest_are_deleted(tmp_path):
    with History(tmp_path / "history.sqlite3", max_mb=1.5) as history:
        history.add([*build_old_records(1000, days=2), *build_old_records(100, days=1)])
        while history.prune():
            pass
        runs = Counter(message.run for message in HistoryReader(history).messages())
    assert runs["run1"] == 100 and 0 < runs["run2"] < 700


def test_files_are_private_to_their_owner(tmp_path):
    with History(tmp_path / "new" / "history.sqlite3") as history:
        history.add(build_old_records(1, days=0))
        paths = list(tmp_path.rglob("*"))
        assert len(paths) == 4 and not any(path.stat().st_mode & 0o077 for path in paths)


def test_other_files_are_refused_and_left_alone(tmp_path):
    text, foreign, newer = (tmp_path / name for name in ("text", "foreign", "newer"))
    text.write_text("my notes\n" * 200)
    History(newer).close()
    for path, statement in ((foreign, "CREATE TABLE t (a)"), (newer, "PRAGMA user_version = 2")):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(statement)
    for path, cause in (
        (text, "not a database"),
        (foreign, "not a streamfuse"),
        (newer, "upgrade"),
    ):
        original_content = path.read_bytes()
        with pytest.raises(StreamfuseError, match=cause):
            History(path)
        assert path.read_bytes() == original_content


def test_format_1_still_opens(tmp_path, request):
    with closing(sqlite3.connect(tmp_path / "old")) as connection:
        connection.executescript((request.path.parent / "history_format_1.sql").read_text())
    with Publisher(None, history=(history := History(tmp_path / "old", keep_days=1e6))) as monitor:
        monitor.publish(build_event("knock"))
        labels = [message.label for message in HistoryReader(history).messages()]
        seconds = [count.seconds for count in HistoryReader(history).counts()]
    assert (labels, seconds) == (["cough", "knock"], [0.5, 0.5])


MONITOR_SCRIPT = """
import resource, sys
from streamfuse.messaging.history import History
from streamfuse.messaging.publisher import Publisher
from tools.support.sample_messages import build_event, build_status
with Publisher("127.0.0.1:0", history=History(sys.argv[1])) as publisher:
    print(publisher.endpoint, flush=True)
    assert publisher.wait_for_subscribers(30)
"""


def test_every_published_event_is_there_after_kill_9(tmp_path, spawn, plain_socket):
    script = MONITOR_SCRIPT + "    while True: publisher.publish(build_event())"
    monitor = spawn(sys.executable, "-c", script, tmp_path / "history")
    socket = plain_socket(zmq.SUB, monitor.stdout.readline().strip(), subscribe=b"")
    published = [socket.recv_multipart() for _ in range(300)]
    monitor.kill()
    assert monitor.wait() == -signal.SIGKILL
    while socket.poll(200):
        published.append(socket.recv_multipart())
    with History(tmp_path / "history", create=False) as history:
        stored = {message.id for message in HistoryReader(history).messages()}
    assert {json.loads(body)["id"] for _, body in published} <= stored


FULL_DISK_SCRIPT = """
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limit[1]))
    for _ in range(20): publisher.publish(build_event())
    publisher.publish(build_status())
    resource.setrlimit(resource.RLIMIT_FSIZE, limit)
"""


def test_a_full_disk_is_logged_once_and_writes_are_retried(tmp_path, spawn, plain_socket):
    monitor = spawn(sys.executable, "-c", MONITOR_SCRIPT + FULL_DISK_SCRIPT, tmp_path / "history")
    socket = plain_socket(zmq.SUB, monitor.stdout.readline().strip(), subscribe=b"")
    *events, heartbeat = (json.loads(socket.recv_multipart()[1]) for _ in range(21))
    assert str(tmp_path / "history") in heartbeat["problems"][0]
    assert monitor.communicate()[1].count("Events are still published") == 1
    with History(tmp_path / "history") as history:
        assert [item.id for item in HistoryReader(history).messages()] == [
            item["id"] for item in events
        ]


FIRST_START_SCRIPT = """
import resource, sys
limit = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, limit[1]))
"""
RESTORE_LIMIT_SCRIPT = """
    publisher.publish(build_event(), build_status())
    input()
    resource.setrlimit(resource.RLIMIT_FSIZE, limit)
"""


def test_a_first_start_on_a_full_disk_publishes_and_stores_later(tmp_path, spawn, plain_socket):
    path = tmp_path / "history"
    monitor = spawn(
        sys.executable, "-c", FIRST_START_SCRIPT + MONITOR_SCRIPT + RESTORE_LIMIT_SCRIPT, path
    )
    socket = plain_socket(zmq.SUB, monitor.stdout.readline().strip(), subscribe=b"")
    received, heartbeat = (json.loads(socket.recv_multipart()[1]) for _ in range(2))
    assert "full" in heartbeat["problems"][0] and path.stat().st_size == 0
    with pytest.raises(StreamfuseError, match="no history at"):
        History(path, create=False)
    assert "Traceback" not in monitor.communicate("\n")[1]
    with History(path, create=False) as history:
        assert [item.id for item in HistoryReader(history).messages()] == [received["id"]]


def test_a_sound_interrupted_by_kill_9_gets_its_event_at_the_restart(tmp_path, spawn, publisher):
    script = MONITOR_SCRIPT.replace("build_status", "build_start") + (
        "    publisher.publish(build_start(id='over'), build_start(id='open'))\n"
        "    publisher.publish(build_event(id='over')); input()"
    )
    monitor = spawn(sys.executable, "-c", script, tmp_path / "history.sqlite3")
    endpoint = monitor.stdout.readline().strip()
    with Subscriber("event", endpoint, since="1m") as subscriber:
        assert receive_messages(subscriber, 1)[0].id == "over"  # so both starts have been published
        publisher().publish(build_status())  # another monitor on the same file ends nothing
        monitor.kill()
        monitor.wait()
        for _ in range(2):
            with publisher(endpoint) as restarted:
                restarted.publish(build_status())
        publisher(endpoint).publish(build_event(id="next"))
        ended = [
            (item.id, item.label, item.interrupted) for item in receive_messages(subscriber, 2)
        ]
    assert ended == [("open", "unknown", True), ("next", "cough", False)]


def test_a_checkpoint_and_a_write_never_overlap(tmp_path):
    path, log = tmp_path / "history", tmp_path / "history-wal"
    with History(path) as history, closing(sqlite3.connect(path)) as other:
        history.add(build_old_records(100, days=0))
        size = path.stat().st_size
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StreamfuseError, match="locked"):
            history.checkpoint()
        assert path.stat().st_size == size
        other.rollback()
        for days in range(1, 11):  # writes trigger a checkpoint themselves
            history.add(build_old_records(1000, days))
        assert log.stat().st_size < path.stat().st_size / 2


def test_totals_of_seconds_and_bursts(publisher):
    monitor = publisher()
    monitor.publish(
        build_event(count=3), build_event(count=1, offset=3.0), build_event(), build_event("speech")
    )
    totals = [
        (total.label, total.count, total.seconds, total.bursts)
        for total in Client(monitor.endpoint).counts()
    ]
    assert totals == [("cough", 3, 3.0, 4), ("speech", 1, 0.5, None)]


def build_level(minute, leq_db, room="hall", seconds=60.0, **changes):
    time = START_TIME + timedelta(minutes=minute, seconds=7)
    levels = {"leq_db": leq_db, "max_db": leq_db + 5}
    return Level(room=room, time=time, onset=0.0, offset=seconds, **levels, **changes)


def test_levels_are_energy_means_and_are_caught_up_with(publisher):
    monitor = publisher()
    sent = [
        build_level(0, -40.0),
        build_level(1, -60.0),
        build_level(60, -30.0, seconds=20.0),
        build_level(0, -9.0, "a"),
    ]
    monitor.publish(*sent, build_event())
    client, hall = Client(monitor.endpoint), Filter(rooms=("hall",))
    assert [
        (summary.time, summary.leq_db, summary.max_db, summary.seconds)
        for summary in client.levels(hall)
    ] == [
        (START_TIME, -43.0, -35.0, 120.0),
        (START_TIME + timedelta(hours=1), -30.0, -25.0, 20.0),
    ]
    assert [(summary.room, summary.leq_db) for summary in client.levels(by="day")] == [
        ("a", -9.0),
        ("hall", -37.3),
    ]
    assert [summary.time.minute for summary in client.levels(hall, by="minute")] == [0, 1, 0]
    assert client.names().labels == ["cough"]
    with Subscriber("level/hall", monitor.endpoint, since="1m") as subscriber:
        assert receive_messages(subscriber, 3) == sent[:3]


def test_corrections_are_a_set_that_needs_no_clip(publisher):
    monitor = publisher()
    monitor.publish(first := build_event("unknown"), second := build_event(), build_event())
    client = Client(monitor.endpoint)
    for message, label in (first, "phone"), (first, "telephone"), (second, "knock"), (second, None):
        client.correct(message.id, label)
    assert client.corrections() == {first.id: "telephone"}
    assert client.page(Filter(corrected=True, rooms=("kitchen",))).messages == [first]
    assert [(total.label, total.count) for total in client.counts(Filter(corrected=True))] == [
        ("telephone", 1)
    ]
