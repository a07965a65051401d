"""Files whose samples are not one continuous run."""

import struct
from contextlib import closing

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.audio.excerpts import read_excerpt
from streamfuse.audio.files import open_recording, read_clip
from streamfuse.audio.formats.base import MissingFrames
from streamfuse.audio.formats.triggered import split_at_markers
from streamfuse.audio.source import iterate_blocks
from streamfuse.audio.source_files import SourceFile, add_checksum
from tests.audio.capture.helpers import run_ffmpeg
from tools.support import signals


def encode_marker(block_count):
    bits = [1 if block_count >> bit & 1 else -1 for bit in range(32)]
    return np.array(bits + [0] * 224, "<i2")


def read_timeline(path):
    """The stated duration, and whether the microphone is present at each sample."""
    with closing(open_recording([path])) as source:
        masks = [
            np.repeat(block.present[0], block.samples.shape[1]) for block in iterate_blocks(source)
        ]
        return source.duration_s, np.concatenate(masks)


@pytest.mark.parametrize("rate_hz", [16_000, 48_000])
@pytest.mark.parametrize("name", ["20260309_213000T.WAV", "renamed.wav"])
def test_a_triggered_recording_keeps_the_skipped_time(tmp_path, rate_hz, name):
    audio = np.random.default_rng(0).integers(-999, 999, 2 * rate_hz, "<i2")
    samples = np.concatenate([audio, encode_marker(600 * rate_hz // 256), audio])
    path = tmp_path / name
    soundfile.write(path, samples, rate_hz, format="WAV")
    if name == "renamed.wav":
        assert read_timeline(path)[1].all()  # nothing says that it is triggered
        comment = b"Recorded at 21:30:00 09/03/2026 (UTC) by AudioMoth. Amplitude threshold was 5%."
        body = b"INFOICMT" + struct.pack("<I", 100) + comment.ljust(100, b"\0")
        path.write_bytes(path.read_bytes() + struct.pack("<4sI", b"LIST", len(body)) + body)
    duration_s, present = read_timeline(path)
    assert duration_s == len(present) / 16_000 == 604
    assert np.flatnonzero(np.diff(present)).tolist() == [2 * 16_000 - 1, 602 * 16_000 - 1]


@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(1, 2**23)), max_size=4),
    st.integers(1, 1500),
)
def test_markers_are_found_across_any_buffer_boundary(intervals, buffer_size):
    content, expected = b"", []
    for frame_count, block_count in intervals:
        content += b"\xff\xff" * frame_count + encode_marker(block_count).tobytes()
        expected += [0xFF] * 2 * frame_count + [MissingFrames(256 * block_count)]
    buffers = (
        content[start : start + buffer_size] for start in range(0, len(content), buffer_size)
    )
    parts = split_at_markers(buffers)
    actual = [item for part in parts for item in (part if isinstance(part, bytes) else [part])]
    assert actual == expected


@pytest.mark.parametrize(
    ("offsets_s", "expected_s"),
    [((5000, 100), 16), ((100, 95), 16), ((95438, 95446), 16), ((0, 9000), 16), ((0, 38), 46)],
    ids=["reset", "step back", "wrap", "jump", "gap"],
)
def test_a_transport_streams_duration_is_what_it_decodes_to(tmp_path, offsets_s, expected_s):
    source = signals.write_audio(tmp_path / "a.wav", signals.synthesise_noise(8))
    parts = [tmp_path / f"{offset_s}.ts" for offset_s in offsets_s]
    outputs = [("-output_ts_offset", part.stem, "-c:a", "mp2", part) for part in parts]
    run_ffmpeg("-i", source, *outputs[0], *outputs[1])
    (tmp_path / "camera.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    duration_s, present = read_timeline(tmp_path / "camera.ts")
    assert duration_s == pytest.approx(expected_s, abs=0.5)
    assert len(present) / 16_000 == pytest.approx(expected_s, abs=0.5)


def test_an_excerpt_equals_that_interval_of_a_complete_read(tmp_path):
    times_s = np.arange(12 * 16_000) / 16_000
    chirp = 0.5 * np.sin(2 * np.pi * (200 + 100 * times_s) * times_s)
    source = signals.write_audio(tmp_path / "a.wav", chirp[None])
    suffixes = "24.wav", "flac", "ogg", "opus", "mp3", "m4a", "webm", "ts", "aac"
    paths = [tmp_path / f"b.{suffix}" for suffix in suffixes]
    run_ffmpeg("-i", source, "-c:a", "pcm_s24le", "-ar", 44_100, *paths)
    (tmp_path / "reset.ts").write_bytes(2 * (tmp_path / "b.ts").read_bytes())
    audio = (chirp * 2**15).astype("<i2")
    triggered = np.concatenate([audio[:16_000], encode_marker(250), audio])
    soundfile.write(tmp_path / "20260309_213000T.WAV", triggered, 16_000)
    for path in sorted(tmp_path.iterdir()):
        samples = read_clip(path)
        files = [add_checksum(SourceFile(str(path), 0, samples.shape[1] / 16_000))]
        for start_s in (0, samples.shape[1] // 16_000 - 3):
            expected = samples[0, start_s * 16_000 :][:32_000]
            (excerpt,) = read_excerpt(files, start_s, start_s + 2)
            lag = np.correlate(excerpt[4000:-4000], expected, "valid").argmax() - 4000
            assert len(excerpt) == 32_000 and abs(lag) <= 160, (path.name, start_s)  # 10 ms
