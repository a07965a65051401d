"""The event lists, the history's chart and its export in a real browser."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from streamfuse.messaging.client import Client
from tests.outputs.web.conftest import SMALL_PHONE, Monitor, has_no_overflow
from tools.support.sample_messages import build_event
from tools.support.waiting import wait_until

FIRST_TWO_OCLOCK = datetime(2026, 10, 25, tzinfo=UTC)  # in Berlin, whose clocks go back at 03:00


def count_exported_rows(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    return download.value.path().read_text().count(",kitchen,")


@pytest.mark.parametrize("page", ["Europe/Berlin"], indirect=True)
def test_each_bar_of_the_repeated_hour_opens_its_own_events(monitor, site, page):
    for hour, event_count in enumerate([9, 7]):
        time = FIRST_TWO_OCLOCK + timedelta(hours=hour, minutes=30)
        monitor.publish(*(build_event(time=time, offset=21.0) for _ in range(event_count)))
    page.goto(f"{site.url}#history?since=2026-10-25T00:00&until=2026-10-25T05:00")
    bars, total = page.locator("#counts .point"), page.locator("#total")
    expect(bars).to_have_count(2)
    assert bars.first.bounding_box()["x"] < bars.last.bounding_box()["x"]
    expect(page.locator("#counts")).to_contain_text("02:00 UTC+02:00")
    bars.first.click(force=True)
    expect(total).to_have_text("9 events")
    page.go_back()
    expect(total).to_have_text("16 events")
    expect(bars).to_have_count(2)
    bars.last.click(force=True)
    expect(total).to_have_text("7 events")
    expect(page.locator("#events tbody tr").first).to_contain_text("02:30:00 UTC+01:00")
    page.get_by_role("button", name="cough").click()  # another filter keeps the offsets
    expect(page.locator("#totals [aria-pressed=true]")).to_contain_text("7 events · 2 min 20 s")
    assert "since=2026-10-25T02%3A00%2B01%3A00" in page.url

    page.get_by_label("What the bars show").select_option("minutes")
    page.reload()
    expect(page.get_by_label("What the bars show")).to_have_value("minutes")


def test_a_click_right_after_hovering_over_another_bar_opens_the_clicked_bar(monitor, site, page):
    now = datetime.now(UTC)
    monitor.publish(*(build_event(time=now - timedelta(hours=age_h)) for age_h in (5, 2, 2)))
    page.goto(f"{site.url}#history")
    bars = page.locator("#counts .point")
    expect(bars).to_have_count(2)
    # With the clock stopped, the click is within Plotly's hover interval on any machine.
    page.clock.pause_at(now + timedelta(minutes=1))
    bars.first.hover(force=True)
    expect(page.locator("#counts .hovertext")).to_contain_text("1 event")
    bars.last.click(force=True)
    expect(page.locator("#total")).to_have_text("2 events")


def test_the_total_and_the_chart_change_together(monitor, site, page):
    monitor.publish(build_event("cough"), build_event("knock"))
    page.goto(f"{site.url}#history")
    bars, total = page.locator("#counts .point"), page.locator("#total")
    expect(bars).to_have_count(2)
    held_routes = []
    page.route("**/api/directions?*", lambda route: held_routes.append(route))
    with page.expect_response("**/api/levels?*") as levels:  # the last request for the totals
        page.get_by_role("button", name="knock").click()
    levels.value.finished()
    wait_until(lambda: page.title() and held_routes)  # route handlers run only during a page call
    assert (total.text_content(), bars.count()) == ("2 events", 2)
    held_routes[0].continue_()
    expect(total).to_have_text("1 event")
    expect(bars).to_have_count(1)


def test_a_list_is_not_called_empty_before_it_has_loaded(site, page, without_charts):
    held_routes = []
    page.route("**/api/events?*", lambda route: held_routes.append(route))
    page.goto(f"{site.url}#history")
    wait_until(lambda: page.title() and held_routes)
    assert page.locator("#no-events").is_hidden()
    for route in held_routes:
        route.continue_()
    expect(page.locator("#no-events")).to_be_visible()


def test_the_export_always_has_the_listed_events(monitor, site, page, without_charts):
    now = datetime.now(UTC)
    page.set_viewport_size(SMALL_PHONE)
    page.goto(site.owner_url)
    page.goto(f"{site.url}#history?until={now + timedelta(days=2):%Y-%m-%d}")
    rows = page.locator("#events tbody tr")
    expect(page.locator("#no-events")).to_be_visible()
    monitor.publish(build_event(time=now + timedelta(hours=1)))
    assert count_exported_rows(page) == rows.count() == 0
    # These began before the list was loaded, and ended after.
    events = [build_event("glass_break", time=now - timedelta(days=n + 1)) for n in range(60)]
    monitor.publish(*events)
    assert count_exported_rows(page) == 60
    expect(page.locator("#total")).to_have_text("60 events")
    page.get_by_role("button", name="Show older").click()
    expect(rows).to_have_count(60)
    page.get_by_role("button", name="Refresh").click()
    expect(page.locator("#total")).to_have_text("61 events")
    expect(rows).to_have_count(60)

    for corrected in events[:2]:
        Client(monitor.endpoint).correct(corrected.id, "dishes")
    page.get_by_label("Corrected only").check()
    expect(rows).to_have_count(2)
    assert has_no_overflow(page)
    assert page.locator("#events").evaluate("it => it.offsetWidth < it.parentNode.clientWidth")
    rows.first.get_by_role("link").press("Enter")
    page.get_by_role("button", name="Undo").click()
    expect(rows).to_have_count(1)
    page.keyboard.press("Escape")
    expect(rows.get_by_role("link")).to_be_focused()
    assert count_exported_rows(page) == 1


def test_the_live_list_is_sorted_by_start_and_keeps_the_focus(monitor, site, page, without_charts):
    now = datetime.now(UTC)
    unscored = {"score": 0.0, "scores": {}, "microphones": [], "offset": 1.0}
    monitor.publish(
        build_event("unknown", time=now - timedelta(seconds=90), interrupted=True, **unscored),
        build_event("knock", time=now - timedelta(seconds=30)),
        build_event("speech", time=now - timedelta(seconds=40), offset=31.0),
    )
    page.set_viewport_size(SMALL_PHONE)
    page.goto(site.url)
    links = page.locator("#recent a")
    expect(links.locator(".tag")).to_have_text(["knock", "speech", "interrupted sound"])
    expect(links.last).not_to_contain_text("%")
    links.last.focus()
    monitor.publish(*(build_event() for _ in range(15)))
    expect(links).to_have_count(13)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("The monitor stopped during this sound")
    monitor.publish(build_event("sneeze"))
    expect(links.first).to_contain_text("sneeze")
    page.keyboard.press("Escape")
    expect(links.last).to_be_focused()
    expect(links.last).to_contain_text("interrupted sound")


def test_the_demo_offers_no_control_and_leaves_no_events(
    monitor, start_site, page, tmp_path, without_charts
):
    demo = Monitor(tmp_path / "demo", on_pause=None)
    demo.rooms = {"demo": {}}
    with demo.publisher, demo.run_heartbeats(), start_site(demo.endpoint) as site:
        demo.publish(build_event("clapping", "demo"))
        page.goto(site.owner_url)
        expect(page.get_by_role("region", name="demo")).to_contain_text("Quiet")
        expect(page.get_by_role("button", name="Pause")).to_be_hidden()
        with page.expect_response("**/api/lessons?id=*"):
            page.locator("#recent a").click()
        expect(page.get_by_role("button", name="Save")).to_be_visible()
        expect(page.get_by_role("button", name="Teach")).to_be_hidden()
        page.keyboard.press("Escape")
    monitor.publish(build_event("knock"))
    start_site(monitor.endpoint, site.port)
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    expect(page.locator("#recent .tag")).to_have_text(["knock"])
