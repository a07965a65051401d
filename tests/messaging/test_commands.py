import csv
import json
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import jsonschema
import pytest
import soundfile
import zmq
from typer.testing import CliRunner

from streamfuse.cli import build_app
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.history import History
from streamfuse.messaging.messages import Level, encode_message
from streamfuse.messaging.publisher import Publisher
from streamfuse.training.augmentation.demo_room import synthesise_demo_room
from tests.conftest import skip_unavailable
from tools.support.sample_messages import build_event, build_scene
from tools.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_command(*arguments):
    app = build_app(arguments[:1])
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.splitlines()


@pytest.fixture
def monitor(local_zone):
    """A monitor that has written the user's own history."""
    local_zone("Asia/Kolkata")
    sounds = [("cough", "Hall", 1), ("knock", "Hall", 2), ("cough", "attic", 20)]
    with Publisher("127.0.0.1:0", history=History()) as publisher:
        for label, room, hour in sounds:
            time, count = datetime(2027, 1, 2, hour, tzinfo=UTC), 3 if label == "cough" else None
            publisher.publish(build_event(label, room, time=time, count=count))
        publisher.publish(build_scene())
        yield publisher


def test_history_filters_and_exports(monitor):
    rows = csv.DictReader(run_command("history", "--room", "hall", "--format", "csv"))
    assert [(row["room"], row["label"]) for row in rows] == [("Hall", "cough"), ("Hall", "knock")]
    span = ["--since", "2027-01-02 7:00", "--until", "2027-01-03"]
    assert run_command("history", *span, "--format", "labels") == ["1.000\t1.500\tknock"]
    latest = run_command("history", "--label", "cough,knock", "--limit", 2, "--format", "jsonl")
    assert [json.loads(line)["room"] for line in latest] == ["Hall", "attic"]
    assert "rain" in run_command("history", "--scenes")[1]
    assert run_command("history")[1].startswith("2027-01-02 06:30:00")
    assert run_command("history", "--connect", monitor.endpoint) == run_command("history")


def test_history_counts_in_local_time(monitor):
    assert run_command("history", "--count", "--format", "csv") == [
        "label,count,bursts,seconds",
        "cough,2,6,1.0",
        "knock,1,,0.5",
    ]
    assert run_command("history", "--by", "day", "--format", "csv")[1:] == [
        "2027-01-02,2,3,1.0",
        "2027-01-03,1,3,0.5",
    ]
    first = json.loads(run_command("history", "--by", "hour,label", "--format", "jsonl")[0])
    assert first == {
        "hour": "2027-01-02T06:00+05:30",
        "label": "cough",
        "count": 1,
        "bursts": 3,
        "seconds": 0.5,
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--since", "1h", "--until", "2h"], "later than"),
        (["--by", "rooms"], "did you mean 'room'"),
        (["--history", "absent.sqlite3"], "no history at"),
    ],
)
def test_history_names_the_invalid_option(arguments, cause, monitor):
    with pytest.raises(StreamfuseError, match=cause):
        run_command("history", *arguments)


def test_subscribe_catches_up_continues_live_and_ends_on_ctrl_c(monitor, spawn):
    arguments = ["event/cough", "--connect", monitor.endpoint, "--since", "1h", "--format", "jsonl"]
    process = spawn(sys.executable, "-m", "streamfuse", "subscribe", *arguments)
    assert [json.loads(process.stdout.readline())["room"] for _ in "12"] == ["Hall", "attic"]
    monitor.publish(build_event("knock"), live := build_event("cough"))
    assert process.stdout.readline() == encode_message(live).decode() + "\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30)[0] == "" and process.returncode == 0


@pytest.mark.parametrize(("format", "line_count"), [("table", 3), ("labels", 2), ("jsonl", 2)])
def test_subscribe_stops_at_a_count(format, line_count, monitor):
    arguments = ["--connect", monitor.endpoint, "--since", "all", "--count", 2, "--format", format]
    output = run_command("subscribe", *arguments)
    assert len(output) == line_count and "knock" in output[-1]


