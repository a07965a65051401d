"""The real monitor on virtual microphones, with real faults."""

import dataclasses
import json
import os
import pty
import re
import resource
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from streamfuse.api.monitoring import monitor, replay
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import Client
from streamfuse.messaging.history import History
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.storage.event_audio import EventAudioStore
from streamfuse.model.file import load_model, save_model
from streamfuse.runtime import live_reader
from tests import sounds
from tests.runtime.conftest import STUB_MODEL
from tools.support import harness, sample_messages, signals
from tools.support.harness import EPHEMERAL_ENDPOINT, BackgroundCommand, MessageCollector
from tools.support.waiting import wait_until


@pytest.fixture
def desk(request):
    microphones = request.getfixturevalue("microphones")
    microphones.add("desk", channels=2)
    return microphones


@pytest.fixture
def knocks(tmp_path, room_samples):
    """A short sound every two seconds, for a minute."""
    return signals.write_audio(
        tmp_path / "knocks.wav", np.tile(room_samples[:2, 20_000:52_000], 30)
    )


@pytest.fixture
def beeps(tmp_path):
    """Play it once the monitor listens: begun before that, the beeps would be its background."""
    return signals.write_audio(tmp_path / "beeps.wav", signals.synthesise_endless_beeps())


@contextmanager
def run_monitor(*arguments, channels=2, **options):
    endpoint = harness.find_free_endpoint()
    base_arguments = [
        "--device",
        "desk",
        "--channels",
        channels,
        "--publish",
        endpoint,
        "--model",
        STUB_MODEL,
    ]
    with (
        MessageCollector(endpoint) as listener,
        BackgroundCommand("monitor", *base_arguments, *arguments, **options) as process,
    ):
        process.wait_for_endpoint()  # fails at once if it cannot start
        listener.wait_for_state("desk-1", "ok", "silent")
        yield process, listener


def test_a_subscriber_gets_the_events_that_replay_finds_and_so_does_the_recording(
    request, tmp_path
):
    microphones = request.getfixturevalue("microphones")
    microphones.add("desk", channels=4)
    # Sounds that the model is confident of: the sound server resamples them and shifts the frames.
    kinds = ["knocks", "beeps", "claps", "knocks"]
    scheduled_sounds = [
        (4 + 3.2 * index, sounds.synthesise_sound(kind, index)) for index, kind in enumerate(kinds)
    ]
    path = signals.write_audio(
        tmp_path / "room.wav", sounds.simulate_room(17, *scheduled_sounds, microphones=4)
    )
    with run_monitor("--record", tmp_path / "recordings", "--format", "jsonl", channels=4) as (
        process,
        listener,
    ):
        microphones.play("desk", path).wait()
        listener.wait_for_state("desk-1", "silent")
        assert process.stop() == 0
        listener.wait_until_idle()
        printed = [json.loads(line)["id"] for line in process.output.splitlines()]
    events, expected = listener.get_messages("event"), list(replay(path, model=STUB_MODEL))
    assert not harness.find_protocol_violations(listener.messages)
    assert [event["label"] for event in events] == [event.label for event in expected] == kinds
    shift_s = events[0]["onset"] - expected[0].onset
    assert [item["onset"] - shift_s for item in events] == pytest.approx(
        [item.onset for item in expected], abs=0.1
    )
    default_history = Path(os.environ["XDG_DATA_HOME"], "streamfuse", "history.sqlite3")
    assert harness.read_stored_ids(default_history) == printed == [event["id"] for event in events]
    assert not list(default_history.parent.rglob("*.wav"))
    replayed = [
        (item.room, item.label, item.time)
        for item in replay(tmp_path / "recordings", model=STUB_MODEL)
    ]
    assert replayed == [
        (item["room"], item["label"], datetime.fromisoformat(item["time"])) for item in events
    ]
    with pytest.raises(StreamfuseError, match="would count twice"):
        list(replay(tmp_path / "recordings", model=STUB_MODEL, history=default_history))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_group_ends_the_open_event_and_leaves_nothing(desk, beeps, signal_number):
    with run_monitor("--format", "jsonl") as (process, listener):
        player = desk.play("desk", beeps)
        open_id = listener.wait_for_message("update")["id"]
        processes = process.list_processes()
        assert not [
            memory_map
            for child in processes[:1] + process.get_workers()
            for memory_map in child.memory_maps()
            if "/shm" in memory_map.path
        ]
        os.killpg(process.popen.pid, signal_number)
        assert process.popen.wait(60) == 0 and player.poll() is None
        wait_until(lambda: all(map(harness.has_process_ended, processes)), "every process to end")
        listener.wait_until_idle()
        assert open_id in process.output and not re.search("Traceback|worker|leaked", process.log)
    assert listener.get_messages("event")[-1][
        "microphones"
    ] and not harness.find_protocol_violations(listener.messages)


