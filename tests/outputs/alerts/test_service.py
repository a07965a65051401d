import json
import logging
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from streamfuse.defaults import get_default_resume_directory
from streamfuse.errors import StreamfuseError
from streamfuse.messaging import client as client_module
from streamfuse.messaging.checkpoint import derive_name
from streamfuse.messaging.client import Client
from streamfuse.messaging.connection import SubscriptionStart
from streamfuse.messaging.keys import create_keys, load_publisher_keys
from streamfuse.messaging.protocol import Alert, StoreAlertRequest
from streamfuse.messaging.storage.event_audio import EventAudioStore
from streamfuse.outputs.alerts import action_queue, dispatcher, notification, service
from streamfuse.outputs.alerts.service import run_alert_service
from streamfuse.runtime.config.alert_rules import AlertRule
from tests.outputs.alerts.messages import SMOKE, make_event, make_update
from tools.support.sample_messages import build_event, build_status
from tools.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("fast_retries")
DIRECTORY = Path(__file__).parent


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def wait_for_alerts(monitor, *deliveries, keys=None):
    """The stored alerts, oldest first, once they have these `deliveries`."""
    client = Client(monitor.endpoint, keys=keys)
    wait_until(lambda: tuple(alert.delivery for alert in client.alerts()[::-1]) == deliveries)
    return client.alerts()[::-1]


def get_problems(monitor):
    monitor.publish(heartbeat := build_status())
    return heartbeat.problems


def get_first_words(posts):
    return [post.json["message"].split()[0] for post in posts]


