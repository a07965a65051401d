"""The temporal patterns, and how much evidence each repetition of one gives.

Evidence is in natural log odds. The weights are design values: they state how many repetitions
tell an alarm from an appliance, which plays the same beeps and then stops.
"""

from typing import NamedTuple

from streamfuse.names import AlarmKind

PRIOR_LOG_ODDS = -8.0
CONFIRMED_LOG_ODDS = 1.5


class Repetition(NamedTuple):
    """A range of times from one group's onset to the next, and the evidence of that next group."""

    min_interval_s: float
    max_interval_s: float
    log_odds: float


class Pattern(NamedTuple):
    name: str
    kind: AlarmKind | None
    cycle_s: float  # nominal; 0 if there are no groups, and the pattern is observed at every step
    log_odds: float  # of a first group, or of each second if there are no groups
    repetitions: tuple[Repetition, ...]
    timeout_s: float  # the longest silence within one confirmed alarm


# ISO 8201: 4 s. A voice announcement between the groups lengthens the cycle.
TEMPORAL_THREE = Pattern(
    "temporal three", "smoke", 4.0, 5.0, (Repetition(3.2, 8.0, 5.0), Repetition(8.0, 12.0, 3.0)), 15
)
# UL 2034: 5.8 s, or longer with a voice. On battery, once a minute after the first few minutes.
TEMPORAL_FOUR = Pattern(
    "temporal four", "co", 5.8, 5.0, (Repetition(4.3, 13.0, 5.0), Repetition(50, 70, 5.0)), 135
)
# Confirmed after 8 s, which is longer than an appliance's end-of-cycle signal.
PULSING = Pattern("pulsing", "smoke", 0.0, 1.2, (), 15)
STEADY = Pattern("steady", None, 0.0, 2.5, (), 3)
CHIRP = Pattern("chirp", "low_battery", 1.0, 3.3, (Repetition(20, 70, 3.3),), 145)


class Pitch(NamedTuple):
    centre_hz: float
    deviation_hz: float  # large for a sweep


class Observation(NamedTuple):
    """One group, chirp or interval of pulsing on one channel."""

    pattern: Pattern
    onset_frame: int
    offset_frame: int
    pitch: Pitch
    level_db: float
    contrast_db: float  # between the beeps and the gaps
