import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.errors import StreamfuseError
from streamfuse.model.file import load_model
from streamfuse.runtime.config import Config, MicrophoneSettings, load_config
from streamfuse.runtime.config.devices import assign_devices
from streamfuse.runtime.room_labels import RoomLabels
from tests.conftest import skip_unavailable

EXAMPLES = Path(__file__).parents[3] / "config"
CLEAN = """
model = "models/mine.sfm"
labels = ["cough", "knock"]
min_score = 0.5
[segmenter]
hangover_s = 0.3
[clips]
enabled = true
[rooms."Küche"]
min_scores.cough = 0.9
segmenter.threshold_db = 9
microphones = { left = "USB", right = { device = "USB", channel = 2 } }
"""


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "c.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "c.toml")

    return load_text


def test_a_room_inherits_what_it_does_not_set(load_text, tmp_path):
    config = load_text(CLEAN)
    room = config.room("küche")
    assert config.model == tmp_path / "models" / "mine.sfm"
    assert (room.labels, room.min_score, room.min_scores) == (
        ["cough", "knock"],
        0.5,
        {"cough": 0.9},
    )
    assert (room.segmenter.threshold_db, room.segmenter.hangover_s) == (9, 0.3)
    assert room.microphones["right"] == MicrophoneSettings(device="USB", channel=2)
    assert config.room("unlisted").segmenter == config.segmenter


@pytest.mark.parametrize(
    ("clean", "variant"),
    [
        ("\nmodel", "\ufeffmodel"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", "  \n\n"),
        ("min_score =", "Min-Score ="),
        ("[segmenter]", "[SEGMENTER]"),
        ('"models/mine.sfm"', r"'models\mine.sfm'"),
        ("0.5", '"0,5"'),
        ("true", '"Yes"'),
        ("channel = 2", 'channel = "2"'),
        ('["cough", "knock"]', '"cough, knock"'),
        ("ü", "u\u0308"),
    ],
)
def test_a_file_as_people_type_it_reads_like_the_clean_one(load_text, clean, variant):
    assert load_text(CLEAN.replace(clean, variant)) == load_text(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lables = []", "'lables'; did you mean 'labels'"),
        ("[rooms.a.microphones.m]\nchanel = 2", "rooms.a.microphones.m.chanel.*'channel'"),
        ("threshold_db = 3", r"belongs under \[segmenter\]"),
        ("[history]\nmodel = 'x'", "belongs at the top"),
        ("min_score = 80", "min_score must be a number of at least 0 and at most 1, not 80"),
        ("min_score = nan", "min_score must be a number"),
        ("[segmenter]\nlongest_s = 99", "segmenter.longest_s must be from"),
        ("[history]\nmax_mb = '1,000'", "history.max_mb must be a number"),
        ("\nmin_score = 0,5", "line 2.*decimal point"),
        ("[clips]\nenabled = True", "true or false"),
        ("model = mine.sfm", "in quotes"),
        ("model = “mine.sfm”", "straight quotes"),
        (r'model = "C:\Users\me"', "single quotes"),
        (r'model = "models\test"', "single quotes"),
        ("[rooms.living room]", "in quotes"),
        ("My settings\nmin_score = 1", "line 1.*comment"),
        ("[[rooms]]\nname = 'a'", r"\[rooms.NAME\]"),
        ('[rooms."a/b"]', "cannot name a room"),
        ("[rooms.a]\n[rooms.A]", "twice"),
        ("workers = 1\nWorkers = 2", "twice"),
        ("rooms.a.microphones = { x = 'USB', y = 'USB' }", "'x' and 'y' are the same channel"),
        ("pause = ['10pm-7am']", "pause must be two times"),
        ("[rooms.a]\npause = '25:00-26:00'", "rooms.a.pause must be two times"),
        ("[alerts]\nlabels = ['a']", r"\[\[alerts\]\]"),
        ("[[alerts]]\nlabels = 'a'\n[[alerts]]\nlabel = 'a'", r"alerts\[2\].label.*'labels'"),
        ("[[alerts]]\nlabels = 'a'\nfor = 'long'", r"alerts\[1\].for"),
        ("[[alerts]]\nlabels = 'a'\ncommand = 'say hi'", "no shell"),
        ("[history]\ncooldown = '1m'", r"belongs under \[\[alerts"),
        ("publish = 'nowhere'", "publish: "),
        ("a = " + "[\n" * 5000, "nested too deeply"),
        ("a." * 5000 + "a = 1", "characters long"),
        ("#\n" * 600_000, "at most"),
    ],
    ids=lambda value: value[:25],
)
def test_a_mistake_is_named_with_its_fix(load_text, text, message):
    with pytest.raises(StreamfuseError, match=rf"c\.toml: .*{message}"):
        load_text(text)


