from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import MicrophoneStatus
from streamfuse.outputs.alerts.room_merger import RoomMerger
from streamfuse.outputs.alerts.sounds import RuleState, get_end_time
from streamfuse.outputs.alerts.summary import SummaryState
from streamfuse.outputs.alerts.watcher import Watcher
from streamfuse.runtime.config.alert_rules import AlertRule, check_rule_rooms
from tests.outputs.alerts.messages import (
    NOON,
    SMOKE,
    get_time,
    make_alarm,
    make_event,
    make_update,
)
from tools.support.sample_messages import build_status

HOUR_S = 3600


def get_alerts(watcher, messages, past=False):
    return [alert for message in messages for _, alert in watcher.process_message(message, past)]


def run_rule(messages, **settings):
    alerts = get_alerts(Watcher([AlertRule(**settings)]), messages)
    return [((alert.time - NOON).total_seconds(), alert.text) for alert in alerts]


def run_merger(messages, **settings):
    """The text of each notification, at the moment that it is triggered and at the end."""
    watcher, merger, notifications = Watcher([AlertRule(**settings)]), RoomMerger(), []
    for message in sorted(messages, key=get_end_time):
        merger.observe(message)
        for alert, is_new in map(merger.merge, watcher.process_message(message)):
            if is_new:
                notifications.append((alert.text, alert))
    return [text for text, _ in notifications], [alert.text for _, alert in notifications]


def test_labels_rooms_and_scores_select():
    messages = [
        make_event("dog_bark", 0, 1, room="attic"),
        make_event("cough", 2, 3),
        make_event("dog_bark", 4, 5, score=0.5),
        make_event("dog_bark", 6, 7),
    ]
    rule = {"labels": ["Dog bark"], "rooms": ["Kitchen"], "min_score": 0.8}
    assert run_rule(messages, **rule) == [(7, "Dog bark in kitchen")]


@pytest.mark.parametrize(
    ("settings", "expected_times_s"),
    [({"zones": ["Door"]}, [3, 9]), ({"ignore_zones": ["television"]}, [3, 5, 9])],
)
def test_zones_select_every_sound_but_smoke_and_co(settings, expected_times_s):
    messages = [
        make_event("dog_bark", 0, 1, zone="television"),
        make_event("dog_bark", 2, 3, zone="door"),
        make_event("dog_bark", 4, 5),
        make_event("alarm", 8, 9, kind="smoke", zone="television"),
    ]
    alerts = run_rule(messages, labels=["dog_bark", "alarm"], cooldown="0s", **settings)
    assert [time_s for time_s, _ in alerts] == expected_times_s


def test_a_rule_fires_once_during_a_sound_but_not_on_an_early_update():
    messages = [make_update("water", 0, end_s) for end_s in (0.3, 2, 4)]
    messages.append(make_event("water", 0, 9, id="open"))
    assert run_rule(messages, labels=["water"], cooldown="0s") == [(2, "Water in kitchen")]
    messages = [make_update("alarm", 0, 0.3), make_event("knock", 0, 1, id="open")]
    assert run_rule(messages, labels=["alarm"]) == []


@pytest.mark.parametrize("rule", [{"kinds": ["smoke", "co"]}, {"labels": ["alarm"]}])
@pytest.mark.parametrize("kind", ["smoke", "co"])
def test_a_confirmed_alarm_fires_at_once_as_critical_whatever_min_score(rule, kind):
    watcher = Watcher([AlertRule(**rule, min_score=0.99)])
    [alert] = get_alerts(watcher, [make_update("alarm", 0, 0.2, kind=kind, score=0.1)])
    assert (alert.priority, alert.id) == ("critical", "open")
    assert "carbon monoxide alarm in kitchen" in alert.text.lower()


def test_kinds_narrow_only_the_alarm_label():
    messages = [make_event("alarm", 0, 1), make_event("alarm", 2, 3, kind="co")]
    messages += [make_event("glass_break", 4, 5), make_event("alarm", 6, 7, kind="smoke")]
    watcher = Watcher([AlertRule(labels=["alarm", "glass_break"], kinds=["CO"])])
    assert [(alert.label, alert.priority) for alert in get_alerts(watcher, messages)] == [
        *(("alarm", "critical"), ("glass_break", "normal"))
    ]