def test_a_failing_target_is_retried_alone_and_is_a_problem_until_it_recovers(
    publisher, server, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    create_keys(keys := tmp_path / "keys")
    monitor, path = publisher(keys=keys), tmp_path / "a b; $(c)"
    server.get_status = lambda post: 500 if post.json["topic"] == "hunter2" else 200
    rule = AlertRule(
        name="Fire", kinds=["smoke"], notify=[f"{server.ntfy_url}/ok"], command=["tee", str(path)]
    )
    with run_alert_service([rule], monitor.endpoint, keys):
        monitor.publish(build_event(), alarm := build_event("alarm", kind="smoke"))
        [written] = wait_until(lambda: len(server.rejected) > 2 and read_lines(path))
        [failing] = wait_for_alerts(monitor, "retrying", keys=load_publisher_keys(keys))
        assert get_problems(monitor) == [
            'the alert "Fire" has not reached ntfy, and is being retried: HTTP 500'
        ]
        del server.get_status
        [stored] = wait_for_alerts(monitor, "delivered", keys=load_publisher_keys(keys))
        assert get_problems(monitor) == []
    assert [post.json["topic"] for post in server.accepted] == ["ok", "hunter2"]
    assert (written["id"], written["kind"], written["past"]) == (alarm.id, "smoke", False)
    assert (failing.reason, stored.reason, stored.id) == ("HTTP 500", None, alarm.id)
    assert [action.name for action in stored.actions] == ["ntfy", "ntfy (2)", "tee"]
    assert "will be tried again" in caplog.text and "hunter2" not in caplog.text + repr(rule)


def test_a_command_is_retried_until_it_succeeds(publisher, tmp_path):
    monitor, path = publisher(), tmp_path / "runs"
    command = ["sh", "-c", 'cat >> "$0"; test $(wc -l < "$0") -eq 5', str(path)]
    with run_alert_service([AlertRule(kinds=["co"], command=command)], monitor.endpoint):
        monitor.publish(build_event("alarm", kind="co"))
        wait_for_alerts(monitor, "delivered")
    assert len(read_lines(path)) == 5


def test_repeats_after_a_timeout_are_bounded_and_wait_for_the_server(publisher, server):
    monitor, server.is_post_hanging, server.is_head_hanging = publisher(), True, True
    rule = AlertRule(kinds=["smoke"], notify=[f"{server.webhook_url}?rto=0.15"])
    with run_alert_service([rule], monitor.endpoint):
        monitor.publish(build_event("alarm", kind="smoke"))
        wait_until(lambda: server.probe_count > action_queue.MAX_TIMEOUTS)
        assert len(server.accepted) == 1
        server.is_head_hanging = False
        [alert] = wait_for_alerts(monitor, "failed")
    wait_until(lambda: len(server.accepted) == 3)
    assert "may have arrived" in alert.reason


def test_a_critical_alert_does_not_wait_for_another_attempt_at_its_action(publisher, server):
    monitor, server.is_post_hanging = publisher(), True
    rule = AlertRule(labels=["knock", "alarm"], notify=[f"{server.ntfy_url}?rto=600"])
    with run_alert_service([rule], monitor.endpoint):
        monitor.publish(build_event("knock"))
        wait_until(lambda: server.accepted)
        server.is_post_hanging = False
        monitor.publish(build_event("alarm", kind="smoke"))
        wait_for_alerts(monitor, None, "delivered")
        server.is_closing.set()


def test_the_backoff_of_a_critical_alert_stays_short(publisher, server, monkeypatch):
    assert dispatcher.CRITICAL_MAX_RETRY_S + 4 < 15  # Apprise's connect timeout is 4 s
    monkeypatch.setattr(dispatcher, "CRITICAL_MAX_RETRY_S", 0.02)
    monitor, server.status = publisher(), 503
    with run_alert_service(
        [AlertRule(kinds=["smoke"], notify=[server.ntfy_url])], monitor.endpoint
    ):
        monitor.publish(build_event("alarm", kind="smoke"))
        wait_until(lambda: len(server.rejected) > 20)  # hours, if the backoff kept doubling


def test_other_rules_leave_part_of_the_daily_quota_to_critical_ones_across_a_restart(
    publisher, server, monkeypatch
):
    monkeypatch.setattr(notification, "NTFY_DAILY_LIMIT", 2)
    monitor = publisher()
    rules = [
        AlertRule(labels=[label], notify=[f"ntfy://{server.address}/{label}"], cooldown="0s")
        for label in ("knock", "cough", "alarm")
    ]
    with run_alert_service(rules, monitor.endpoint):
        monitor.publish(build_status(), build_event("knock"), build_event("cough"))
        wait_for_alerts(monitor, "delivered", "delivered")
    with run_alert_service(rules, monitor.endpoint):
        monitor.publish(build_status(), build_event("knock"), build_event("alarm", kind="smoke"))
        alerts = wait_for_alerts(monitor, "delivered", "delivered", "failed", "delivered")
    assert "`daily_limit` of 2" in alerts[2].reason and len(server.accepted) == 3


def test_one_sound_in_three_rooms_is_one_notification_with_a_link(publisher, server):
    monitor, rooms = publisher(), ["hall", "kitchen", "attic"]
    rule = AlertRule(labels=["knock"], notify=[server.ntfy_url])
    knocks = [make_event("knock", 0, 1, room=room) for room in rooms]
    with run_alert_service([rule], monitor.endpoint, dashboard_url="http://pi.invalid:8080"):
        monitor.publish(*knocks)
        [alert] = wait_for_alerts(monitor, "delivered")
    [post], link = server.accepted, f"http://pi.invalid:8080/#event={knocks[0].id}"
    assert post.json["message"].startswith("Knock in hall, kitchen and attic, at ")
    assert post.json["message"].endswith(link) and post.headers["X-Click"] == link
    assert alert.rooms == rooms


@pytest.fixture
def clip_monitor(publisher, tmp_path):
    return publisher(clips=EventAudioStore(tmp_path / "clips", keep_speech=True))


def publish_with_clip(monitor, sound):
    monitor.publish(sound, audio={sound.id: np.full((4, 8000), 0.1, np.float32)})


@pytest.mark.parametrize("mode", ["attached", "refused", "disabled"])
def test_a_saved_clip_is_attached_and_never_costs_the_alert(clip_monitor, server, mode):
    server.get_status = lambda post: 400 if mode == "refused" and b"WAVE" in post.body else 200
    rule = AlertRule(labels=["knock"], notify=[server.ntfy_url], attach_clip=mode != "disabled")
    with run_alert_service([rule], clip_monitor.endpoint):
        publish_with_clip(clip_monitor, knock := build_event("knock"))
        wait_for_alerts(clip_monitor, "delivered")
    [post] = server.accepted
    if mode == "attached":
        assert post.body == Client(clip_monitor.endpoint).clip(knock.id)
    assert "Knock in kitchen" in (post.headers["X-Message"] or post.json["message"])
    assert (b"WAVE" in post.body) == (mode == "attached")


def test_a_critical_alert_goes_first_and_its_clip_follows(clip_monitor, server):
    with run_alert_service(
        [AlertRule(kinds=["smoke"], notify=[server.ntfy_url])], clip_monitor.endpoint
    ):
        update = make_update("alarm", 0, 1, kind="smoke")
        wait_until(lambda: clip_monitor.publish(update) or server.accepted)
        publish_with_clip(clip_monitor, make_event("alarm", 0, 5, id="open", kind="smoke"))
        wait_until(lambda: len(server.accepted) == 2)
    alert, clip = server.accepted
    assert alert.headers["X-Priority"] == "max" and SMOKE in alert.json["message"]
    assert clip.headers["X-Priority"] == "low" and clip.body.startswith(b"RIFF")


def test_a_restart_loses_and_repeats_nothing_and_marks_late_alerts(publisher, server, monkeypatch):
    monitor = publisher()
    labels = ["knock", "cough", "sneeze"]
    rules = [AlertRule(labels=labels, rooms=["kitchen"], notify=[server.webhook_url])]
    with run_alert_service(rules, monitor.endpoint):
        monitor.publish(build_event("knock"))
        wait_for_alerts(monitor, "delivered")
        server.status = 503
        monitor.publish(build_event("cough"))
        wait_until(lambda: server.rejected)
    monitor.publish(build_event("sneeze"))
    server.status = 200
    monkeypatch.setattr(service, "MAX_LIVE_DELAY_S", 0)
    monkeypatch.setattr(action_queue, "MAX_LIVE_DELAY_S", 0)
    with run_alert_service(rules, monitor.endpoint):
        alerts = wait_for_alerts(monitor, *["delivered"] * 3)
    assert get_first_words(server.accepted) == ["Knock", "Cough", "Sneeze"]
    assert ["Earlier" in post.json["title"] for post in server.accepted] == [False, True, True]
    assert [alert.past for alert in alerts] == [False, True, True]


def test_new_rules_keep_cooldowns_and_take_over_undelivered_alerts(publisher, server):
    def build_rule(topic, labels):
        url = f"ntfy://{server.address}/{topic}"
        return AlertRule(name="Door", labels=labels, rooms=["kitchen"], notify=[url])

    monitor = publisher()
    server.get_status = lambda post: 403 if post.json["topic"] == "typo" else 200
    with run_alert_service([], monitor.endpoint) as alert_service:
        alert_service.set_rules([build_rule("typo", ["knock"])])
        monitor.publish(build_event("knock"))
        wait_for_alerts(monitor, "retrying")
        with pytest.raises(StreamfuseError):
            alert_service.set_rules([AlertRule(deaf=True, notify=["nosuch://a"])])
        alert_service.set_rules([build_rule("door", ["knock", "doorbell"])])
        wait_for_alerts(monitor, "delivered")
        monitor.publish(build_event("knock"), build_event("doorbell"))
        wait_for_alerts(monitor, "delivered", "delivered")
    assert get_first_words(server.accepted) == ["Knock", "Doorbell"]


def test_the_state_file_of_release_0_2_keeps_its_cooldown_and_undelivered_alert(
    publisher, tmp_path, monkeypatch
):
    """That release wrote the file for these rules, when `out/` did not exist."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "send").write_text('#!/bin/sh\ncat >> "$1"\n')
    (tmp_path / "send").chmod(0o755)
    rules = [
        AlertRule(name="Fire", kinds=["smoke"], command=["./send", "out/alerts"]),
        AlertRule(labels=["knock", "cough"]),
    ]
    monitor = publisher()
    path = (
        get_default_resume_directory() / f"{derive_name('monitor-alerts', monitor.endpoint)}.json"
    )
    path.parent.mkdir(parents=True)
    path.write_bytes((DIRECTORY / "state_0_2_0.json").read_bytes())
    monkeypatch.setattr(service, "MERGE_DELAY_S", 0)
    monkeypatch.setattr("streamfuse.messaging.checkpoint.SubscriptionStart", _begin_now)
    with run_alert_service(rules, monitor.endpoint):
        monitor.publish(make_event("knock", 60, 61), make_event("cough", 62, 63))
        fire, cough = wait_for_alerts(monitor, "delivered", None)
    assert (fire.rule, fire.priority, cough.label) == ("Fire", "critical", "cough")
    assert [line["id"] for line in read_lines(tmp_path / "out/alerts")] == ["smoke-1"]


def _begin_now(began, since):
    """The fixture's start time may lie ahead of this machine's clock."""
    return SubscriptionStart(min(began, datetime.now(UTC)), since)


def test_a_request_that_waits_for_a_restart_gets_the_new_token(publisher, monkeypatch):
    old_monitor, is_token_read = publisher(), threading.Event()
    find_token = client_module.find_token

    def find_token_before_restart(endpoint):
        token = find_token(endpoint)
        old_monitor.close()
        is_token_read.set()
        return token

    monkeypatch.setattr(client_module, "find_token", find_token_before_restart)
    alert = Alert(rule="a", room="b", time=datetime.now(UTC), text="c")
    client = Client(old_monitor.endpoint, timeout_s=60)
    with ThreadPoolExecutor() as pool:
        response = pool.submit(client.send_request, StoreAlertRequest(alert))
        is_token_read.wait()
        publisher(old_monitor.endpoint)
        response.result()
    assert client.alerts() == [alert]


def test_the_alerts_command_tests_and_watches(publisher, server, spawn, tmp_path):
    monitor, config = publisher(), tmp_path / "config.toml"
    config.write_text(
        f'publish = "{monitor.endpoint}"\n'
        f'[[alerts]]\nlabels = ["water"]\nfor = "10m"\nnotify = ["{server.webhook_url}"]\n'
        '[web]\nurl = "http://pi.invalid/"\n'
    )
    command = [sys.executable, "-m", "streamfuse", "alerts", "--config", config]
    for server.status, exit_status in (401, 1), (200, 0):
        test = spawn(*command, "--test")
        assert "hunter2" not in "".join(test.communicate()) and test.returncode == exit_status
    assert "a test" in server.accepted.pop().json["message"]
    alerts = spawn(*command)
    assert any("Watching" in line for line in alerts.stderr)
    monitor.publish(build_event("water", onset=0.0, offset=660.0))
    assert alerts.stdout.readline().endswith("Water in kitchen for 11 min\n")
    alerts.send_signal(signal.SIGTERM)
    assert alerts.wait(30) == 0 and len(server.accepted) == 1
    assert "http://pi.invalid/#event=" in server.accepted[0].json["message"]


def test_a_summary_counts_corrected_labels(publisher, local_zone):
    local_zone("UTC")
    monitor, start = publisher(), datetime.now(UTC).replace(microsecond=0)
    client, due = Client(monitor.endpoint), start + timedelta(hours=1)
    corrections = [("cough", None), ("cough", "unknown"), ("cough", "cough"), ("knock", "unknown")]
    corrections += [("cough", "sneeze"), ("unknown", "sneeze")]
    events = [build_event(label, time=start, count=2, offset=3.0) for label, _ in corrections]
    with run_alert_service(
        [AlertRule(summary=f"{due:%H:%M}", rooms=["kitchen"])], monitor.endpoint
    ):
        monitor.publish(*events, elsewhere := build_event(room="hall", time=start))
        client.correct(elsewhere.id, "knock")
        for stored, (_, corrected_label) in zip(events, corrections, strict=True):
            client.correct(stored.id, corrected_label)
        [alert] = wait_until(lambda: monitor.publish(build_status(time=due)) or client.alerts())
    assert alert.text.split(";\n")[:-1] == [
        "Cough in kitchen: 4 times, 4 s",
        "Sneeze in kitchen: 2 times, 4 s",
    ]
