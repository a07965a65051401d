"""Ways to run the command that take less time than `run_streamfuse`."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

import pytest

from streamfuse.cli import main


def call_streamfuse(*arguments, stdin=None, cwd=None, check=False):
    """Runs it in this process. To test signals, workers or imports, use `run_streamfuse`."""
    command_line, stdout, stderr = list(map(str, arguments)), io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(stdout), redirect_stderr(stderr):
        patch.setattr("sys.stdin", stdin or io.StringIO())
        if cwd:
            patch.chdir(cwd)
        with pytest.raises(SystemExit) as exit_info:
            main(command_line)
    exit_status = exit_info.value.code or 0
    assert not (check and exit_status), stderr.getvalue()
    return subprocess.CompletedProcess(
        command_line, exit_status, stdout.getvalue(), stderr.getvalue()
    )


def build_teach_command(augmented_count):
    """A `command` for `BackgroundCommand` with `augmented_count` augmented examples a lesson."""
    script = f"""
from streamfuse.cli import main
from streamfuse.training import teach
assert teach._AUGMENTED_PER_LABEL > {augmented_count}
teach._AUGMENTED_PER_LABEL = {augmented_count}
main()
"""
    return [sys.executable, "-c", script]
