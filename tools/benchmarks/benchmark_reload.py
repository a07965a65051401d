"""Times config edits and reloads in a monitor of many rooms, which share one virtual microphone.

uv run -m tools.benchmarks.benchmark_reload [--rooms 100]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

from streamfuse.api import service as service_module
from streamfuse.api.service import MonitorService
from streamfuse.runtime.config.devices import assign_devices
from streamfuse.runtime.config.editor import edit_config, set_value
from streamfuse.runtime.live import Monitor
from tools.support.harness import EPHEMERAL_ENDPOINT
from tools.support.virtual_microphones import VirtualMicrophones

SHARED = Path(os.environ.get("STREAMFUSE_SHARED", Path(__file__).parents[3] / "shared"))
CHANGES = {
    "one room's threshold": (["rooms", "room 0", "min_scores", "knock"], 0.8),
    "every room's threshold": (["min_score"], 0.6),
    "one room restarted": (["rooms", "room 1", "segmenter", "threshold_db"], 9),
    "every room restarted": (["segmenter", "hangover_s"], 0.4),
}


def record_cpu_time(owner, name, times_ms):
    """Patches a method to store the CPU time of its thread under its name."""
    method = getattr(owner, name)

    def call_timed(*arguments):
        start_s = time.thread_time()
        result = method(*arguments)
        times_ms[name] = 1000 * (time.thread_time() - start_s)
        return result

    return mock.patch.object(owner, name, call_timed)


def measure_changes(path):
    times_ms = {}
    with (
        record_cpu_time(MonitorService, "_reload", times_ms),
        record_cpu_time(Monitor, "_apply_change", times_ms),
        record_cpu_time(service_module, "load_config", times_ms),
        MonitorService(path, assign_devices) as service,
    ):
        iterations = service.run()
        print("| Change | Edit, CPU ms | Prepare, CPU ms | On the audio loop, CPU ms | Wall s |")
        for name, (keys, value) in CHANGES.items():
            times_ms.clear()
            start_s = time.thread_time()
            with edit_config(path) as document:
                set_value(document, keys, value)
            edit_ms, saved_s = 1000 * (time.thread_time() - start_s), time.monotonic()
            while len(times_ms) < 3:
                next(iterations)
                assert "config" not in service.problems, service.problems
            print(
                f"| {name} | {edit_ms:.0f} | {times_ms['load_config'] + times_ms['_reload']:.0f} "
                f"| {times_ms['_apply_change']:.1f} | {time.monotonic() - saved_s:.1f} |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=100)
    room_count = parser.parse_args().rooms
    with tempfile.TemporaryDirectory() as directory, VirtualMicrophones(SHARED) as microphones:
        microphones.add("desk")
        os.environ.update(microphones.environment, XDG_DATA_HOME=directory)
        rooms = [f'[rooms."room {n}".microphones]\na = "desk"\n' for n in range(room_count)]
        path = Path(directory, "config.toml")
        path.write_text(f'publish = "{EPHEMERAL_ENDPOINT}"\nworkers = 1\n' + "".join(rooms))
        measure_changes(path)


if __name__ == "__main__":
    main()
