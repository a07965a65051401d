from hypothesis import given
from hypothesis import strategies as st

from streamfuse.messaging.messages import MicrophoneStatus
from streamfuse.outputs.web.metrics import build_health_report
from streamfuse.outputs.web.room_view import STALE_AFTER_S
from streamfuse.outputs.web.state import ROOM_EXPIRY_S, ROOMS_PER_PAGE, DashboardState
from tools.support.sample_messages import build_event, build_scene, build_status


@given(st.lists(st.integers(0, 5), max_size=10), st.text(max_size=30))
def test_a_page_gets_each_event_once_whatever_cursor_it_begins_with(batches, cursor):
    dashboard_state, sent, received_ids = DashboardState(), [], []
    for size in batches:
        for _ in range(size):
            sent.append(build_event())
            dashboard_state.process_message(sent[-1])
        view = dashboard_state.build_view(cursor=cursor)
        cursor = view["cursor"]
        received_ids += [row["id"] for row in reversed(view["events"])]
    assert received_ids == [sent_event.id for sent_event in sent]


def test_a_silent_room_goes_stale_and_finally_expires():
    now_s = 0
    dashboard_state = DashboardState(lambda: now_s)
    assert build_health_report(dashboard_state)["status"] == "down"
    dashboard_state.process_message(build_status("attic"))
    now_s = STALE_AFTER_S + 1
    assert build_health_report(dashboard_state)["status"] == "down"
    dashboard_state.process_message(build_status("hall"))
    expected = {"status": "degraded", "rooms": 2, "hearing": 1, "healthy": 1}
    assert expected.items() <= build_health_report(dashboard_state).items()
    now_s = ROOM_EXPIRY_S + 1
    dashboard_state.process_message(build_status("hall"))
    assert [room.name for room in dashboard_state.list_rooms()] == ["hall"]


def test_of_many_rooms_those_unhealthy_or_searched_for_are_shown():
    dashboard_state = DashboardState()
    for number in range(1000):
        dashboard_state.process_message(build_status(f"room {number}"))
    dashboard_state.process_message(
        build_status("room 777", microphones=[MicrophoneStatus(name="a", state="humming")])
    )
    dashboard_state.process_message(build_event(room="room 5"))
    view = dashboard_state.build_view()
    assert (len(view["rooms"]), view["rooms"][0]["name"]) == (ROOMS_PER_PAGE, "room 777")
    view = dashboard_state.build_view("ROOM 7")
    assert ([room["name"] for room in view["rooms"][:2]], view["events"]) == (
        ["room 7", "room 777"],
        [],
    )


def test_a_scene_does_not_outlive_its_monitor():
    dashboard_state = DashboardState()
    dashboard_state.process_message(build_scene(run="a"))
    dashboard_state.process_message(build_status(run="a"))
    assert dashboard_state.list_rooms()[0].scene.label == "rain"
    dashboard_state.process_message(build_status(run="b"))
    assert dashboard_state.list_rooms()[0].scene is None


def test_rooms_sort_by_number_and_a_search_hides_no_problem():
    dashboard_state = DashboardState()
    for name in ("room 10", "Room 2", "attic"):
        dashboard_state.process_message(build_status(name))
    dashboard_state.process_message(build_status("room 10", problems=["the disk is full"]))
    assert [room.name for room in dashboard_state.list_rooms()] == ["attic", "Room 2", "room 10"]
    [group] = dashboard_state.build_view("attic")["problems"]["groups"]
    assert (group["rooms"], group["problem"]) == (["room 10"], "the disk is full")


def test_a_paused_room_is_not_counted_as_listening_and_is_down_if_unplugged():
    dashboard_state = DashboardState()
    paused = {"paused": True, "activity": "paused"}
    dashboard_state.process_message(build_status(**paused))
    assert {"status": "ok", "hearing": 0, "paused": 1}.items() <= build_health_report(
        dashboard_state
    ).items()
    dashboard_state.process_message(
        build_status(**paused, microphones=[MicrophoneStatus(name="usb", state="absent")])
    )
    assert {"status": "down", "hearing": 0, "paused": 1}.items() <= build_health_report(
        dashboard_state
    ).items()


def test_an_alarm_among_many_rooms_is_shown_first_and_whatever_the_search():
    dashboard_state = DashboardState()
    for number in range(100):
        dashboard_state.process_message(
            build_status(f"room {number}", problems=["the disk is full"])
        )
    dashboard_state.process_message(build_event("alarm", "room 77", kind="smoke"))
    assert dashboard_state.build_view()["rooms"][0]["name"] == "room 77"
    assert [alarm["room"] for alarm in dashboard_state.build_view("attic")["alarms"]] == ["room 77"]


def test_sounds_that_the_labels_setting_leaves_out_are_not_listed():
    dashboard_state = DashboardState()
    dashboard_state.process_message(build_status(labels=["cough"]))
    for top_label in ("speech", "unknown", "cough"):
        dashboard_state.process_message(
            build_event("unknown", scores={"unknown": 0.0, top_label: 0.6})
        )
    assert [row["likeliest"] for row in dashboard_state.build_view()["events"]] == ["cough"]
