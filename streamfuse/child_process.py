"""Starts the project's own child processes: capture, workers, lesson jobs and the dashboard.

Each runs `target(connection, *arguments)`, where `connection` is a socket to its parent. It
ignores Ctrl-C, which the parent handles, and it exits when the parent does, even after a SIGKILL.
Arguments are pickled through a pipe, since every user can read a command line.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

Target = Callable[..., object]

# Only one socket at a time may be inheritable, or it would leak into another child.
_start_lock = threading.Lock()


def can_fork() -> bool:
    """A fork shares the imports and the model at no cost, but is safe only without threads."""
    threads = Path("/proc/self/task")  # Linux only; includes threads of C libraries
    return hasattr(os, "fork") and threads.is_dir() and len(list(threads.iterdir())) == 1


class ChildProcess:
    """`target` must be a module-level function.

    By default the child is a new interpreter that imports only the target's module, so a user's
    script needs no `__main__` guard. With `use_multiprocessing` it is forked if `can_fork`, and
    otherwise spawned by `multiprocessing`, so that it can unpickle what the main script defines.
    """

    def __init__(
        self,
        target: Target,
        *arguments: object,
        use_multiprocessing: bool = False,
        quiet: bool = False,
    ) -> None:
        self.connection, child_connection = socket.socketpair()
        self._process: Any = None
        try:
            with child_connection:
                if use_multiprocessing:
                    self._process = _start_multiprocessing_child(
                        child_connection, target, arguments
                    )
                else:
                    self._process = _start_interpreter(child_connection, target, arguments, quiet)
        except BaseException:
            self.connection.close()
            raise
        self.pid: int = self._process.pid
        self._reader = self.connection.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def send(self, value: object) -> None:
        send_value(self.connection, value)

    def receive(self, timeout_s: float | None = None) -> Any:
        """The child's next `send_value`. Raises `TimeoutError`, or `EOFError` if it has exited."""
        self.connection.settimeout(timeout_s)
        try:
            return pickle.load(self._reader)
        except (pickle.UnpicklingError, ConnectionError) as error:
            raise EOFError(f"process {self.pid} exited during a message") from error

    def get_exit_code(self) -> int | None:
        """None while it runs."""
        process = self._process
        return process.poll() if isinstance(process, subprocess.Popen) else process.exitcode

    def kill(self) -> None:
        """Never blocks, and any thread may call it."""
        self._process.kill()

    def close(self) -> None:
        """Kills the child and waits for its exit."""
        self.kill()
        if isinstance(self._process, subprocess.Popen):
            self._process.wait()
            assert self._process.stdin
            self._process.stdin.close()
        else:
            self._process.join()
        self._reader.close()
        self.connection.close()


def send_value(connection: socket.socket, value: object) -> None:
    connection.sendall(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def _start_multiprocessing_child(
    connection: socket.socket, target: Target, arguments: tuple[object, ...]
) -> object:
    import multiprocessing

    context: Any = multiprocessing.get_context("fork" if can_fork() else "spawn")
    process = context.Process(
        target=_run_multiprocessing_child, args=(connection, target, arguments), daemon=True
    )
    process.start()
    return process


def _run_multiprocessing_child(
    connection: socket.socket, target: Target, arguments: tuple[object, ...]
) -> None:
    import multiprocessing

    parent = multiprocessing.parent_process()
    assert parent is not None
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)
    _install_parent_watchdog(parent.join)
    target(connection, *arguments)


def _start_interpreter(
    connection: socket.socket, target: Target, arguments: tuple[object, ...], quiet: bool
) -> subprocess.Popen[bytes]:
    payload = memoryview(pickle.dumps(arguments, pickle.HIGHEST_PROTOCOL))
    command_arguments = [target.__module__, target.__name__, str(connection.fileno())]
    with _start_lock, connection:
        connection.set_inheritable(True)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *command_arguments],
            bufsize=0,
            close_fds=False,  # Windows has no `pass_fds`; nothing else is inheritable
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # the parent's stdout is reserved for its results
            stderr=subprocess.DEVNULL if quiet else None,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    assert process.stdin
    with suppress(BrokenPipeError):  # the caller sees the closed connection
        while payload:
            payload = payload[process.stdin.write(payload) :]
    return process


def _run_interpreter(module_name: str, function_name: str, descriptor: str) -> None:
    import importlib

    try:
        arguments = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # the parent has exited
        return
    _install_parent_watchdog(lambda: os.read(sys.stdin.fileno(), 1))
    target = getattr(importlib.import_module(module_name), function_name)
    target(socket.socket(fileno=int(descriptor)), *arguments)


def _install_parent_watchdog(wait_for_parent_exit: Callable[[], object]) -> None:
    def exit_with_parent() -> None:
        try:
            wait_for_parent_exit()
        finally:
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()


if __name__ == "__main__":
    _run_interpreter(*sys.argv[1:])
