import json
import math
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.detection.results import ChannelScores, Detection, MinuteLevel, SceneReport
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.export import format_lines, format_table_line
from streamfuse.messaging.message_factory import RECENT_EVENT_S, MessageFactory
from streamfuse.messaging.messages import (
    TYPES,
    MicrophoneStatus,
    build_json_schema,
    decode_message,
    encode_message,
)
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.topics import Topics
from tools.support.sample_messages import build_event, build_status

STARTED_AT = datetime(2027, 1, 3, 13, tzinfo=timezone(timedelta(hours=1)))
HEALTHY_MICROPHONES = [
    MicrophoneStatus(name="desk", state="ok", level_db=np.float32(-50), threshold_db=-math.inf)
]


def build_detection(event_index, label="cough", continues=None):
    channel_scores = [
        ChannelScores(
            math.inf, -30.0, np.float32(1), {"svm": {label: np.float32(0.7)}}, {"svm": 1.0}
        )
    ]
    score = np.float32(0.7)
    return Detection(
        label,
        score,
        event_index=event_index,
        onset_s=2.0,
        offset_s=2.5,
        continues=continues,
        level_db=-math.inf,
        scores={label: score},
        channels=channel_scores,
    )


@pytest.fixture
def message_factory():
    return MessageFactory("Küche", ["desk"], STARTED_AT, labels=["cough"])


def test_every_type_satisfies_the_printed_schema_and_survives_the_wire(message_factory):
    command = [sys.executable, "-m", "streamfuse", "schema"]
    schema = json.loads(subprocess.check_output(command))
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    messages = [
        message_factory.build_start(0, 2.0),
        message_factory.build_update(build_detection(0)),
        message_factory.build_event(build_detection(0)),
        message_factory.build_scene(SceneReport("rain", 0.5, {"rain": 0.5}, 0.0, 9.0, np.True_)),
        message_factory.build_status(9.0, HEALTHY_MICROPHONES),
        message_factory.build_level(MinuteLevel(0.0, 60.0, -50.0, -math.inf)),
    ]
    Publisher(None).publish(*messages)
    assert [message.topic for message in messages] == [
        *("start/Küche/", "update/cough/Küche/", "event/cough/Küche/"),
        *("scene/rain/Küche/", "status/Küche/", "level/Küche/"),
    ]
    for message, type in zip(messages, TYPES, strict=True):
        fields = json.loads(encode_message(message))
        validator.validate(fields)
        assert fields["type"] == type
        assert decode_message(encode_message(message)) == message
        del fields["seq"]
        assert not validator.is_valid(fields)


def test_ids_link_a_sound_and_its_continuations_and_time_is_utc(message_factory):
    start, first = (
        message_factory.build_start(0, 2.0),
        message_factory.build_event(build_detection(0)),
    )
    second = message_factory.build_event(build_detection(1, continues=0))
    assert start.id == first.id == second.continues != second.id
    assert first.id != MessageFactory("Küche", [], STARTED_AT).get_event_id(0)
    assert json.loads(encode_message(first))["time"] == "2027-01-03T12:00:02Z"


def test_activity_tells_why_nothing_fires(message_factory):
    def get_activity(position_s, microphones=HEALTHY_MICROPHONES):
        return message_factory.build_status(position_s, microphones).activity

    assert get_activity(1, [MicrophoneStatus(name="desk", state="silent")]) == "no_input"
    assert (
        get_activity(1, [*HEALTHY_MICROPHONES, MicrophoneStatus(name="door", state="absent")])
        == "below_threshold"
    )
    message_factory.build_start(0, 2.0)
    assert get_activity(2) == "sounding"
    message_factory.build_event(build_detection(0, "unknown"))
    assert get_activity(3) == "rejected"
    message_factory.build_event(build_detection(1))
    assert get_activity(3) == "detected"
    last = message_factory.build_status(3 + RECENT_EVENT_S, HEALTHY_MICROPHONES)
    assert (last.activity, last.events, last.rejected) == ("below_threshold", 2, 1)


@pytest.mark.parametrize("field", ["label", "room"])
@pytest.mark.parametrize("name", ["a/b", "..", "\x1b[2J", "=1+1", "+1", "-1", "@A1", "a\tb", ""])
def test_a_name_that_could_forge_something_is_neither_sent_nor_accepted(field, name):
    with pytest.raises(StreamfuseError, match=f"cannot name a {field}"):
        build_event(**{field: name})
    with pytest.raises(StreamfuseError, match=f"cannot name a {field}"):
        decode_message(
            json.dumps({**json.loads(encode_message(build_event())), field: name}).encode()
        )


def test_free_text_cannot_control_a_terminal():
    assert "\x1b" not in format_table_line(build_status(problems=["\x1b[2Jdisk"]))


def test_every_field_of_the_schema_has_a_description():
    undescribed_fields = [
        f"{name}.{field_name}"
        for name, definition in build_json_schema()["$defs"].items()
        for field_name, field in definition["properties"].items()
        if not field.get("description")
    ]
    assert undescribed_fields == []


def test_later_fields_are_ignored_and_a_later_schema_is_refused():
    fields = json.loads(encode_message(build_event()))
    assert decode_message(json.dumps({**fields, "novel": 1}).encode()).id == fields["id"]
    with pytest.raises(StreamfuseError, match="upgrade"):
        decode_message(json.dumps({**fields, "schema": 2}).encode())


@given(st.integers(0, 400), st.binary(max_size=4))
def test_damaged_json_is_read_or_refused(position, random_bytes):
    body = encode_message(build_event(id="a", time=datetime(2027, 1, 3, tzinfo=UTC)))
    try:
        message = decode_message(body[:position] + random_bytes + body[position + 1 :])
    except StreamfuseError as error:
        assert str(error).isprintable()
    else:
        assert message.topic.count("/") == 3


def test_csv_quotes_a_name_with_a_comma():
    message = build_event(room="hall, east", id="a", time=datetime(2027, 1, 3, tzinfo=UTC), count=2)
    assert list(format_lines([message], "csv"))[1] == (
        '2027-01-03T00:00:00.000Z,"hall, east",cough,0.9,1.0,1.5,0.5,-30.0,a,,2,,,,\n'
    )


@pytest.mark.parametrize(
    ("text", "matched", "unmatched"),
    [
        ("event/cough", "event/cough/hall/", "event/cough_loud/hall/"),
        ("Event", "event/cough/hall/", "scene/rain/hall/"),
        ("event/*/hall", "event/knock/hall/", "event/hall/hallway/"),
        ("status/Ku\u0308che", "status/Küche/", "status/Kuche/"),
    ],
)
def test_topics_as_typed(text, matched, unmatched):
    topics = Topics([text])
    assert topics.matches(matched) and matched.startswith(topics.prefixes)
    assert not topics.matches(unmatched)


@pytest.mark.parametrize(("text", "advice"), [("events", "'event'"), ("start/a/b", "start/ROOM/")])
def test_a_topic_that_could_never_match_is_refused(text, advice):
    with pytest.raises(StreamfuseError, match=advice):
        Topics([text])
