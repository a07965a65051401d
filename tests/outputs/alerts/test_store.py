import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec import structs

from streamfuse.messaging.client import Client, HistoryReader
from streamfuse.messaging.history import History
from streamfuse.messaging.protocol import ActionDelivery, Alert, StoreAlertRequest
from streamfuse.messaging.publisher import Publisher
from tools.support.sample_messages import build_status

NOW = datetime.now(UTC)


def make_alert(time_s, delivery=None, rule="Fire!"):
    actions = [ActionDelivery(name="ntfy", delivery=delivery, reason="HTTP 503")]
    time = NOW + timedelta(seconds=time_s)
    return Alert(rule=rule, room="hall", time=time, text="", actions=actions)


def get_problems(monitor):
    monitor.publish(heartbeat := build_status())
    return heartbeat.problems


@pytest.mark.parametrize("has_history", [True, False])
def test_alerts_are_replaced_and_paged_with_or_without_a_history(has_history, tmp_path):
    history = History(tmp_path / "history.sqlite3") if has_history else None
    with Publisher("tcp://127.0.0.1:0", history=history) as monitor:
        client = Client(monitor.endpoint)
        alerts = [make_alert(index // 3, rule=f"rule {index}") for index in range(8)]
        for alert in alerts:
            client.send_request(StoreAlertRequest(alert))
        alerts[4] = structs.replace(alerts[4], delivery="delivered")
        client.send_request(StoreAlertRequest(alerts[4]))
        pages = [client.get_alert_page(4)]
        client.send_request(StoreAlertRequest(make_alert(99)))
        pages.append(client.get_alert_page(4, pages[0].cursor))
    assert pages[0].alerts + pages[1].alerts == alerts[::-1] and pages[1].cursor is None


def test_a_failure_is_a_problem_across_a_restart_until_that_action_delivers(tmp_path):
    expected = ['the alert "Fire!" has not reached ntfy: HTTP 503']
    with Publisher("tcp://127.0.0.1:0", history=History(tmp_path / "h")) as monitor:
        for alert in make_alert(1, "failed"), make_alert(0, "delivered"), make_alert(2):
            Client(monitor.endpoint).send_request(StoreAlertRequest(alert))
        assert get_problems(monitor) == expected
    with Publisher("tcp://127.0.0.1:0", history=History(tmp_path / "h")) as monitor:
        assert get_problems(monitor) == expected
        Client(monitor.endpoint).send_request(StoreAlertRequest(make_alert(2, "delivered")))
        assert get_problems(monitor) == []


def test_the_alerts_in_a_history_of_release_0_2_are_listed(tmp_path):
    with closing(sqlite3.connect(tmp_path / "h")) as connection:
        connection.executescript((Path(__file__).parent / "history_0_2_0.sql").read_text())
    with History(tmp_path / "h") as history:
        alerts = HistoryReader(history).get_alert_page().alerts
    assert [(alert.id, alert.rooms, alert.delivery) for alert in alerts] == [
        *(("smoke-1", ["kitchen"], None), ("knock-1", ["kitchen"], None))
    ]
