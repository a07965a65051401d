"""Streams from test servers, on loopback."""

import base64
import json
import signal
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile

from streamfuse.audio.live import Capture, MicrophoneSpec
from tests.audio.capture.helpers import (
    CaptureReader,
    find_program,
    list_capture_processes,
    run_ffmpeg,
)
from tests.certificates import make_certificate
from tools.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("high_priority")

PASSWORD = "s3cret@pw"
LOGIN = "me:s3cret%40pw"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY":
        monkeypatch.delenv(name, raising=False)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_process(*command):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serve_camera(directory, port, codec):
    """mediamtx, with video and a 700 Hz tone behind a password."""
    publish = {"user": "any", "permissions": [{"action": "publish"}]}
    read = {"user": "me", "pass": PASSWORD, "permissions": [{"action": "read"}]}
    settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [publish, read],
        "paths": {"door": {}},
    }
    (directory / "server.yml").write_text(json.dumps(settings))
    inputs = "-re -f lavfi -i color=s=32x32:r=5 -re -f lavfi -i sine=700:r=16000"
    output = f"-c:v mpeg4 {codec} -f rtsp -rtsp_transport tcp rtsp://127.0.0.1:{port}/door"
    with run_process(find_program("mediamtx"), directory / "server.yml") as server:
        wait_until(lambda: is_port_open(port))
        with run_process(find_program("ffmpeg"), "-v", "fatal", *inputs.split(), *output.split()):
            yield server


def assert_no_password(capture):
    exposed = [source.get_device_states() for source in capture.sources.values()]
    exposed += [(process.cmdline(), process.environ()) for process in list_capture_processes()]
    assert "s3cret%" not in repr(exposed)
    assert "s3cret@" not in repr(exposed)


def test_rtsp_reconnects_and_never_exposes_its_password(tmp_path):
    port = find_free_port()
    rooms = {
        "room": [MicrophoneSpec("door", f"rtsp://{LOGIN}@127.0.0.1:{port}/door")],
        "wrong": [MicrophoneSpec("door", f"rtsp://{LOGIN}x@127.0.0.1:{port}/door")],
    }
    with Capture(rooms) as capture:
        reader = CaptureReader(capture)
        reader.wait_until(
            lambda: "refused" in capture.sources["room"].get_device_states()[0].detail
        )
        with serve_camera(tmp_path, port, "-c:a aac") as server:
            reader.wait_for_pitches(700)
            reader.wait_until(
                lambda: "401" in capture.sources["wrong"].get_device_states()[0].detail
            )
            assert_no_password(capture)
            capture.sources["wrong"].close()
            del capture.sources["wrong"]
            server.send_signal(signal.SIGSTOP)
            reader.wait_until(lambda: reader.get_states() == ["frozen"])
        reader.wait_until(lambda: reader.get_states() == ["absent"])
        assert_no_password(capture)
        with serve_camera(tmp_path, port, "-c:a pcm_mulaw -ar 8000"):
            reader.wait_for_presence(True)
            reader.wait_for_pitches(700)
        assert capture.sources["room"].get_device_states()[0].lost_samples > 16_000


@contextmanager
def serve_http(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, ExitStack() as cleanup:
        if tls is not None:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        cleanup.callback(server.shutdown)
        yield f"127.0.0.1:{server.server_port}"


@contextmanager
def serve_radio(content, duration_s, disconnect):
    """Serves `content` in real time after a burst of two seconds, as Icecast does."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            expected = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
            allowed = self.headers["Authorization"] == expected
            self.send_response(200 if allowed else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="radio"')
            self.end_headers()
            start_s = time.monotonic() - 2
            for start in range(0, len(content) * allowed, 500):
                due_s = start_s + start / len(content) * duration_s
                if disconnect.wait(max(0, due_s - time.monotonic())):
                    return
                with suppress(ConnectionError):
                    self.wfile.write(content[start : start + 500])

        def log_message(self, *arguments):
            pass

    with serve_http(Handler) as host, ExitStack() as cleanup:
        cleanup.callback(disconnect.set)
        yield f"http://{LOGIN}@{host}/live"


@pytest.mark.parametrize("suffix", ["wav", "mp3"])
def test_http_gives_its_channels_and_reconnects(tmp_path, suffix):
    t = np.arange(30 * 16_000)[:, None] / 16_000
    encoder_options = (
        {"bitrate_mode": "CONSTANT", "compression_level": 0.5} if suffix == "mp3" else {}
    )
    path, disconnect = tmp_path / f"a.{suffix}", threading.Event()
    soundfile.write(path, 0.3 * np.sin(2 * np.pi * t * [500, 900]), 16_000, **encoder_options)
    with serve_radio(path.read_bytes(), 30, disconnect) as address:
        specs = [MicrophoneSpec("right", address, 2), MicrophoneSpec("left", address)]
        with Capture({"room": specs, "wide": [MicrophoneSpec("third", address, 3)]}) as capture:
            reader = CaptureReader(capture)
            reader.wait_for_pitches(900, 500)
            reader.wait_for_presence(False, room="wide")
            assert "no channel 3" in capture.sources["wide"].get_device_states()[0].detail
            disconnect.set()
            reader.wait_for_presence(False, False)
            assert_no_password(capture)
            disconnect.clear()
            reader.wait_for_presence(True, True)


def wait_for_detail(address, detail):
    with Capture({"room": [MicrophoneSpec("a", address)]}) as capture:
        CaptureReader(capture).wait_until(
            lambda: detail in capture.sources["room"].get_device_states()[0].detail
        )


@pytest.fixture
def site(tmp_path):
    """A short file, a finished playlist and a live one, with the TLS settings to serve them."""
    certificate, key = make_certificate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    tone = ["-f", "lavfi", "-i", "sine=700:r=16000:d=20"]
    run_ffmpeg(*tone, "-c:a", "aac", "-hls_list_size", 0, tmp_path / "done.m3u8")
    run_ffmpeg(*tone, "-t", 3, tmp_path / "a.mp3")
    live = (tmp_path / "done.m3u8").read_text().replace("#EXT-X-ENDLIST", "")
    (tmp_path / "live.m3u8").write_text(live)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            expected = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
            if self.headers["Authorization"] != expected:
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="site"')
            elif self.path.startswith("/moved"):
                self.send_response(302)
                self.send_header("Location", "/live.m3u8")
            else:
                return super().do_GET()
            self.send_header("Content-Length", "0")
            self.end_headers()

    return partial(Handler, directory=tmp_path), tls, certificate


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_live_playlist_is_captured_but_a_finished_one_or_a_file_is_not(site, monkeypatch, scheme):
    handler, tls, certificate = site
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with serve_http(handler, tls if scheme == "https" else None) as host:
        base = f"{scheme}://{LOGIN}@{host}"
        wait_for_detail(f"{base}/a.mp3", "streamfuse replay")
        wait_for_detail(f"{base}/done.m3u8", "streamfuse replay")
        wait_for_detail(f"{scheme}://me:wrong@{host}/live.m3u8", "password")
        with Capture({"room": [MicrophoneSpec("a", f"{base}/moved/live.m3u8")]}) as capture:
            CaptureReader(capture).wait_for_pitches(700)
            assert_no_password(capture)


@pytest.mark.parametrize("name", ["a.mp3", "live.m3u8"])
def test_https_needs_a_trusted_certificate(site, name):
    with serve_http(*site[:2]) as host:
        wait_for_detail(f"https://{LOGIN}@{host}/{name}", "SSL_CERT_FILE")
