"""A driver whose worker processes are stopped with SIGSTOP."""

import multiprocessing
import os
import signal

import msgspec
import numpy as np

from streamfuse.audio.files import open_recording
from streamfuse.runtime.config import Config
from streamfuse.runtime.driver import Driver, PacingMode, SourceReader
from streamfuse.runtime.models import load_models
from streamfuse.runtime.workers import score_queue
from tests.runtime.conftest import STUB_MODEL
from tools.support import harness, signals


class NoBackpressureReader(SourceReader):
    def read_block(self):
        self.room.push(self.room.source.read())
        return True


def test_provisional_labels_and_scenes_are_dropped_first_and_every_drop_is_counted(
    tmp_path, room_samples, monkeypatch
):
    monkeypatch.setattr(score_queue, "MAX_WAITING", 6)
    monkeypatch.setattr(score_queue, "TIMEOUT_S", 100)
    config = Config(model=STUB_MODEL, scene_model="starter")
    source = open_recording([signals.write_audio(tmp_path / "a.wav", np.tile(room_samples, 3))])
    other_children = set(multiprocessing.active_children())
    with Driver(load_models(config), config, 1, PacingMode.LIVE) as driver:
        room = driver.create_room("a", source)
        room.emits_updates = True
        driver.add_reader(NoBackpressureReader(room))
        workers = set(multiprocessing.active_children()) - other_children
        for worker in workers:
            os.kill(worker.pid, signal.SIGSTOP)
        messages = []
        while room.position_s < source.duration_s:
            messages += driver.run_iteration()
        for worker in workers:
            os.kill(worker.pid, signal.SIGCONT)
        messages += driver.finish()
    events, drops = (
        [message for message in messages if message.type == "event"],
        room.get_status().drops,
    )
    classified = [event for event in events if event.microphones]
    assert not harness.find_protocol_violations(msgspec.to_builtins(messages))
    assert (
        len(classified) >= 6 and classified == events[: len(classified)]
    )  # final requests had priority
    assert drops.events == len(events) - len(classified) > 0
    assert {event.label for event in events[len(classified) :]} == {"unknown"}
    assert drops.updates > 0 and drops.scenes > 0


def test_a_replaced_scene_worker_keeps_the_time_of_the_stream(tmp_path, room_samples, caplog):
    config = Config(model=STUB_MODEL, scene_model="starter")
    source = open_recording([signals.write_audio(tmp_path / "a.wav", np.tile(room_samples, 3))])
    other_children = set(multiprocessing.active_children())
    with Driver(load_models(config), config, 1, PacingMode.LOW_LATENCY) as driver:
        driver.add_reader(SourceReader(room := driver.create_room("a", source)))
        workers = set(multiprocessing.active_children()) - other_children
        messages = []
        for published in driver.run():
            messages += published
            while workers and room.position_s >= 24:
                workers.pop().kill()
    assert caplog.text.count("died; its work is being redone") == 2  # of events, and of scenes
    times_s = [message.offset for message in messages if message.type == "scene"]
    assert times_s == sorted(times_s) and 30 < times_s[-1] <= 48
