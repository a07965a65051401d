import struct
import time

import pytest
import soundfile

from streamfuse.audio.formats.start_time import find_start
from tests.audio.capture.helpers import run_ffmpeg
from tools.support import signals

AUDIOMOTH_COMMENT = (
    "Recorded at 22:30:05 03/01/2027 (UTC{}) by AudioMoth 24E144085F256163 at medium gain."
)


@pytest.fixture(autouse=True)
def berlin_time_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


def read_start_time(path):
    start = find_start(path)
    return start and (f"{start.moment:%Y-%m-%d %H:%M:%S}", start.origin)


@pytest.mark.parametrize(
    ("stem", "utc"),
    [
        ("20270103_223000", "21:30:00"),
        ("SMU01234_20270103_223000", "21:30:00"),
        ("12345678_20270103_223000", "21:30:00"),
        ("2027-01-03T22-30-00", "21:30:00"),
        ("2027-01-03T22-30-00.250Z", "22:30:00"),
        ("Recording 2027-01-03 at 22.30.07", "21:30:07"),
        ("20270103223000", "21:30:00"),
        ("20270103T223000+1000", "12:30:00"),
        ("2027-01-03T22:30:00+05:30", "17:00:00"),
        ("20270103T173000-0400_site", "21:30:00"),
        ("2027-01-03_22-30-00_UTC+2", "20:30:00"),
        ("20270103_223000+0000", "22:30:00"),
        ("20270103_223000-01", "21:30:00"),
        ("20270103_223000-0030", "21:30:00"),
        ("20270103_223000zoo", "21:30:00"),
        ("2027-01-03-birdnet-22:30:00", "21:30:00"),
        ("Blue_Jay-87-2027-01-03-birdnet-RTSP_1-22_30_00", "21:30:00"),
        ("Audio 2027-01-03 at 9.30.07\u202fPM", "20:30:07"),
        ("20271303_223000", None),
        ("19700101_000000", None),
        ("20270103", None),
    ],
)
def test_a_time_in_the_name(tmp_path, stem, utc):
    assert read_start_time(tmp_path / f"{stem}.mp3") == (
        utc and (f"2027-01-03 {utc}", "the file name")
    )


def test_a_broadcast_header_comes_before_the_name_unless_it_is_blank(tmp_path):
    plain, path = (
        signals.write_audio(tmp_path / "a.wav", signals.synthesise_noise(1)),
        tmp_path / "20200202_020202.wav",
    )
    stamp = ["-metadata", "origination_date=2027:01:03", "-metadata", "origination_time=22-30-05"]
    run_ffmpeg("-i", plain, "-write_bext", 1, *stamp, path)
    assert read_start_time(path) == ("2027-01-03 21:30:05", "the BWF header")
    path.write_bytes(path.read_bytes().replace(b"2027:01:03", b"0000-00-00"))
    assert read_start_time(path) == ("2020-02-02 01:02:02", "the file name")


@pytest.mark.parametrize(
    ("zone", "utc"), [("", "03 22:30"), ("+2", "03 20:30"), ("-3:30", "04 02:00")]
)
def test_an_audiomoth_comment_has_its_own_zone(tmp_path, zone, utc):
    wav = signals.write_audio(tmp_path / "20270103_223005.WAV", signals.synthesise_noise(1))
    comment = AUDIOMOTH_COMMENT.format(zone).encode().ljust(384, b"\0")
    chunk = struct.pack("<4sI8sI", b"LIST", 12 + len(comment), b"INFOICMT", len(comment)) + comment
    wav.write_bytes(wav.read_bytes()[:36] + chunk + wav.read_bytes()[36:])
    with soundfile.SoundFile(tmp_path / "a.flac", "w", 16_000, 1) as flac:
        flac.comment = AUDIOMOTH_COMMENT.format(zone)
        flac.write(signals.synthesise_noise(1)[0])
    expected = (f"2027-01-{utc}:05", "the AudioMoth comment")
    assert read_start_time(wav) == read_start_time(tmp_path / "a.flac") == expected


def append_chunk(path, name, body):
    content = path.read_bytes() + struct.pack("<4sI", name, len(body)) + body + bytes(len(body) % 2)
    path.write_bytes(content[:4] + struct.pack("<I", len(content) - 8) + content[8:])


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026-03-09T22:30:00+01:00",
        "2026-03-09T21:30:00.250Z",
        "2026-03-09 17:30:00-4:00",
        "2026-03-09T22:30:00",
    ],
)
@pytest.mark.parametrize("container", ["WAV", "RF64"])
def test_a_guano_timestamp_after_the_samples(tmp_path, timestamp, container):
    path = tmp_path / "20200202_020202.wav"
    soundfile.write(path, signals.synthesise_noise(1)[0], 16_000, format=container)
    append_chunk(path, b"junk", b"odd")
    fields = f"GUANO|Version: 1.0\nWA|Timestamp: 2021-01-01T00:00:00\nTimestamp:  {timestamp}\r\n"
    append_chunk(path, b"guan", fields.encode())
    assert read_start_time(path) == ("2026-03-09 21:30:00", "the GUANO metadata")


def test_an_audiomoth_comment_survives_editors_and_conversions(tmp_path):
    path = signals.write_audio(tmp_path / "saved.wav", signals.synthesise_noise(1))
    comment = AUDIOMOTH_COMMENT.format("+2").encode().ljust(100, b"\0")
    append_chunk(path, b"LIST", b"INFOICMT" + struct.pack("<I", len(comment)) + comment)
    append_chunk(path, b"LIST", b"adtl")
    converted = [tmp_path / f"converted.{suffix}" for suffix in ("flac", "mp3", "m4a", "opus")]
    run_ffmpeg("-i", path, *converted)
    append_chunk(path, b"bext", bytes(320) + b"2027-02-0210:00:00" + bytes(264))
    for file in (path, *converted):
        assert read_start_time(file) == ("2027-01-03 20:30:05", "the AudioMoth comment"), file


def test_a_containers_creation_time_ranks_below_the_name(tmp_path):
    source = signals.write_audio(tmp_path / "a.wav", signals.synthesise_noise(4))
    stamp = ["-metadata", "creation_time=2026-03-09T21:30:00Z"]
    android = ["-movflags", "use_metadata_tags", "-metadata", "com.android.version=14"]
    names = "memo.m4a", "camera.mkv", "phone.mp4", "undated.m4a"
    memo, camera, phone, undated = (tmp_path / name for name in names)
    run_ffmpeg("-i", source, *stamp, memo, *stamp, camera, *stamp, *android, phone, undated)
    assert read_start_time(memo)[0] == read_start_time(camera)[0] == "2026-03-09 21:30:00"
    # Stamped at its end.
    assert read_start_time(phone)[0] in ("2026-03-09 21:29:55", "2026-03-09 21:29:56")
    assert read_start_time(undated) is None
    assert read_start_time(memo.rename(tmp_path / "20270103_223000.m4a"))[1] == "the file name"
