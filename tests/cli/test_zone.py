"""`streamfuse zone`, the zones file, and positions in the config."""

import json

import numpy as np
import pytest
import soundfile

from streamfuse.cli import main
from streamfuse.conventions import RATE_HZ
from streamfuse.detection.spatial.zone_file import load_zones, save_zones
from streamfuse.errors import StreamfuseError
from streamfuse.runtime.config import load_config
from tools.support.array_signals import add_sensor_noise, play_from, synthesise_bursts


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    for name, azimuth_deg in ("television", 40), ("door", 200):
        samples = add_sensor_noise(play_from(synthesise_bursts(8, seed=azimuth_deg), azimuth_deg))
        soundfile.write(directory / f"{name}.wav", samples.T, RATE_HZ)
    soundfile.write(directory / "stereo.wav", samples[:2].T, RATE_HZ)
    return directory


@pytest.fixture
def run_zone(recordings, tmp_path, monkeypatch, capsys):
    """Runs the command on zones.json, and returns its exit status and output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        words = [str(recordings / word) if word.endswith(".wav") else word for word in arguments]
        with pytest.raises(SystemExit) as exit_info:
            main(["zone", *words, "--out", "zones.json"])
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_command


def write_config(path, microphones):
    lines = [f"m{number} = {{ {entry} }}" for number, entry in enumerate(microphones, 1)]
    path.write_text("\n".join(["[rooms.hall.microphones]", *lines]))
    return path


def test_zones_are_learnt_listed_renamed_and_removed(run_zone, tmp_path):
    assert run_zone("television", "television.wav")[0] == run_zone("door", "door.wav")[0] == 0
    assert run_zone("Television", "television.wav")[0] == 0
    assert run_zone("--rename", "television", "tv")[0] == 0
    assert run_zone("--list")[1].split()[4:] == ["door", "4", "phase", "tv", "4", "phase"]
    assert run_zone("--remove", "door")[0] == 0
    assert [zone.name for zone in load_zones(tmp_path / "zones.json").zones] == ["tv"]


def test_a_refused_command_names_the_cause_and_leaves_the_file(run_zone, tmp_path):
    for device in "ReSpeaker", "Kinect":
        entries = [f'device = "{device}", channel = {channel}' for channel in range(1, 5)]
        write_config(tmp_path / f"{device}.toml", entries)
    run_zone("television", "television.wav", "--config", "ReSpeaker.toml")
    run_zone("door", "door.wav")
    content = (tmp_path / "zones.json").read_bytes()
    for arguments, message in [
        (["radio", "television.wav"], "too similar to the zone 'television'"),
        (["radio", "stereo.wav"], "learnt on 4 microphones, not on these 2"),
        (["radio", "door.wav", "--config", "Kinect.toml"], "was channel 1 of respeaker"),
        (["radio", "door.wav", "stereo.wav"], "has 2 channels, but the room has 4"),
        (["radio/2", "door.wav"], "cannot name a zone"),
        (["--remove", "televison"], "did you mean 'television'?"),
        (["--rename", "door", "Television"], "already a zone 'television'"),
        (["radio"], "at least two microphones"),
    ]:
        status, output = run_zone(*arguments)
        assert status == 1
        assert message in output
    assert (tmp_path / "zones.json").read_bytes() == content


def test_another_kind_of_file_is_not_overwritten(run_zone, tmp_path):
    (tmp_path / "zones.json").write_text('{"notes": 1}')
    assert "is not a usable zones file" in run_zone("door", "door.wav")[1]
    assert (tmp_path / "zones.json").read_text() == '{"notes": 1}'


def test_the_file_survives_an_editor_and_refuses_damage(run_zone, tmp_path):
    run_zone("door", "door.wav")
    path = tmp_path / "zones.json"
    content = path.read_bytes()
    stored = json.loads(content)
    path.write_text(json.dumps(stored, indent=1), "utf-8-sig", newline="\r\n")
    zone_set = load_zones(path)
    covariance = zone_set.zones[0].phase.covariance
    np.testing.assert_allclose(np.trace(covariance, axis1=1, axis2=2), 1, atol=1e-5)
    save_zones(zone_set, path)
    assert path.read_bytes() == content

    zone = stored["zones"][0]
    negated = zone["phase"] | {"covariance": [-value for value in zone["phase"]["covariance"]]}
    for change, message in [
        ({"version": 2}, "upgrade streamfuse"),
        ({"zones": [zone | {"levels_db": [0]}]}, "not a usable zones file"),
        ({"zones": [zone | {"phase": negated}]}, "not positive semi-definite"),
    ]:
        path.write_text(json.dumps(stored | change))
        with pytest.raises(StreamfuseError, match=message):
            load_zones(path)


def test_a_zone_is_learnt_live(run_zone, recordings, microphones, tmp_path):
    microphones.add("array", channels=4)
    samples, _ = soundfile.read(recordings / "television.wav")
    soundfile.write(tmp_path / "programme.wav", np.tile(samples, (8, 1)), RATE_HZ)
    microphones.play("array", tmp_path / "programme.wav")
    status, output = run_zone("tv", "--device", "array", "--channels", "4", "--seconds", "5")
    assert status == 0, output
    assert "too similar to the zone 'tv'" in run_zone("radio", "television.wav")[1]


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        (["[0, 0]", "[0.0, 0]"], "'m1' and 'm2' have the same position"),
        (["[0, 0]", "[6, 0]"], "are 6 m apart.*write 6 cm as 0.06"),
        (["[0, 0]", "[0.0006, 0]"], "are 0.0006 m apart"),
        (["[0, 0]", None], "'m2' has no position"),
        (["[0, 0]", "[0.06]"], r"m2.position must be \[x, y\]"),
        (["[0, 0]", "[0,06, 0]"], "line 3"),
        (["[0, 0]", "[nan, 0]"], "m2.position must be a number"),
        (["[0, 0]", "[0.06, 0, 0]"], r"\[x, y\] and others \[x, y, z\]"),
        (["[0, 0, 0]", "[0, 0, 0.1]"], "vertical line"),
    ],
)
def test_impossible_positions_are_refused(positions, message, tmp_path):
    entries = [
        f"channel = {channel}" + (f", position = {position}" if position else "")
        for channel, position in enumerate(positions, 1)
    ]
    with pytest.raises(StreamfuseError, match=message):
        load_config(write_config(tmp_path / "home.toml", entries))


def test_separate_devices_may_be_far_apart(tmp_path):
    entries = ['device = "a", position = [0, 0]', 'device = "b", position = [6, 0]', 'device = "c"']
    room = load_config(write_config(tmp_path / "home.toml", entries)).room("hall")
    assert [microphone.position for microphone in room.microphones.values()] == [
        [0, 0],
        [6, 0],
        None,
    ]
