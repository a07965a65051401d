import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

import streamfuse
from streamfuse import StreamfuseError, load_model, save_model
from streamfuse.conventions import RATE_HZ
from streamfuse.model.features.yamnet import Yamnet
from streamfuse.model.pretrained import YAMNET_URL, resolve_yamnet_path
from tests.sounds import load_clips, synthesise_sound, write_synthetic_set
from tools.support import signals
from tools.support.harness import run_streamfuse

# Trained by release 0.1.0 on the rounded scores of Google's file.
FIRST_RELEASE = Path(__file__).with_name("network_0.1.0.sfm")


@pytest.fixture(scope="module")
def official_yamnet(shared):
    return shared / "data/yamnet/official.tflite"


@pytest.fixture(scope="module")
def conversion(shared):
    return shared / "data/yamnet/yamnet.tflite"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, official_yamnet, conversion):
    """A model file for each network."""
    directory = tmp_path_factory.mktemp("trained")
    (directory / "net.toml").write_text(
        '[[systems]]\nname = "yamnet"\nclassifier = "svm"\nfeatures = ["network.logits:mean_max"]\n'
    )
    data = write_synthetic_set(directory / "sounds", 4)
    paths = {
        yamnet_path: directory / f"{yamnet_path.stem}.sfm"
        for yamnet_path in (official_yamnet, conversion)
    }
    for yamnet_path, path in paths.items():
        save_model(
            streamfuse.train(data, recipe=directory / "net.toml", pretrained=yamnet_path), path
        )
    return paths


@pytest.fixture(autouse=True)
def mirror(official_yamnet, tmp_path, monkeypatch):
    """A mock of Google's server. The last `missing` bytes of its response are never sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(server.body) + server.missing))
            self.end_headers()
            self.wfile.write(server.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(requests=0, status=200, body=official_yamnet.read_bytes(), missing=0)
        monkeypatch.setenv("STREAMFUSE_YAMNET_URL", f"http://127.0.0.1:{server.server_port}/y")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            "streamfuse.model.pretrained.get_default_cache_directory", lambda: cache
        )
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        cache = server.cache = tmp_path / "cache/streamfuse"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_the_logits_are_those_behind_googles_rounded_scores(official_yamnet, shared):
    speech = load_clips(shared, "office", "speech")[0][:15_600]
    logits, rounded = (
        Yamnet(official_yamnet)(speech),
        Yamnet(official_yamnet, from_scores=True)(speech),
    )
    assert logits.argmax() == 0  # AudioSet's Speech
    assert 1 / (1 + np.exp(-logits)) == pytest.approx(1 / (1 + np.exp(-rounded)), abs=1.01 / 256)
    assert np.mean(rounded > -16) < 0.1 < 0.3 < np.mean(logits > -16)


def test_yamnet_is_downloaded_once_and_prints_nothing_else(
    mirror, trained, official_yamnet, tmp_path
):
    clip = signals.write_audio(tmp_path / "clip.wav", synthesise_sound("claps", 9)[None])
    command = ["classify", clip, "--model", trained[official_yamnet], "--pretrained", "yamnet"]
    first, second = run_streamfuse(*command), run_streamfuse(*command)
    assert first.stderr.startswith("Downloading YAMNet") and first.stderr.count("\n") == 1
    assert "claps" in second.stdout and second.stderr == "" and mirror.requests == 1


def test_a_damaged_download_is_replaced(mirror, official_yamnet):
    resolve_yamnet_path("yamnet").write_bytes(b"cut short")
    assert resolve_yamnet_path("YAMNet").read_bytes() == official_yamnet.read_bytes()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"body": b"<html>Please sign in</html>"}, "wrong SHA-256"),
        ({"status": 404, "body": b""}, "404"),
        ({"missing": 100}, "connection broke"),
    ],
)
def test_a_failed_download_says_where_to_get_the_file_and_leaves_nothing(mirror, fault, cause):
    vars(mirror).update(fault)
    with pytest.raises(StreamfuseError, match=cause) as caught:
        resolve_yamnet_path("yamnet")
    assert YAMNET_URL in str(caught.value) and not list(mirror.cache.iterdir())


def test_offline_the_file_can_be_put_in_place_by_hand(mirror, official_yamnet):
    mirror.shutdown()
    mirror.server_close()
    with pytest.raises(StreamfuseError, match="cannot be reached") as caught:
        resolve_yamnet_path("yamnet")
    path = mirror.cache / "yamnet.tflite"
    assert str(path) in str(caught.value)
    path.write_bytes(official_yamnet.read_bytes())
    assert resolve_yamnet_path("yamnet") == path


def test_a_model_refuses_another_network_but_not_another_file_of_its_own(
    trained, official_yamnet, conversion, tmp_path
):
    for matching, other in [(official_yamnet, conversion), (conversion, official_yamnet)]:
        with pytest.raises(StreamfuseError, match="would give wrong answers"):
            load_model(trained[matching], other)
    (tmp_path / "copy.tflite").write_bytes(official_yamnet.read_bytes() + b"other metadata")
    model = load_model(trained[official_yamnet], tmp_path / "copy.tflite")
    assert model.classify(synthesise_sound("claps", 9)).label == "claps"


def test_a_model_without_a_yamnet_system_loads_it_for_audioset_classes_alone(official_yamnet):
    model, sound = (
        load_model(FIRST_RELEASE.with_name("format_1.sfm"), official_yamnet),
        synthesise_sound("knocks"),
    )
    assert model.yamnet_path == official_yamnet and not any(
        system.needs_yamnet for system in model.systems
    )
    assert model.classify(sound) == replace(model, yamnet_path=None).classify(sound)


def test_a_model_of_the_first_release_gives_its_recorded_scores(official_yamnet, conversion):
    time_s = np.arange(RATE_HZ) / RATE_HZ
    sound = np.sin(2 * np.pi * 310 * (time_s + time_s**2)) * np.exp(-8 * (time_s % 0.5))
    sound += 0.01 * np.sin(np.arange(RATE_HZ) ** 2 / 7.3)
    scores = load_model(FIRST_RELEASE, official_yamnet).classify(sound).scores
    assert scores == pytest.approx({"beeps": 0.122, "claps": 0.016, "knocks": 0.862}, abs=0.02)
    with pytest.raises(StreamfuseError, match="would give wrong answers"):
        load_model(FIRST_RELEASE, conversion)
