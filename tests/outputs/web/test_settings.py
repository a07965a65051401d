"""The Settings page and its routes, with a real publisher, config file and browser."""

import json
import os
import tomllib
from datetime import timedelta
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from streamfuse import Client
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.protocol import LabelSettingsRequest, ScoreCount
from streamfuse.model.fitted import DEFAULT_MIN_SCORE
from streamfuse.outputs.web.settings.labels import suggest_threshold
from streamfuse.outputs.web.settings.notify_urls import check_notify_url
from streamfuse.runtime.config import load_config
from streamfuse.runtime.room_labels import RoomLabels
from tests.outputs.web.conftest import MARKUP, OWNER, SMALL_PHONE, Monitor, has_no_overflow
from tools.support.notification_server import NotificationServer
from tools.support.sample_messages import build_event
from tools.support.waiting import wait_until

CONFIG = """\
# The house
[rooms.kitchen.microphones]
camera = "rtsp://me:hunter2@127.0.0.1:9/stream"  # above the door

# Wakes everybody
[[alerts]]
name = "Fire"
kinds = ["smoke", "co"]
notify = [
    "ntfy://ADDRESS/hunter2",  # my phone
    "json://me:hunter2@ADDRESS/hook",
]
command = ["true", "hunter2"]
"""


@pytest.fixture
def home(tmp_path, stack, start_site, starter):
    """The publisher applies the config at once. Every label has the default minimum score."""
    server, path = stack.enter_context(NotificationServer()), tmp_path / "config.toml"
    path.write_text(CONFIG.replace("ADDRESS", server.address))
    path.chmod(0o600)
    check_notify_url(server.ntfy_url)  # loads Apprise outside any request's timeout

    def answer_request(request, archive):
        if not isinstance(request, LabelSettingsRequest):
            return archive.handle_request(request)
        settings = RoomLabels(load_config(path).room(request.room), starter).list_settings()
        for setting in settings:
            setting.model_min_score = DEFAULT_MIN_SCORE
        return msgspec.json.encode(settings)

    def send_request(method, route="", body=None):
        response = site.fetch(f"/api/settings{route}", method, json.dumps(body), **OWNER)
        assert b"hunter2" not in response.body
        return response

    monitor = Monitor(tmp_path, request_handler=answer_request)
    stack.enter_context(monitor.publisher)
    stack.enter_context(monitor.run_heartbeats())
    site = start_site(monitor.endpoint, config_path=path)
    wait_until(lambda: site.fetch("/healthz").status == 200)
    return SimpleNamespace(
        site=site, monitor=monitor, server=server, path=path, send_request=send_request
    )


def publish_coughs(monitor):
    """Reported at 70, 80 and 95%, of which the first is a false alarm; rejected at 65 and 10%."""
    events = [build_event(score=score, scores={"cough": score}) for score in (0.7, 0.8, 0.95)]
    for score in 0.65, 0.1:
        events.append(
            build_event("unknown", scores={"knock": 0.05, "cough": score, "unknown": 1 - score})
        )
    events.append(build_event(time=monitor.now() - timedelta(days=8)))
    monitor.publish(*events, build_event(room="hall"), build_event("alarm", kind="smoke"))
    client = Client(monitor.endpoint)
    client.correct(events[0].id, "unknown")
    client.correct(events[2].id, "cough")


def get_rule_route(home):
    return f"/alerts/{home.send_request('GET').json()['alerts'][0]['id']}"


def test_every_route_needs_the_token_and_a_config(home, start_site):
    for route in "", "/status?room=kitchen", "/labels?room=kitchen":
        assert home.site.fetch(f"/api/settings{route}").status == 401
    assert home.site.fetch(f"/api/settings{get_rule_route(home)}", "DELETE").status == 401
    response = start_site(home.monitor.endpoint).fetch("/api/settings", **OWNER)
    assert "no config file" in response.json()["error"]


