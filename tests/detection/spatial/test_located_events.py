"""Locations through the whole pipeline, as `replay` gives them."""

import numpy as np
import pytest
import soundfile

from streamfuse import replay
from streamfuse.conventions import RATE_HZ
from streamfuse.detection.pipeline import Pipeline
from streamfuse.detection.spatial.enrolment import ZoneLearner
from streamfuse.detection.spatial.layout import build_layout
from streamfuse.detection.spatial.zone_file import MicrophoneIdentity, ZoneSet, save_zones
from streamfuse.errors import StreamfuseError
from streamfuse.runtime.config import Config, MicrophoneSettings, RoomSettings
from tools.support.array_signals import CIRCLE_M, add_sensor_noise, play_from, synthesise_bursts

LAYOUT = build_layout([0] * 4, CIRCLE_M.tolist())
TELEVISION_DEG, ROOM_DEG = 40, 250
MICROPHONES = {
    f"m{channel}": MicrophoneSettings(channel=channel, position=position)
    for channel, position in enumerate(CIRCLE_M.tolist(), 1)
}


@pytest.fixture(scope="module")
def zone():
    learner = ZoneLearner(LAYOUT)
    learner.push_samples(add_sensor_noise(play_from(synthesise_bursts(8, 4), TELEVISION_DEG)))
    return learner.build_zone("television")


@pytest.fixture
def zones_path(zone, tmp_path):
    save_zones(ZoneSet((MicrophoneIdentity(),) * 4, (zone,)), tmp_path / "zones.json")
    return tmp_path / "zones.json"


@pytest.fixture(scope="module")
def two_sounds():
    sound = np.concatenate([np.zeros(3 * RATE_HZ), synthesise_bursts(2.6, 1), np.zeros(RATE_HZ)])
    return add_sensor_noise(np.hstack([play_from(sound, d) for d in (TELEVISION_DEG, ROOM_DEG)]))


def replay_room(audio, rate_hz=None, together=False, **settings):
    config = Config(rooms={"hall": RoomSettings(**settings)})
    return list(replay(audio, rate_hz, config=config, room="hall", together=together, workers=0))


def test_events_have_azimuth_and_zone_and_an_ignored_one_is_unknown(two_sounds, zones_path):
    first, *_, last = replay_room(
        two_sounds, RATE_HZ, microphones=MICROPHONES, zones=zones_path, ignore_zones=["Television"]
    )
    assert (first.label, first.zone, last.zone) == ("unknown", "television", None)
    assert [first.azimuth_deg, last.azimuth_deg] == pytest.approx([TELEVISION_DEG, ROOM_DEG], abs=8)


def test_a_smoke_alarm_in_an_ignored_zone_is_reported(zones_path):
    time_s = np.arange(14 * RATE_HZ) / RATE_HZ
    is_on = (time_s % 1 < 0.5) & (time_s % 4 < 3)
    alarm = 0.1 * np.sign(np.sin(2 * np.pi * 520 * time_s)) * is_on
    samples = add_sensor_noise(play_from(np.pad(alarm, 2 * RATE_HZ), TELEVISION_DEG))
    events = replay_room(samples, RATE_HZ, zones=zones_path, ignore_zones=["television"])
    assert ("alarm", "smoke", "television") in [(e.label, e.kind, e.zone) for e in events]


def test_separate_files_give_no_azimuth(two_sounds, tmp_path):
    paths = [tmp_path / f"{name}.wav" for name in MICROPHONES]
    for path, channel in zip(paths, two_sounds, strict=True):
        soundfile.write(path, channel, RATE_HZ)
    events = replay_room(paths, together=True, microphones=MICROPHONES)
    assert {event.azimuth_deg for event in events} == {None}


def test_other_microphones_and_unknown_zones_are_refused(two_sounds, zones_path):
    with pytest.raises(StreamfuseError, match="learnt on 4 microphones, not on these 2"):
        replay_room(two_sounds[:2], RATE_HZ, zones=zones_path)
    with pytest.raises(StreamfuseError, match=r"ignore_zones: .* did you mean 'television'"):
        replay_room(two_sounds, RATE_HZ, zones=zones_path, ignore_zones=["televison"])


def test_block_size_and_updates_change_no_location(starter, two_sounds, zone):
    def locate_events(block_samples, with_updates):
        pipeline = Pipeline(starter, 4, with_updates=with_updates)
        pipeline.set_spatial_layout(LAYOUT, [zone])
        blocks = np.split(two_sounds, range(block_samples, two_sounds.shape[1], block_samples), 1)
        outputs = [output for block in blocks for output in pipeline.push_samples(block)]
        requests = [o for o in outputs + pipeline.finish() if getattr(o, "is_final", False)]
        return [(request.onset_s, request.offset_s, request.location) for request in requests]

    expected = locate_events(two_sounds.shape[1], with_updates=False)
    assert expected[0][2].zone == "television"
    assert locate_events(1237, with_updates=True) == expected
