"""`streamfuse setup`, with options and on a real terminal."""

import os
import pty
import re
import select
import signal
import socket
import threading

import pytest

from streamfuse.audio.capture.devices import Device
from streamfuse.cli import main
from streamfuse.cli._setup_checks import get_stable_name
from streamfuse.defaults import get_default_config_path
from streamfuse.runtime.config import load_config
from tests.audio.capture.test_streams import PASSWORD, serve_radio
from tools.support import signals
from tools.support.harness import BackgroundCommand
from tools.support.notification_server import NotificationServer
from tools.support.waiting import wait_until


@pytest.fixture
def server(stack):
    return stack.enter_context(NotificationServer())


@pytest.fixture
def camera_url(stack, tmp_path):
    path = signals.write_audio(tmp_path / "camera.wav", signals.synthesise_endless_beeps())
    return stack.enter_context(serve_radio(path.read_bytes(), 60, threading.Event()))


@pytest.fixture
def run_setup(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["setup", *arguments])
        return exit_info.value.code, "".join(capsys.readouterr())

    return run


class Terminal:
    """A pseudo-terminal with `streamfuse setup` running on it."""

    def __init__(self, stack):
        self._controller, terminal = pty.openpty()
        stack.callback(os.close, self._controller)
        stack.callback(os.close, terminal)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
        self.process = stack.enter_context(BackgroundCommand("setup", env=environment, **streams))
        self._unread = ""

    def expect(self, pattern):
        def search_output():
            while select.select([self._controller], [], [], 0)[0]:
                self._unread += os.read(self._controller, 65536).decode(errors="replace")
            match = re.search(pattern, re.sub(r"\x1b\[[\d;?]*\w", "", self._unread))
            assert match or self.process.popen.poll() is None, self._unread
            return match

        match = wait_until(search_output, repr(pattern), timeout_s=120)
        self._unread = match.string[match.end() :]
        return match

    def answer(self, pattern, text=""):
        match = self.expect(pattern)
        os.write(self._controller, f"{text}\n".encode())
        return match


def list_devices(config):
    return {
        name: [microphone.device for microphone in room.microphones.values()]
        for name, room in config.rooms.items()
    }


def test_the_prompts_write_a_config_and_then_edit_it(
    microphones, camera_url, server, stack, tmp_path
):
    microphones.add("shelf")
    microphones.add("desk")
    terminal = Terminal(stack)
    terminal.expect(r"desk .* -120 dB ok")
    microphones.play(
        "desk", signals.write_audio(tmp_path / "a.wav", signals.synthesise_endless_beeps()[:1])
    )
    desk_number = terminal.answer(r"(\d) desk .* -[12]?\d dB ok")[1]
    terminal.answer("Microphones to use", "17")
    terminal.answer(r"(?s)give numbers from 1 to 3.*Microphones to use", desk_number)
    terminal.answer("Room of desk", "a/b")
    terminal.answer(r"(?s)error: .*Room of desk", "living room")
    terminal.answer("Camera URL", "rtsp://127.0.0.1:" + str(get_closed_port(stack)))
    terminal.answer(r"(?s)no audio from rtsp://.*Add it anyway")
    terminal.answer("Camera URL", camera_url)
    terminal.answer(r"(?s)It sends audio.*Room of http://127", "porch")
    terminal.answer("Camera URL")
    terminal.answer("Notification URL", "my phone")
    terminal.answer(r"(?s)needs an Apprise URL.*Notification URL", server.webhook_url)
    for name, text in (
        ("Smoke", ""),
        ("Doorbell", "y"),
        ("Baby", "n"),
        ("Breaking", ""),
        ("Lost", ""),
    ):
        terminal.answer(f"Alert: {name}", text)
    terminal.answer("phones on your network")
    terminal.expect("2 rooms: living room, porch")
    assert terminal.process.popen.wait(60) == 0 and len(server.accepted) == 1
    path = get_default_config_path()
    config = load_config(path)
    assert list_devices(config) == {"living room": ["desk"], "porch": [camera_url]}
    assert [rule.notify for rule in config.alerts] == [[server.webhook_url]] * 4
    assert config.web.host == "127.0.0.1" and path.stat().st_mode & 0o777 == 0o600

    path.write_text(text := "# Mine\n" + path.read_text())
    terminal = Terminal(stack)
    terminal.answer("Keep the room living room")
    assert PASSWORD not in terminal.answer(r"Keep the room porch .*\?")[0]
    for prompt in "Add a microphone", "Camera URL", "to keep yours", *["Alert: "] * 5, "phones":
        terminal.answer(prompt)
    assert terminal.process.popen.wait(60) == 0 and path.read_text() == text