def test_the_cooldown_applies_to_one_alarm_and_never_to_a_new_one():
    messages = [*make_alarm(0, 20), *make_alarm(40, 400)]
    assert [time_s for time_s, _ in run_rule(messages, kinds=["smoke"])] == [7, 47, 347]
    repeats = run_rule(make_alarm(0, 130), kinds=["smoke"], cooldown="0s")
    assert [time_s for time_s, _ in repeats] == [7, 67, 127]


def test_neither_a_chirp_nor_a_past_alert_suppresses_a_smoke_alarm():
    watcher = Watcher([AlertRule(labels=["alarm"])])
    chirps = [make_event("alarm", time_s, time_s + 1, kind="low_battery") for time_s in (0, 1)]
    alarm = make_alarm(2, 40)
    alerts = get_alerts(watcher, [*chirps, *alarm[:3]], past=True)
    alerts += get_alerts(watcher, [*alarm[3:], make_event("alarm", 60, 61)])
    assert [(alert.kind, alert.past) for alert in alerts] == [
        *(("low_battery", True), ("smoke", True), ("smoke", False))
    ]
    messages = [make_event("alarm", 0, 9, kind="low_battery"), *make_alarm(10, 20)]
    assert SMOKE in run_rule(messages, labels=["alarm"], lasting="8s")[1][1]


def test_for_bridges_short_gaps_and_follows_the_heartbeat():
    rule = {"labels": ["water"], "lasting": "10 minutes"}
    sounds = [make_event("water", 0, 290), make_event("cough", 295, 296)]
    sounds.append(make_update("water", 310, 315))
    heartbeats = [
        build_status(time=get_time(time_s), sounding=["open"]) for time_s in range(320, 900, 10)
    ]
    assert run_rule([*sounds, *heartbeats], **rule) == [(600, "Water in kitchen for 10 min")]
    assert run_rule([*sounds, *heartbeats], **rule, max_gap="10s") == []
    # After a monitor's crash, its next run no longer lists the sound.
    assert run_rule([*sounds, build_status(time=get_time(999))], **rule) == []


@given(
    st.lists(st.floats(3, 199), max_size=20),
    st.sampled_from([{}, {"lasting": "45s"}, {"times": 3, "within": "1m"}]),
)
def test_alerts_are_the_same_with_heartbeats_as_in_a_replay_without(heartbeat_times_s, rule):
    update, event = make_update("water", 0, 2.5), make_event("water", 0, 200, id="open")
    heartbeats = [
        build_status(time=get_time(time_s), sounding=["open"])
        for time_s in sorted(heartbeat_times_s)
    ]
    rule = rule | {"labels": ["water"], "cooldown": "70s"}
    replayed = run_rule([update, event], **rule)
    assert len(replayed) == 3 and run_rule([update, *heartbeats, event], **rule) == replayed


def test_times_counts_each_burst_once_within_the_period():
    rule = {"labels": ["cough"], "times": 5, "within": "1m", "cooldown": "0s"}
    bouts = [make_event("cough", t, t + 1, count=n) for t, n in ((0, 4), (70, 3), (80, 2), (90, 4))]
    assert run_rule(bouts, **rule) == [(81, "Cough in kitchen, 5 times in 60 s")]
    bout = [make_update("cough", 0, 2), make_event("cough", 0, 3, id="open", count=4)]
    assert run_rule(bout, **rule) == []
    chunks = [make_event("cough", t, t + 1, continues="a") for t in range(9)]
    assert run_rule(chunks, **rule) == []


def test_times_counts_a_continuous_sound_every_ten_seconds():
    rule = {"kinds": ["smoke", "co"], "times": 3, "within": "5m"}
    assert run_rule(make_alarm(0, 100), **rule) == [(26, f"{SMOKE} in kitchen, 3 times in 5 min")]
    groups = [make_event("alarm", t, t + 1, kind="co", continues="a") for t in (0, 60, 120)]
    assert [time_s for time_s, _ in run_rule(groups, **rule)] == [121]


