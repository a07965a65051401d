import numpy as np
import pytest

from streamfuse.audio.arrays import ArraySource
from streamfuse.audio.source import Block
from streamfuse.outputs.active_alarms import HOLD_S, AlarmTracker
from streamfuse.runtime.config import Config
from streamfuse.runtime.driver import Driver, PacingMode, SourceReader
from streamfuse.runtime.models import load_models
from streamfuse.runtime.room_runner import Outbox
from tests.runtime.conftest import STUB_MODEL
from tools.support import signals
from tools.support.sample_messages import build_event, build_start, build_status, build_update


def find_active_seconds(messages_by_second, late_s=0.0):
    tracker, active_seconds = AlarmTracker(), []
    for now_s in range(400):
        for message in messages_by_second.get(now_s, ()):
            tracker.process_message(message, now_s, late_s)
        active_seconds += [now_s for _ in tracker.get_active_alarms(now_s)]
    return active_seconds


@pytest.mark.parametrize("period_s", [54, 60, 66])
def test_one_co_group_a_minute_is_one_alarm(period_s):
    groups = {index * period_s: [build_event("alarm", kind="co")] for index in range(4)}
    assert find_active_seconds(groups) == list(range(3 * period_s + int(HOLD_S["co"])))


def test_the_engines_messages_for_one_co_group_a_minute_are_one_alarm():
    groups = signals.synthesise_beep_pattern(
        200, beep_s=0.1, period_s=0.2, beeps=4, cycle_s=60, start_s=55
    )
    samples = signals.synthesise_noise(400, microphones=1)
    samples[0, : len(groups)] += 0.05 * groups  # at 5, 65, 125 and 185 s
    config, messages = Config(model=STUB_MODEL), {}
    with Driver(load_models(config), config, 0, PacingMode.MAX_THROUGHPUT) as driver:
        driver.add_reader(
            SourceReader(room := driver.create_room("hall", ArraySource(signals.RATE_HZ, 1)))
        )
        room.emits_updates = True
        for now_s, block in enumerate(np.split(samples, 400, axis=1)):
            room.push(Block(block, np.ones(1, bool)))
            driver.score_queue.dispatch_pending(flush=True)
            room.drain(outbox := Outbox())
            messages[now_s] = [*outbox.messages, room.get_status()]
    active_seconds = find_active_seconds(messages)
    assert active_seconds == list(range(active_seconds[0], active_seconds[-1] + 1))
    assert active_seconds[0] < 70 and 185 + 60 < active_seconds[-1] < 185 + 2 * HOLD_S["co"]


def test_other_sounds_do_not_end_an_alarm_and_heartbeats_extend_it():
    messages = {
        now_s: [build_update("speech"), build_status(sounding=["a"])] for now_s in range(1, 50)
    }
    messages[0] = [build_update("alarm", kind="smoke", id="a")]
    assert find_active_seconds(messages) == list(range(59))


@pytest.mark.parametrize(("label_at_s", "end_s"), [(None, 39), (5, 14)])
def test_a_continuation_extends_an_alarm_until_it_gets_another_label(label_at_s, end_s):
    messages = {now_s: [build_status(sounding=["b"])] for now_s in range(1, 30)}
    messages[0] = [build_event("alarm", kind="smoke", offset=8.0), build_start(id="b", onset=8.0)]
    messages[label_at_s] = [build_update("speech", id="b")]
    assert find_active_seconds(messages) == list(range(end_s))


def test_chirps_beeps_and_old_events_are_not_active_alarms():
    assert not find_active_seconds(
        {0: [build_event("alarm", kind="low_battery"), build_event("alarm")]}
    )
    assert not find_active_seconds({0: [build_event("alarm", kind="co")]}, late_s=600)
