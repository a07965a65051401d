"""Links observations from all channels into sequences, and sums their evidence."""

from collections import deque
from typing import NamedTuple

from streamfuse.audio.bands import FRAME_S
from streamfuse.detection.alarm_patterns.patterns import (
    CHIRP,
    CONFIRMED_LOG_ODDS,
    PRIOR_LOG_ODDS,
    Observation,
    Pattern,
    Pitch,
)

_MAX_SEQUENCES = 64  # per pattern
_PITCH_TOLERANCE = 0.03  # a horn drifts with its temperature and battery voltage
_SAME_SOURCE_HZ = 8.0
_SAME_GROUP_S = 0.4
_CHIRP_JITTER_S = 0.75
_CHIRP_SPREAD_DB = 10.0


class Sequence(NamedTuple):
    """The best-supported chain of observations that ends with `latest`."""

    latest: Observation
    channel: int
    onset_frame: int
    interval_s: float  # between the onsets of the last two groups; 0 for a single group
    log_odds: float

    @property
    def is_confirmed(self) -> bool:
        return self.log_odds >= CONFIRMED_LOG_ODDS


class EvidenceAccumulator:
    def __init__(self) -> None:
        self._sequences: dict[Pattern, deque[Sequence]] = {}

    def add_observation(self, observation: Observation, channel: int) -> Sequence | None:
        """None if the same group is already counted, from another channel or step."""
        pattern = observation.pattern
        sequences = self._sequences.setdefault(pattern, deque(maxlen=_MAX_SEQUENCES))
        predecessors = [
            sequence
            for sequence in sequences
            if _is_same_pitch(sequence.latest.pitch, observation.pitch)
        ]
        if any(_is_duplicate(sequence.latest, observation) for sequence in predecessors):
            return None
        duration_s = (observation.offset_frame - observation.onset_frame) * FRAME_S
        log_odds = PRIOR_LOG_ODDS + pattern.log_odds * (1 if pattern.cycle_s else duration_s)
        best = Sequence(observation, channel, observation.onset_frame, 0.0, log_odds)
        if pattern is CHIRP:
            predecessors = _select_previous_chirp(predecessors, observation, channel)
        elif any(_is_too_soon(sequence.latest, observation) for sequence in predecessors):
            predecessors = [sequence for sequence in predecessors if sequence.is_confirmed]
        for previous in predecessors:
            interval_s = (observation.onset_frame - previous.latest.onset_frame) * FRAME_S
            log_odds = previous.log_odds + _weigh_repetition(previous, observation, interval_s)
            if log_odds > best.log_odds:
                best = Sequence(observation, channel, previous.onset_frame, interval_s, log_odds)
        sequences.append(best)
        return best

    def is_confirmation_due(self, onset_frame: int) -> bool:
        """Whether a group that begins at `onset_frame` would confirm or continue an alarm."""
        return any(
            repetition.min_interval_s
            <= (onset_frame - sequence.latest.onset_frame) * FRAME_S
            <= repetition.max_interval_s
            and sequence.log_odds + repetition.log_odds >= CONFIRMED_LOG_ODDS
            for pattern, sequences in self._sequences.items()
            for repetition in pattern.repetitions
            for sequence in sequences
        )


def _is_same_pitch(first: Pitch, second: Pitch) -> bool:
    tolerance_hz = _PITCH_TOLERANCE * first.centre_hz + first.deviation_hz + second.deviation_hz
    return abs(first.centre_hz - second.centre_hz) <= tolerance_hz


def _is_duplicate(previous: Observation, observation: Observation) -> bool:
    if observation.pattern.cycle_s:
        return abs(observation.onset_frame - previous.onset_frame) * FRAME_S < _SAME_GROUP_S
    return observation.offset_frame <= previous.offset_frame


def _is_too_soon(previous: Observation, observation: Observation) -> bool:
    """Whether one source repeats its group faster than the pattern does, as a timer may."""
    repetitions = observation.pattern.repetitions
    return (
        bool(repetitions)
        and previous.offset_frame < observation.onset_frame
        and (observation.onset_frame - previous.onset_frame) * FRAME_S
        < repetitions[0].min_interval_s
        and abs(previous.pitch.centre_hz - observation.pitch.centre_hz) < _SAME_SOURCE_HZ
    )


def _select_previous_chirp(
    sequences: list[Sequence], chirp: Observation, channel: int
) -> list[Sequence]:
    """Chirps must be consecutive: among many clinks of dishes, some three are evenly spaced."""
    similar = [
        sequence
        for sequence in sequences
        if sequence.channel != channel
        or abs(sequence.latest.level_db - chirp.level_db) <= _CHIRP_SPREAD_DB
    ]
    return similar[-1:] + [sequence for sequence in similar if sequence.is_confirmed]


def _weigh_repetition(previous: Sequence, observation: Observation, interval_s: float) -> float:
    """The log odds that `observation` adds to `previous`; -inf if it cannot follow it."""
    pattern, unrelated = observation.pattern, float("-inf")
    silence_s = (observation.onset_frame - previous.latest.offset_frame) * FRAME_S
    if silence_s > pattern.timeout_s:
        return unrelated
    if not pattern.cycle_s:
        if silence_s > 1 and not previous.is_confirmed:
            return unrelated
        new_frames = observation.offset_frame - max(
            observation.onset_frame, previous.latest.offset_frame
        )
        return pattern.log_odds * new_frames * FRAME_S
    if pattern is CHIRP and previous.interval_s:
        # One timer spaces all the chirps. Once they are confirmed, one may be missed.
        ratio = interval_s / previous.interval_s
        multiple = min((0.5, 1, 2), key=lambda m: abs(m - ratio)) if previous.is_confirmed else 1
        if abs(interval_s - multiple * previous.interval_s) > _CHIRP_JITTER_S:
            return unrelated
    for repetition in pattern.repetitions:
        if repetition.min_interval_s <= interval_s <= repetition.max_interval_s:
            return repetition.log_odds
    return 0.0 if previous.is_confirmed else unrelated
