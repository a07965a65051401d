"""A real monitor on a virtual array learns a zone on request."""

from contextlib import closing

import numpy as np
import pytest
import soundfile

from streamfuse import monitor
from streamfuse.conventions import RATE_HZ
from streamfuse.defaults import get_default_zones_path
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import Client
from streamfuse.runtime.config import AlertRule, Config
from tests.runtime.conftest import STUB_MODEL
from tools.support import harness
from tools.support.array_signals import add_sensor_noise, play_from, synthesise_bursts


def test_a_monitor_learns_a_zone_and_uses_it_at_once(microphones, tmp_path):
    samples = add_sensor_noise(play_from(synthesise_bursts(8, seed=1), 40))
    soundfile.write(tmp_path / "programme.wav", np.tile(samples.T, (20, 1)), RATE_HZ)
    microphones.add("array", channels=4)
    microphones.play("array", tmp_path / "programme.wav")
    endpoint = harness.find_free_endpoint()
    client = Client(endpoint, timeout_s=60)
    config = Config(alerts=[AlertRule(labels=["knock"], ignore_zones=["television"])])
    messages = monitor(
        "array", channels=4, config=config, model=STUB_MODEL, publish=endpoint, workers=0
    )

    def wait_for_status(condition):
        return next(
            message for message in messages if message.type == "status" and condition(message)
        )

    with closing(messages):
        wait_for_status(lambda status: "names the zone 'television'" in str(status.problems))
        wait_for_status(lambda status: status.activity != "no_input")
        with pytest.raises(StreamfuseError, match="no room 'attic'"):
            client.learn_zone("attic", "television")
        client.learn_zone("room", "television", 6)
        with pytest.raises(StreamfuseError, match="still learning the zone 'television'"):
            client.learn_zone("room", "door")
        status = wait_for_status(
            lambda status: status.enrolment and status.enrolment.state != "listening"
        )
        assert (status.enrolment.state, status.enrolment.reason) == ("learnt", None)
        wait_for_status(
            lambda status: status.zones == ["television"] and "zone" not in str(status.problems)
        )

        get_default_zones_path("room").write_text("{}")
        status = wait_for_status(lambda status: "zones file was not loaded" in str(status.problems))
        assert status.zones == ["television"]
