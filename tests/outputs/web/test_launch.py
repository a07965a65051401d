import re
import signal
import ssl
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import psutil
import pytest

from streamfuse.credentials import read_secret
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.keys import create_keys
from streamfuse.messaging.storage.event_audio import list_corrected_clips
from streamfuse.outputs.web import serve_dashboard
from tests.certificates import make_certificate
from tests.outputs.web.conftest import BEEP, OWNER, TOKEN, Monitor
from tools.support.http_client import send_http_request
from tools.support.sample_messages import build_event
from tools.support.waiting import wait_until


def start_python(stack, *arguments):
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=-1, text=True)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def test_the_command_serves_a_hub_with_keys_over_https(tmp_path):
    certificate, key = make_certificate(tmp_path)
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    keys = tmp_path / "keys"
    client_keys = create_keys(keys)
    monitor = Monitor(tmp_path, keys=keys)
    with monitor.publisher, monitor.run_heartbeats(), ExitStack() as stack:
        hub = f"ipc://{tmp_path}/hub"
        start_python(
            stack, "-m", "streamfuse", "hub", "--connect", monitor.endpoint, "--publish", hub,
            "--keys", keys, "--connect-keys", client_keys,
        )  # fmt: skip
        dashboard = start_python(
            stack, "-m", "streamfuse", "dashboard", "--connect", hub, "--keys", client_keys,
            "--port", 0, "--token-file", tmp_path / "token",
            "--certificate", certificate, "--private-key", key,
        )  # fmt: skip
        url = re.search(r"https://\S+", dashboard.stderr.readline())[0]
        https_handler = HTTPSHandler(context=ssl.create_default_context(cafile=certificate))

        def send_request(path, body=None, method="GET"):
            request = Request(url + path, body, {"Authorization": f"Bearer {TOKEN}"}, method=method)
            with build_opener(ProxyHandler({}), https_handler).open(request) as response:
                return response.read().decode()

        wait_until(lambda: 'room_up{room="kitchen"} 1' in send_request("metrics"))
        sent_event = build_event()
        monitor.publish(sent_event, audio={sent_event.id: BEEP})
        wait_until(lambda: sent_event.id in send_request("api/export"))
        send_request(f"api/events/{sent_event.id}/correction", b'{"label": "sneeze"}', "PUT")
        assert [label for _, label in list_corrected_clips(monitor.clips)] == ["sneeze"]
        dashboard.send_signal(signal.SIGTERM)
        assert (dashboard.wait(30), dashboard.stderr.read()) == (0, "")


def test_beside_a_monitor_it_serves_until_the_block_ends(monitor):
    before = set(psutil.Process().children())
    with serve_dashboard(monitor.endpoint, port=0) as url:
        port = urlsplit(url).port
        wait_until(lambda: send_http_request(port, "/healthz").status == 200)
        raises_in_use = pytest.raises(StreamfuseError, match=f"port {port}: Address already in use")
        with raises_in_use, serve_dashboard(monitor.endpoint, port=port):
            pass
    assert set(psutil.Process().children()) <= before


def test_beside_a_monitor_it_takes_the_token_from_the_environment(monitor, monkeypatch):
    monkeypatch.setenv("STREAMFUSE_TOKEN", TOKEN)
    with serve_dashboard(monitor.endpoint, port=0) as url:
        assert send_http_request(urlsplit(url).port, "/api/live").status == 401
        assert send_http_request(urlsplit(url).port, "/api/live", **OWNER).status == 200


def test_beside_a_monitor_with_keys_it_needs_no_client_file(tmp_path):
    keys = tmp_path / "keys"
    create_keys(keys, "laptop")
    monitor = Monitor(tmp_path, keys=keys)
    with (
        monitor.publisher,
        monitor.run_heartbeats(),
        serve_dashboard(monitor.endpoint, port=0, keys=keys) as url,
    ):
        wait_until(lambda: send_http_request(urlsplit(url).port, "/healthz").status == 200)


def test_it_ends_when_its_monitor_is_killed(monitor):
    script = (
        "import signal, sys, streamfuse.outputs.web\n"
        "with streamfuse.outputs.web.serve_dashboard(sys.argv[1], port=0):\n"
        "    print(file=sys.stderr, flush=True)\n"
        "    signal.pause()"
    )
    with ExitStack() as stack:
        parent = start_python(stack, "-c", script, monitor.endpoint)
        parent.stderr.readline()
        assert psutil.Process(parent.pid).children()
        parent.kill()
        assert parent.stderr.read() == ""  # returns once the child has closed it too


def test_a_missing_extra_is_named_with_its_install_command(monitor, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    missing = pytest.raises(StreamfuseError, match=r"pip install '\.\[web\]'")
    with missing, serve_dashboard(monitor.endpoint, port=0):
        pass


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "secret"
    path.write_text("pass wörd\r\n\r\n", encoding)
    assert read_secret(path, "UNSET") == "pass wörd"
    path.write_text("name\npass wörd", encoding)
    with pytest.raises(StreamfuseError, match="one line"):
        read_secret(path, "UNSET")
