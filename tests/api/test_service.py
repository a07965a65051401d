"""Reloading the config of a real monitor on a virtual microphone."""

import os
import pty
import signal
import socket
import sys
from contextlib import contextmanager

import msgspec
import pytest

from streamfuse import Client, Config, load_model
from streamfuse.defaults import get_default_config_path
from streamfuse.outputs.alerts.watcher import Watcher
from streamfuse.outputs.web.state import DashboardState
from streamfuse.runtime.config import AlertRule
from streamfuse.runtime.config.changes import needs_monitor_restart, needs_room_restart
from streamfuse.runtime.config.editor import add_alert, edit_config, set_value
from tests.outputs.mqtt.conftest import BrokerListener, Mosquitto
from tests.runtime.conftest import STUB_MODEL
from tools.support import harness, signals
from tools.support.harness import BackgroundCommand, MessageCollector
from tools.support.sample_messages import build_status
from tools.support.waiting import wait_until

ROOMS = """
[segmenter]
longest_s = 30
[rooms.hall.microphones]
left = "desk"
[rooms.porch.microphones]
right = { device = "desk", channel = 2 }
"""


def set_config_values(values):
    with edit_config(get_default_config_path()) as document:
        for key, value in values.items():
            set_value(document, key.split("."), value)


@contextmanager
def run_monitor(microphones, text=ROOMS):
    """It is given no --config, so it reads the default one."""
    microphones.add("desk", channels=4)
    endpoint = harness.find_free_endpoint()
    get_default_config_path().parent.mkdir()
    get_default_config_path().write_text(f"model = '{STUB_MODEL}'\npublish = '{endpoint}'\n{text}")
    with (
        MessageCollector(endpoint) as listener,
        BackgroundCommand("monitor", start_new_session=True, process_group=None) as process,
    ):
        process.wait_for_endpoint()
        listener.wait_for_state("left", "silent")
        yield process, listener


def wait_for_status(listener, room, condition=lambda status: True):
    return listener.wait_for_message(
        "status", lambda status: status["room"] == room and condition(status)
    )


def has_restarted(listener, room):
    positions = [
        status["position"] for status in listener.get_messages("status") if status["room"] == room
    ]
    return positions != sorted(positions)


def test_a_reload_restarts_only_what_changed(microphones, tmp_path):
    label = load_model(STUB_MODEL).labels[0]
    with run_monitor(microphones) as (process, listener):
        client = Client(process.wait_for_endpoint())
        client.pause("porch")
        (capture_process,) = process.find_children("capture_process")
        microphones.play(
            "desk", signals.write_audio(tmp_path / "a.wav", signals.synthesise_endless_beeps(120))
        )
        open_id = listener.wait_for_message("update", lambda update: update["room"] == "hall")["id"]

        with edit_config(get_default_config_path()) as document:
            set_value(document, ["labels"], [label])
            set_value(document, ["min_score"], 0.9)
            add_alert(document, {"deaf": True, "for": "1h"})
        status = wait_for_status(listener, "hall", lambda status: status["labels"] == [label])
        assert open_id in status["sounding"]
        assert wait_for_status(listener, "porch")["paused"] and not has_restarted(listener, "porch")

        set_config_values({"rooms.porch.segmenter.threshold_db": 9})
        wait_until(lambda: has_restarted(listener, "porch"))
        assert wait_for_status(listener, "porch")["paused"]
        assert process.find_children("capture_process") == [capture_process]

        attic = {"rear": {"device": "desk", "channel": 4}}
        set_config_values({"rooms.porch": None, "rooms.attic.microphones": attic})
        listener.wait_for_state("rear", "ok", "silent")
        listener.wait_for_state("left", "ok")
        assert [status.room for status in client.get_status()] == ["attic", "hall"]
        assert [s["room"] for s in listener.get_messages("status") if s["removed"]] == ["porch"]
        assert not has_restarted(listener, "hall")
        assert process.stop() == 0 and "Traceback" not in process.log
        listener.wait_until_idle()
    ended_ids = {event["id"] for event in listener.get_messages("event")}
    assert {start["id"] for start in listener.get_messages("start")} <= ended_ids


