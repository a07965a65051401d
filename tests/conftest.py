import os
import shutil
import signal
from contextlib import ExitStack, suppress
from ctypes.util import find_library
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from streamfuse.model.file import load_model
from tools.support.virtual_microphones import VirtualMicrophones

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# These start first, so that no worker is left with one at the end. Files that compute alternate
# with files that wait in real time. `pytest --durations 50` shows which belong here.
SLOW_FILES = (
    "test_docs.py",
    "runtime/test_live.py",
    "training/test_teach.py",
    "outputs/web/test_browser.py",
    "cli/test_install.py",
    "training/test_train.py",
    "cli/test_replay.py",
    "outputs/alerts/test_smoke_alert.py",
    "cli/test_portability.py",
    "training/test_heads.py",
    "audio/capture/test_sources.py",
    "training/test_lessons.py",
    "outputs/mqtt/test_mqtt.py",
    "runtime/workers/test_tasks.py",
    "training/detector/test_detector_command.py",
    "api/test_service.py",
    "training/test_train_heads.py",
    "evaluation/test_reproductions.py",
    "audio/capture/test_streams.py",
    "training/detector/test_detector_fit.py",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    ranks = {Path(__file__).parent / name: rank for rank, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


def skip_unavailable(reason):
    """Skips a test whose external dependency is missing. In CI nothing may be missing."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    """The directory of real audio and reference tools."""
    default = Path(__file__).resolve().parents[2] / "shared"
    directory = Path(os.environ.get("STREAMFUSE_SHARED", default))
    if not (directory / "data").is_dir():
        skip_unavailable("needs the shared audio: set STREAMFUSE_SHARED to its directory")
    return directory


@pytest.fixture(autouse=True)
def private_data_directory(tmp_path_factory, monkeypatch):
    """Keeps every test away from the user's own history, clips and keys."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))


@pytest.fixture(scope="session", autouse=True)
def single_blas_thread():
    """As in the command. Idle BLAS threads spin, and take the core of another test."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def high_priority():
    """Schedules a real-time test and its processes ahead of parallel tests, if permitted."""
    with ExitStack() as stack:
        if "PYTEST_XDIST_WORKER" in os.environ:
            with suppress(PermissionError):
                niceness = os.getpriority(os.PRIO_PROCESS, 0)
                os.setpriority(os.PRIO_PROCESS, 0, niceness - 10)
                stack.callback(os.setpriority, os.PRIO_PROCESS, 0, niceness)
        yield


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def starter():
    return load_model()


@pytest.fixture
def microphones(shared, monkeypatch, high_priority):
    if not (shutil.which("pulseaudio") and shutil.which("paplay") and find_library("portaudio")):
        skip_unavailable("needs pulseaudio, pulseaudio-utils, libasound2-plugins and libportaudio2")
    with VirtualMicrophones(shared) as virtual:
        for name, value in virtual.environment.items():
            monkeypatch.setenv(name, value)
        yield virtual


@pytest.fixture(scope="session")
def format_1_model():
    """As release 0.1.0 wrote it: no detector, and labels of its own."""
    return load_model(Path(__file__).parent / "model/format_1.sfm")
