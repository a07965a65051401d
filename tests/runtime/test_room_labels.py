"""No setting of a room suppresses a smoke or CO alarm."""

from pathlib import Path

import pytest

import streamfuse
from streamfuse import StreamfuseError
from streamfuse.audio.arrays import ArraySource
from streamfuse.conventions import RATE_HZ
from streamfuse.runtime.config import AlertRule, Config, RoomSettings
from streamfuse.runtime.driver import Driver, PacingMode
from streamfuse.runtime.models import Models
from streamfuse.runtime.room_labels import RoomLabels
from streamfuse.training.lesson_edits import forget_label
from tests.sounds import simulate_room, synthesise_sound
from tools.support.signals import PATTERNS, synthesise_beep_pattern

SMOKE_RULE = AlertRule(kinds=["smoke"], command=["true"])


@pytest.mark.parametrize("kind", PATTERNS)
@pytest.mark.parametrize(
    "settings",
    [{"labels": ["knocks"]}, {"min_score": 1.0}, {"min_scores": {"alarm": 1.0}}],
    ids=["labels", "min_score", "min_scores"],
)
def test_an_alarm_is_reported_by_a_model_that_has_no_such_label(format_1_model, kind, settings):
    samples = simulate_room(20, (3, synthesise_beep_pattern(16, *PATTERNS[kind])), microphones=1)
    events = streamfuse.replay(samples, RATE_HZ, model=format_1_model, config=Config(**settings))
    alarms = {(event.label, event.kind, event.decided_by) for event in events if event.kind}
    assert alarms == {("alarm", kind, "pattern")}


def test_a_refused_label_becomes_unknown_with_the_remaining_probability(format_1_model):
    samples = simulate_room(6, (3, synthesise_sound("knocks")), microphones=1)
    (knock,), (rejected,) = (
        streamfuse.replay(samples, RATE_HZ, model=format_1_model, config=config)
        for config in (Config(), Config(labels=["claps", "unknown"]))
    )
    assert (knock.label, rejected.label, rejected.decided_by) == ("knocks", "unknown", "fusion")
    assert rejected.score == pytest.approx(1 - knock.score)


def test_a_forgotten_lesson_is_a_problem_and_a_misspelt_label_an_error():
    taught = streamfuse.load_model(Path(__file__).parents[1] / "training/taught_0.1.0.sfm")
    label = taught.labels[-1]
    room_labels = RoomLabels(
        RoomSettings(labels=[label], min_scores={label: 0.5}), forget_label(taught, label)
    )
    assert room_labels.problems == [
        f"the config names the label {label!r}, whose lessons were forgotten"
    ]
    with pytest.raises(StreamfuseError, match="no label 'kettel'"):
        RoomLabels(RoomSettings(labels=["kettel"]), taught)


def test_a_live_room_with_a_smoke_rule_starts_despite_an_unknown_label(format_1_model):
    config = Config(labels=["kettle"], alerts=[SMOKE_RULE])
    with Driver(Models(format_1_model), config, 0, PacingMode.LIVE) as driver:
        (problem,) = driver.create_room("hall", ArraySource(RATE_HZ, 1)).get_status().problems
    assert "no label 'kettle'" in problem