def test_after_kill_9_the_children_end_and_the_history_is_whole(desk, knocks, tmp_path):
    desk.play("desk", knocks)
    options = ["--history", tmp_path / "h.db", "--scene-model", "starter", "--workers", 2]
    with run_monitor(*options, "--clips", "--web", "--web-port", 0) as (process, listener):
        processes = process.list_processes()
        health = process.wait_for_log(r"Dashboard: (\S+)")[1] + "healthz"
        wait_until(lambda: harness.fetch_page(health), "the dashboard to receive a status")
        event = listener.wait_for_message("event")
        process.stop(signal.SIGKILL)
        assert len(processes) >= 6
        wait_until(lambda: all(map(harness.has_process_ended, processes)), "the children to end")
    assert event["id"] in harness.read_stored_ids(tmp_path / "h.db")
    clip = Path(os.environ["XDG_DATA_HOME"], "streamfuse", "clips", f"{event['id']}.wav")
    assert clip.exists() == event["clip"]


def test_a_late_microphone_shows_in_status_and_log_while_the_other_continues(desk, knocks):
    desk.add("door", channels=2, plugged=False)
    desk.play("desk", knocks)
    with run_monitor("--device", "door") as (process, listener):
        listener.wait_for_state("door-1", "absent")
        process.wait_for_log("microphone door-1 is absent")
        listener.wait_for_message("event")
        desk.plug("door")
        listener.wait_for_state("door-1", "silent")
        desk.play("door", knocks)
        process.wait_for_log("microphone door-1 is ok again")
        desk.unplug("door")
        absent_status = listener.wait_for_state("door-1", "absent")
        later = listener.wait_for_message(
            "status", lambda status: status["position"] > absent_status["position"] + 3
        )
        assert (
            "unplugged" in later["microphones"][2]["why"] == absent_status["microphones"][2]["why"]
        )


def test_a_changed_model_is_loaded_and_a_damaged_one_is_not(desk, knocks, tmp_path):
    path, model = shutil.copy(STUB_MODEL, tmp_path / "m.sfm"), load_model(STUB_MODEL)
    labels = ["new knocks" if label == "knocks" else label for label in model.labels]
    desk.play("desk", knocks)
    with run_monitor("--model", path) as (_, listener):
        path.write_bytes(b"half a file")
        listener.wait_for_message("status", lambda status: "m.sfm" in str(status["problems"]))
        assert "knocks" in listener.wait_for_message("event")["scores"]
        path.unlink()
        save_model(dataclasses.replace(model, labels=labels), path)
        listener.wait_for_message("event", lambda event: "new knocks" in event["scores"])
        status = listener.wait_for_message("status")
    assert not status["problems"] and status["drops"]["samples"] == status["drops"]["events"] == 0


def test_a_full_disk_stops_no_event_and_the_history_catches_up(desk, knocks, tmp_path):
    desk.play("desk", knocks)
    with run_monitor("--history", tmp_path / "h.db") as (process, listener):
        limit = process.process.rlimit(resource.RLIMIT_FSIZE)
        process.process.rlimit(resource.RLIMIT_FSIZE, (0, limit[1]))
        # History and output.
        listener.wait_for_message("status", lambda status: len(status["problems"]) == 2)
        process.process.rlimit(resource.RLIMIT_FSIZE, limit)
        listener.wait_for_message("status", lambda status: not status["problems"])
        assert process.stop() == 0
        listener.wait_until_idle()
    assert harness.read_stored_ids(tmp_path / "h.db") == [
        event["id"] for event in listener.get_messages("event")
    ]


