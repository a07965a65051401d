"""The package as a user gets it: in an environment of its own, with no extra and no checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from streamfuse.api.monitoring import replay
from streamfuse.training.augmentation.demo_room import synthesise_demo_room
from tests.conftest import skip_unavailable
from tools.support import signals

ROOT = Path(__file__).resolve().parents[2]


def run_program(*command, cwd):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "GIT_"))}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    """An empty environment, and a repository of the working files, committed or not."""
    if not (shutil.which("uv") and shutil.which("git")):
        skip_unavailable("needs uv and git")
    directory = tmp_path_factory.mktemp("install")
    source = directory / "source"
    shutil.copytree(ROOT / "streamfuse", source / "streamfuse")
    for path in filter(Path.is_file, ROOT.iterdir()):
        if path.name != ".git":  # a file in a worktree
            shutil.copy(path, source)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    run_program("git", "init", cwd=source)
    run_program("git", "add", ".", cwd=source)
    run_program(
        "git", *author, "commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot", cwd=source
    )
    run_program("uv", "venv", "--python", sys.executable, "venv", cwd=directory)
    return directory


@pytest.fixture(scope="module", params=["wheel", "git"])
def command(request, install_directory):
    requirement = f"git+{(install_directory / 'source').as_uri()}"
    if request.param == "wheel":
        # By way of the sdist.
        run_program("uv", "build", "--out-dir", "dist", "source", cwd=install_directory)
        (requirement,) = install_directory.glob("dist/*.whl")
    options = ["--python", "venv/bin/python", "--reinstall-package", "streamfuse"]
    run_program("uv", "pip", "install", *options, requirement, cwd=install_directory)
    return install_directory / "venv" / "bin" / "streamfuse"


def test_demo_and_replay_run(command, tmp_path):
    room = signals.write_audio(tmp_path / "room.flac", synthesise_demo_room()[0])
    labels = run_program(command, "replay", room, "--format", "labels", cwd=tmp_path)
    assert labels.split()[2::3] == [event.label for event in replay(room)] != []
    demo_output = run_program(
        command, "demo", "--speed", "50", "--scene-model", "starter", cwd=tmp_path
    )
    assert "scene: " in demo_output and demo_output.count("\n") > labels.count("\n")


def test_the_lowest_versions_that_we_allow_work(install_directory, tmp_path):
    run_program("uv", "venv", "--python", sys.executable, "lowest", cwd=install_directory)
    install = ["uv", "pip", "install", "--python", "lowest/bin/python"]
    lowest = ["--resolution", "lowest-direct", "-r", "source/pyproject.toml"]
    # The train extra is resolved but not installed: it is 3 GB that no command below imports.
    run_program(*install, *lowest, "--all-extras", "--dry-run", cwd=install_directory)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [f"--extra={name}" for name in project["optional-dependencies"] if name != "train"]
    run_program(*install, *lowest, *extras, cwd=install_directory)
    run_program(*install, "--no-deps", "./source", cwd=install_directory)
    command = install_directory / "lowest" / "bin" / "streamfuse"
    assert "--report" in run_program(command, "evaluate", "--help", cwd=tmp_path)
    assert "monitor" in run_program(command, "--help", cwd=tmp_path)
    room = signals.write_audio(tmp_path / "room.flac", synthesise_demo_room()[0])
    options = ["--format", "labels", "--report", "report.html"]
    labels = run_program(command, "replay", room, *options, cwd=tmp_path)
    assert labels.split()[2::3] == [event.label for event in replay(room)] != []
