"""Zones and directions in a real browser."""

from playwright.sync_api import expect

from streamfuse.messaging.messages import EnrolmentStatus, MicrophoneStatus
from tests.outputs.web.conftest import SMALL_PHONE, Monitor, has_no_overflow
from tools.support.sample_messages import build_event


def test_the_history_plots_directions_and_filters_by_location(monitor, site, page):
    monitor.publish(
        *(build_event("speech", zone="television", azimuth_deg=40.0) for _ in range(3)),
        *(build_event("dog_bark", azimuth_deg=250.0) for _ in range(2)),
        build_event("knock"),
    )
    page.set_viewport_size(SMALL_PHONE)
    page.goto(f"{site.url}#history")
    bars, total = page.locator("#directions .barlayer .point"), page.locator("#total")
    expect(bars).to_have_count(2)
    assert has_no_overflow(page)
    bars.first.scroll_into_view_if_needed()
    bars.first.click(force=True)
    expect(total).to_have_text("3 events")
    expect(page.locator("[name=azimuth]")).to_have_value("35-45")
    expect(page.locator("#events tbody tr").first).to_contain_text("from television")
    page.go_back()
    expect(total).to_have_text("6 events")
    page.locator("[name=from_zone]").select_option(label="Not television")
    expect(total).to_have_text("3 events")
    page.locator("#events tbody tr", has_text="dog_bark").first.click()
    expect(page.locator("#event .facts")).to_contain_text("250°")


def test_the_button_asks_the_room_to_learn_a_zone(tmp_path, start_site, page, without_charts):
    def answer_request(request, archive):
        if request.__struct_config__.tag != "learn_zone":
            return archive.handle_request(request)
        monitor.rooms[request.room]["enrolment"] = EnrolmentStatus(request.name, "listening", 20)
        return b"null"

    monitor = Monitor(tmp_path, request_handler=answer_request)
    room = monitor.rooms["kitchen"]
    room["microphones"] = [MicrophoneStatus(name=name, state="ok") for name in ("left", "right")]
    with monitor.publisher, monitor.run_heartbeats():
        page.set_viewport_size(SMALL_PHONE)
        page.goto(start_site(monitor.endpoint).owner_url)
        page.get_by_role("button", name="Learn a zone").click()
        page.get_by_label("Name of the zone").fill("radio")
        assert has_no_overflow(page)
        page.get_by_role("button", name="Listen for 20 s").click()
        expect(page.locator(".room")).to_contain_text("Listening for 20 s more. Let only radio")
        room |= {"enrolment": EnrolmentStatus("radio", "learnt"), "zones": ["radio"]}
        expect(page.locator(".room")).to_contain_text("Zones: radio")
        expect(page.locator(".room")).to_contain_text("Learnt radio.")