def test_a_paused_room_gives_and_records_nothing_and_then_resumes(desk, knocks, tmp_path):
    (tmp_path / "c.toml").write_text("pause = '00:00-24:00'")
    desk.play("desk", knocks)
    options = ["--config", tmp_path / "c.toml", "--record", tmp_path / "recordings"]
    with run_monitor(*options) as (process, listener):
        client = Client(process.wait_for_endpoint())
        status = listener.wait_for_message("status", lambda status: status["position"] > 5)
        assert status["paused"] and status["microphones"][0]["level_db"] is None
        assert {message["type"] for message in listener.messages} == {"status"}
        assert not list((tmp_path / "recordings").rglob("*.wav"))
        with pytest.raises(StreamfuseError, match="no room 'attic'"):
            client.pause("attic")
        client.pause("Room", paused=False)
        assert listener.wait_for_message("event")["onset"] > 5
        client.pause(None)
        assert (
            listener.wait_for_message("status", lambda status: status["paused"])["drops"]["samples"]
            == 0
        )
        assert process.stop() == 0
        listener.wait_until_idle()
    assert not listener.get_messages("level") and not harness.find_protocol_violations(
        listener.messages
    )
    assert list((tmp_path / "recordings").rglob("*.wav"))


def test_a_paused_room_reports_a_smoke_alarm_and_nothing_else(desk, room_samples, tmp_path):
    alarm = 0.05 * signals.synthesise_beep_pattern(
        15, beep_s=0.5, period_s=1.0, beeps=3, cycle_s=4.0
    )
    samples = np.hstack([room_samples[:2, :80_000], signals.synthesise_noise(15) + alarm])
    recording, config = (
        signals.write_audio(tmp_path / "alarm.wav", samples),
        tmp_path / "config.toml",
    )
    config.write_text(
        "pause = '00:00-24:00'\n[clips]\nenabled = true\nkeep_speech = true\n"
        "[[alerts]]\nkinds = ['smoke']\n[[alerts]]\nlabels = ['knocks', 'unknown']"
    )
    with run_monitor("--config", config, "--record", tmp_path / "recordings") as (
        process,
        listener,
    ):
        desk.play("desk", recording).wait()
        alerts = wait_until(Client(process.wait_for_endpoint()).alerts)
        assert process.stop() == 0
        listener.wait_until_idle()
    assert [alert.kind for alert in alerts] == ["smoke"]
    assert {event["kind"] for event in listener.get_messages("event")} == {"smoke"}
    assert {update["kind"] for update in listener.get_messages("update")} == {"smoke"}
    assert not listener.get_messages("level") and not harness.find_protocol_violations(
        listener.messages
    )
    for status in listener.get_messages("status"):
        assert status["paused"] and status["alarms_while_paused"]
        assert status["microphones"][0]["level_db"] is None
    for directory in tmp_path / "recordings", Path(os.environ["XDG_DATA_HOME"]):
        assert not list(directory.rglob("*.wav"))


def test_an_undo_without_clips_also_undoes_the_correction_of_an_earlier_clip(desk):
    with Publisher(None, history=History(), clips=(clips := EventAudioStore())) as publisher:
        publisher.publish(
            cough := sample_messages.build_event(), audio={cough.id: signals.synthesise_noise(1)}
        )
        clips.set_correction(cough.id, "sneeze")
    with run_monitor() as (process, _):
        client = Client(process.wait_for_endpoint())
        assert client.corrections() == {cough.id: "sneeze"}
        client.correct(cough.id, None)
    assert clips.get_corrections() == {} and clips.find_path(cough.id)


def test_a_pause_survives_sigkill(desk, knocks, tmp_path):
    desk.play("desk", knocks)
    with run_monitor() as (process, listener):
        Client(process.wait_for_endpoint()).pause(for_s=3600)
        process.stop(signal.SIGKILL)
    with run_monitor("--record", tmp_path / "recordings") as (process, listener):
        status = listener.wait_for_message("status", lambda status: status["position"] > 2.5)
        assert all(message.get("paused_by") == "request" for message in listener.messages)
    remaining_s = datetime.fromisoformat(status["paused_until"]).timestamp() - time.time()
    assert 3000 < remaining_s < 3600
    assert not list((tmp_path / "recordings").rglob("*.wav"))