def get_closed_port(stack):
    """It is bound, so no other program can listen on it."""
    reserved = stack.enter_context(socket.socket())
    reserved.bind(("127.0.0.1", 0))
    return reserved.getsockname()[1]


def test_ctrl_c_at_a_prompt_changes_nothing(stack):
    (path := get_default_config_path()).parent.mkdir()
    path.write_text(text := "[rooms.hall]\n[rooms.hall.microphones]\na = {}\n")
    terminal = Terminal(stack)
    terminal.answer("Keep the room hall", "y")
    terminal.expect("Add a microphone")
    assert terminal.process.stop(signal.SIGINT) != 0 and path.read_text() == text


def test_options_write_a_config_and_then_edit_it(run_setup, camera_url, server):
    code, output = run_setup("--camera", f"porch={camera_url}", "--notify", server.webhook_url)
    assert code == 0 and "It sends audio" in output and PASSWORD not in output
    assert len(server.accepted) == 1 and len(load_config(get_default_config_path()).alerts) == 5

    path = get_default_config_path()
    own_rules = "# Mine\n[[alerts]]\nlabels = ['knock']\nrooms = ['porch']\n"
    path.write_text(f"min_score = 0.6  # by trial\n{path.read_text()}{own_rules}")
    arguments = ["--microphone", "hall", "--microphone", "Hall=USB", "--notify", server.ntfy_url]
    arguments += ["--no-alert", "baby", "--web", "network", "--mqtt", "127.0.0.1", "--no-test"]
    assert run_setup(*arguments, "--remove-room", "Porch")[0] == 0
    config, text = load_config(path), path.read_text()
    assert list_devices(config) == {"hall": [None, "USB"]}
    assert [rule.notify for rule in config.alerts] == [[server.ntfy_url]] * 4
    assert (config.web.host, config.mqtt.broker) == ("0.0.0.0", "127.0.0.1")
    assert "min_score = 0.6  # by trial" in text and "# Mine" in text
    assert run_setup(*arguments)[0] == 0 and path.read_text() == text and len(server.accepted) == 1


def test_a_rule_that_the_user_wrote_is_not_added_twice(run_setup, server):
    (path := get_default_config_path()).parent.mkdir()
    path.write_text(f"[rooms.hall]\n[[alerts]]\nkinds = 'CO, smoke'\nnotify = '{server.ntfy_url}'")
    arguments = ["--alert", "smoke", "--alert", "glass", "--microphone", "attic=USB", "--no-test"]
    assert run_setup(*arguments)[0] == 0
    config = load_config(path)
    assert [rule.notify for rule in config.alerts] == [[server.ntfy_url]] * 2
    assert list_devices(config) == {"hall": [None], "attic": ["USB"]}


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "needs a terminal"),
        (["--camera", "rtsp://me:hunter2@127.0.0.1/a?b=c"], "name the room before"),
        (["--camera", "porch=front door"], "needs a URL"),
        (["--camera", "porch=ftp://me:hunter2@127.0.0.1/"], "starts with one of"),
        (["--remove-room", "attic"], "no room 'attic'"),
        (["--notify", "nothing://hunter2", "--no-test"], "notify"),
        (["--mqtt", "mqtt://me:hunter2@"], "broker must look like"),
        (["--notify", "WEBHOOK"], "Nothing was saved"),
    ],
)
def test_bad_options_are_named_and_nothing_is_saved(run_setup, server, arguments, message):
    server.status = 503
    code, output = run_setup(*(word.replace("WEBHOOK", server.webhook_url) for word in arguments))
    assert code == 1 and message in output and "hunter2" not in output
    assert not get_default_config_path().exists()


def test_a_stored_name_does_not_depend_on_the_card_number():
    names = ["USB PnP: Audio (hw:1,0)", "Array: Audio (hw:2,0)", "Array: Audio (hw:3,0)"]
    devices = [Device(n, name, 1, 48_000, False, f"usb-{n},0") for n, name in enumerate(names)]
    stored_names = [get_stable_name(device, devices) for device in devices]
    assert stored_names == ["USB PnP: Audio", "usb-1,0", "usb-2,0"]
