import itertools
import signal
from functools import partial

import numpy as np
import psutil
import pytest

from streamfuse.errors import StreamfuseError
from streamfuse.model.file import load_model
from streamfuse.runtime.workers import tasks
from streamfuse.runtime.workers.tasks import open_task_map
from streamfuse.training.augmentation.synthesis import SYNTHESISERS
from tests.runtime.workers import jobs
from tools.support import harness, signals

SQUARES = [item * item for item in range(20)]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_work_of_a_killed_or_frozen_worker_is_redone(tmp_path, caplog, number, high_priority):
    function = partial(jobs.square_after_a_fault, tmp_path / "marker", number)
    with open_task_map(2, timeout_s=1) as map_tasks:
        assert list(map_tasks(function, range(20))) == SQUARES
    assert "being redone" in caplog.text
    assert not [
        child for child in psutil.Process().children() if "spawn_main" in str(child.cmdline())
    ]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_task_error_reaches_the_caller_and_the_map_is_lazy(workers):
    with open_task_map(workers) as map_tasks:
        with pytest.raises(StreamfuseError, match="a bad item"):
            list(map_tasks(jobs.fail_on_item, ["good", "bad"]))
        assert list(itertools.islice(map_tasks(abs, itertools.count()), 3)) == [0, 1, 2]


def test_a_task_that_kills_every_worker_costs_only_itself():
    with open_task_map(1, on_lost=lambda item, error: f"lost {item}") as map_tasks:
        assert list(map_tasks(jobs.fail_on_item, ["a", "deadly", "b"])) == ["a", "lost deadly", "b"]


def test_a_long_task_that_reports_is_not_taken_for_hung(high_priority):
    reports = []
    with open_task_map(1, timeout_s=1.5, on_report=reports.append) as map_tasks:
        list(map_tasks(jobs.report_slowly, [20]))
    assert reports == list(range(20))


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def test_a_cluster_gives_the_same_results_when_a_worker_dies(cluster, tmp_path):
    function = partial(jobs.square_after_a_fault, tmp_path / "marker", signal.SIGKILL)
    with open_task_map(scheduler=cluster.scheduler_address) as map_tasks:
        assert list(map_tasks(function, range(20))) == SQUARES
        assert list(map_tasks(jobs.fail_on_item, [(abs, -1)])) == [
            (abs, -1)
        ]  # data, not a Dask task
    assert (tmp_path / "marker").exists()


def run_on_cluster(cluster, directory, *arguments):
    """The output of a command, during which a worker dies before returning a finished task."""
    marker = directory / "a worker died"
    with cluster.get_client() as client:
        client.wait_for_workers(2)
        client.register_plugin(jobs.create_crash_plugin(marker), name="dying")
        result = harness.run_streamfuse(
            *arguments, "--scheduler", cluster.scheduler_address, cwd=directory
        )
    assert result.returncode == 0 and marker.exists(), result.stderr
    marker.unlink()
    return result.stdout


def test_replay_on_a_cluster_equals_local_replay(cluster, tmp_path, room_samples):
    names = [
        signals.write_audio(tmp_path / f"{index}.wav", room_samples[: index + 1]).name
        for index in range(4)
    ]
    local = harness.run_streamfuse("replay", *names, "--out", "local", cwd=tmp_path).stdout
    assert run_on_cluster(cluster, tmp_path, "replay", *names, "--out", "remote") == local
    assert local.count("\n") > 12
    assert (tmp_path / "remote/3.txt").read_text() == (tmp_path / "local/3.txt").read_text()


def test_training_and_evaluation_on_a_cluster_give_the_same_results(cluster, tmp_path):
    rng = np.random.default_rng(0)
    for label, number in itertools.product(["alarm", "knock"], range(4)):
        (tmp_path / "sounds" / label).mkdir(parents=True, exist_ok=True)
        clip = SYNTHESISERS[label][0](rng)[None, : signals.RATE_HZ]
        signals.write_audio(tmp_path / "sounds" / label / f"{number}.wav", clip)
    training = ["train", "sounds", "--recipe", "temko", "--out"]
    harness.run_streamfuse(*training, "local.sfm", "--workers", 0, cwd=tmp_path, check=True)
    run_on_cluster(cluster, tmp_path, *training, "remote.sfm")
    assert load_model(tmp_path / "remote.sfm").id == load_model(tmp_path / "local.sfm").id
    evaluation = ["evaluate", "sounds", "--model", "local.sfm"]
    local = harness.run_streamfuse(*evaluation, "--workers", 0, cwd=tmp_path, check=True).stdout
    assert run_on_cluster(cluster, tmp_path, *evaluation) == local


def test_a_missing_scheduler_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(tasks, "_CONNECT_TIMEOUT_S", 0.3)
    refused = pytest.raises(StreamfuseError, match="no Dask scheduler responds")
    with refused, open_task_map(scheduler=harness.find_free_endpoint()):
        pass
