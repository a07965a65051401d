import threading
from contextlib import contextmanager

from streamfuse.messaging.history import History
from streamfuse.messaging.hub import Hub


@contextmanager
def run_hub(directory, monitor_endpoints, endpoint="127.0.0.1:0", **options):
    """A real hub in a thread, with its history in `directory`."""
    stop, history = threading.Event(), History(directory / "hub.sqlite3")
    with Hub(monitor_endpoints, endpoint, history=history, **options) as hub:
        thread = threading.Thread(target=hub.run, args=[stop])
        thread.start()
        try:
            yield hub
        finally:
            stop.set()
            thread.join()
