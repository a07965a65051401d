"""The commands without the parts of the standard library that Windows lacks."""

import json
import os
import resource
import subprocess
import sys
import wave

import numpy as np
import pytest
import soundfile

from streamfuse.training.augmentation.demo_room import synthesise_demo_room
from tests.runtime.conftest import STUB_MODEL
from tools.support import harness, signals

# As `sitecustomize`, so that it holds in the workers and capture processes too.
WITHOUT_POSIX = """
import ctypes, os, selectors, signal, subprocess, sys
for name in "setpgid pread pwrite nice sched_getaffinity killpg fork".split():
    delattr(os, name)
del signal.SIGHUP, selectors.PollSelector
sys.modules["resource"] = None

def refusing(owner, is_refused):
    init = owner.__init__
    def checked(self, *arguments, **options):
        assert not is_refused(*arguments, **options), "not on Windows"
        init(self, *arguments, **options)
    owner.__init__ = checked

refusing(ctypes.CDLL, lambda name, *rest, **options: name is None)
refusing(subprocess.Popen, lambda *arguments, pass_fds=(), **options: pass_fds)
"""


@pytest.fixture
def without_posix(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_POSIX)
    return lambda: monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def test_files_give_the_same_results(tmp_path, without_posix):
    files = [
        signals.write_audio(tmp_path / f"a.{kind}", synthesise_demo_room()[0])
        for kind in ("wav", "flac")
    ]
    with files[0].open("ab") as file:
        file.write(b"LIST\0\0\0\0")
    commands = [
        ["replay", *files, "--workers", 1, "--history", tmp_path / "h.db"],
        ["demo", "--speed", 100, "--scene-model", "starter", "--format", "labels"],
        ["classify", *files],
    ]

    def run_commands():
        results = [harness.run_streamfuse(*command, "--model", STUB_MODEL) for command in commands]
        assert not [result.stderr for result in results if result.returncode]
        return [result.stdout for result in results]

    expected = run_commands()
    without_posix()
    assert run_commands() == expected and all(expected)


def test_results_are_utf_8_whatever_the_locale(tmp_path, monkeypatch):
    path = signals.write_audio(tmp_path / "кухня.wav", synthesise_demo_room()[0][:1])
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # as Windows has it for a pipe or a file
    result = harness.run_streamfuse(
        "replay", path, "--model", STUB_MODEL, "--format", "jsonl", encoding="utf-8"
    )
    assert {json.loads(line)["room"] for line in result.stdout.splitlines()} == {"кухня"}


def test_a_microphone_is_captured_and_recorded(microphones, tmp_path, without_posix):
    microphones.add("desk", channels=2)
    without_posix()
    options = [
        "--channels",
        2,
        "--publish",
        harness.EPHEMERAL_ENDPOINT,
        "--record",
        tmp_path / "recordings",
    ]
    with (
        harness.BackgroundCommand("monitor", *options) as monitor,
        harness.MessageCollector(monitor.wait_for_endpoint()) as listener,
    ):
        listener.wait_for_message(
            "status", lambda status: status["microphones"][0]["state"] == "silent"
        )
        microphones.play(
            "desk", signals.write_audio(tmp_path / "a.wav", signals.synthesise_endless_beeps())
        )
        listener.wait_for_message("update")
        assert monitor.stop() == 0 and "Traceback" not in monitor.log
    assert soundfile.info(next((tmp_path / "recordings").rglob("*.wav"))).duration > 0.5


def test_the_widest_and_longest_clip_is_classified_in_2_gb(tmp_path):
    second = np.zeros((signals.RATE_HZ, 64), np.int16)
    second[:, 40] = 32767 * signals.synthesise_endless_beeps(5)[0, -signals.RATE_HZ :]
    wide, narrow = tmp_path / "wide.wav", tmp_path / "narrow.wav"
    with wave.open(str(wide), "wb") as file:
        file.setparams((64, 1, signals.RATE_HZ, 0, "NONE", ""))
        data = ((second >> 8) + 128).astype(np.uint8).tobytes()
        for _ in range(590):
            file.writeframesraw(data)
    soundfile.write(narrow, np.tile(second[:, 40], 590), signals.RATE_HZ, "PCM_U8")
    result = harness.run_streamfuse(
        *("classify", wide, narrow, "--format", "labels"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2_048_000_000,) * 2),
    )
    wide.unlink()
    assert result.returncode == 0, result.stderr
    first, other = result.stdout.splitlines()
    assert first == other


def test_onnx_runtime_stores_no_device_id_and_starts_no_telemetry_thread(tmp_path):
    script = """
import os, streamfuse
streamfuse.load_model()
import onnxruntime
assert not os.path.isdir("/proc/self/task") or len(os.listdir("/proc/self/task")) == 1
"""
    environment = {"HOME": str(tmp_path), "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert not list(tmp_path.iterdir())
