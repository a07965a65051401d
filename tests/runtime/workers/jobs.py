"""Tasks that workers can import."""

import os
import signal
import time
from contextlib import suppress

from streamfuse.errors import StreamfuseError
from streamfuse.runtime.workers.pool import report_progress


def square_after_a_fault(marker, number, item):
    """The first worker to get item 3 sends itself the signal."""
    if item == 3 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), number)
    return item * item


def create_crash_plugin(marker):
    """A Dask plugin: the first worker to finish a task is killed before it can report that."""
    from distributed import WorkerPlugin

    class CrashPlugin(WorkerPlugin):
        def transition(self, key, start, finish, **details):
            if finish == "memory" and str(key).startswith("_call_function"):
                with suppress(FileExistsError):
                    marker.touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)

    return CrashPlugin()


def fail_on_item(item):
    if item == "deadly":
        os.kill(os.getpid(), signal.SIGKILL)
    if item == "bad":
        raise StreamfuseError("a bad item")
    return item


def report_slowly(steps):
    for step in range(steps):
        time.sleep(0.1)
        report_progress(step)
    return os.getpid()