def test_a_bad_config_is_reported_and_the_previous_one_stays_in_use(microphones, stack):
    with run_monitor(microphones) as (process, listener):
        path, first_run = get_default_config_path(), wait_for_status(listener, "hall")["run"]
        valid_text = path.read_text()
        occupied_port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        for text, cause in [
            ("min_scor = 1\n" + valid_text, "did you mean 'min_score'"),
            ("labels = ['nothing']\n" + valid_text, "no label 'nothing'"),
            ("scene_model = 'missing.sfm'\n" + valid_text, "missing.sfm"),
            (valid_text + f"[web]\nport = {occupied_port}", "cannot listen"),
            (valid_text + "[mqtt]\npassword = 'secret'", "needs username"),
        ]:
            path.write_text(text)
            wait_for_status(listener, "hall", lambda s, cause=cause: cause in str(s["problems"]))
            process.wait_for_log(cause)
        path.write_text(valid_text)
        status = wait_for_status(listener, "hall", lambda status: not status["problems"])
        assert status["run"] == first_run and not has_restarted(listener, "hall")

        # Only the attempt to start can show this fault.
        set_config_values({"publish": f"tcp://127.0.0.1:{occupied_port}"})
        status = wait_for_status(listener, "hall", lambda status: status["run"] != first_run)
        assert "already in use" in status["problems"][0]
        path.write_text(valid_text + "[history]\nkeep_days = 1")
        wait_for_status(listener, "hall", lambda status: not status["problems"])
        assert "restarted the monitor" in process.log
        assert process.stop() == 0 and "Traceback" not in process.log


def test_one_monitor_runs_the_dashboard_and_the_bridge(microphones, tmp_path, stack):
    broker = Mosquitto(tmp_path)
    stack.callback(broker.stop)
    observer = BrokerListener(broker.port)
    stack.callback(observer.close)
    text = f"{ROOMS}[web]\nport = 0\n[mqtt]\nbroker = '127.0.0.1:{broker.port}'"
    with run_monitor(microphones, text) as (process, _):
        url = process.wait_for_log(r"Dashboard: (\S+)")[1]
        wait_until(lambda: b'room="hall"' in (harness.fetch_page(url + "metrics") or b""))
        wait_until(lambda: any("hall" in topic for topic in observer.latest))
        (dashboard,) = process.find_children("run_dashboard")
        process.popen.send_signal(signal.SIGHUP)
        process.wait_for_log("rooms started 0, stopped 0, updated in place 0")
        assert process.find_children("run_dashboard") == [dashboard]
        dashboard.kill()
        process.wait_for_log(r"(?s)restarting it.*Dashboard: ")
        set_config_values({"web.enabled": False})
        wait_until(lambda: not process.find_children("run_dashboard"))
        assert process.stop() == 0 and "Traceback" not in process.log


HANGUP_SCRIPT = """
import fcntl, signal, sys, termios, time
from streamfuse.runtime.wakeup import stop_on_signals
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the test runner may be under nohup
fcntl.ioctl(0, termios.TIOCSCTTY)
with stop_on_signals(reloads=True) as stop:
    print("ready", file=sys.stderr)
    while not stop.requested:
        if stop.reload_requested:
            stop.reload_requested = False
            print("reload", file=sys.stderr)
        time.sleep(0.01)
"""


def test_sighup_reloads_until_the_terminal_closes():
    controller, terminal = pty.openpty()
    options = {"stdin": terminal, "start_new_session": True, "process_group": None}
    with BackgroundCommand("-c", HANGUP_SCRIPT, command=[sys.executable], **options) as process:
        os.close(terminal)
        process.wait_for_log("ready")
        process.popen.send_signal(signal.SIGHUP)
        process.wait_for_log("reload")
        os.close(controller)
        assert process.popen.wait(60) == 0


@pytest.mark.parametrize(
    "change, restarted",
    [
        ({"min_scores": {"knock": 0.5}, "pause": ["22:00-07:00"]}, []),
        ({"alerts": [{"deaf": True}], "web": {}}, []),
        ({"segmenter": {"threshold_db": 9}}, ["a"]),
        ({"recording": {"keep_days": 1}}, ["a", "b"]),
        ({"clips": {"enabled": True}}, ["monitor"]),
    ],
)
def test_what_a_change_restarts(change, restarted):
    rooms = {"rooms": {"a": {}, "b": {"segmenter": {"threshold_db": 7}}}}
    old, new = msgspec.convert(rooms, Config), msgspec.convert(rooms | change, Config)
    actual = [room for room in "ab" if needs_room_restart(old, new, room)]
    assert actual + ["monitor"] * needs_monitor_restart(old, new) == restarted


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_removed_room_is_not_reported_as_down(is_removed):
    clock_s = [0.0]
    watcher, dashboard_state = (
        Watcher([AlertRule(deaf=True)], clock=lambda: clock_s[0]),
        DashboardState(),
    )
    for message in (
        build_status("hall"),
        build_status("porch"),
        build_status("porch", removed=is_removed),
    ):
        watcher.process_message(message)
        dashboard_state.process_message(message)
    clock_s[0] = 600.0
    expected_rooms = ["hall"] if is_removed else ["hall", "porch"]
    assert [trigger.alert.room for trigger in watcher.poll()] == expected_rooms
    assert [room.name for room in dashboard_state.list_rooms()] == expected_rooms
