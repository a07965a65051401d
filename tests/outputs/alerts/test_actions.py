import json
import logging
import socket
import sys
from datetime import UTC, datetime
from email.header import decode_header, make_header

import pytest

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.protocol import Alert
from streamfuse.outputs.alerts.action import Payload
from streamfuse.outputs.alerts.actions import build_actions, send_test_alert
from streamfuse.runtime.config.alert_rules import AlertRule


def send_to(*urls, **settings):
    results = send_test_alert(AlertRule(deaf=True, notify=list(urls), **settings))
    return [(result.delivery, result.reason) for result in results]


@pytest.mark.parametrize(
    ("priority", "ntfy", "gotify", "pushover", "webhook_type"),
    [
        ("low", "low", 3, -1, "info"),
        ("normal", None, 5, 0, "warning"),
        ("High", "high", 8, 1, "warning"),
        ("critical", "max", 10, 2, "failure"),
    ],
)
def test_priority_is_mapped_for_each_service(
    server, priority, ntfy, gotify, pushover, webhook_type
):
    for url in server.ntfy_url, f"gotify://{server.address}/token", server.webhook_url:
        assert send_to(url, priority=priority) == [("delivered", None)]
    assert server.accepted[0].headers["X-Priority"] == ntfy
    assert server.accepted[1].json["priority"] == gotify
    assert server.accepted[2].json["type"] == webhook_type
    # Pushover's address is fixed, so its plugin is only inspected.
    [action] = build_actions(AlertRule(deaf=True, notify=[f"pover://{'u' * 30}@{'a' * 30}"]))
    assert action._plugins[priority.lower()].priority == pushover and not action.accepts_clips


def test_a_smoke_rule_is_tested_as_critical_unless_its_url_sets_a_priority(server):
    for url in server.ntfy_url, f"{server.ntfy_url}?priority=high":
        send_test_alert(AlertRule(kinds=["smoke"], notify=[url]))
    assert [post.headers["X-Priority"] for post in server.accepted] == ["max", "high"]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_a_delivery_only_if_it_preserves_the_message(server, status):
    server.get_status = lambda post: 200 if post.path == "/moved" else status
    [(delivery, reason)] = send_to(server.webhook_url)
    if status < 307:
        assert delivery == "failed" and f"HTTP {status}, a redirect" in reason
        assert send_to(f"{server.webhook_url}?redirect=yes") == [("delivered", None)]
    else:
        assert delivery == "delivered" and "a test" in server.accepted[0].json["message"]


def test_each_failure_has_its_reason_and_no_secret_is_logged(server, caplog):
    caplog.set_level(logging.DEBUG)
    server.status = 503
    assert send_to(server.ntfy_url) == [("failed", "HTTP 503")]
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"json://127.0.0.1:{unlistening.getsockname()[1]}/hunter2"
        assert send_to(url) == [("failed", "the connection was refused")]
    server.is_post_hanging = True
    assert "may have arrived" in send_to(f"{server.webhook_url}?rto=0.1")[0][1]
    command = [sys.executable, "-c", "import time; time.sleep(999)", "hunter2"]
    assert send_to(command=command, timeout="0.1s") == [("failed", "it timed out after 0.1 s")]
    assert "hunter2" not in caplog.text


def test_each_target_of_an_entry_is_an_action(server):
    urls = [f"ntfy://{server.address}/a/b?to=c,a", f"{server.webhook_url}, {server.ntfy_url}"]
    names = [action.name for action in build_actions(AlertRule(deaf=True, notify=urls))]
    assert names == ["ntfy", "ntfy (2)", "ntfy (3)", "JSON", "ntfy (4)"]
    send_to(urls[0])
    assert sorted(post.json["topic"] for post in server.accepted) == ["a", "b", "c"]


@pytest.mark.parametrize("action", [{"notify": ["nosuch://hunter2"]}, {"command": ["say hunter2"]}])
def test_an_unusable_action_is_rejected_without_its_secret(action, caplog):
    with pytest.raises(StreamfuseError, match="of the alert 'deaf'") as caught:
        build_actions(AlertRule(deaf=True, **action))
    assert "hunter2" not in str(caught.value) + caplog.text


@pytest.mark.parametrize("name", ["Fire!", "Smoke/CO", '<b>%s</b> "$(x)" \\n {0} 火事 🔥'])
def test_a_rule_name_is_text(server, tmp_path, name):
    command = ["tee", str(tmp_path / "alert.json")]
    html_url = f"{server.webhook_url}?format=html"
    rule = AlertRule(name=name, deaf=True, notify=[server.ntfy_url, html_url], command=command)
    ntfy, webhook, program = build_actions(rule)
    alert = Alert(rule=rule.title, room="hall", time=datetime.now(UTC), text=name)
    for action, clip in (ntfy, None), (ntfy, b"RIFF"), (webhook, None), (program, None):
        action.send(Payload(alert, clip=clip))
    plain, with_clip, html = server.accepted
    assert plain.json["title"] == name and plain.json["message"].startswith(name)
    assert str(make_header(decode_header(with_clip.headers["X-Title"]))) == name
    assert "<b>" not in html.json["message"]
    assert json.loads((tmp_path / "alert.json").read_text())["rule"] == name
