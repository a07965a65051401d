"""Runs the real command, and subscribes to it as an external program would."""

import json
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import msgspec
import psutil
import zmq

from tools.support.waiting import wait_until

COMMAND = [sys.executable, "-m", "streamfuse"]
EPHEMERAL_ENDPOINT = "tcp://127.0.0.1:0"


def find_free_endpoint():
    """An endpoint whose next port, for requests, is free too."""
    while True:
        with (
            socket.socket() as publish_socket,
            socket.socket() as request_socket,
            suppress(OSError),
        ):
            publish_socket.bind(("127.0.0.1", 0))
            port = publish_socket.getsockname()[1]
            request_socket.bind(("127.0.0.1", port + 1))
            return f"tcp://127.0.0.1:{port}"


def run_streamfuse(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def fetch_page(url):
    """The page, or None if its server responds with an error."""
    with suppress(HTTPError), build_opener(ProxyHandler({})).open(url, timeout=60) as page:
        return page.read()


def has_process_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class BackgroundCommand:
    """A command in the background, in a process group of its own as in a shell."""

    def __init__(self, *arguments, command=COMMAND, **options):
        self._directory = tempfile.TemporaryDirectory()
        self._out, self._log = Path(self._directory.name, "out"), Path(self._directory.name, "log")
        with self._out.open("wb") as out, self._log.open("wb") as log:
            options = {"stdout": out, "stderr": log, "process_group": 0} | options
            self.popen = subprocess.Popen([*command, *map(str, arguments)], **options)
        self.process = psutil.Process(self.popen.pid)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.popen.poll() is None:
            for process in self.list_processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.popen.wait()
        if exception[0]:
            print(self.log[-5000:], file=sys.stderr)
        self._directory.cleanup()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def output(self):
        return self._out.read_text()

    def wait_for_log(self, pattern):
        def search_log():
            has_exited = self.popen.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not has_exited, f"it ended without logging {pattern!r}:\n{self.log}"
            return match

        return wait_until(search_log, f"{pattern!r} in the log")

    def wait_for_endpoint(self):
        return self.wait_for_log(r"ublishing on (tcp://[\d.]+:\d+)")[1]

    def list_processes(self):
        return [self.process, *self.process.children(recursive=True)]

    def find_children(self, *substrings):
        """The child processes whose command line contains one of `substrings`."""
        matches = []
        for child in self.process.children():
            with suppress(psutil.NoSuchProcess):
                if any(substring in " ".join(child.cmdline()) for substring in substrings):
                    matches.append(child)
        return matches

    def get_workers(self):
        return self.find_children("-m streamfuse ", "spawn_main")

    def get_cpu_s(self):
        return sum(sum(process.cpu_times()[:4]) for process in self.list_processes())

    def get_memory_mb(self, field="Pss"):
        """`Pss_Anon` leaves out libraries, whose share depends on what else is running."""
        total_kb = 0
        for process in self.list_processes():
            with suppress(OSError):
                text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
                total_kb += sum(map(int, re.findall(rf"(?m)^{field}:\s+(\d+)", text)))
        return total_kb * 1024 / 1e6

    def stop(self, signal_number=signal.SIGTERM):
        self.popen.send_signal(signal_number)
        return self.popen.wait(60)


class MessageCollector:
    """A plain SUB socket. Each message gains `received_at_s`, its Unix time of arrival."""

    def __init__(self, endpoint, *topics):
        self.messages = []
        self._context = zmq.Context()
        connection = self._context.socket(zmq.SUB)
        for topic in topics or [""]:
            connection.subscribe(topic)
        connection.connect(endpoint)
        self._thread = threading.Thread(target=self._run, args=[connection])
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._context.term()
        self._thread.join()

    def _run(self, connection):
        with connection, suppress(zmq.ContextTerminated):
            connection.linger = 0
            while True:
                body = connection.recv_multipart()[1]
                self.messages.append({"received_at_s": time.time(), **json.loads(body)})

    def get_messages(self, message_type):
        return [message for message in self.messages if message["type"] == message_type]

    def wait_for_message(self, message_type, condition=lambda message: True, timeout_s=60):
        """Waits for a new message of `message_type` that satisfies `condition`."""
        next_index = len(self.messages)

        def find_message():
            nonlocal next_index
            new_messages = self.messages[next_index:]
            next_index += len(new_messages)
            return next(
                (m for m in new_messages if m["type"] == message_type and condition(m)), None
            )

        return wait_until(find_message, f"a {message_type} message", timeout_s)

    def wait_for_state(self, name, *states, timeout_s=60):
        """Waits for a status in which the microphone is in one of the states."""

        def has_state(status):
            return any(m["name"] == name and m["state"] in states for m in status["microphones"])

        return self.wait_for_message("status", has_state, timeout_s)

    def wait_until_idle(self):
        """Waits for the messages that are still in transit after the publisher has exited."""
        count = -1
        while count != len(self.messages):
            count = len(self.messages)
            time.sleep(0.3)


def strip_volatile_fields(message):
    """A message without the fields that differ from run to run."""
    fields = message if isinstance(message, dict) else json.loads(msgspec.json.encode(message))
    varying = ("id", "continues", "time", "sent", "run", "order", "received_at_s", "room")
    return {name: value for name, value in fields.items() if name not in varying}


def find_protocol_violations(messages):
    """Gaps, duplicates, and events without a start or an end in a whole run's messages."""
    violations = []
    open_ids = set()
    for index, message in enumerate(messages):
        if index and message["order"] != messages[index - 1]["order"] + 1:
            violations.append(f"a gap before message {message['order']}")
        if message["type"] == "start":
            open_ids.add(message["id"])
        elif "id" in message and message["id"] not in open_ids:
            violations.append(f"{message['type']} {message['id']} outside its start and end")
        if message["type"] == "event":
            open_ids.discard(message["id"])
    starts = Counter(message["id"] for message in messages if message["type"] == "start")
    violations += [f"{id} started {count} times" for id, count in starts.items() if count > 1]
    return violations + [f"{id} never ended" for id in open_ids]


def read_stored_ids(history):
    lines = run_streamfuse("history", "--history", history, "--format", "jsonl", check=True).stdout
    return [json.loads(line)["id"] for line in lines.splitlines()]
