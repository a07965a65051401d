import math

from hypothesis import given
from hypothesis import strategies as st

from streamfuse.messaging.sequence_tracker import GAP_TIMEOUT_S, Gap, SequenceTracker

TOPIC = "event/cough/hall/"


@given(st.lists(st.integers(1, 30), min_size=1))
def test_each_number_is_accepted_once_and_the_missing_are_counted(numbers):
    tracker = SequenceTracker()
    accepted = [seq for seq in numbers if tracker.record_message("run", TOPIC, seq, 0.0)]
    assert accepted == list(dict.fromkeys(numbers))
    assert {seq for seq in range(1, 32) if tracker.has_message("run", TOPIC, seq)} == set(numbers)
    missing = set(range(numbers[0], max(numbers))) - set(numbers)
    assert sum(gap.count for gap in tracker.pop_gaps(math.inf)) == len(missing)


def test_only_gaps_in_stored_topics_wait_for_the_timeout():
    tracker = SequenceTracker()
    for topic in (TOPIC, "status/hall/"):
        tracker.record_message("run", topic, 5, 0.0)
        tracker.record_message("run", topic, 8, 0.0)
    assert tracker.pop_gaps(0.0) == [Gap("status/hall/", "run", 2)]
    tracker.record_message("run", TOPIC, 6, 1.0)
    assert tracker.pop_gaps(GAP_TIMEOUT_S) == [Gap(TOPIC, "run", 1)]


def test_a_run_tracked_from_its_start_counts_a_gap_at_the_start_of_a_topic():
    tracker = SequenceTracker()
    tracker.record_message("run", "status/hall/", 1, 0.0, is_first_of_run=True)
    tracker.record_message("run", "start/hall/", 3, 0.0)
    assert tracker.pop_gaps(0.0) == [Gap("start/hall/", "run", 2)]