def test_the_histogram_covers_one_room_and_week_without_smoke_alarms(home):
    publish_coughs(home.monitor)
    rows = home.send_request("GET", "/labels?room=kitchen").json()["labels"]
    [cough] = [row for row in rows if row["histogram"]]
    assert sorted((b["percent"], b["reported"], b["correct"]) for b in cough["histogram"]) == [
        *((10, False, None), (65, False, None)),
        *((70, True, False), (80, True, None), (95, True, True)),
    ]
    assert cough["suggestion"]["percent"] == 71


@given(st.lists(st.tuples(st.integers(30, 100), st.booleans()), min_size=1), st.integers(30, 100))
def test_no_threshold_has_fewer_errors_than_the_suggestion(corrections, current_percent):
    def count_errors(threshold):
        return sum((percent >= threshold) != is_correct for percent, is_correct in corrections)

    counts = [ScoreCount("cough", percent, True, correct, 1) for percent, correct in corrections]
    suggestion = suggest_threshold(counts, current_percent, 30)
    assert count_errors(suggestion.percent) == min(map(count_errors, range(30, 101)))
    if count_errors(current_percent) == count_errors(suggestion.percent):
        assert suggestion.percent == current_percent


def test_switching_a_label_off_and_on_leaves_no_list(home):
    for is_enabled in False, True:
        change = {"room": "kitchen", "label": "cough", "enabled": is_enabled}
        assert home.send_request("PATCH", "/labels", change).status == 200
        labels = load_config(home.path).room("kitchen").labels
        assert labels is None if is_enabled else "knock" in labels and "cough" not in labels


def test_editing_a_rule_keeps_its_secrets_and_comments(home):
    old_text, route = home.path.read_text(), get_rule_route(home)
    change = {"values": {"cooldown": "1m"}, "removed_url_indices": [1]}
    assert home.send_request("PATCH", route, change).status == 200
    new_lines = home.path.read_text().splitlines()
    assert [line for line in old_text.splitlines() if line not in new_lines] == [
        f'    "json://me:hunter2@{home.server.address}/hook",'
    ]
    assert load_config(home.path).alerts[0].cooldown == "1m"
    assert "have changed" in home.send_request("DELETE", route).json()["error"]
    deliveries = home.send_request("POST", f"{get_rule_route(home)}/test").json()
    assert [(row["name"], row["delivery"]) for row in deliveries] == [
        *(("ntfy", "delivered"), ("command", "delivered"))
    ]


def test_a_refused_change_leaves_the_file_as_it_was(home):
    old_text, route = home.path.read_text(), get_rule_route(home)
    for change in (
        *({"values": {key: ["true"]}} for key in ("command", "Command", "notify", "timeout")),
        {"command": ["true"]},
        {"values": {"name": 'a"\ncommand = ["true"]'}},
        {"values": {"rooms": ["attic"]}},
        {"values": {"labels": ["ntfy://hunter2"]}},
        {"added_urls": ["syslog://hunter2"]},
        {"added_urls": ["tgram://hunter2"]},
    ):
        assert home.send_request("PATCH", route, change).status == 400, change
    for change in {"label": "no_such_label"}, {"room": "attic"}, {"min_score": 2}, {"zones": "a"}:
        body = {"room": "kitchen", "label": "cough", "min_score": 0.9} | change
        assert home.send_request("PATCH", "/labels", body).status == 400, change
    assert home.path.read_text() == old_text


def test_an_error_in_the_file_shows_no_secret(home):
    for line in '"rtsp://me:hunter2@camera" = "a"', "a = rtsp://me:hunter2@camera":
        home.path.write_text(f"[rooms.kitchen.microphones]\n{line}\n")
        assert "config file has an error" in home.send_request("GET").json()["error"]


@pytest.mark.parametrize(
    "url",
    [
        *("macosx://", "DBUS://", "syslog://", "vapid://a@b.example/c", "mqtts://127.0.0.1/a"),
        *("discord://1/a?template=/file", "mailto://a:b@127.0.0.1?PGPPRV=/file"),
        *("tgram://1:a?to=1;template=/file", "slack://a/b/c?%74emplate=/file"),
        *("slack://a/b/c?+template=/file", "ntfy://a?attach=/file"),
        *("ntfy://a,macosx://", "ntfy://a\nb", "https://127.0.0.1/a", "topic", ""),
    ],
)
def test_urls_outside_the_allow_list_are_refused(url):
    with pytest.raises(StreamfuseError):
        check_notify_url(url)


