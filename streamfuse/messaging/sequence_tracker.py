"""Tracks the sequence numbers that a subscriber has received, to detect duplicates and gaps."""

from collections import deque
from dataclasses import dataclass, field

from streamfuse.messaging.messages import STORED_TYPES

# How long a missing event or scene may take to arrive from the history before it counts as lost.
GAP_TIMEOUT_S = 5.0
_RUN_EXPIRY_S = 86400.0
_MAX_MISSING_RANGES = 1000
_MAX_SAVED_RUNS = 2000

# By run and topic: the last `seq`, and the start and stop of each range that is missing.
SavedRuns = dict[str, dict[str, tuple[int, list[tuple[int, int]]]]]


@dataclass(frozen=True)
class Gap:
    """`count` messages of one topic were missed and could not be fetched again."""

    topic: str
    run: str
    count: int


@dataclass(slots=True)
class _TopicState:
    last_seq: int = 0
    missing_ranges: list[range] = field(default_factory=list)


@dataclass(slots=True)
class _RunState:
    is_tracked_from_start: bool
    last_seen_s: float
    topics: dict[str, _TopicState] = field(default_factory=dict)


class SequenceTracker:
    """Tracks `run` and `seq`. It uses no socket and no clock."""

    def __init__(self, saved_runs: SavedRuns | None = None, now_s: float = 0.0) -> None:
        self._runs: dict[str, _RunState] = {}
        for run, topics in (saved_runs or {}).items():
            self._runs[run] = _RunState(False, now_s)
            for topic, (last_seq, missing_ranges) in topics.items():
                self._runs[run].topics[topic] = _TopicState(
                    last_seq, [range(*missing_range) for missing_range in missing_ranges]
                )
        self._final_gaps: list[Gap] = []
        self._pending_ranges: deque[tuple[float, str, str, _TopicState, range]] = deque()

    def export_state(self) -> SavedRuns:
        """The state of the most recently active runs, for a later `SequenceTracker`."""
        latest_runs = sorted(self._runs.items(), key=lambda item: item[1].last_seen_s)[
            -_MAX_SAVED_RUNS:
        ]
        return {
            name: {
                topic: (
                    topic_state.last_seq,
                    [
                        (missing_range.start, missing_range.stop)
                        for missing_range in topic_state.missing_ranges
                    ],
                )
                for topic, topic_state in run.topics.items()
            }
            for name, run in latest_runs
        }

    def has_run(self, run: str) -> bool:
        return run in self._runs

    def has_message(self, run: str, topic: str, seq: int) -> bool:
        topic_state = self._get_topic_state(run, topic)
        return bool(
            topic_state
            and seq <= topic_state.last_seq
            and not any(seq in missing_range for missing_range in topic_state.missing_ranges)
        )

    def is_ahead(self, run: str, topic: str, seq: int) -> bool:
        """Whether `seq` indicates that the history has earlier messages that were not received."""
        if topic_state := self._get_topic_state(run, topic):
            return seq > topic_state.last_seq + 1
        return run not in self._runs or (seq > 1 and topic.startswith(STORED_TYPES))

    def record_message(
        self, run: str, topic: str, seq: int, now_s: float, is_first_of_run: bool = False
    ) -> bool:
        """Records a message. False if it is a duplicate."""
        if run not in self._runs:
            self._runs = {
                name: state
                for name, state in self._runs.items()
                if now_s - state.last_seen_s < _RUN_EXPIRY_S
            }
            self._runs[run] = _RunState(is_first_of_run, now_s)
        run_state = self._runs[run]
        run_state.last_seen_s = now_s
        topic_state = run_state.topics.get(topic) or run_state.topics.setdefault(
            topic, _TopicState()
        )
        if seq <= topic_state.last_seq:
            return _remove_from_ranges(topic_state.missing_ranges, seq)
        if missing_range := range(topic_state.last_seq + 1, seq):
            # Messages from before the subscription started do not count as missed.
            is_missed = topic_state.last_seq > 0 or run_state.is_tracked_from_start
            if topic.startswith(STORED_TYPES):
                topic_state.missing_ranges = [
                    *topic_state.missing_ranges[-_MAX_MISSING_RANGES:],
                    missing_range,
                ]
                if is_missed:
                    self._pending_ranges.append(
                        (now_s + GAP_TIMEOUT_S, run, topic, topic_state, missing_range)
                    )
            elif is_missed:
                self._final_gaps.append(Gap(topic, run, len(missing_range)))
        topic_state.last_seq = seq
        return True

    def pop_gaps(self, now_s: float) -> list[Gap]:
        """The gaps that have become final since the last call."""
        final_gaps, self._final_gaps = self._final_gaps, []
        while self._pending_ranges and self._pending_ranges[0][0] <= now_s:
            _, run, topic, topic_state, pending_range = self._pending_ranges.popleft()
            if missing_count := sum(
                len(missing_range)
                for missing_range in topic_state.missing_ranges
                if missing_range.start in pending_range
            ):
                final_gaps.append(Gap(topic, run, missing_count))
        return final_gaps

    def _get_topic_state(self, run: str, topic: str) -> _TopicState | None:
        return self._runs[run].topics.get(topic) if run in self._runs else None


def _remove_from_ranges(missing_ranges: list[range], seq: int) -> bool:
    for index, missing_range in enumerate(missing_ranges):
        if seq in missing_range:
            parts = range(missing_range.start, seq), range(seq + 1, missing_range.stop)
            missing_ranges[index : index + 1] = filter(None, parts)
            return True
    return False
