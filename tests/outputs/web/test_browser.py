from datetime import UTC, datetime, timedelta

from msgspec.structs import replace
from playwright.sync_api import expect

from streamfuse.messaging.messages import Level, MicrophoneStatus
from streamfuse.messaging.storage.event_audio import list_corrected_clips
from streamfuse.outputs.web import room_view
from tests.messaging.hubs import run_hub
from tests.outputs.web.conftest import (
    BEEP,
    MARKUP,
    PHONE,
    TOKEN,
    ZONE,
    Monitor,
    has_no_overflow,
)
from tests.sounds import simulate_room, synthesise_whistle
from tools.support import signals
from tools.support.harness import BackgroundCommand, MessageCollector, find_free_endpoint
from tools.support.sample_messages import CHANNEL_SCORES, build_event, build_scene
from tools.support.waiting import wait_until


def test_the_live_view_says_why_nothing_fires_and_an_event_is_corrected_by_keyboard(
    monitor, hub, start_site, page
):
    site = start_site(hub.endpoint)
    page.goto(site.owner_url)
    room = page.get_by_role("region", name="kitchen")
    expect(room).to_contain_text("4 dB below the threshold")
    expect(room.get_by_role("meter").first).to_have_attribute("aria-valuenow", "-58")
    monitor.rooms["kitchen"] = {"activity": "rejected"}
    expect(room).to_contain_text("not recognised")
    unplugged = [MicrophoneStatus(name="usb", state="absent", why="no device named USB")]
    monitor.rooms["kitchen"] = {"activity": "no_input", "microphones": unplugged}
    expect(room).to_contain_text("No input")
    expect(room).to_contain_text("no device named USB")
    expect(page.locator("#connection")).to_have_text("No input")
    assert TOKEN not in page.url

    sent_event = build_event("knock", time=datetime.now(UTC) - timedelta(seconds=5))
    monitor.publish(sent_event, build_scene("rain"), audio={sent_event.id: BEEP})
    expect(room).to_contain_text("Scene: rain")
    expect(page.locator("#timeline .point")).to_have_count(1)
    wait_until(lambda: site.fetch("/api/events").json()["events"])  # the hub has stored it
    expect(room).to_contain_text("Last heard: knock")
    link = page.locator("#recent a")
    for _ in range(12):
        if not link.evaluate("link => link === document.activeElement"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    dialog = page.get_by_role("dialog", name="knock")
    expect(dialog.locator(".microphone").first).to_have_text("Mic mic250%19 dB over its noise")
    expect(dialog.get_by_role("rowheader", name="ffbe_hmm")).to_have_count(4)
    expect(dialog.locator(".spectrogram image")).to_be_visible()
    page.set_viewport_size(PHONE)
    wait_until(lambda: has_no_overflow(page))
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    wait_until(lambda: dialog.locator("audio").evaluate("audio => audio.currentTime > 0"))

    dialog.get_by_label("Right label").fill("a/b")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("cannot name a label")
    dialog.get_by_label("Right label").fill("door slam")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("Saved as door slam")
    assert [label for _, label in list_corrected_clips(monitor.clips)] == ["door slam"]
    dialog.get_by_role("button", name="Undo").press("Enter")
    wait_until(lambda: not list_corrected_clips(monitor.clips))
    dialog.get_by_role("button", name="Close").press("Escape")
    expect(link).to_be_focused()


def test_a_real_monitor_is_taught_a_sound_that_has_no_clip_keeps_it_and_forgets_it(
    microphones, start_site, page, tmp_path
):
    microphones.add("desk")
    endpoint, example_paths = find_free_endpoint(), []
    for seed in range(2):
        samples = simulate_room(6, (3, synthesise_whistle(seed)), microphones=1)
        example_paths.append(signals.write_audio(tmp_path / f"{seed}.wav", samples))

    def play_and_wait(path):
        player = microphones.play("desk", path)
        detected = listener.wait_for_message(
            "event", lambda message: 0.4 < message["offset"] - message["onset"] < 1.5
        )
        player.kill()
        return detected

    site, command = start_site(endpoint), ("monitor", "--device", "desk", "--publish", endpoint)
    dialog, card = page.get_by_role("dialog"), page.get_by_role("region", name="Lessons")
    with MessageCollector(endpoint) as listener:
        with BackgroundCommand(*command) as monitor:
            listener.wait_for_message("status")
            first = play_and_wait(example_paths[0])
            assert not (first["clip"] or first["taught"])
            assert site.fetch(f"/api/events/{first['id']}/lesson", "POST", b"{}").status == 401
            page.goto(site.owner_url)
            expect(page.locator("#account")).to_have_text("Sign out")
            page.goto(f"{site.url}#live?event={first['id']}")
            expect(dialog).to_contain_text("saves clips only with --clips")
            dialog.get_by_label("Right label").fill("kettle")
            dialog.get_by_role("button", name="Teach").click()
            expect(dialog).to_contain_text("has learnt it as kettle", timeout=120_000)
            second = play_and_wait(example_paths[1])
            assert (second["label"], second["taught"]) == ("kettle", True)
            assert monitor.stop() == 0

        with BackgroundCommand(*command):
            listener.wait_for_message(
                "status",
                lambda message: message["run"] != first["run"] and "kettle" in message["labels"],
            )
            page.goto(f"{site.url}#live?event={second['id']}")
            page.reload()
            expect(dialog).to_contain_text("Decided by a lesson")
            dialog.get_by_label("Right label").fill("kettle")
            dialog.get_by_role("button", name="Teach").click()
            expect(dialog).to_contain_text("the monitor holds no features of it")
            page.keyboard.press("Escape")
            expect(card).to_contain_text("kettle1 example")
            page.on("dialog", lambda prompt: prompt.accept())
            card.get_by_role("button", name="Forget kettle").click()
            listener.wait_for_message("status", lambda message: "kettle" not in message["labels"])
            expect(card).to_be_hidden()


def test_history_is_filtered_paged_and_exported_on_a_phone(monitor, site, page):
    now = datetime.now(UTC)
    monitor.publish(
        *(build_event("cough", time=now - timedelta(minutes=10 * n)) for n in range(70)),
        *(build_event("knock", "hall", time=now - timedelta(days=n, hours=1)) for n in range(20)),
    )
    page.set_viewport_size(PHONE)
    page.goto(f"{site.url}#history")
    rows, total = page.locator("#events tbody tr"), page.locator("#total")
    expect(total).to_have_text("71 events")
    expect(rows).to_have_count(50)
    page.get_by_role("button", name="Show older").click()
    expect(rows).to_have_count(71)
    page.get_by_label("Period").select_option("All time")
    expect(total).to_have_text("90 events")
    page.get_by_role("button", name="knock").click()
    expect(rows).to_have_count(20)
    expect(page.locator("#counts .point")).to_have_count(20)
    assert has_no_overflow(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert download.value.path().read_text().count(",hall,knock,") == 20

    page.locator("#counts .point").nth(5).click(force=True)
    expect(total).to_have_text("1 event")
    page.go_back()
    expect(total).to_have_text("20 events")
    rows.first.click()
    expect(page.get_by_role("dialog")).to_contain_text("No audio was saved")
    assert has_no_overflow(page)
    page.keyboard.press("Escape")
    rows.last.scroll_into_view_if_needed()
    page.get_by_role("link", name="Live").click()
    expect(page.locator("#recent a").first).to_be_in_viewport()


def test_one_room_is_found_among_many(monitor, site, page):
    monitor.rooms = {f"ward {number}": {} for number in range(40)}
    page.goto(site.url)
    expect(page.locator("#room-count")).to_contain_text("Showing 24 of 41 rooms")
    monitor.publish(build_event("alarm", "ward 39"), build_event("cough", "ward 2"))
    expect(page.locator("#recent a")).to_have_count(2)
    page.get_by_label("Find a room").fill("Ward 39")
    expect(page.locator(".room h2")).to_have_text(["ward 39"])
    expect(page.locator("#recent .tag")).to_have_text(["alarm"])
    monitor.rooms["ward 7"] = {"activity": "no_input"}
    expect(page.locator("#banner")).to_contain_text("ward 7: no input")
    page.get_by_label("Find a room").fill("cellar")
    expect(page.locator("#no-recent")).to_contain_text("No room matches")


def test_text_stays_text_and_long_names_fit(monitor, site, page):
    room, label = "W" * 90, "R&amp (it's)"
    microphone = MicrophoneStatus(name="M" * 90, state="humming", why=MARKUP)
    monitor.rooms = {room: {"microphones": [microphone], "problems": [MARKUP]}}
    channel = replace(CHANNEL_SCORES[0], name=MARKUP, systems={MARKUP: {MARKUP: 1.0}})
    monitor.publish(build_event(label, room, scores={MARKUP: 1.0}, microphones=[channel]))
    page.set_viewport_size(PHONE)
    page.goto(site.url)
    expect(page.get_by_role("region", name=room).get_by_text(MARKUP)).to_have_count(2)
    expect(page.locator("#timeline .ytick")).to_have_text(label)
    assert has_no_overflow(page)
    page.locator("#recent a").click()
    expect(page.get_by_role("dialog").get_by_text(MARKUP)).to_have_count(5)
    expect(page.locator("main img, dialog img, b")).to_have_count(0)


def test_it_signs_in_shows_when_it_is_stale_and_reconnects(monitor, start_site, page, monkeypatch):
    site = start_site(monitor.endpoint, public=False)
    page.goto(f"{site.url}#history?period=today")
    page.get_by_label("Token").fill("not the token")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That is not the token")).to_be_visible()
    page.keyboard.type(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Period")).to_have_value("today")
    page.get_by_role("link", name="Live").click()
    connection = page.locator("#connection")
    expect(connection).to_have_text("Live")

    room = page.get_by_role("region", name="kitchen")
    monitor.publish(build_scene("rain"))
    expect(room).to_contain_text("Scene: rain")
    with monkeypatch.context() as patch:
        patch.setattr(room_view, "STALE_AFTER_S", 0.3)
        monitor.rooms = {}
        expect(connection).to_have_text("Stale")
        expect(room).to_contain_text("No heartbeat")
        expect(room).not_to_contain_text("Scene")
        expect(page.locator("#no-recent")).to_contain_text("No monitor is sending")
        room.get_by_role("button", name="Dismiss").click()
        expect(room).to_have_count(0)
    monitor.rooms = {"kitchen": {}}
    expect(room).to_contain_text("Quiet")
    site.close()
    expect(connection).to_have_text("Reconnecting")
    expect(room).not_to_contain_text("Quiet")
    monitor.publish(build_event("sneeze"))
    start_site(monitor.endpoint, site.port, public=False)
    expect(connection).to_have_text("Live")
    expect(page.locator("#recent")).to_contain_text("sneeze")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto(site.url)
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_publisher_whose_clock_is_ahead_hides_no_events(monitor, start_site, page, tmp_path):
    fast = Monitor(tmp_path / "fast")
    fast.rooms, fast.clock_ahead = {"attic": {}}, timedelta(hours=6)
    endpoints = [monitor.endpoint, fast.endpoint]
    with fast.publisher, fast.run_heartbeats(), run_hub(tmp_path, endpoints) as hub:
        with start_site(hub.endpoint) as site:
            wait_until(lambda: site.fetch("/healthz").json()["hearing"] == 2)
            page.goto(site.url)
            expect(page.get_by_role("region", name="attic")).to_contain_text("clock 6 h ahead")
            earlier = fast.now() - timedelta(seconds=20)
            fast.publish(*(build_event("knock", "attic", time=earlier) for _ in range(510)))
            monitor.publish(build_event("cough"))
            latest = page.locator("#recent .tag")
            expect(latest).to_have_text(["cough", *["knock"] * 11])
            wait_until(lambda: sum(row["count"] for row in site.fetch("/api/counts").json()) == 511)
        site = start_site(hub.endpoint)  # this one knows them from the history alone
        wait_until(lambda: site.fetch("/healthz").json()["hearing"] == 2)
        page.goto(site.url)
        expect(latest).to_have_text(["cough", *["knock"] * 11])
        expect(page.locator("#timeline .ytick")).to_have_text(["cough", "knock"])


def test_times_gain_their_date_at_midnight(monitor, site, page):
    monitor.publish(sent_event := build_event())
    page.goto(site.url)
    expect(page.locator("#recent a")).to_have_count(1)
    page.clock.set_fixed_time(sent_event.time + timedelta(days=1))
    expect(page.locator("#recent a")).to_contain_text(str(sent_event.time.astimezone(ZONE).year))


def test_filters_from_the_address_are_applied_or_refused_with_their_cause(monitor, site, page):
    midnight = datetime.now(ZONE).replace(hour=0, minute=0, second=0, microsecond=0)
    day = (midnight - timedelta(days=1)).date()
    monitor.publish(
        *(
            build_event("dog_bark", time=midnight - timedelta(hours=h), score=h / 50)
            for h in range(40)
        )
    )
    error, total = page.locator("#history-error"), page.locator("#total")
    for query, locator, expected_text in [
        ("period=today", total, "1 event"),
        (f"since={day}&until={day}", total, "24 events"),
        (f"since={day}T12:00%2B00:00", total, "7 events"),
        ("period=all&min_score=0.6&label=Dog+Bark", total, "10 events"),
        (f"since={midnight.date()}&until={day}", error, "From must be before To"),
        ("until=20277-01-01", error, "To needs a whole date"),
        ("min_score=60", error, "from 0 to 1"),
        ("lable=cough", error, "lable"),
    ]:
        page.goto(f"{site.url}#history?{query}")
        expect(locator).to_contain_text(expected_text)
        expect(locator).to_be_visible()
    expect(page.get_by_role("button", name="CSV")).to_be_disabled()

    page.goto(f"{site.url}#history?period=custom")
    expect(total).to_have_text("40 events")
    for date, count in [(midnight.date(), "1 event"), (day, "25 events")]:
        page.get_by_label("From").fill(str(date))
        expect(total).to_have_text(count)
    page.go_back()
    expect(total).to_have_text("40 events")


def test_the_list_keeps_its_position_and_the_export_matches_it(monitor, site, page):
    now = datetime.now(UTC)
    monitor.publish(*(build_event(time=now - timedelta(minutes=n + 1)) for n in range(120)))
    page.goto(f"{site.url}#history?label=knock")
    page.get_by_label("Label", exact=False).first.select_option("cough")
    rows = page.locator("#events tbody tr")
    page.get_by_role("button", name="Show older").click()
    expect(rows).to_have_count(100)
    page.reload()
    expect(rows).to_have_count(100)
    monitor.publish(build_event())
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert download.value.path().read_text().count(",cough,") == 120

    page.get_by_role("link", name="Live").click()
    page.get_by_role("link", name="History").click()
    expect(page.locator("#total")).to_have_text("121 events")
    expect(rows).to_have_count(100)
    listed = page.url
    rows.last.click()
    page.get_by_role("button", name="Close").click()
    expect(page).to_have_url(listed)
    page.go_back()
    expect(page.locator("#live-view")).to_be_visible()
    page.go_forward()
    expect(page.locator("#history-view")).to_have_attribute("aria-busy", "false")
    site.close()
    page.get_by_role("button", name="Show older").click()
    expect(page.locator("#error-toast")).to_contain_text("Cannot read older events")
    expect(page.locator("#error-toast")).to_be_in_viewport()


def test_totals_levels_and_corrections_are_shown(monitor, site, page):
    time = datetime.now(UTC) - timedelta(minutes=5)
    alarm = build_event("alarm", kind="co", speech=0.9, time=time)
    barks = [build_event("dog_bark", count=4, offset=61.0, time=time) for _ in range(2)]
    level = Level(
        room="kitchen", time=time, onset=0, offset=60, leq_db=48, max_db=71, calibrated=True
    )
    monitor.publish(alarm, *barks, level, audio={alarm.id: BEEP})
    page.goto(f"{site.url}#history?event={alarm.id}")
    dialog = page.get_by_role("dialog", name="alarm: carbon monoxide")
    expect(dialog).to_contain_text("it may hold speech")
    dialog.get_by_label("Right label").fill("oven")
    page.keyboard.press("Enter")
    dialog.get_by_role("link", name="Sign in").click()
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    dialog.get_by_label("Right label").fill("oven")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("Saved as oven.")
    page.keyboard.press("Escape")
    expect(page.locator("#totals")).to_contain_text("dog_bark2 events · count 8 · 2 min")
    expect(page.locator("#levels")).to_contain_text("kitchen, dB(A) SPL")
    page.get_by_role("row", name="dog_bark").first.click()
    expect(page.locator("#labels option[value=oven]")).to_have_count(1)
    page.get_by_role("button", name="Close").click()
    expect(page).to_have_url(f"{site.url}#history")
    page.get_by_label("Corrected only").check()
    expect(page.locator("#events tbody tr")).to_have_count(1)
    expect(page.locator("#events")).to_contain_text("corrected to oven")
