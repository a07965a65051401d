import contextlib
import os
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.audio.files import group_recordings, open_recording, read_clip
from streamfuse.errors import StreamfuseError
from tests.audio.capture.helpers import compute_error_db, read_all, run_ffmpeg, synthesise_sweep


def write_sweep(path, rate_hz=16_000, channels=2, duration_s=2.0, **options):
    soundfile.write(path, synthesise_sweep(rate_hz, channels, duration_s), rate_hz, **options)
    return path


def feed_pipe(tmp_path, content):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)

    def write_content():
        with contextlib.suppress(BrokenPipeError), pipe.open("wb", buffering=0) as end:
            for start in range(0, len(content), 1001):  # never whole frames
                end.write(content[start : start + 1001])

    threading.Thread(target=write_content, daemon=True).start()
    return pipe


def assert_complete_read(path, channels=2, max_error_db=-60, padding=0):
    samples, present, error_message = read_all(path)
    assert error_message is None
    assert present.all()
    assert samples.dtype == np.float32
    assert 32_000 <= samples.shape[1] <= 32_000 + padding
    assert (
        compute_error_db(samples[:, :32_000], synthesise_sweep(channels=channels).T) < max_error_db
    )


def patch_declared_size(path, size):
    content = bytearray(path.read_bytes())
    start = content.index(b"data") + 4
    content[4:8] = struct.pack("<I", min(size + start - 4, 0xFFFFFFFF))
    content[start : start + 4] = struct.pack("<I", size)
    return bytes(content)


