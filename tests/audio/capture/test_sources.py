"""Real PortAudio on virtual microphones, with the real faults."""

import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime

import numpy as np
import pytest
import soundfile

from streamfuse.audio.live import Capture, MicrophoneSpec
from streamfuse.errors import StreamfuseError
from tests.audio.capture.helpers import (
    CaptureReader,
    concatenate_blocks,
    is_running,
    list_capture_processes,
)
from tools.support.waiting import wait_until

PAIR = {"room": [MicrophoneSpec("a", "desk"), MicrophoneSpec("b", "door")]}


def write_tones(path, *pitches_hz):
    t = np.arange(40 * 8000)[:, None] / 8000
    soundfile.write(path, 0.3 * np.sin(2 * np.pi * t * np.array(pitches_hz)), 8000)
    return path


def assert_on_time(reader):
    started_at = reader.capture.sources["room"].started_at
    reader.wait_until(
        lambda: (datetime.now(UTC) - started_at).total_seconds() - reader.get_position_s() < 0.2
    )
    assert reader.get_position_s() < (datetime.now(UTC) - started_at).total_seconds() + 0.1


def test_channels_of_several_devices_reach_their_rooms(microphones, tmp_path):
    microphones.add("desk", 2, 48_000)
    microphones.add("door", 1, 16_000)
    microphones.play("desk", write_tones(tmp_path / "desk.wav", 500, 900))
    microphones.play("door", write_tones(tmp_path / "door.wav", 1300))
    rooms = {
        "room": [MicrophoneSpec("a", "DESK", 2), MicrophoneSpec("b", "oor")],
        "other": [MicrophoneSpec("c", "desk"), MicrophoneSpec("d", None, 2)],
    }
    with Capture(rooms) as capture:
        reader = CaptureReader(capture)
        reader.wait_for_pitches(900, 1300)
        reader.wait_for_pitches(500, 900, room="other")
        assert_on_time(reader)
        processes = list_capture_processes()
        assert len(processes) == 3  # desk, door and the default
        assert not any("numpy" in area.path for area in processes[0].memory_maps())
    assert not any(map(is_running, processes))
    assert capture.sources["room"].read() is None


def test_a_microphone_that_is_late_unplugged_or_frozen_comes_back(microphones, tmp_path):
    microphones.add("desk")
    microphones.add("door", plugged=False)
    with Capture(PAIR) as capture:
        source, reader = capture.sources["room"], CaptureReader(capture)
        reader.wait_until(
            lambda: "no microphone matches 'door'" in source.get_device_states()[1].detail
        )
        reader.wait_for_presence(True, False)
        microphones.plug("door")
        reader.wait_for_presence(True, True)
        first_block = len(reader.blocks["room"])
        for fault, state, repair in [
            (microphones.unplug, "absent", microphones.plug),
            (microphones.suspend_server, "frozen", microphones.resume_server),
        ]:
            fault("door")
            reader.wait_until(lambda expected=state: reader.get_states() == ["ok", expected])
            reader.wait_for_presence(True, False)
            repair("door")
            reader.wait_for_presence(True, True)
        assert_on_time(reader)
        present = concatenate_blocks(reader.blocks["room"][first_block:])[1]
        assert present[0].mean() > 0.9
        assert source.get_device_states()[1].lost_samples == (~present[1]).sum() > 16_000


def test_time_goes_on_through_a_long_freeze_and_closing_does_not_hang(microphones):
    microphones.add("desk")
    with Capture({"room": [MicrophoneSpec("a", "desk")]}) as capture:
        reader = CaptureReader(capture)
        reader.wait_for_presence(True)
        [first] = list_capture_processes()
        microphones.suspend_server("desk")
        reader.wait_until(lambda: not is_running(first) and list_capture_processes())
        assert reader.get_states() == ["frozen"]
        assert_on_time(reader)
        microphones.resume_server("desk")
        reader.wait_for_presence(True)
        microphones.suspend_server("desk")
    assert list_capture_processes() == []


