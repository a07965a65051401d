"""`streamfuse service`: real units and a real monitor, with a fake `systemctl`."""

import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from streamfuse import load_model
from streamfuse.cli import _systemd, main, service
from streamfuse.defaults import get_default_config_path
from streamfuse.runtime.config.editor import add_alert, edit_config
from tests.audio.capture.test_streams import serve_radio
from tests.conftest import skip_unavailable
from tests.runtime.conftest import STUB_MODEL
from tools.support import harness, signals
from tools.support.http_client import send_http_request
from tools.support.notification_server import NotificationServer
from tools.support.sample_messages import build_status
from tools.support.waiting import wait_until


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The directory of the fake programs, which comes first in PATH."""
    (directory := tmp_path / "bin").mkdir()
    script = Path(__file__).with_name("fake_systemctl.py")
    for name in "systemctl", "loginctl", "sudo":
        (directory / name).write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -S "{script}" "$0" "$@"\n'
        )
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    monkeypatch.setattr(_systemd, "SYSTEM_UNIT_DIRECTORY", tmp_path / "system")
    yield directory
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        psutil.Process(int((directory / "pid").read_text())).kill()


@pytest.fixture
def run_command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        return exit_info.value.code, "".join(capsys.readouterr())

    return run


def write_config(text=""):
    get_default_config_path().parent.mkdir(exist_ok=True)
    get_default_config_path().write_text(f"publish = '{harness.find_free_endpoint()}'\n{text}")


def list_changes(programs):
    return [line for line in (programs / "calls").read_text().splitlines() if " show " not in line]


def test_from_setup_to_an_alert_and_a_phone(programs, run_command, stack, tmp_path):
    audio = signals.write_audio(
        tmp_path / "camera.wav", signals.synthesise_endless_beeps(240)
    ).read_bytes()
    camera_url = stack.enter_context(serve_radio(audio, 240, threading.Event()))
    server = stack.enter_context(NotificationServer())
    write_config(f"model = '{STUB_MODEL}'\n[web]\nport = 0")
    options = ["--camera", f"porch={camera_url}", "--web", "network", "--no-test"]
    assert run_command("setup", *options)[0] == 0

    code, output = run_command("service", "install", "--user")
    assert code == 0 and re.search(r"porch +camera", output) and "Dashboard: http://" in output
    assert list_changes(programs) == [
        "systemctl --user daemon-reload",
        "systemctl --user enable streamfuse.service",
        "systemctl --user restart streamfuse.service",
        f"loginctl enable-linger {os.getuid()}",
    ]
    monitor = psutil.Process(int((programs / "pid").read_text()))
    with edit_config(get_default_config_path()) as document:
        labels = [*load_model(STUB_MODEL).labels, "unknown"]
        add_alert(document, {"labels": labels, "notify": [server.webhook_url]})
    assert b"porch" in wait_until(lambda: server.accepted)[0].body

    token = run_command("dashboard", "--print-token")[1].strip()
    journal = (programs / "journal").read_text()
    port = int(re.search(r"Dashboard: \S+:(\d+)/", journal)[1])
    headers = {"Host": f"pi.local:{port}"}
    assert (
        send_http_request(port, "/metrics", **headers).status == 401
        and token not in journal + output
    )
    assert (
        send_http_request(port, "/metrics", Authorization=f"Bearer {token}", **headers).status
        == 200
    )

    code, output = run_command("service", "status")
    assert code == 0 and "user service is active" in output and "porch" in output
    assert run_command("service", "uninstall")[0] == 0
    wait_until(lambda: harness.has_process_ended(monitor))
    code, output = run_command("service", "status", "--user")
    assert code == 1 and "no user service is installed" in output


def test_a_system_unit_goes_through_sudo_and_excludes_a_user_unit(
    programs, run_command, monkeypatch
):
    write_config()
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    responses = iter([[], [build_status()]])
    monkeypatch.setattr(service, "_request_statuses", lambda config: next(responses))
    assert run_command("service", "install", "--system")[0] == 0
    unit_path = _systemd.Unit(is_system=True).path
    assert f"\nUser={os.getuid()}\n" in unit_path.read_text()
    assert "sudo systemctl --system enable streamfuse.service" in list_changes(programs)
    assert "uninstall --system` first" in run_command("service", "install", "--user")[1]
    assert run_command("service", "status")[0] == 3
    assert run_command("service", "uninstall")[0] == 0 and not unit_path.exists()


def test_install_refuses_before_it_changes_anything(programs, run_command, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setattr(service, "_request_statuses", lambda config: [])

    def assert_refusal(message):
        code, output = run_command("service", "install", "--user")
        assert code == 1 and message in output, output

    assert_refusal("run `streamfuse setup` first")
    write_config("min_score = 2")
    assert_refusal("min_score must be")
    write_config()
    (unit_path := _systemd.Unit(is_system=False).path).parent.mkdir(parents=True)
    unit_path.write_text("[Service]\n")
    assert_refusal("was not written by this command")
    monkeypatch.setattr(service, "_request_statuses", lambda config: [build_status()])
    assert_refusal("a monitor already runs")
    assert unit_path.read_text() == "[Service]\n" and list_changes(programs) == []


@pytest.mark.parametrize("is_system", [False, True])
def test_systemd_accepts_the_unit_whatever_the_path(is_system, tmp_path, monkeypatch):
    if not shutil.which("systemd-analyze"):
        skip_unavailable("needs systemd-analyze: apt install systemd")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    unit, config_path = _systemd.Unit(is_system), tmp_path / 'my "100%h" $HOME\\é.toml'
    unit.path = tmp_path / _systemd.UNIT_NAME
    unit.path.write_text(unit.render_text(config_path))
    command = ["systemd-analyze", "verify", f"--{unit.scope}", unit.path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and _systemd.UNIT_NAME not in result.stderr, result.stderr
    assert unit.read_config_path() == config_path