@pytest.mark.parametrize(
    ("kind", "subtype", "max_error_db"),
    [
        *[("WAV", subtype, -30) for subtype in ("PCM_U8", "ULAW", "ALAW")],
        *[("WAV", subtype, -70) for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")],
        *[(kind, "PCM_24", -70) for kind in ("WAVEX", "RF64", "W64", "AIFF", "FLAC", "CAF", "AU")],
        ("WAVEX", "FLOAT", -70),
        ("WAV", "IMA_ADPCM", -25),
        ("OGG", "VORBIS", -20),
        ("OGG", "OPUS", -20),
        ("MP3", "MPEG_LAYER_III", -20),
    ],
)
def test_every_format_gives_the_same_sound_whatever_its_suffix(
    tmp_path, kind, subtype, max_error_db
):
    path = write_sweep(tmp_path / "Aufnahme: ü.dat", 48_000, format=kind, subtype=subtype)
    assert_complete_read(path, max_error_db=max_error_db, padding=700 if "ADPCM" in subtype else 0)


@pytest.mark.parametrize(
    ("rate_hz", "channels"), [(8000, 1), (11_025, 3), (44_100, 64), (44_101, 2), (192_000, 8)]
)
def test_rates_and_channel_counts(tmp_path, rate_hz, channels):
    assert_complete_read(write_sweep(tmp_path / "a.wav", rate_hz, channels), channels)


@pytest.mark.parametrize(
    ("name", "channels", "options"),
    [
        ("a.m4a", 2, "-c:a aac"),
        ("a.webm", 2, "-c:a libopus"),
        ("a.mka", 64, "-c:a pcm_s24le"),
        ("a.mp4", 2, "-f lavfi -i color=s=32x32:d=2 -c:v mpeg4"),
        ("longer-picture.mkv", 2, "-f lavfi -i color=s=32x32:d=5 -c:v mpeg4 -c:a flac"),
    ],
)
def test_containers_and_video(tmp_path, name, channels, options):
    run_ffmpeg(
        "-i", write_sweep(tmp_path / "a.wav", 48_000, channels), *options.split(), tmp_path / name
    )
    assert_complete_read(tmp_path / name, channels, max_error_db=-20, padding=700)


def test_sound_that_starts_late_in_a_video_keeps_the_pictures_time(tmp_path):
    picture = ["-f", "lavfi", "-i", "color=s=32x32:d=3"]
    sound = ["-itsoffset", 1, "-i", write_sweep(tmp_path / "a.wav", 48_000)]
    run_ffmpeg(*picture, *sound, "-c:v", "mpeg4", "-c:a", "flac", tmp_path / "a.mkv")
    samples, present, _ = read_all(tmp_path / "a.mkv")
    assert not present[:, :16_000].any()
    assert compute_error_db(samples[:, 16_000:], synthesise_sweep(channels=2).T) < -60


def test_tags_in_another_encoding_do_no_harm(tmp_path):
    path = tmp_path / "a.mka"
    run_ffmpeg(
        "-i", write_sweep(tmp_path / "a.wav"), "-metadata", "title=Kuche", "-c:a", "flac", path
    )
    path.write_bytes(path.read_bytes().replace(b"Kuche", "Küche".encode("latin-1")))
    assert_complete_read(path)


def test_chained_ogg_is_read_to_its_end(tmp_path):
    links = [write_sweep(tmp_path / f"{number}.ogg").read_bytes() for number in range(2)]
    (tmp_path / "both.ogg").write_bytes(b"".join(links))
    assert read_all(tmp_path / "both.ogg")[0].shape[1] == pytest.approx(64_000, abs=1000)


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("size", [0, 4001, 40_000, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_a_header_from_a_killed_recorder_or_a_pipe(tmp_path, size, piped):
    path = write_sweep(tmp_path / "a.wav")
    content = patch_declared_size(path, size)
    path.write_bytes(content)
    with contextlib.closing(open_recording([path])) as source:
        assert source.duration_s == 2
    assert_complete_read(feed_pipe(tmp_path, content) if piped else path)


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("tag", [b"LIST\x0c\0\0\0INFOINAM\0\0\0\0", b"TAG" + b"x" * 125])
def test_a_tag_after_the_samples_is_not_sound(tmp_path, tag, piped):
    path = write_sweep(tmp_path / "a.wav")
    path.write_bytes(path.read_bytes() + tag)
    assert_complete_read(feed_pipe(tmp_path, path.read_bytes()) if piped else path)


def test_wav_files_joined_in_a_pipe_keep_their_channels(tmp_path):
    content = write_sweep(tmp_path / "a.wav", channels=8).read_bytes()
    samples, _, _ = read_all(feed_pipe(tmp_path, content * 2))
    assert compute_error_db(samples, np.tile(synthesise_sweep(channels=8).T, 2)) < -60


def test_a_wav_over_4_gib_is_read_to_its_end(tmp_path):
    path = write_sweep(tmp_path / "a.wav", channels=1, subtype="DOUBLE")
    content, size = path.read_bytes(), 8 * 32_000
    with path.open("wb") as sparse:  # the length in the header has overflowed to two seconds
        sparse.write(content[:-size])
        sparse.seek(1 << 32, os.SEEK_CUR)
        sparse.write(content[-size:] + b"LIST\x04\0\0\0INFO")
    with contextlib.closing(open_recording([path], block_s=4)) as source:
        sample_count, last = 0, []
        while (block := source.read()) is not None:
            sample_count += block.samples.shape[1]
            last = [*last[-1:], block.samples]
    path.unlink()
    assert sample_count == (1 << 29) + 32_000
    assert source.duration_s == pytest.approx(sample_count / 16_000, abs=0.01)
    assert np.array_equal(np.hstack(last)[:, -32_000:], synthesise_sweep().T)


@pytest.mark.parametrize("kind", ["wav", "flac", "ogg", "au", "nut"])
def test_a_pipe_from_ffmpeg(tmp_path, kind):
    content = run_ffmpeg("-i", write_sweep(tmp_path / "a.wav", 44_100), "-f", kind, "-")
    samples, _, error_message = read_all(feed_pipe(tmp_path, content))
    assert error_message is None
    assert samples.shape[1] == pytest.approx(32_000, abs=500)
    assert samples.std() == pytest.approx(synthesise_sweep().std(), rel=0.05)


def test_flac_saved_from_a_pipe_has_no_length(tmp_path):
    (tmp_path / "a.flac").write_bytes(
        run_ffmpeg("-i", write_sweep(tmp_path / "a.wav"), "-f", "flac", "-")
    )
    assert_complete_read(tmp_path / "a.flac")


def test_standard_input_is_handed_on_as_it_comes_and_imports_nothing_heavy(tmp_path):
    script = (
        "import sys; from streamfuse.audio.files import open_recording, read_clip;"
        "read_clip(sys.argv[1]); block = open_recording(['-'], block_s=60).read();"
        "print(len(block.samples), {'av', 'scipy', 'sounddevice'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write_sweep(tmp_path / "a.flac", 48_000)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdin.write(patch_declared_size(write_sweep(tmp_path / "a.wav"), 0x80000000)[:4000])
        reader.stdin.flush()
        assert reader.stdout.readline() == b"2 set()\n"


@pytest.mark.parametrize("suffix", ["wav", "flac", "aiff", "ogg", "mp3", "mka", "m4a"])
def test_a_truncated_file_gives_what_is_there_and_says_so(tmp_path, suffix):
    path, original = (
        tmp_path / f"cut.{suffix}",
        write_sweep(tmp_path / "a.wav", 48_000, duration_s=10),
    )
    run_ffmpeg("-i", original, *["-movflags", "faststart"] * (suffix == "m4a"), path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    samples, _, error_message = read_all(path, block_s=60)
    assert 4 < samples.shape[1] / 16_000 < 7.5
    assert (
        compute_error_db(samples[:, :64_000], synthesise_sweep(16_000, 2, 10).T[:, :64_000]) < -15
    )
    assert f"cut.{suffix} is cut off after {samples.shape[1] / 16_000:.1f} s" in error_message


def test_damage_inside_a_flac_is_reported_and_the_rest_keeps_its_time(tmp_path):
    path = write_sweep(tmp_path / "a.flac", duration_s=10)
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 200] = bytes(200)
    path.write_bytes(content)
    samples, _, error_message = read_all(path)
    assert "damaged near" in error_message
    assert samples.shape[1] == 160_000
    assert (
        compute_error_db(samples[:, -48_000:], synthesise_sweep(16_000, 2, 10).T[:, -48_000:]) < -60
    )


def test_values_that_are_not_numbers_affect_no_other_samples(tmp_path):
    frames = synthesise_sweep(48_000)
    frames[1000:1004, 0] = [np.nan, np.inf, -np.inf, 1e30]
    for name in ("a.wav", "a.aiff"):
        soundfile.write(tmp_path / name, frames, 48_000, "FLOAT")
        assert_complete_read(tmp_path / name, 1, max_error_db=-50)


def test_resampling_makes_no_click_of_a_dc_offset(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full(44_100, 0.25), 44_100)
    assert np.abs(read_clip(tmp_path / "a.wav") - 0.25).max() < 1e-5


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3"])
def test_block_length_changes_no_sample(tmp_path, name):
    path = write_sweep(tmp_path / name, 44_100)
    assert np.array_equal(read_all(path, block_s=0.013)[0], read_clip(path))


def test_files_together_are_the_microphones_of_one_room(tmp_path):
    door = write_sweep(tmp_path / "=door.flac", 44_100, 1)
    desk = write_sweep(tmp_path / "desk.wav", 8000, 2, duration_s=3)
    cut = write_sweep(tmp_path / "cut.wav", channels=1)
    cut.write_bytes(cut.read_bytes()[:-32_000])
    with contextlib.closing(open_recording([door, desk, cut])) as source:
        assert source.microphones == ["_door", "desk-1", "desk-2", "cut"]
        assert source.duration_s == 3
    samples, present, error_message = read_all(door, desk, cut)
    assert present.sum(axis=1).tolist() == [32_000, 48_000, 48_000, 16_000]
    assert not samples[~present].any()
    assert compute_error_db(samples[:1, :32_000], synthesise_sweep().T) < -60
    assert compute_error_db(samples[1:3], synthesise_sweep(16_000, 2, 3).T) < -60
    assert "cut.wav is cut off" in error_message
    with contextlib.closing(open_recording([door, door])) as source:
        assert len(set(source.microphones)) == 2


def test_a_directory_expands_to_its_audio_files(tmp_path):
    for name in ("b.WAV", "a.flac", "._a.flac", "notes.txt"):
        (tmp_path / name).write_bytes(b"x")
    assert group_recordings([tmp_path, "-"]) == [[tmp_path / "a.flac"], [tmp_path / "b.WAV"], ["-"]]


def test_bad_input_is_named_with_its_cause(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "page.wav").write_text("<html>Not found</html>")
    (tmp_path / "header.wav").write_bytes(write_sweep(tmp_path / "good.wav").read_bytes()[:30])
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile good.wav\n")
    write_sweep(tmp_path / "wide.wav", channels=65, duration_s=0.1)
    write_sweep(tmp_path / "slow.flac", 100)
    soundfile.write(tmp_path / "none.wav", np.zeros(0), 16_000)
    for name, cause in {
        "missing.wav": "No such file",
        ".": "Is a directory",
        "empty.wav": "is empty",
        "page.wav": "not audio",
        "list.wav": "not audio",
        "header.wav": "cut off in its WAV header",
        "wide.wav": "65 channels",
        "slow.flac": "100 Hz",
        "none.wav": "no samples",
        "good.wav": "longer than 1 s",
    }.items():
        with pytest.raises(StreamfuseError, match=cause) as raised:
            read_clip(tmp_path / name, max_s=1)
        assert str(tmp_path / name) in str(raised.value)
    with pytest.raises(StreamfuseError, match="more than 64 channels"):
        open_recording([tmp_path / "good.wav"] * 33)
    with pytest.raises(StreamfuseError, match=r"^rtsp://127.0.0.1 is not a file"):
        open_recording(["rtsp://me:secret@127.0.0.1/a"])


@pytest.mark.parametrize("suffix", ["wav", "rf64", "flac", "ogg", "aiff", "mp3"])
def test_a_corrupted_file_is_read_or_refused(tmp_path, suffix):
    path = write_sweep(tmp_path / f"a.{suffix}", 22_050, duration_s=0.3)
    original = path.read_bytes()

    @given(
        st.dictionaries(st.integers(0, 120), st.integers(0, 255), max_size=5),
        st.integers(0, len(original)),
    )
    def check_read(changes, removed):
        content = bytearray(original)
        for position, value in changes.items():
            content[position] = value
        path.write_bytes(content[: len(content) - removed])
        try:
            assert np.isfinite(read_all(path)[0]).all()
        except StreamfuseError as error:
            assert str(path) in str(error)

    check_read()
