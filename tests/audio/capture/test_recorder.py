import logging
import os
import signal
import stat
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from streamfuse.audio.capture.recorder import Recorder
from streamfuse.audio.files import group_recordings, open_recording, read_clip, read_recorded_room
from streamfuse.audio.source import Block
from streamfuse.errors import StreamfuseError
from tests.audio.capture.helpers import concatenate_blocks, read_all
from tools.support.waiting import wait_until

START = datetime(2026, 3, 1, 23, 59, 58, 123456, UTC)
SOURCE = SimpleNamespace(microphones=["door", "Küche"], started_at=START)
SECOND_BYTES = 2 * 4 * 16_000


def generate_blocks(block_count):
    """Of 0.3 s. The second microphone is intermittent, and the first has some negative zeros."""
    rng = np.random.default_rng(0)
    for index in range(block_count):
        present = np.array([True, index % 5 != 3])
        samples = rng.normal(0, 0.1, (2, 4800)).astype(np.float32) * present[:, None]
        samples[0, :10] = -0.0
        yield Block(samples, present)


def record_blocks(directory, block_count, source=SOURCE, **limits):
    with Recorder(directory, "hall", source, **limits) as recorder:
        for block in generate_blocks(block_count):
            recorder.write(block)
    return sorted((directory / "hall").glob("*.wav"))


def record_in_a_process(directory, before, after):
    script = (
        "import logging, resource, sys, time; from tests.audio.capture.test_recorder import *\n"
        f"logging.basicConfig(level='INFO'); {before}\n"
        "recorder = Recorder(sys.argv[1], 'hall', SOURCE)\n"
        f"for block in generate_blocks(20): recorder.write(block)\n{after}"
    )
    root = Path(__file__).parents[3]
    command = [sys.executable, "-c", script, directory]
    return subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True)


def test_replay_gives_back_every_sample_absence_name_and_time(tmp_path):
    files = record_blocks(tmp_path, 15, file_s=1)
    assert [file.name for file in files[1:3]] == [
        "2026-03-01T23-59-59.123Z.wav",
        "2026-03-02T00-00-00.123Z.wav",
    ]
    assert group_recordings([tmp_path]) == group_recordings(files[::-1]) == [files]
    samples, present, error_message = read_all(*files)
    assert error_message is None
    assert np.array_equal([samples, present], concatenate_blocks(list(generate_blocks(15))))
    assert read_recorded_room(files[0]) == "hall"
    with closing(open_recording(files[2:])) as source:
        assert source.microphones == ["door", "Küche"]
        assert source.started_at == START + timedelta(seconds=2)
        assert source.duration_s == 2.5


def test_files_are_ordinary_wav_for_the_owner_alone(tmp_path):
    [file] = record_blocks(tmp_path / "new", 5)
    assert np.array_equal(
        soundfile.read(file, dtype="float32")[0].T, concatenate_blocks(list(generate_blocks(5)))[0]
    )
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (file, *file.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]


def test_a_missing_file_is_a_gap_and_another_run_is_another_recording(tmp_path):
    files = record_blocks(tmp_path, 10, file_s=1)
    files.pop(1).unlink()
    later = SimpleNamespace(microphones=SOURCE.microphones, started_at=START + timedelta(seconds=3))
    second_run = record_blocks(tmp_path, 1, later)[-1]
    assert group_recordings([tmp_path]) == [files, [second_run]]
    samples, present, _ = read_all(*files)
    assert not present[:, 16_000:32_000].any()
    assert np.array_equal(
        samples[:, 32_000:], concatenate_blocks(list(generate_blocks(10)))[0][:, 32_000:]
    )


def test_times_follow_a_step_of_the_wall_clock(tmp_path):
    with Recorder(tmp_path, "hall", SOURCE) as recorder:
        before, after = generate_blocks(2)
        recorder.write(before)
        recorder.shift_clock(3600)
        recorder.write(after)
    starts = []
    for files in group_recordings([tmp_path]):
        with closing(open_recording(files)) as source:
            starts.append((source.started_at - START).total_seconds())
    assert starts == [0, 3600.3]


def test_the_oldest_files_are_deleted_at_the_size_limit(tmp_path):
    files = record_blocks(tmp_path, 40, max_bytes=5 * SECOND_BYTES)
    assert 3 * SECOND_BYTES < sum(file.stat().st_size for file in files) <= 5 * SECOND_BYTES
    samples = read_all(*files)[0]
    assert np.array_equal(
        samples, concatenate_blocks(list(generate_blocks(40)))[0][:, -samples.shape[1] :]
    )


def test_expired_files_are_deleted_unless_another_program_wrote_them(tmp_path):
    old, recent = record_blocks(tmp_path, 5, file_s=1)
    foreign = old.with_name("2020-01-01T00-00-00.000Z.wav")
    soundfile.write(foreign, np.zeros(10), 16_000)
    for file in (old, foreign):
        os.utime(file, (0, 0))
    later = SimpleNamespace(microphones=SOURCE.microphones, started_at=START + timedelta(hours=1))
    record_blocks(tmp_path, 1, later, max_age_s=3600)
    assert [file.exists() for file in (old, recent, foreign)] == [False, True, True]


def test_a_killed_recorder_leaves_a_file_that_replays(tmp_path):
    with record_in_a_process(tmp_path, "", "time.sleep(60)") as process:
        try:
            wait_until(
                lambda: any(f.stat().st_size > 6 * SECOND_BYTES for f in tmp_path.glob("*/*"))
            )
        finally:
            process.send_signal(signal.SIGKILL)
    samples, present, error_message = read_all(*tmp_path.glob("*/*"))
    assert error_message is None
    assert np.array_equal([samples, present], concatenate_blocks(list(generate_blocks(20))))


def test_a_write_that_fails_half_way_leaves_a_gap_and_times_stay_right(tmp_path):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (300_001, 300_001))"
    with record_in_a_process(tmp_path, limit, "recorder.close()") as process:
        log = process.communicate()[1]
    assert process.returncode == 0
    assert log.count("hall is not being recorded") == 1
    assert "goes on" in log
    samples, present, error_message = read_all(*tmp_path.glob("*/*"))
    assert error_message is None
    assert 0.5 < present[0].mean() < 0.8
    assert np.array_equal(samples, concatenate_blocks(list(generate_blocks(20)))[0] * present)


def test_a_nearly_full_disk_is_left_to_the_history(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        assert record_blocks(tmp_path, 30, reserve_bytes=10**18) == []
    assert ["MB free" in message for message in caplog.messages] == [True]


def test_what_cannot_be_recorded_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StreamfuseError, match="cannot record to"):
        Recorder(tmp_path / "file", "hall", SOURCE)
    with pytest.raises(StreamfuseError, match="cannot name a room"):
        Recorder(tmp_path, "../hall", SOURCE)
    with pytest.raises(StreamfuseError, match="size limit"):
        Recorder(tmp_path, "hall", SOURCE, max_bytes=1000)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"version":1', b'"version":2', "upgrade"),
        (b'"room"', b'"rook"', "damaged"),
        (b'"hall"', b'"../x"', "cannot name a room"),
    ],
)
def test_a_newer_or_damaged_metadata_chunk_is_refused(tmp_path, old, new, cause):
    [file] = record_blocks(tmp_path, 1)
    file.write_bytes(file.read_bytes().replace(old, new, 1))
    with pytest.raises(StreamfuseError, match=cause):
        read_clip(file)
