import os
import signal
import subprocess
import sys

import pytest

from streamfuse.cli import COMMANDS
from streamfuse.messaging.client import Client
from tools.support.harness import BackgroundCommand, MessageCollector, fetch_page, run_streamfuse


def test_no_help_imports_numpy():
    script = f"""
import contextlib, sys
from streamfuse.cli import main
for arguments in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*arguments, "--help"])
    assert "numpy" not in sys.modules, arguments
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Usage:") == len(COMMANDS) + 1


def test_the_shell_completes_commands_and_options():
    def complete(*words):
        words_so_far = {
            "COMP_WORDS": " ".join(["streamfuse", *words]),
            "COMP_CWORD": str(len(words)),
        }
        environment = os.environ | words_so_far | {"_STREAMFUSE_COMPLETE": "complete_bash"}
        return run_streamfuse(env=environment).stdout.split()

    assert complete("mon") == ["monitor"]
    assert complete("replay", "--tog") == ["--together"]


def test_an_error_is_one_line_that_escapes_control_characters():
    result = run_streamfuse("replay", "\x1b[2Jgone.wav")
    assert result.returncode == 1 and result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1 and "\x1b" not in result.stderr


def test_the_demo_says_it_is_synthetic_and_names_three_kinds_of_sound():
    result = run_streamfuse("demo", "--speed", 50)
    rows = [line.split() for line in result.stdout.splitlines()[1:]]
    assert result.returncode == 0 and "synthetic" in result.stderr
    assert len({row[2] for row in rows if row[2] == row[3]}) >= 3, result.stdout


def test_the_web_demo_loops_until_it_is_stopped():
    pytest.importorskip("uvicorn")
    with BackgroundCommand("demo", "--web", "--web-port", 0, "--speed", 10) as demo:
        url = demo.wait_for_log(r"Dashboard: (\S+)")[1]
        endpoint = demo.wait_for_log(r"published on (\S+),")[1]
        with MessageCollector(endpoint) as listener:
            first = listener.wait_for_message("event", lambda event: event["clip"])
            listener.wait_for_message("event", lambda e: e["onset"] > 20)
            assert Client(endpoint).clip(first["id"]).startswith(b"RIFF")
        assert b"streamfuse" in fetch_page(url)
        assert demo.stop(signal.SIGINT) == 0