def test_hours_are_local(local_zone):
    local_zone("Asia/Tokyo")
    knocks = [make_event("knock", hour * HOUR_S, hour * HOUR_S + 1) for hour in (0, 1, 9, 10)]
    alerts = run_rule(knocks, labels=["knock"], hours=["22:00-07:00"])
    assert [time_s // HOUR_S for time_s, _ in alerts] == [1, 9]


@given(st.lists(st.integers(1, 200), max_size=30), st.integers(0, 30), st.integers(0, 30))
def test_the_cooldown_survives_a_restart_and_a_reload(gaps_s, restart_index, reload_index):
    rules, states, time_s, expected, actual = [AlertRule(labels=["knock"])], {}, 0, [], []
    watcher = Watcher(rules, states)
    for index, gap_s in enumerate(gaps_s):
        if index == restart_index:
            states = msgspec.json.decode(msgspec.json.encode(states), type=dict[str, RuleState])
            watcher = Watcher(rules, states)
        if index == reload_index:
            rules = [AlertRule(labels=["cough"]), AlertRule(labels=["knock"], priority="high")]
            watcher.set_rules(rules)
        time_s += gap_s
        if not expected or get_time(time_s) - expected[-1] >= timedelta(minutes=5):
            expected.append(get_time(time_s))
        actual += get_alerts(watcher, [make_event("knock", time_s - 1, time_s)])
    assert [alert.time for alert in actual] == expected


def test_four_sounds_in_three_rooms_are_four_alerts():
    messages = [
        make_event("knock", time_s + delay_s, time_s + delay_s + 0.5, room=room)
        for time_s in (0, 2, 4, 6)
        for room, delay_s in (("hall", 0), ("kitchen", 0.05), ("attic", 0.2))
    ]
    messages.append(make_event("knock", 8, 8.5, room="cellar"))
    _, texts = run_merger(messages, labels=["knock"], cooldown="0s")
    assert texts == [*["Knock in hall, kitchen and attic"] * 4, "Knock in cellar"]


def test_an_alarm_names_its_rooms_without_waiting_and_a_spreading_fire_is_a_new_alert():
    messages = [*make_alarm(0, 90), *make_alarm(0.4, 90, room="hall")]
    messages += [make_event("alarm", 3, 5, room="laundry"), *make_alarm(4, 90, room="attic")[:1]]
    messages += make_alarm(20, 90, room="bedroom")
    texts, _ = run_merger(messages, kinds=["smoke"])
    assert texts == [f"{SMOKE} in kitchen and hall", f"{SMOKE} in bedroom, kitchen and hall"]


def test_rooms_that_confirm_one_alarm_in_different_cycles_share_an_alert():
    messages = []
    for room, onset_s in ("kitchen", 5), ("hall", 9):
        beep_times_s = [time_s for time_s in range(onset_s + 2) if time_s % 4 < 3]
        messages += [make_event("alarm", t, t + 0.5, room=room) for t in beep_times_s]
        messages.append(
            make_update("alarm", onset_s, onset_s + 3, id=room, room=room, kind="smoke")
        )
    assert run_merger(messages, kinds=["smoke"])[0] == [f"{SMOKE} in kitchen and hall"]


def test_a_new_alarm_is_not_merged_with_the_previous_one():
    messages = [
        message
        for begin_s in (0, 24)
        for room in ("kitchen", "hall")
        for message in make_alarm(begin_s, begin_s + 10, room=room)
    ]
    assert run_merger(messages, kinds=["smoke"])[0] == [f"{SMOKE} in kitchen and hall"] * 2


def test_a_summary_has_counts_and_minutes_and_survives_a_restart(local_zone):
    local_zone("Asia/Tokyo")  # NOON is 21:00 there
    rules, summaries = [AlertRule(summary="7:00")], {}
    night = [
        build_status(time=NOON),
        make_event("cough", 5, 7, count=3),
        make_event("unknown", 8, 9),
    ]
    night += [make_event("water", 10, 310, room="bath")]
    assert get_alerts(Watcher(rules, summaries=summaries), night) == []
    summaries = msgspec.json.decode(msgspec.json.encode(summaries), type=dict[str, SummaryState])
    messages = [make_event("water", 310, 610, room="bath", continues="a")]
    messages += [build_status(time=get_time(hour * HOUR_S)) for hour in (9.9, 10, 11, 200, 201)]
    first, second = get_alerts(Watcher(rules, summaries=summaries), messages)
    assert (first.time, first.priority) == (get_time(10 * HOUR_S), "low")
    assert first.text.split(";\n") == [
        *("Cough in kitchen: 3 times, 2 s", "Water in bath: 1 time, 10 min", "In the last 10 h")
    ]
    assert second.text == "Nothing was detected;\nIn the last 24 h"


UNPLUGGED = {"microphones": [MicrophoneStatus(name="door", state="absent")]}


def run_input_loss_rule(*phases):
    """Each phase is a duration in seconds, and the heartbeat's fields or None for no heartbeat."""
    now_s, alerts = 0, []
    watcher = Watcher([AlertRule(deaf=True, lasting="10s", cooldown="0s")], clock=lambda: now_s)
    for duration_s, changes in phases:
        for _ in range(duration_s):
            now_s += 1
            if changes is not None:
                watcher.process_message(build_status(**changes))
            alerts += [(now_s, alert.text) for _, alert in watcher.poll()]
    return alerts


def test_lost_input_is_reported_once_and_so_is_the_recovery():
    assert run_input_loss_rule(
        *((12, None), (5, {}), (5, UNPLUGGED), (5, {}), (20, UNPLUGGED | {"paused": True})),
        *((20, UNPLUGGED), (5, {}), (20, None)),
    ) == [
        (10, "No heartbeat from any room"),
        (58, "Microphone door in kitchen has no input"),
        (68, "Listening again in kitchen"),
        (82, "No heartbeat from kitchen"),
    ]


def test_a_paused_room_that_listens_for_alarms_reports_lost_input():
    changes = UNPLUGGED | {"paused": True, "alarms_while_paused": True}
    assert run_input_loss_rule((20, changes)) == [(11, "Microphone door in kitchen has no input")]


def test_each_monitor_crash_is_reported_while_a_microphone_stays_unplugged():
    assert run_input_loss_rule((20, UNPLUGGED), (20, None), (20, UNPLUGGED), (20, None)) == [
        (11, "Microphone door in kitchen has no input"),
        (30, "No heartbeat from kitchen"),
        (70, "No heartbeat from kitchen"),
    ]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({}, "labels is missing"),
        ({"kinds": ["smok"]}, "did you mean 'smoke'"),
        ({"labels": ["water"], "lasting": "10"}, "for: cannot read '10' as a duration"),
        ({"labels": ["cough"], "times": 3}, "times and within"),
        ({"labels": ["cough"], "hours": ["night"]}, "hours must be"),
        ({"labels": ["cough"], "deaf": True}, "two alerts"),
        ({"labels": ["a/b"]}, "cannot name a label"),
        ({"deaf": True, "notify": ["hunter2"]}, "Apprise URLs, such as ntfy://TOPIC$"),
        ({"deaf": True, "priority": "urgent"}, "priority must be low, normal, high or critical"),
        ({"deaf": True, "name": "a\nb"}, "name must be one line"),
        ({"summary": "24:00"}, "summary must be a time"),
        ({"summary": "7:00", "deaf": True}, "two alerts"),
    ],
)
def test_an_invalid_rule_is_rejected(rule, cause):
    with pytest.raises(ValueError, match=cause):
        AlertRule(**rule)


def test_an_unknown_room_is_rejected():
    check_rule_rooms([AlertRule(deaf=True, rooms=["HALL"])], ["hall"])
    with pytest.raises(StreamfuseError, match="did you mean 'hall'"):
        check_rule_rooms([AlertRule(deaf=True, rooms=["hal"])], ["hall"])


def test_labels_are_checked_for_each_room_and_again_when_they_change(caplog):
    rules = [AlertRule(labels=["Dog-bark", "kettle"]), AlertRule(kinds=["smoke", "co"])]
    watcher = Watcher([*rules, AlertRule(kinds=["low_battery"], rooms=["hall"])])
    get_alerts(watcher, [build_status(labels=["dog_bark", "kettle"])] * 2)
    assert not caplog.messages
    get_alerts(
        watcher, [build_status("hall", labels=["kettle"]), *[build_status(labels=["dog_bark"])] * 2]
    )
    assert [message.split("'")[3:6:2] for message in caplog.messages] == [
        *(["Dog-bark", "hall"], ["alarm", "hall"], ["kettle", "kitchen"])
    ]
