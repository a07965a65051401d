from datetime import datetime, timedelta

import numpy as np
import pytest

from streamfuse.audio.arrays import ArraySource
from streamfuse.audio.source import Block
from streamfuse.hours import Hours
from streamfuse.runtime.config import Config, load_config
from streamfuse.runtime.driver import Driver, PacingMode, SourceReader
from streamfuse.runtime.models import load_models
from streamfuse.runtime.pausing import Pause, load_pause, reports_alarms_while_paused
from tests.runtime.conftest import STUB_MODEL
from tools.support import signals

MIDNIGHT = datetime(2027, 1, 4).astimezone()


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ({}, "..PPPP...."),
        ({0: (True, None), 8: (False, None)}, "PPPPPPPP.."),
        ({3: (False, None)}, "..P......."),
        ({3: (False, 3600)}, "..P.PP...."),
        ({7: (True, 7200)}, "..PPPP.PP."),
        ({0: (False, None)}, "..PPPP...."),
    ],
)
@pytest.mark.parametrize("restart", [False, True])
def test_a_request_overrides_the_schedule_for_its_time(requests, expected, restart):
    config = Config(pause=["02:00-06:00"])
    pause, paused = load_pause(config, "Hall"), ""
    for hour in range(27):
        now = MIDNIGHT + timedelta(hours=hour)
        if hour in requests:
            pause.submit_request(*requests[hour], now)
        if restart:
            pause = load_pause(config, "hall")
        paused += "P" if pause.get_state(now) else "."
    assert paused == expected.ljust(26, ".") + "P"  # the next night is paused again


@pytest.mark.parametrize(
    ("spans", "request_s", "cause", "end_hour"),
    [
        (["22:00-06:00"], 0, "schedule", 6),
        (["22:00-06:00", "05:00-09:00"], 0, "schedule", 9),
        (["00:00-24:00"], 0, "schedule", None),
        ([], None, "request", None),
        (["02:00-06:00"], 3600, "request", 1),
        (["02:00-06:00"], 3 * 3600, "request", 6),
    ],
)
def test_the_state_has_the_cause_and_the_end(spans, request_s, cause, end_hour):
    pause = load_pause(Config(pause=spans), "hall")
    if cause == "request":
        pause.submit_request(True, request_s, MIDNIGHT)
    for elapsed_s in 0, 90.5:
        state = pause.get_state(MIDNIGHT + timedelta(seconds=elapsed_s))
        assert state == (cause, end_hour and MIDNIGHT + timedelta(hours=end_hour))


def test_a_resume_is_not_stored_as_an_override_of_the_next_night():
    config = Config(pause=["00:00-06:00"])
    load_pause(config, "hall").submit_request(False, None, MIDNIGHT)
    assert load_pause(config, "hall").get_state(MIDNIGHT + timedelta(days=1))
    assert load_pause(config, "attic").get_state(MIDNIGHT)


def test_a_corrupt_file_pauses_and_a_failed_write_is_reported(tmp_path):
    (tmp_path / "file").write_bytes(b"\0" * 40)
    assert Pause(Hours([]), tmp_path / "file").get_state(MIDNIGHT) == ("request", None)
    pause = Pause(Hours([]), tmp_path / "file" / "pause.json")
    assert pause.get_state(MIDNIGHT) is None
    pause.submit_request(True, None, MIDNIGHT)
    assert pause.get_state(MIDNIGHT) and "will not survive a restart" in pause.problem


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", False),
        ("[[alerts]]\nkinds = ['CO']", True),
        ("[[alerts]]\nlabels = ['Alarm']\nrooms = ['Hall']", True),
        ("[[alerts]]\nkinds = ['smoke']\nrooms = ['attic']", False),
        ("[[alerts]]\nlabels = ['alarm']\nkinds = ['low_battery']", False),
        ("[[alerts]]\nlabels = ['knock']", False),
        ("alarms_while_paused = false\n[[alerts]]\nkinds = ['smoke']", False),
        ("alarms_while_paused = false\n[rooms.hall]\nalarms_while_paused = true", True),
    ],
)
def test_alarms_while_paused_defaults_to_whether_a_rule_applies(text, expected, tmp_path):
    (tmp_path / "config.toml").write_text(text)
    assert reports_alarms_while_paused(load_config(tmp_path / "config.toml"), "hall") is expected


def test_a_pause_makes_no_sound_and_leaves_out_the_levels_that_it_would_falsify():
    config = Config(model=STUB_MODEL)
    with Driver(load_models(config), config, 0, PacingMode.MAX_THROUGHPUT) as driver:
        driver.add_reader(
            SourceReader(room := driver.create_room("a", ArraySource(signals.RATE_HZ, 2)))
        )
        for process_block, length_s in (room.push, 58), (room.skip, 72), (room.push, 110):
            process_block(Block(signals.synthesise_noise(length_s), np.ones(2, bool)))
        messages = driver.finish()
    assert [(message.type, message.onset) for message in messages] == [("level", 0), ("level", 180)]
    assert messages[0].leq_db == pytest.approx(messages[1].leq_db, abs=0.5)


@pytest.mark.parametrize("pause_s", [2.1, 3.0, 3.5])
@pytest.mark.parametrize(("gain", "expected"), [(1, {"ok"}), (0, {"ok", "silent"})])
def test_only_a_muted_microphone_is_silent_after_a_resume(pause_s, gain, expected):
    config, present, states = Config(model=STUB_MODEL), np.ones(2, bool), set()
    with Driver(load_models(config), config, 0, PacingMode.MAX_THROUGHPUT) as driver:
        room = driver.create_room("a", ArraySource(signals.RATE_HZ, 2))
        room.paused = True
        room.skip(Block(signals.synthesise_noise(pause_s), present))
        room.paused = False
        for samples in np.split(gain * signals.synthesise_noise(4), 40, axis=1):
            states |= {microphone.state for microphone in room.get_status().microphones}
            room.push(Block(samples, present))
    assert states == expected


@pytest.mark.parametrize("span", ["22:00-07:00", "22-7", "22.00 \u2013 7.00", "22:00 to 07:00"])
def test_hours_run_over_midnight(span):
    paused_hours = [hour for hour in range(24) if MIDNIGHT + timedelta(hours=hour) in Hours([span])]
    assert paused_hours == [*range(7), 22, 23]