def test_an_alert_fires_while_the_sound_is_active_and_a_kill_leaves_no_sound_open(
    desk, beeps, tmp_path
):
    sent, config = tmp_path / "sent", tmp_path / "c.toml"
    labels = [*load_model(STUB_MODEL).labels, "unknown"]
    rule = f"[[alerts]]\nlabels = {labels}\ncommand = ['tee', '{sent}']"
    config.write_text(f"[segmenter]\nlongest_s = 30\n{rule}")
    with run_monitor("--config", config) as (process, listener):
        desk.play("desk", beeps)
        open_id = json.loads(wait_until(lambda: sent.exists() and sent.read_text()))["id"]
        process.stop(signal.SIGKILL)
        assert open_id not in [event["id"] for event in listener.get_messages("event")]
        with BackgroundCommand(
            "monitor",
            "--device",
            "desk",
            "--model",
            STUB_MODEL,
            "--publish",
            process.wait_for_endpoint(),
        ):
            wait_until(
                lambda: (
                    open_id
                    in [
                        item["id"] for item in listener.get_messages("event") if item["interrupted"]
                    ]
                )
            )


def test_a_monitor_that_starts_on_a_full_disk_listens_and_stores_later(desk, knocks, tmp_path):
    desk.play("desk", knocks)
    endpoint, history = harness.find_free_endpoint(), tmp_path / "h.db"
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    command = ["prlimit", "--fsize=0:", *harness.COMMAND]
    options = ["--device", "desk", "--channels", 2, "--publish", endpoint, "--history", history]
    options += ["--model", STUB_MODEL]
    with (
        MessageCollector(endpoint) as listener,
        BackgroundCommand("monitor", *options, command=command) as process,
    ):
        listener.wait_for_message("status", lambda status: "h.db" in str(status["problems"]))
        event = listener.wait_for_message("event")
        process.process.rlimit(resource.RLIMIT_FSIZE, limit)
        listener.wait_for_message("status", lambda status: "h.db" not in str(status["problems"]))
        assert process.stop() == 0
    assert event["id"] in harness.read_stored_ids(history)


def test_a_closed_pipe_stops_the_monitor_with_a_message(desk):
    with BackgroundCommand(
        "monitor", "--publish", EPHEMERAL_ENDPOINT, stdout=subprocess.PIPE
    ) as process:
        process.popen.stdout.close()
        assert process.popen.wait(60) == 0 and "standard output was closed" in process.log


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        port = server_socket.getsockname()[1]
        result = harness.run_streamfuse("monitor", "--publish", f"tcp://127.0.0.1:{port}")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert str(port) in result.stderr and "in use" in result.stderr


def test_a_terminal_shows_level_meters(desk, knocks):
    desk.play("desk", knocks)
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    output = bytearray()

    def has_meter():
        while select.select([screen], [], [], 0)[0]:
            output.extend(os.read(screen, 65536))
        return b"room: default" in output and b" dB " in output

    with BackgroundCommand(
        "monitor", "--publish", EPHEMERAL_ENDPOINT, stderr=terminal, env=environment
    ):
        wait_until(has_meter, "a meter")
    os.close(screen)
    os.close(terminal)


def test_a_step_of_the_wall_clock_moves_only_the_time_stamps(desk, monkeypatch):
    real_time = time.time
    with closing(monitor("desk", publish=EPHEMERAL_ENDPOINT)) as messages:
        before = next(messages)
        monkeypatch.setattr(time, "time", lambda: real_time() - 3600)
        after = [next(messages) for _ in range(3)][-1]
    streamed_s = after.position - before.position
    assert 0 < streamed_s < 60 and after.drops == before.drops
    assert (after.time - before.time).total_seconds() == pytest.approx(streamed_s - 3600, abs=0.1)


def test_a_monitor_that_stays_behind_skips_audio_and_reports_it(desk, monkeypatch):
    drain = live_reader.RoomRunner.drain

    def drain_slowly(room, outbox):
        time.sleep(0.6)
        drain(room, outbox)

    monkeypatch.setattr(live_reader, "SKIP_LAG_S", 0.2)
    monkeypatch.setattr(live_reader, "_SKIP_AFTER_S", 0.2)
    monkeypatch.setattr(live_reader.RoomRunner, "drain", drain_slowly)
    with closing(monitor("desk", publish=EPHEMERAL_ENDPOINT)) as messages:
        for status, _ in zip(messages, range(20), strict=False):
            if status.drops.samples:
                break
    assert 0 < status.drops.samples <= status.position * signals.RATE_HZ


@pytest.mark.usefixtures("microphones")
def test_a_short_soak():
    arguments = ["live", "--minutes", "0.25"]
    command = [sys.executable, "-m", "tools.benchmarks.soak", *arguments]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
