"""Scenes are drawn as rows of characters, one for each 128 ms.

Row `segment`: `#` is sound. A label's row: `#` is confident, and `-` only active. Rows `smoke` and
`co`: `#` is a group of beeps, and `!` the moment at which the pattern detector reports it.
"""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.detection.activations import ActivationSet, LabelProbability, ProbabilitySource
from streamfuse.detection.alarm_patterns.detector import AlarmMatch
from streamfuse.detection.segmentation.gate import SegmentEnd, SegmentStart
from streamfuse.detection.tracker import EventTracker

CELL = 8
HANGOVER = 4
LABELS = ["alarm", "cough", "knock", "music", "sneeze", "speech", "unknown"]


def track_scene(source="detector", is_alarm_due=False, max_cells=60, **rows):
    tracker = EventTracker(max_cells * CELL, lambda onset_frame, _: onset_frame)
    activations = ActivationSet(ProbabilitySource(source, CELL, 0, 0))
    segments = [m.span() for m in re.finditer(r"#+(\.{1,4}#+)*", rows.pop("segment", ""))]
    alarms = {kind: rows.pop(kind, "") for kind in ("smoke", "co")}
    for cell in range(max(map(len, [*rows.values(), *alarms.values(), ""])) + 120):
        frame = (cell + 1) * CELL
        for start, stop in segments:
            if cell == start:
                tracker.start_segment(SegmentStart(start * CELL, False, frame))
            if cell == stop + HANGOVER - 1:
                tracker.end_segment(SegmentEnd(stop * CELL, frame), lambda _: is_alarm_due)
        active = [
            LabelProbability(label, {"#": 0.9, "-": 0.4}[row[cell]], 0.6)
            for label, row in rows.items()
            if row[cell : cell + 1] in ("#", "-")
        ]
        for activation in activations.update(frame, active):
            tracker.add_activation(activation)
        for kind, row in alarms.items():
            if row[cell : cell + 1] == "!":
                groups = [match.span() for match in re.finditer("#+", row[:cell])]
                first, (start, stop) = groups[0][0] * CELL, [CELL * n for n in groups[-1]]
                tracker.add_alarm(AlarmMatch(kind, first, stop, stop + 30 * CELL, 0, 0.9, start))
        tracker.advance(frame)
    tracker.finish(frame)
    return tracker.changes


def get_events(**scene):
    return [event for event, is_closed in track_scene(**scene) if is_closed]


def get_spans(events):
    return [(event.onset_frame // CELL, event.offset_frame // CELL) for event in events]


def test_a_segment_bounds_the_sound_that_the_detector_reports_late():
    (event,) = events = get_events(segment="..######", cough="....########")
    assert get_spans(events) == [(2, 8)]
    assert event.is_segment and not event.get_excluded_labels(LABELS)


def test_a_sound_under_speech_is_a_separate_event_that_cannot_be_speech():
    knock, speech = get_events(speech="#" * 40, knock="." * 20 + "#####")
    assert get_spans([knock, speech]) == [(20, 25), (0, 40)]
    assert knock.get_excluded_labels(LABELS) == {"speech", "music"}
    assert speech.get_excluded_labels(LABELS) == set(LABELS) - {"speech", "unknown"}


def test_a_second_sound_in_a_segment_leaves_neither_with_its_statistics():
    events = get_events(segment="#" * 24, cough="." + "#" * 16, knock="." * 12 + "#" * 12)
    assert get_spans(events) == [(0, 17), (12, 24)]
    assert not any(event.is_segment for event in events)
    assert [event.competing_labels for event in events] == [{"knock"}, {"cough"}]


def test_a_change_of_label_within_one_sound_is_one_event():
    events = get_events(cough="#####---", sneeze="...--#######")
    assert get_spans(events) == [(0, 12)]


def test_an_activation_that_outlasts_its_segment_continues_the_event():
    first, second = get_events(segment="######", cough="." + "#" * 29)
    assert get_spans([first, second]) == [(0, 6), (6, 30)]
    assert second.continues == first.index


def test_a_long_sound_is_a_chain_of_chunks_without_gaps():
    events = get_events(knock="#" * 50, max_cells=20)
    assert get_spans(events) == [(0, 20), (20, 40), (40, 50)]
    assert [event.continues for event in events] == [None, 0, 1]


def test_audioset_classes_are_events_of_their_own():
    events = get_events(source="audioset", segment="#" * 9, rain="#" * 9, wind="#" * 9)
    assert get_spans(events) == [(0, 9)] * 3
    assert not any(event.competing_labels for event in events)


@pytest.mark.parametrize("is_alarm_due", [False, True])
def test_an_alarm_continues_its_first_beeps_and_does_not_cover_them_again(is_alarm_due):
    segment = "#####..............#####.............."
    events = get_events(
        segment=segment, co="#####..............#####......!", is_alarm_due=is_alarm_due
    )
    spans = get_spans(events)
    assert all(start >= stop for (_, stop), (start, _) in pairwise(spans))
    assert events[-1].alarm.kind == "co" and events[-1].continues == events[-2].index
    if is_alarm_due:
        assert spans == [(0, 5), (19, 24)]


def test_beeps_that_never_stop_are_a_chain_of_bounded_events():
    events = get_events(segment="####......" * 20, alarm="." + "#" * 199)
    assert 1 < len(events) < 10
    assert all(stop - start <= 60 for start, stop in get_spans(events))
    assert [event.continues for event in events[1:]] == [event.index for event in events[:-1]]


def test_groups_that_are_far_apart_stay_in_one_chain():
    row = "###......!" + "." * 90
    events = get_events(co=3 * row)
    assert get_spans(events) == [(0, 3), (100, 103), (200, 203)]
    assert [event.continues for event in events] == [None, 0, 1]


def test_smoke_and_co_at_once_are_two_events():
    events = get_events(smoke="###!..###!", co="..##.!..##.!")
    assert sorted(event.alarm.kind for event in events) == ["co", "smoke"]


ROW = st.lists(st.tuples(st.sampled_from("#-.."), st.integers(1, 25)), max_size=10).map(
    lambda runs: "".join(character * count for character, count in runs)
)


@given(
    st.fixed_dictionaries(dict.fromkeys(["segment", "alarm", "cough", "knock", "speech"], ROW)), ROW
)
def test_every_event_opens_once_and_closes_once_after_its_onset(rows, smoke):
    changes = track_scene(**rows, smoke=smoke.replace("#.", "#!"))
    opened = [event.index for event, is_closed in changes if not is_closed]
    closed = [event for event, is_closed in changes if is_closed]
    assert opened == sorted(event.index for event in closed) == list(range(len(opened)))
    assert all(event.onset_frame < event.offset_frame for event in closed)
    assert all(event.continues != event.index for event in closed)
