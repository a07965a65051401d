import numpy as np
import pytest

import streamfuse
from streamfuse import StreamfuseError
from streamfuse.conventions import RATE_HZ
from tests.commands import call_streamfuse
from tests.runtime.conftest import STUB_MODEL
from tests.sounds import load_clips, simulate_room


@pytest.fixture(scope="module")
def official_yamnet(shared):
    return shared / "data/yamnet/official.tflite"


@pytest.fixture(scope="module")
def household_audio(shared):
    """A vacuum cleaner from 5 to 45 s, and a flush from 50 s until the recording ends."""
    vacuum = np.tile(load_clips(shared, "esc50", "vacuum_cleaner")[6], 9)[: 40 * RATE_HZ]
    return simulate_room(
        54, (5, vacuum), (50, load_clips(shared, "esc50", "toilet_flush")[0]), microphones=2
    )


def write_label_config(tmp_path, *labels):
    (tmp_path / "room.toml").write_text(f"labels = {list(labels)}")
    return tmp_path / "room.toml"


def test_classes_are_reported_only_when_requested(
    official_yamnet, household_audio, starter, tmp_path
):
    config = write_label_config(tmp_path, "Vacuum cleaner", "toilet_flush", "gunshot", "cough")
    options = {"pretrained": official_yamnet, "config": config}
    events = streamfuse.replay(household_audio, RATE_HZ, **options)
    sources = {(event.label, event.decided_by) for event in events}
    assert sources == {("vacuum_cleaner", "detector"), ("toilet_flush", "audioset")}
    # This model has no `vacuum_cleaner` of its own.
    first, second, flush = streamfuse.replay(household_audio, RATE_HZ, model=STUB_MODEL, **options)
    assert (first.label, second.continues, flush.label) == (
        "vacuum_cleaner",
        first.id,
        "toilet_flush",
    )
    assert (first.onset, second.offset, flush.onset) == pytest.approx((5, 45.5, 50.5), abs=1.5)
    default_events = streamfuse.replay(household_audio, RATE_HZ, pretrained=official_yamnet)
    assert {event.label for event in default_events} <= set(starter.labels)


def test_a_class_without_the_network_is_refused_with_the_remedy(household_audio, tmp_path):
    with pytest.raises(StreamfuseError, match=r"'gunshot'.*--pretrained yamnet"):
        list(
            streamfuse.replay(
                household_audio, RATE_HZ, config=write_label_config(tmp_path, "gunshot")
            )
        )


def test_explain_lists_the_classes(official_yamnet, starter):
    assert call_streamfuse("explain", "--labels").stdout.split() == starter.labels
    result = call_streamfuse("explain", "--labels", "--pretrained", official_yamnet)
    labels = result.stdout.split()
    assert len(labels) == len(set(labels)) > 521 and not result.stderr
    assert {"gunshot", "screaming", "toilet_flush", "vacuum_cleaner"} < set(labels)


def test_a_class_event_has_the_evidence_of_speech_in_it(
    official_yamnet, household_audio, shared, tmp_path
):
    samples, voice = (
        household_audio[:, 46 * RATE_HZ :].copy(),
        load_clips(shared, "speech", "speech")[0],
    )
    samples[:, -RATE_HZ:] += voice[RATE_HZ : 2 * RATE_HZ] * 0.03 / voice.std()
    config = write_label_config(tmp_path, "toilet_flush")
    (flush,) = streamfuse.replay(samples, RATE_HZ, pretrained=official_yamnet, config=config)
    assert flush.decided_by == "audioset" and flush.speech > 0.5