def test_what_replay_publishes_satisfies_the_schema_and_is_in_its_history(
    publisher, plain_socket, spawn, tmp_path
):
    validator = jsonschema.Draft202012Validator(json.loads("".join(run_command("schema"))))
    soundfile.write(tmp_path / "room.wav", synthesise_demo_room()[0].T, 16000)
    (free := publisher(history=None)).close()
    socket = plain_socket(zmq.SUB, free.endpoint, subscribe=b"")
    arguments = [
        tmp_path / "room.wav",
        "--publish",
        free.endpoint,
        "--history",
        tmp_path / "history",
    ]
    replay = spawn(sys.executable, "-m", "streamfuse", "replay", *arguments, "--workers", 0)
    assert replay.wait(120) == 0
    bodies = []
    while socket.poll(200):
        bodies.append(socket.recv_multipart()[1].decode())
    messages = list(map(json.loads, bodies))
    for message in messages:
        validator.validate(message)
    assert {"start", "event", "status"} <= {message["type"] for message in messages}
    events = {body for body in bodies if json.loads(body)["type"] == "event"}
    exported = run_command("history", "--history", tmp_path / "history", "--format", "jsonl")
    assert set(exported) == {line[:-1] + ',"corrected_label":null}' for line in events}


def test_keys_adds_and_revokes_clients(tmp_path):
    paths = run_command("keys", tmp_path, "--client", "laptop", "--client", "hub")
    assert run_command("keys", tmp_path, "--revoke", "laptop") == []
    assert [Path(path).exists() for path in paths] == [False, True]
    assert [path.name for path in (tmp_path / "allowed").iterdir()] == ["hub.key"]


@pytest.fixture(scope="module")
def node_example(tmp_path_factory):
    directory = tmp_path_factory.mktemp("node")
    if not (shutil.which("node") and shutil.which("npm")):
        skip_unavailable("needs Node.js and npm")
    npm_options = [
        "--no-package-lock",
        "--no-audit",
        "--no-fund",
        "--prefer-offline",
        "--fetch-retries=0",
    ]
    install = ["npm", "install", "--prefix", directory, *npm_options, "zeromq@6"]
    result = subprocess.run(install, capture_output=True, text=True, timeout=240)
    if result.returncode:
        skip_unavailable(f"cannot install zeromq from npm: {result.stderr[-300:]}")
    return "node", shutil.copy(EXAMPLES / "subscriber.mjs", directory)


@pytest.mark.parametrize("language", ["python", "node"])
def test_the_examples_print_events_and_notice_a_gap(language, spawn, request):
    python = sys.executable, EXAMPLES / "subscriber.py"
    command = request.getfixturevalue("node_example") if language == "node" else python
    events = [build_event(time=datetime(2027, 1, 3, tzinfo=UTC)) for _ in range(4)]
    Publisher(None).publish(*events)
    with zmq.Context() as context, context.socket(zmq.XPUB) as lossy:
        lossy.linger, lossy.rcvtimeo = 0, 60_000
        example = spawn(*command, lossy.bind("tcp://127.0.0.1:0").addr)
        lossy.recv()
        for message in events[::3]:
            lossy.send_multipart([message.topic.encode(), encode_message(message)])
        line = "2027-01-03T00:00:00Z cough in kitchen (0.90)\n"
        expected = [line, "missed 2 on event/cough/kitchen/\n", line]
        assert [example.stdout.readline() for _ in expected] == expected


def test_the_node_example_catches_up_after_a_restart(publisher, spawn, tmp_path, node_example):
    monitor, cursor_path = publisher(), tmp_path / "cursor.json"
    monitor.publish(build_event("before"))
    example = spawn(*node_example, monitor.endpoint, cursor_path)
    wait_until(cursor_path.exists)
    monitor.publish(build_event("first"))
    assert " first in" in example.stdout.readline()
    wait_until(lambda: "first" in cursor_path.read_text())
    example.kill()
    monitor.publish(build_event("missed"))
    example = spawn(*node_example, monitor.endpoint, cursor_path)
    assert " missed in" in example.stdout.readline()
    monitor.publish(build_event("live"))
    assert " live in" in example.stdout.readline()


def test_subscribe_resumes_after_the_last_line_that_it_printed(monitor):
    arguments = ["event", "--connect", monitor.endpoint, "--since", "all", "--resume", "log"]
    lines = [
        run_command("subscribe", *arguments, "--count", 1, "--format", "labels") for _ in range(3)
    ]
    assert [line.split()[-1] for (line,) in lines] == ["cough", "knock", "cough"]


def test_history_gives_levels(monitor):
    time = datetime(2027, 1, 2, tzinfo=UTC)
    monitor.publish(Level(room="Yard", time=time, onset=0, offset=60, leq_db=-50, max_db=-41.5))
    assert run_command("history", "--levels", "--room", "yard", "--format", "csv") == [
        "hour,room,leq_db,max_db,seconds,calibrated",
        "2027-01-02T05:00+05:30,Yard,-50.0,-41.5,60.0,False",
    ]
    assert run_command("history", "--levels", "--by", "minute")[1].startswith("2027-01-02 05:30")
