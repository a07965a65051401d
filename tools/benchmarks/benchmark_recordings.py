"""The cost of going from recordings to counts, by the command and by the Python API.

    uv run -m tools.benchmarks.benchmark_recordings [--hours 168]

A recorder's directory has a FLAC file for each hour, named by its time: one microphone, with a real
sound every 30 s over faint noise. They are links to one file. CPU time is that of all processes,
with start-up and decoding, and memory is the peak resident size of the largest.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

from tools.support import signals
from tools.support.yardstick import SHARED, STREAMFUSE

SHORT_S = 15
REPLAY = "import sys, streamfuse; list(streamfuse.replay(sys.argv[1], history='api.sqlite3'))"
STREAM = """
import sys, soundfile, streamfuse
with streamfuse.Stream(16_000) as stream:
    for block in soundfile.blocks(sys.argv[1], 1600, dtype="float32"):
        stream.push(block)
"""


def create_recorder_directory(work_directory: Path, hour: Path, hours: int) -> Path:
    (directory := work_directory / "recorder").mkdir()
    start_time = datetime.now() - timedelta(hours=hours + 1)
    for index in range(hours):
        (directory / f"{start_time + timedelta(hours=index):%Y%m%d_%H}0000.flac").hardlink_to(hour)
    return directory


def measure_command(title: str, work_directory: Path, *command: object) -> None:
    with (work_directory / "log").open("w+") as log:
        arguments = list(map(str, command))
        process = subprocess.Popen(
            arguments, cwd=work_directory, stdout=subprocess.DEVNULL, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{title}: {(work_directory / 'log').read_text()}")
    cpu_s = usage.ru_utime + usage.ru_stime
    print(f"| {title} | {cpu_s:.1f} | {usage.ru_maxrss * 1024 / 1e6:.0f} |", flush=True)


def write_audio(work_directory: Path) -> None:
    signals.write_audio(
        work_directory / "short.flac", signals.mix_real_sounds(SHARED, SHORT_S, 1)[0]
    )
    signals.write_audio(
        work_directory / "hour.flac", signals.mix_real_sounds(SHARED, 3600, 1, every_s=30)[0]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hours", type=int, default=168)
    hours = parser.parse_args().hours
    with tempfile.TemporaryDirectory() as name:
        work_directory = Path(name)
        with ProcessPoolExecutor(1) as executor:  # a child inherits its parent's peak memory
            executor.submit(write_audio, work_directory).result()
        directory = create_recorder_directory(work_directory, work_directory / "hour.flac", hours)
        history_options = ["--history", "past.sqlite3"]
        outputs = ["--room", "bedroom", "--format", "csv", "--report", "report.html"]
        print("| Job | CPU, s | Memory, MB |\n|---|---|---|")
        for length, path in (f"{SHORT_S} s", "short.flac"), ("1 h", "hour.flac"):
            measure_command(
                f"`replay --report`, {length}",
                work_directory,
                *STREAMFUSE,
                "replay",
                path,
                *outputs,
            )
            measure_command(
                f"`streamfuse.replay`, {length}", work_directory, sys.executable, "-c", REPLAY, path
            )
            measure_command(
                f"`Stream` in 100 ms, {length}", work_directory, sys.executable, "-c", STREAM, path
            )
        replay = [*STREAMFUSE, "replay", directory, *outputs, *history_options, "--out", "tables"]
        measure_command(f"`replay --report --out --history`, {hours} h", work_directory, *replay)
        for option in "--count", "--levels":
            query = [*STREAMFUSE, "history", *history_options, option, "--by", "hour"]
            measure_command(f"`history {option} --by hour`, {hours} h", work_directory, *query)
        for path in work_directory / "report.html", work_directory / "past.sqlite3":
            print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
