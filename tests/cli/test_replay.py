import csv
import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pytest
import soundfile

import streamfuse
from streamfuse.datasets.clips import read_recordings
from streamfuse.training.augmentation.demo_room import synthesise_demo_room
from tests import sounds
from tests.commands import call_streamfuse
from tests.detection.test_alarms import PATTERNS, synthesise_beep_pattern
from tests.runtime.conftest import STUB_MODEL
from tools.support import harness, signals
from tools.support.harness import BackgroundCommand, run_streamfuse
from tools.support.waiting import wait_until

replay = partial(streamfuse.replay, model=STUB_MODEL)
REPLAY = ["replay", "--model", STUB_MODEL]


@pytest.fixture(scope="module")
def samples():
    return synthesise_demo_room()[0][:2]


@pytest.fixture
def files(tmp_path, samples):
    return [signals.write_audio(tmp_path / f"{name}.flac", samples) for name in "ab"]


def format_labels(path):
    return "".join(f"{e.onset:.3f}\t{e.offset:.3f}\t{e.label}\n" for e in replay(path))


@pytest.mark.parametrize("workers", [0, 2])
def test_bad_files_are_named_and_the_others_are_processed(files, tmp_path, workers):
    quiet = signals.write_audio(tmp_path / "quiet.wav", signals.synthesise_noise(5))
    (tmp_path / "text.wav").write_text("not audio")
    (tmp_path / "cut.flac").write_bytes(files[0].read_bytes()[: files[0].stat().st_size // 2])
    inputs = [tmp_path / "text.wav", files[0], tmp_path / "cut.flac", quiet, tmp_path / "none.wav"]
    out = tmp_path / "out"
    result = run_streamfuse(
        *REPLAY, *inputs, "--format", "labels", "--out", out, "--workers", workers
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert all(name in result.stderr for name in ("text.wav", "cut.flac", "none.wav", "3 of 5"))
    contents = {path.stem: path.read_text() for path in out.glob("*.txt")}
    assert contents.pop("cut").splitlines()[0] == format_labels(files[0]).splitlines()[0]
    assert contents == {"a": format_labels(files[0]), "quiet": ""}


def test_out_replaces_its_own_files_but_never_the_users(files, tmp_path):
    command = [*REPLAY, *files, "--out", tmp_path]
    assert run_streamfuse(*command).returncode == 0
    second_result = run_streamfuse(*command)
    assert second_result.returncode == 0 and "Resuming" not in second_result.stderr
    (tmp_path / "b.txt").write_text("1\t2\tcorrected\n")
    refused = run_streamfuse(*command)
    assert refused.returncode == 1 and "b.txt" in refused.stderr and not refused.stdout
    assert (tmp_path / "b.txt").read_text() == "1\t2\tcorrected\n"
    assert run_streamfuse(*command, "--overwrite").returncode == 0
    assert (tmp_path / "b.txt").read_text() == format_labels(files[1])


def test_files_of_one_name_are_kept_apart(samples, tmp_path):
    names = {"north/a.wav": "north/a.wav.txt", "north/a.flac": "north/a.flac.txt"}
    names |= {"south/a.wav": "south/a.txt", "south/b.wav": "south/b.txt"}
    for number, name in enumerate([*names, "south/@eaDir/a.wav"]):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        signals.write_audio(tmp_path / "in" / name, samples[:, 1600 * number :])
    result = run_streamfuse(*REPLAY, tmp_path / "in", "--out", tmp_path / "out", check=True)
    assert len(list((tmp_path / "out").rglob("*.txt"))) == 4
    for name, written in names.items():
        assert (tmp_path / "out" / written).read_text() == format_labels(tmp_path / "in" / name)
    rooms = {row.rpartition("dB  ")[2] for row in result.stdout.splitlines()[1:]}
    assert rooms == {"north a", "north a (2)", "south a", "south b"}


@pytest.mark.parametrize(
    ("format", "suffix", "delimiter", "columns"),
    [
        ("csv", ".csv", ",", ("onset", "label", "file")),
        ("raven", ".Table.1.selections.txt", "\t", ("Begin Time (s)", "Annotation", "Begin File")),
    ],
)
def test_tables_are_printed_or_written_for_each_file(
    samples, tmp_path, format, suffix, delimiter, columns
):
    def parse_rows(text):
        table = csv.DictReader(text.splitlines(), delimiter=delimiter)
        assert set(columns) <= set(table.fieldnames)
        return [(float(row[columns[0]]), row[columns[1]], row[columns[2]]) for row in table]

    path = signals.write_audio(tmp_path / "=1+1.wav", samples)
    signals.write_audio(tmp_path / "quiet.wav", signals.synthesise_noise(5))
    expected = [(event.onset, event.label, "./=1+1.wav") for event in replay(path)]
    command = [*REPLAY, path.name, "--format", format]
    assert parse_rows(run_streamfuse(*command, cwd=tmp_path).stdout) == expected != []
    assert run_streamfuse(*command, "quiet.wav", "--out", "out", cwd=tmp_path).stdout == ""
    assert parse_rows((tmp_path / "out" / f"=1+1{suffix}").read_text()) == expected
    assert parse_rows((tmp_path / "out" / f"quiet{suffix}").read_text()) == []


def test_a_raven_table_of_several_files_runs_on_and_is_read_as_labels(files, samples, tmp_path):
    paths = [
        files[0],
        signals.write_audio(tmp_path / "quiet.wav", signals.synthesise_noise(5)),
        files[1],
    ]
    history = ["--history", tmp_path / "nights.sqlite3"]
    replayed = run_streamfuse(
        *REPLAY, *paths, *history, "--format", "raven", "--start", "2027-01-03 22:00"
    )
    stored = run_streamfuse("history", *history, "--format", "raven", "--room", "a,b")
    events, duration_s = list(replay(files[0])), samples.shape[1] / signals.RATE_HZ
    for table, second_start_s in (replayed.stdout, duration_s + 5), (stored.stdout, duration_s):
        rows = csv.DictReader(table.splitlines(), delimiter="\t")
        assert sorted(float(row["Begin Time (s)"]) for row in rows) == pytest.approx(
            sorted(start_s + e.onset for start_s in (0, second_start_s) for e in events), abs=0.002
        )
        (tmp_path / "table.txt").write_text(table)
        recordings = read_recordings(tmp_path / "table.txt")
        assert [recording.path for recording in recordings] == files
        assert recordings[0].events == recordings[1].events
        assert recordings[1].events[0].onset_s == pytest.approx(events[0].onset, abs=0.001)


def test_an_interrupted_second_replay_keeps_the_first(samples, tmp_path):
    path = signals.write_audio(tmp_path / "night.wav", np.tile(samples[:1], 3))
    command = [*REPLAY, path, "--history", tmp_path / "h.db", "--workers", 0]
    run_streamfuse(*command, check=True)
    first_ids = harness.read_stored_ids(tmp_path / "h.db")
    with BackgroundCommand(*command, "--speed", 2) as running:
        wait_until(lambda: running.output.count("\n") > 1)
        assert running.stop() == 128 + signal.SIGTERM and "retains its earlier" in running.log
    assert harness.read_stored_ids(tmp_path / "h.db") == first_ids


def test_the_start_is_given_or_found_and_the_log_says_which(samples, tmp_path):
    def get_start_and_log(*arguments):
        result = run_streamfuse(
            *REPLAY, *arguments, "--format", "jsonl", env=os.environ | {"TZ": "CET-1"}
        )
        event = json.loads(result.stdout.splitlines()[0])
        start = datetime.fromisoformat(event["time"]) - timedelta(seconds=event["onset"])
        return start, result.stderr

    named = signals.write_audio(tmp_path / "SMU01234_20270103_223000.wav", samples)
    start, log = get_start_and_log(named)
    assert start == datetime(2027, 1, 3, 21, 30, tzinfo=UTC)
    assert "2027-01-03 22:30:00 CET, from the file name" in log
    start, log = get_start_and_log(named, "--start", "2026-12-24 18:00")
    assert start == datetime(2026, 12, 24, 17, tzinfo=UTC) and "from --start" in log
    before = datetime.now(UTC)
    start, log = get_start_and_log(named.rename(tmp_path / "night.wav"))
    end = start + timedelta(seconds=samples.shape[1] / signals.RATE_HZ)
    assert before < end < datetime.now(UTC) and "just ended" in log


@pytest.mark.parametrize("workers", [0, 2])
def test_alerts_are_shown_and_not_sent(files, tmp_path, workers):
    rule = f"labels = ['beeps']\ncommand = ['touch', '{tmp_path / 'sent'}']"
    (tmp_path / "c.toml").write_text(f"[[alerts]]\n{rule}")
    result = run_streamfuse(*REPLAY, *files, "--config", tmp_path / "c.toml", "--workers", workers)
    assert "Beeps in b" in result.stderr and "2 alerts would have fired" in result.stderr
    assert not (tmp_path / "sent").exists()


def test_a_report_shows_every_recording(files, tmp_path):
    (tmp_path / "c.toml").write_text("level_offset_db = 120")
    options = ["--report", tmp_path / "night.html", "--config", tmp_path / "c.toml"]
    result = run_streamfuse(*REPLAY, *files, tmp_path / "gone.wav", *options)
    page = (tmp_path / "night.html").read_text()
    assert result.returncode == 1 and "gone.wav" in page and "dB(A) SPL" in page
    assert all(event.label in page for event in replay(files[0]))
    refused = run_streamfuse(*REPLAY, *files, "--report", tmp_path / "none" / "night.html")
    assert refused.returncode == 1 and not refused.stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_archive_resumes(files, samples, tmp_path, number):
    long = signals.write_audio(tmp_path / "long.wav", np.tile(samples, 15))
    out = tmp_path / "out"
    command = [*REPLAY, *files, long, "--out", out, "--workers", 1]
    with BackgroundCommand(*command) as running:
        wait_until((out / "b.txt").exists)
        processes = running.list_processes()
        os.killpg(running.popen.pid, number)
        assert running.popen.wait(60) != 0 and running.log == ""
        wait_until(lambda: all(map(harness.has_process_ended, processes)), "the workers to end")
    assert not (out / "long.txt").exists()
    mtime_ns = (out / "a.txt").stat().st_mtime_ns
    signals.write_audio(files[1], samples[:, :100_000])  # changed since, so it has to be done again
    assert "Resuming: 1 recording" in run_streamfuse(*command).stderr
    assert (out / "a.txt").stat().st_mtime_ns == mtime_ns
    assert (out / "b.txt").read_text() == format_labels(files[1])
    assert (out / "long.txt").read_text().count("\n") >= 45


def test_a_pipe_gives_what_the_file_gives_and_a_plot_and_a_history(files, tmp_path):
    soundfile.write(tmp_path / "a.wav", *soundfile.read(files[0], dtype="int16"))
    options = ["--plot", tmp_path / "a.svg", "--history", tmp_path / "h.db", "--format", "labels"]
    with subprocess.Popen(["cat", tmp_path / "a.wav"], stdout=subprocess.PIPE) as cat:
        result = run_streamfuse(*REPLAY, "-", *options, stdin=cat.stdout)
    assert result.stdout == format_labels(files[0])
    assert result.stdout.split()[2] in (tmp_path / "a.svg").read_text()
    assert len(harness.read_stored_ids(tmp_path / "h.db")) == result.stdout.count("\n")


@pytest.mark.parametrize("count", [1, 2])
def test_a_closed_pipe_ends_it_quietly_and_a_full_disk_is_named(files, count):
    with BackgroundCommand(*REPLAY, *files[:count], stdout=subprocess.PIPE) as running:
        running.popen.stdout.close()
        assert running.popen.wait(60) != 0 and running.log == ""
    if os.access("/dev/full", os.W_OK):
        full = os.open("/dev/full", os.O_WRONLY)
        with BackgroundCommand(*REPLAY, *files[:count], stdout=full) as running:
            assert running.popen.wait(60) == 1
            assert running.log == "error: No space left on device\n"
        os.close(full)


def test_the_events_are_the_same_with_any_numberof_workers(files):
    def replay_events(workers):
        lines = run_streamfuse(*REPLAY, *files, "--format", "jsonl", "--workers", workers).stdout
        return [harness.strip_volatile_fields(json.loads(line)) for line in lines.splitlines()]

    assert replay_events(0) == replay_events(1) == replay_events(2) != []


def test_replay_needs_neither_portaudio_nor_what_is_slow_to_import(files):
    script = """
import sys
from streamfuse.cli import main
slow = "scipy", "sklearn", "hmmlearn", "matplotlib", "av", "rich"
sys.modules.update(dict.fromkeys([*slow, "sounddevice"]))  # importing one now fails
main()
"""
    arguments = [*REPLAY, files[0], "--workers", "0", "--scene-model", "starter"]
    with BackgroundCommand(
        *arguments, "--format", "labels", command=[sys.executable, "-c", script]
    ) as process:
        assert process.popen.wait(60) == 0
        assert process.output == format_labels(files[0])


def test_a_pretrained_network_joins_in_the_workers(shared, files):
    pytest.importorskip("ai_edge_litert")
    options = ["--pretrained", shared / "data" / "yamnet" / "yamnet.tflite", "--format", "jsonl"]
    model = STUB_MODEL.with_name("format_2_two_networks.sfm")
    result = run_streamfuse(
        "replay", files[0], *options, "--model", model, "--scene-model", "starter"
    )
    assert result.returncode == 0, result.stderr
    messages = [json.loads(line) for line in result.stdout.splitlines()]
    assert {message["type"] for message in messages} == {"event", "scene"}
    channels = next(message for message in messages if message["type"] == "event")["microphones"]
    systems = {system for channel in channels for system in channel["systems"]}
    assert "yamnet" in systems


def test_the_table_has_room_for_the_longest_scene(files):
    header, *rows = run_streamfuse(
        *REPLAY, files[0], "--scene-model", "starter"
    ).stdout.splitlines()
    assert header.index("score") - header.index("label") > len("scene: washing_machine")
    assert {row.rindex(" ") + 1 for row in rows} == {header.index("room")}


def test_the_table_gives_an_alarms_kind_and_the_count(tmp_path):
    timed_sounds = (
        (3, sounds.synthesise_sound("knocks")),
        (7, synthesise_beep_pattern(12, *PATTERNS["smoke"], 3100)),
    )
    path = signals.write_audio(tmp_path / "a.wav", sounds.simulate_room(20, *timed_sounds))
    table, (knock, *_) = call_streamfuse("replay", path).stdout, streamfuse.replay(path)
    assert f"knock x{knock.count} " in table and "alarm (smoke) " in table
