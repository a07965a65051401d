"""The event dialog and its correction form in a real browser."""

import msgspec
import pytest
from playwright.sync_api import expect

from streamfuse.messaging import protocol
from tests.outputs.web.conftest import Monitor
from tools.support.sample_messages import LABELS, build_event
from tools.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("without_charts")


def test_a_typed_label_is_respelled_or_queried(monitor, site, page):
    monitor.publish(knock := build_event("knock"))
    page.goto(f"{site.owner_url}&event={knock.id}")
    label_input, outcome = page.get_by_label("Right label"), page.locator("dialog [role=status]")
    for choice, expected in ("Use", "cough"), ("Keep", "coughs"):
        label_input.fill("coughs")
        page.keyboard.press("Enter")
        expect(outcome).to_contain_text("Did you mean cough?")
        assert "coughs" not in site.fetch("/api/corrections").json().values()
        outcome.get_by_role("button", name=choice).press("Enter")
        expect(outcome).to_have_text(f"Saved as {expected}.")
        expect(label_input).to_be_focused()
    label_input.fill("Dog bark")
    page.keyboard.press("Enter")
    expect(outcome).to_have_text("Saved as dog_bark.")
    assert site.fetch("/api/corrections").json() == {knock.id: "dog_bark"}


def test_the_form_follows_the_monitors_lessons(start_site, page, tmp_path):
    lessons = protocol.Lessons(["kitchen"], "home.sfm", [], busy=False, problem=None)

    def answer_request(request, archive):
        if isinstance(request, protocol.TeachRequest):
            lessons.busy, lessons.problem = True, None
        elif not isinstance(request, protocol.LessonsRequest):
            return archive.handle_request(request)
        return msgspec.json.encode([lessons])

    monitor = Monitor(tmp_path, request_handler=answer_request)
    with monitor.publisher, monitor.run_heartbeats():
        monitor.publish(knock := build_event("knock"))
        page.goto(f"{start_site(monitor.endpoint).owner_url}&event={knock.id}")
        outcome = page.locator("dialog [role=status]")
        page.get_by_label("Right label").fill("kettle")
        page.get_by_role("button", name="Teach").click()
        wait_until(lambda: lessons.busy)
        page.route("**/api/lessons?id=*", lambda route: route.abort())
        for _ in range(2):
            page.wait_for_event("requestfailed")
        assert outcome.text_content() == "Saved as kettle. The monitor is learning…"
        lessons.problem, lessons.busy = "it is too like knock", False
        page.unroute("**/api/lessons?id=*")
        expect(outcome).to_contain_text("The model was not changed: it is too like knock")

        page.get_by_role("button", name="Save").click()
        expect(outcome).to_have_text("Saved as kettle. The monitor has not been taught it.")
        page.get_by_role("button", name="Undo").click()
        expect(outcome).to_have_text("")

        page.get_by_label("Right label").fill("kettle")
        page.get_by_role("button", name="Teach").click()
        wait_until(lambda: lessons.busy)
        lessons.taught_as, lessons.busy = "kettle", False
        expect(outcome).to_contain_text("its labels setting does not list kettle")
        monitor.rooms["kitchen"] = {"labels": [*LABELS, "kettle"]}
        page.get_by_role("button", name="Save").click()
        expect(outcome).to_contain_text("has learnt it as kettle")


def test_the_dialog_explains_what_decided_the_label(monitor, site, page):
    expected_texts = {
        "fusion": "Decided by fusing",
        "detector": "Speech and music are separate events",
        "pattern": "alarm pattern detector",
        "lesson": "Decided by a lesson",
        "audioset": "AudioSet class",
    }
    events = [build_event(decided_by=source) for source in expected_texts]
    monitor.publish(*events, legacy_event := build_event("knock"))
    dialog = page.get_by_role("dialog")
    for sound in events:
        page.goto(f"{site.url}#event={sound.id}")
        expect(dialog).to_contain_text(expected_texts[sound.decided_by])
        expect(dialog).to_contain_text("the probability that the label is right")
    page.goto(f"{site.url}#event={legacy_event.id}")
    expect(dialog.get_by_role("heading", name="Scores", exact=True)).to_be_visible()
    expect(dialog).not_to_contain_text("probability")  # its score may not be calibrated
