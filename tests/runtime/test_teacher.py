"""The requests about lessons, through real sockets and a hub, with the real learning process."""

import threading

import numpy as np
import pytest

from streamfuse import StreamfuseError, load_model, save_model
from streamfuse.messaging.client import Client
from streamfuse.messaging.history import History
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.storage.event_audio import EventAudioStore
from streamfuse.runtime import teacher as teacher_module
from streamfuse.runtime.config import Config
from streamfuse.runtime.models import ModelWatch
from streamfuse.runtime.teacher import RecentEventFeatures, Teacher
from tests.messaging.hubs import run_hub
from tests.sounds import classify_requests, collect_requests, simulate_room, synthesise_whistle
from tools.support.sample_messages import build_event
from tools.support.waiting import wait_until


@pytest.fixture
def teaching_setup(format_1_model, tmp_path, stack):
    """A teacher, its publisher, and a client of a hub in front of that."""
    save_model(format_1_model, tmp_path / "home.sfm")
    watch, stop = ModelWatch(Config(model=tmp_path / "home.sfm")), threading.Event()
    teacher = Teacher(watch.load(), watch, None, ["kitchen"])
    stack.callback(teacher.close)

    def poll_model():
        while not stop.wait(0.05):
            teacher.model = watch.poll() or teacher.model
            watch.mark_applied()

    threading.Thread(target=poll_model).start()
    stack.callback(stop.set)
    publisher = Publisher(
        "tcp://127.0.0.1:0",
        history=History(tmp_path / "history.sqlite3"),
        clips=EventAudioStore(tmp_path / "clips", keep_speech=True),
        request_handler=teacher.handle_request,
    )
    stack.enter_context(publisher)
    return (
        teacher,
        publisher,
        Client(stack.enter_context(run_hub(tmp_path, [publisher.endpoint])).endpoint),
    )


def wait_for_lessons(client, id=None):
    return wait_until(
        lambda: next((lessons for lessons in client.lessons(id) if not lessons.busy), None),
        timeout_s=200,
    )


def publish_event(publisher, client, samples=None):
    message = build_event()
    publisher.publish(message, audio=None if samples is None else {message.id: samples})
    wait_until(lambda: message.id in [item.id for item in client.page().messages])
    return message.id


def test_a_lesson_follows_its_correction(teaching_setup, format_1_model, tmp_path):
    teacher, publisher, client = teaching_setup
    id = publish_event(publisher, client)
    (request,) = collect_requests(teacher.model, simulate_room(6, (3, synthesise_whistle(0))))
    teacher.recent_features.add(
        id, classify_requests(teacher.model, [request], with_event_features=True)[0].event_features
    )
    with pytest.raises(StreamfuseError, match="its corrected label first"):
        client.teach(id)
    client.correct(id, "phone")
    assert wait_for_lessons(client, id).taught_as is None
    client.teach(id)
    client.correct(id, "telephone")  # while it is still learning
    lessons = wait_for_lessons(client, id)
    assert (lessons.taught_as, lessons.problem) == ("telephone", None)
    assert [(item.label, item.examples) for item in lessons.labels[-1:]] == [("telephone", 1)]
    assert classify_requests(load_model(tmp_path / "home.sfm"), [request])[0].label == "telephone"
    client.correct(id, None)
    assert (
        wait_for_lessons(client).labels == lessons.labels[:-1]
        and teacher.model.labels == format_1_model.labels
    )


def test_a_clip_is_learnt_and_an_unteachable_event_gives_the_reason(teaching_setup):
    _, publisher, client = teaching_setup
    ids = [
        publish_event(publisher, client, item)
        for item in (None, np.zeros(8000), synthesise_whistle(0))
    ]
    missing_id, silent_id, clip_id = ids
    for id in ids:
        client.correct(id, "kettle")
    assert "no features of it" in wait_for_lessons(client, missing_id).unteachable
    with pytest.raises(StreamfuseError, match="no features of it"):
        client.teach(missing_id)
    with pytest.raises(StreamfuseError, match="no lesson for 'kettle'"):
        client.forget("kettle", "kitchen")
    client.teach(silent_id)
    client.teach(clip_id)
    assert "is silent" in wait_for_lessons(client, silent_id).problem
    assert wait_for_lessons(client, clip_id).taught_as == "kettle"


def test_event_features_are_bounded_in_number_and_in_time(monkeypatch):
    monkeypatch.setattr(teacher_module, "MAX_RETAINED_EVENTS", 2)
    recent_features = RecentEventFeatures()
    for id in "abc":
        recent_features.add(id, id)
    assert [recent_features.get(id) for id in "abc"] == [None, "b", "c"]
    monkeypatch.setattr(teacher_module, "RETENTION_S", -1)
    assert recent_features.get("c") is None