def test_a_stream_that_the_server_moves_to_another_microphone_is_absent(microphones):
    microphones.add("desk", plugged=False)
    microphones.add("door", beside="desk")
    with Capture(PAIR) as capture:
        reader = CaptureReader(capture)
        reader.wait_for_presence(True, True)
        microphones.remove_from_server("door")
        reader.wait_until(lambda: reader.get_states() == ["ok", "absent"])


def test_a_stalled_monitor_loses_nothing_and_a_killed_capture_is_replaced(microphones):
    microphones.add("desk", 8)
    with Capture({"room": [MicrophoneSpec("a", "desk", 8)]}) as capture:
        reader = CaptureReader(capture)
        reader.wait_for_presence(True)
        time.sleep(2)  # the fault: longer than a device may be silent, and than the socket holds
        assert_on_time(reader)
        assert capture.sources["room"].get_device_states()[0].lost_samples < 4000
        list_capture_processes()[0].kill()
        reader.wait_for_presence(False)
        reader.wait_for_presence(True)


def test_a_sound_keeps_its_time_after_a_stalled_callback(microphones, tmp_path):
    clicks = np.zeros(20 * 8000)
    clicks[4000::8000] = 0.9
    soundfile.write(tmp_path / "clicks.wav", clicks, 8000)
    microphones.add("desk")
    microphones.play("desk", tmp_path / "clicks.wav")
    with Capture({"room": [MicrophoneSpec("a", "desk")]}) as capture:
        reader = CaptureReader(capture)

        def wait_for_click_s():
            blocks, initial_count = reader.blocks["room"], len(reader.blocks["room"])
            reader.wait_until(
                lambda: any(block.samples.max() > 0.5 for block in blocks[initial_count:])
            )
            return np.flatnonzero(concatenate_blocks(blocks)[0][0] > 0.5)[-1] / 16_000

        before_s = wait_for_click_s()
        [child] = list_capture_processes()
        child.suspend()
        reader.wait_for_presence(False)
        child.resume()
        reader.wait_for_presence(True)
        assert_on_time(reader)
        assert (wait_for_click_s() - before_s + 0.5) % 1 == pytest.approx(0.5, abs=0.1)
        assert capture.sources["room"].get_device_states()[0].lost_samples > 16_000


def test_capture_ends_with_a_killed_monitor_even_on_a_frozen_server(microphones):
    microphones.add("desk")
    script = (
        "from streamfuse.audio.live import *\n"
        "with Capture({'room': [MicrophoneSpec('a')]}) as capture:\n"
        "    while not capture.sources['room'].read().present.all(): capture.wait(1)\n"
        "    print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as monitor:
        monitor.stdout.readline()
        [child] = list_capture_processes(monitor.pid)
        microphones.suspend_server("desk")
        monitor.kill()
    wait_until(lambda: not is_running(child))


def run_devices_command(*options):
    command = [sys.executable, "-m", "streamfuse", "devices", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_devices_command(microphones):
    empty_result = run_devices_command()
    assert empty_result.returncode == 1
    assert "no microphone was found" in empty_result.stderr
    microphones.add("desk")
    assert "desk" in run_devices_command().stdout
    listed = map(json.loads, run_devices_command("--format", "jsonl").stdout.splitlines())
    assert {device["name"]: device["is_default"] for device in listed} == {
        "default": True,
        "desk": False,
    }


def test_missing_portaudio_gets_the_command_that_installs_it(microphones, tmp_path, monkeypatch):
    hide = "import ctypes.util; ctypes.util.find_library = lambda name: None"
    (tmp_path / "sitecustomize.py").write_text(hide)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert "apt install libportaudio2" in run_devices_command().stderr
    with pytest.raises(StreamfuseError, match="apt install libportaudio2"), Capture(PAIR):
        pass
    assert list_capture_processes() == []