def test_usual_urls_are_allowed():
    check_notify_url("ntfys://me:password@127.0.0.1/topic?priority=high&tags=bell")
    check_notify_url(f"https://discord.com/api/webhooks/{'1' * 18}/{'a' * 64}")


def save_screenshot(page, name):
    if directory := os.environ.get("STREAMFUSE_SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{name}.png", full_page=True)


def test_the_page_by_keyboard_at_phone_size(home, page, without_charts):
    def press_on(name, *keys):
        page.get_by_label(name, exact=True).focus()
        for key in keys:
            page.keyboard.press(key)

    publish_coughs(home.monitor)
    home.monitor.rooms["kitchen"] = {"top_scores": {"knock": 0.62, "speech": 0.2}}
    page.set_viewport_size(SMALL_PHONE)
    page.goto(f"{home.site.url}#settings")
    expect(page.locator("#settings-error")).to_contain_text("Sign in")
    page.goto(home.site.owner_url)
    expect(page.locator("#account")).to_have_text("Sign out")
    page.get_by_role("link", name="Settings").press("Enter")
    expect(page.locator("#top-scores")).to_have_text("knock62%speech20%")
    expect(page.get_by_role("form", name="alarm")).to_contain_text("cannot be switched off")

    cough = page.get_by_role("form", name="cough")
    expect(cough).to_contain_text("suggest 71%: it drops 1 of 1 false alarm and keeps 1 of 1")
    press_on("Threshold of cough", "End")
    expect(cough).to_contain_text("At 100%: 3 fewer (1 false alarm, 1 confirmed).")
    press_on("Threshold of cough", "ArrowLeft", "Tab", "Enter")
    expect(cough).to_contain_text("Saved")
    assert load_config(home.path).room("kitchen").min_scores == {"cough": 0.99}
    expect(page.get_by_label("Threshold of cough")).to_be_focused()
    press_on("Threshold of cough", "Home")
    expect(cough).to_contain_text("up to 1 more")
    press_on("Use suggestion for cough", "Enter")
    expect(page.get_by_label("Threshold of cough")).to_have_value("95")  # nearest to 99
    press_on("Report knock", "Space")
    expect(page.get_by_role("form", name="knock")).to_contain_text("Saved")
    assert "knock" not in load_config(home.path).room("kitchen").labels

    page.get_by_role("button", name="Add an alert").press("Enter")
    page.keyboard.type(MARKUP)
    page.keyboard.press("Enter")
    form = page.get_by_role("form", name="New alert")
    expect(form.get_by_role("alert")).to_contain_text("labels is missing")
    form.get_by_text("Sounds:").press("Enter")
    form.get_by_label("knock", exact=True).press("Space")
    form.get_by_text("Conditions and priority").press("Enter")
    form.get_by_label("Add a notification URL").fill(f"ntfy://{home.server.address}/door")
    assert has_no_overflow(page)
    save_screenshot(page, "phone")
    page.keyboard.press("Enter")
    expect(page.locator("#label-warnings")).to_contain_text("'knock'")
    press_on(f"Test {MARKUP}", "Enter")
    expect(page.locator("#rule-list")).to_contain_text("ntfy: sent")
    assert [post.json["title"] for post in home.server.accepted] == [MARKUP]
    assert page.locator("#settings-view img, #settings-view b").count() == 0

    old_rule = tomllib.loads(home.path.read_text())["alerts"][0]
    press_on("Edit Fire", "Enter")
    assert "hunter2" not in page.content()
    page.get_by_role("form", name="Edit Fire").get_by_label("Name").fill("Smoke")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Edit Smoke")).to_be_focused()
    page.set_viewport_size({"width": 1200, "height": 800})
    save_screenshot(page, "desktop")
    page.once("dialog", lambda dialog: dialog.accept())
    press_on(f"Remove {MARKUP}", "Enter")
    expect(page.locator("#rule-list > li")).to_have_count(1)
    assert tomllib.loads(home.path.read_text())["alerts"] == [old_rule | {"name": "Smoke"}]