def test_alerts_keep_their_urls_and_arguments_whole(load_text):
    text = """[[alerts]]
        Labels = "water, cough"
        for = "10m"
        notify = "mailto://example.org?to=a,b"
        command = ["printf", " %s\\n", ""]"""
    (rule,) = load_text(text).alerts
    assert (rule.labels, rule.lasting) == (["water", "cough"], "10m")
    assert rule.notify == ["mailto://example.org?to=a,b"]
    assert rule.command == ["printf", " %s\n", ""]


def test_unreadable_files_are_named(load_text, tmp_path):
    with pytest.raises(StreamfuseError, match="save it as UTF-8"):
        load_text(CLEAN, "utf-16")
    with pytest.raises(StreamfuseError, match=r"none\.toml.*No such file"):
        load_config(tmp_path / "none.toml")


@pytest.mark.parametrize(
    "value",
    ['"rtsp://me:hunter2@host', '["rtsp://me:hunter2@host"]', "{device = ['rtsp://me:hunter2@h']}"],
)
def test_no_message_repeats_a_password(load_text, value):
    with pytest.raises(StreamfuseError) as raised:
        load_text(f"rooms.a.microphones.m = {value}")
    assert "hunter2" not in str(raised.value)


@given(
    start_index=st.integers(0, len(CLEAN)),
    deleted_count=st.integers(0, 12),
    text=st.text("[]{}=.\"'\\\n 1a~-", max_size=5),
)
def test_any_damage_gives_a_config_or_a_message(tmp_path_factory, start_index, deleted_count, text):
    path = tmp_path_factory.mktemp("fuzz") / "c.toml"
    path.write_text(CLEAN[:start_index] + text + CLEAN[start_index + deleted_count :])
    try:
        assert isinstance(load_config(path), Config)
    except StreamfuseError as error:
        assert str(error).startswith(str(path))


def test_devices_become_the_named_microphones_of_one_room():
    rooms = assign_devices(Config(), ["hw:1,0", "rtsp://me:hunter2@cam/x?t=1"], 2, "porch").rooms
    assert list(rooms["porch"].microphones) == ["hw_1,0-1", "hw_1,0-2", "cam-1", "cam-2"]
    assert "hunter2" not in repr(rooms)


def test_a_room_is_selected_from_the_config():
    config = load_config(EXAMPLES / "building.toml")
    assert list(assign_devices(config, room="Ward").rooms) == ["ward"]
    with pytest.raises(StreamfuseError, match="did you mean 'ward'"):
        assign_devices(config, room="wrad")
    with pytest.raises(StreamfuseError, match="--room"):
        assign_devices(config, ["USB"])


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_the_examples_fit_the_starter_model(path):
    config, model = assign_devices(load_config(path)), load_model()
    assert all(
        RoomLabels(config.room(room), model).filter.includes("alarm")
        for room in config.rooms
        if room != "porch"
    )


def test_systemd_accepts_the_unit():
    if not shutil.which("systemd-analyze"):
        skip_unavailable("needs systemd-analyze")
    command = ["systemd-analyze", "verify", EXAMPLES / "streamfuse.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "streamfuse.service" not in result.stderr, result.stderr
