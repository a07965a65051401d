"""Alarms, alerts and pauses in a real browser."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from streamfuse.messaging.client import Client
from streamfuse.messaging.protocol import ActionDelivery, Alert, StoreAlertRequest
from streamfuse.outputs import active_alarms
from tests.outputs.web.conftest import MARKUP, SMALL_PHONE, TOKEN, ZONE, Monitor, has_no_overflow
from tools.support.sample_messages import build_event, build_update
from tools.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("without_charts")


def store_alert(endpoint, age_s, delivery="delivered", reason=None, **fields):
    alert = Alert(
        room="kitchen",
        time=fields.pop("time", datetime.now(UTC) - timedelta(seconds=age_s)),
        delivery=delivery,
        actions=[ActionDelivery(name="ntfy", delivery=delivery, reason=reason)],
        **fields,
    )
    Client(endpoint).send_request(StoreAlertRequest(alert=alert))
    return alert


def test_an_alarm_is_a_red_banner_in_every_view_and_in_the_title(
    monitor, start_site, page, monkeypatch
):
    monkeypatch.setitem(active_alarms.HOLD_S, "smoke", 2.0)
    site = start_site(monitor.endpoint)
    page.set_viewport_size(SMALL_PHONE)
    page.goto(site.url)
    expect(page.locator("#connection")).to_have_text("Live")
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    monitor.rooms["kitchen"] = {"activity": "sounding", "sounding": ["alarm-1", "speech-1"]}
    wait_until(lambda: site.fetch("/api/live").json()["rooms"][0]["status"]["sounding"])
    monitor.publish(
        build_update("alarm", kind="smoke", id="alarm-1"), build_update("speech", id="speech-1")
    )
    expect(page).to_have_title("⚠ Smoke or CO alarm in kitchen · streamfuse")
    page.evaluate("delete document.hidden")

    banner = page.locator("#alarm-banner")
    expect(page.get_by_role("region", name="kitchen")).to_contain_text("Smoke or CO alarm")
    expect(page.locator("#connection")).to_have_text("Alarm")
    expect(banner).to_have_css("background-color", "rgb(196, 22, 12)")
    for view in "History", "Alerts", "Live":
        page.get_by_role("navigation").get_by_role("link", name=view).click()
        page.mouse.wheel(0, 2000)
        expect(banner).to_be_in_viewport(ratio=1)
        assert has_no_overflow(page)

    banner.get_by_role("link", name="alarm in kitchen").press("Enter")
    dialog = page.get_by_role("dialog", name="alarm: smoke")
    expect(dialog).to_contain_text("has not ended yet")
    expect(dialog.get_by_role("alert")).to_contain_text("Smoke or CO alarm in kitchen")
    monitor.publish(build_event("alarm", kind="smoke", id="alarm-1"))
    monitor.rooms["kitchen"] = {}
    expect(dialog.get_by_label("Right label")).to_be_visible()
    expect(page).to_have_title("streamfuse")
    expect(banner).to_be_hidden()


def test_all_alerts_are_listed_with_their_delivery_and_no_history(start_site, page, tmp_path):
    monitor = Monitor(tmp_path, has_history=False)
    with monitor.publisher, monitor.run_heartbeats():
        site = start_site(monitor.endpoint)
        wait_until(lambda: site.fetch("/healthz").status == 200)
        monitor.publish(alarm := build_event("alarm", kind="low_battery"))
        fire = {"rule": "Fire!", "text": "Smoke", "priority": "critical", "past": True}
        alert = store_alert(monitor.endpoint, 900, "retrying", "HTTP 503", id=alarm.id, **fire)
        for age_s in range(60):
            store_alert(monitor.endpoint, age_s, rule="knock", text=MARKUP)

        page.goto(site.url)
        pinned = page.locator("#alert-list li").first
        expect(pinned).to_contain_text("ntfy: not delivered yet, retrying (HTTP 503)")
        expect(pinned).not_to_contain_text("sent")
        expect(page.locator("#banner")).to_contain_text('The alert "Fire!" has not reached ntfy')
        expected = {"status": "degraded", "alerts_retrying": 1, "alerts_failed": 0}
        assert expected.items() <= site.fetch("/healthz").json().items()

        page.get_by_role("link", name="All alerts").press("Enter")
        rows = page.locator("#all-alerts li")
        expect(rows).to_have_count(50)
        expect(rows.first).to_contain_text(MARKUP)
        page.get_by_role("button", name="Show older alerts").press("Enter")
        expect(rows).to_have_count(61)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog", name="alarm: low battery")).to_contain_text("Score")
        page.keyboard.press("Escape")

        store_alert(monitor.endpoint, 0, time=alert.time, id=alarm.id, **fire)
        expect(rows.last).to_contain_text("sent late")
        expect(rows).to_have_count(61)
        expect(page.locator("#connection")).to_have_text("Live")


def test_a_failed_delivery_that_only_a_hub_stores_degrades_health(monitor, hub, start_site):
    site = start_site(hub.endpoint)
    wait_until(lambda: site.fetch("/healthz").json()["status"] == "ok")
    store_alert(hub.endpoint, 1, "failed", "HTTP 301", rule="Fire!", text="Smoke")
    wait_until(lambda: site.fetch("/healthz").json()["alerts_failed"] == 1)
    assert site.fetch("/healthz").json()["status"] == "degraded"


def test_a_room_is_paused_by_keyboard_and_the_banner_says_why_and_until_when(monitor, site, page):
    page.goto(site.owner_url)
    room, banner = page.get_by_role("region", name="kitchen"), page.locator("#pause-banner")
    pause_button = room.get_by_role("button", name="Pause")
    pause_button.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Escape")
    expect(room.get_by_role("button", name="1 hour")).to_be_hidden()
    expect(pause_button).to_be_focused()
    for key in "Enter", "Tab", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#connection")).to_have_text("Paused")
    end = monitor.rooms["kitchen"]["paused_until"].astimezone(ZONE)
    expect(banner).to_contain_text("kitchen: paused on request until")
    expect(banner).to_contain_text(f"{end:%H:%M:%S}. Smoke and CO alarms are not reported.")

    monitor.rooms["kitchen"] |= {"paused_by": "schedule", "alarms_while_paused": True}
    expect(banner).to_contain_text("paused by schedule")
    expect(banner).to_contain_text("Smoke and CO alarms are still reported.")
    expect(room).to_contain_text("alarms_while_paused = false")
    expect(room.get_by_role("button", name="Resume")).to_be_focused()
    page.keyboard.press("Enter")
    expect(banner).to_be_hidden()
    expect(pause_button).to_be_focused()


def test_an_event_link_opens_through_the_sign_in_form_or_a_linked_token(monitor, start_site, page):
    site = start_site(monitor.endpoint, public=False)
    monitor.publish(knock := build_event("knock"))
    dialog = page.get_by_role("dialog", name="knock")
    page.goto(f"{site.url}#event={knock.id}")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(dialog).to_be_visible()
    page.keyboard.press("Escape")
    expect(page).to_have_url(f"{site.url}#live")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()

    page.goto(f"{site.url}#token=wrong-token")
    expect(page.get_by_role("alert")).to_have_text("The token in the link was not accepted.")
    assert "wrong-token" not in page.url
    page.goto(f"{site.owner_url}&event={knock.id}")
    expect(dialog).to_be_visible()
    assert TOKEN not in page.url
