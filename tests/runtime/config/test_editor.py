import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.errors import StreamfuseError
from streamfuse.runtime.config import load_config
from streamfuse.runtime.config.editor import (
    add_alert,
    edit_config,
    remove_alert,
    set_value,
    update_alert,
)

TEXT = """\
# My home
Min_Score = 0.6  # found by trial

[min_scores]
"Dog bark" = 0.7  # the neighbour's

# The hall is noisy
[rooms.Hall.microphones]
shelf = {}

# Fire first
[[alerts]]
kinds = ["smoke"]
notify = ["json://127.0.0.1/fire"]  # my phone

# Then the door
[[alerts]]
labels = ["doorbell"]

# A second room, after the alerts
[rooms.porch]
microphones = { camera = "rtsp://127.0.0.1/porch" }
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(TEXT)
    return path


def test_only_the_changed_values_differ_whatever_their_spelling(path):
    with edit_config(path) as document:
        set_value(document, ["min_score"], 0.5)
        set_value(document, ["min_scores", "dog_bark"], 0.9)
        set_value(document, ["min_scores", "knock"], 0.8)
        update_alert(document, 0, {"cooldown": "1m", "for": None})
    expected = TEXT.replace("0.6", "0.5").replace("0.7", "0.9")
    expected = expected.replace("neighbour's\n", "neighbour's\nknock = 0.8\n")
    assert path.read_text() == expected.replace("my phone\n", 'my phone\ncooldown = "1m"\n')


EDITS = [
    lambda document: set_value(document, ["labels"], ["knock"]),
    lambda document: set_value(document, ["min_scores"], None),
    lambda document: set_value(document, ["web", "port"], 9000),
    lambda document: set_value(document, ["rooms", "hall", "min_scores", "knock"], 0.8),
    lambda document: set_value(document, ["rooms", "hall", "labels"], ["cough"]),
    lambda document: set_value(document, ["rooms", "porch", "min_scores", "knock"], 0.4),
    lambda document: set_value(document, ["rooms", "porch", "microphones", "b"], {"device": "b"}),
    lambda document: set_value(document, ["rooms", "the attic", "microphones", "a"], 'a "b" #c'),
    lambda document: add_alert(document, {"labels": ["knock"], "for": "1m", "name": None}),
    lambda document: remove_alert(document, 0),
]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("edits")


@given(order=st.permutations(range(len(EDITS))), edits_per_save=st.sampled_from([1, 10]))
def test_any_order_of_edits_gives_one_config_and_keeps_comment_lines(
    directory, order, edits_per_save
):
    path = directory / "config.toml"
    path.write_text(TEXT)
    for start in range(0, len(order), edits_per_save):
        with edit_config(path) as document:
            for index in order[start : start + edits_per_save]:
                EDITS[index](document)
    assert tomllib.loads(path.read_text()) == {
        "Min_Score": 0.6,
        "labels": ["knock"],
        "web": {"port": 9000},
        "alerts": [{"labels": ["doorbell"]}, {"labels": ["knock"], "for": "1m"}],
        "rooms": {
            "Hall": {
                "microphones": {"shelf": {}},
                "min_scores": {"knock": 0.8},
                "labels": ["cough"],
            },
            "porch": {
                "microphones": {"camera": "rtsp://127.0.0.1/porch", "b": {"device": "b"}},
                "min_scores": {"knock": 0.4},
            },
            "the attic": {"microphones": {"a": 'a "b" #c'}},
        },
    }
    comments = [line for line in TEXT.splitlines() if line.startswith("#")]
    assert sorted(comments) == sorted(
        comment for comment in path.read_text().splitlines() if comment.startswith("#")
    )


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda document: set_value(document, ["min_score"], 2), "at most 1"),
        (lambda document: set_value(document, ["min_score", "a"], 2), "must be a table"),
        (lambda document: update_alert(document, 1, {"rooms": ["attic"]}), "room 'attic'"),
        (lambda document: remove_alert(document, 2), "no alert at index 2"),
    ],
)
def test_an_invalid_edit_changes_nothing(path, edit, message):
    with pytest.raises(StreamfuseError, match=message), edit_config(path) as document:
        edit(document)
    assert path.read_text() == TEXT


@pytest.mark.parametrize(
    "text",
    [
        "[rooms.hall.microphones]\na = 'x'\n[[alerts]]\ndeaf = true",
        "rooms.hall.microphones.a = 'x'\nalerts = [{ deaf = true }]\n",
        "alerts = [{ deaf = true }]\n[rooms]\nhall.microphones.a = 'x'\nhall.pause = []\n",
        "rooms = { hall = { microphones = { a = 'x' } } }\n[[alerts]]\ndeaf = true\n",
        "[rooms.hall]\n[[alerts]]\ndeaf = true\n[rooms.hall.microphones]\na = 'x'\n",
    ],
)
def test_every_toml_layout_can_be_extended(path, text):
    path.write_text(text)
    with edit_config(path) as document:
        set_value(document, ["rooms", "hall", "min_scores", "knock"], 0.3)
        set_value(document, ["rooms", "attic", "microphones", "a"], "y")
        add_alert(document, {"labels": ["knock"]})
    config = load_config(path)
    assert config.rooms["hall"].min_scores == {"knock": 0.3} and len(config.alerts) == 2
    assert [room.microphones["a"].device for room in config.rooms.values()] == ["x", "y"]


def test_a_save_in_a_text_editor_meanwhile_is_not_overwritten(path):
    with pytest.raises(StreamfuseError, match="another program"), edit_config(path) as document:
        set_value(document, ["min_score"], 0.1)
        path.write_text("min_score = 0.2")
    assert load_config(path).min_score == 0.2


def test_concurrent_edits_of_a_new_file_all_apply(tmp_path):
    path = tmp_path / "new" / "config.toml"

    def add_score(number):
        with edit_config(path) as document:
            set_value(document, ["min_scores", f"label{number}"], 0.5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_score, range(8)))
    assert len(load_config(path).min_scores) == 8
    assert [entry.stat().st_mode & 0o777 for entry in (path, path.parent)] == [0o600, 0o700]


@pytest.mark.parametrize("old_mode, new_mode", [(0o644, 0o600), (0o640, 0o640)])
def test_a_link_line_endings_and_a_chosen_group_survive(path, tmp_path, old_mode, new_mode):
    path.write_text(TEXT, "utf-8-sig", newline="\r\n")
    path.chmod(old_mode)
    (link := tmp_path / "link.toml").symlink_to(path)
    with edit_config(link) as document:
        set_value(document, ["min_score"], 0.5)
    assert path.read_bytes() == TEXT.replace("0.6", "0.5").replace("\n", "\r\n").encode()
    assert link.is_symlink() and path.stat().st_mode & 0o777 == new_mode
