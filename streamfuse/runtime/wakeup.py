"""Wakes a waiting loop from another thread or a signal, and requests that it stop."""

import os
import select
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_HANGUP_RECHECK_S = 1.0


class WakeupSocket:
    """A socket pair to poll together with the audio. `notify` makes it readable."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def notify(self, _cause: object = None) -> None:
        with suppress(OSError):  # already notified, or closed
            self._writer.send(b"!")

    def wait(self, timeout_s: float) -> None:
        """Returns once `notify` was called since the last `wait`, or after `timeout_s`."""
        if timeout_s > 0:
            select.select([self._reader], [], [], timeout_s)
        with suppress(BlockingIOError):
            self._reader.recv(4096)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


class StopRequest:
    """A request to end open events and finish. Thread-safe."""

    def __init__(self) -> None:
        self.requested = False
        self.reload_requested = False  # set by SIGHUP, for whoever can reload
        self.signal_number = 0

    def request(self) -> None:
        self.requested = True


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


@contextmanager
def stop_on_signals(
    exits_immediately: bool = False, reloads: bool = False
) -> Iterator[StopRequest]:
    """Turns Ctrl-C, SIGTERM and a closed terminal into a `StopRequest`.

    A second Ctrl-C, or any of the three if `exits_immediately`, raises `SystemExit`.
    If `reloads`, a SIGHUP requests a reload, unless it came because the terminal has closed.
    """
    stop = StopRequest()

    def handle_signal(signal_number: int, _frame: object) -> None:
        # Supervisors such as `timeout` send SIGTERM twice; only a person repeats Ctrl-C.
        if (
            exits_immediately and not stop.requested
        ) or signal_number == stop.signal_number == signal.SIGINT:
            stop.request()
            raise SystemExit(128 + signal_number)
        stop.signal_number = signal_number
        stop.request()

    def stop_without_terminal() -> None:
        if not _has_terminal():
            stop.request()

    def handle_hangup(_signal_number: int, _frame: object) -> None:
        stop.reload_requested = True
        if follows_terminal:
            stop_without_terminal()
            # A shell can pass the signal on just before its terminal closes.
            timer = threading.Timer(_HANGUP_RECHECK_S, stop_without_terminal)
            timer.daemon = True
            timer.start()

    handlers: dict[int, Callable[[int, object], None]]
    handlers = {signal.SIGINT: handle_signal, signal.SIGTERM: handle_signal}
    if hasattr(signal, "SIGHUP"):  # Windows has none
        is_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        follows_terminal = not is_nohup and _has_terminal()
        if reloads or not is_nohup:
            handlers[signal.SIGHUP] = handle_hangup if reloads else handle_signal
    previous_handlers = {
        signal_number: signal.signal(signal_number, handler)
        for signal_number, handler in handlers.items()
    }
    try:
        yield stop
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
