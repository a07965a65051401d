"""The detector: gate each channel, search the candidate tones, and report confirmed alarms."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, FRAME_SAMPLES, seconds_to_frames
from streamfuse.conventions import Array
from streamfuse.detection.alarm_patterns.chirps import find_chirp
from streamfuse.detection.alarm_patterns.continuous import SPAN_STEPS, find_continuous
from streamfuse.detection.alarm_patterns.evidence import EvidenceAccumulator, Sequence
from streamfuse.detection.alarm_patterns.gate import STEP_BLOCKS, Candidate, find_candidates
from streamfuse.detection.alarm_patterns.groups import find_temporal_four, find_temporal_three
from streamfuse.detection.alarm_patterns.patterns import CONFIRMED_LOG_ODDS, Observation
from streamfuse.detection.alarm_patterns.tone import (
    MAX_SQUARE_HZ,
    WINDOW_FRAMES,
    WINDOW_STEPS,
    Tone,
)
from streamfuse.names import AlarmKind

_MAX_SWEEP_HZ, _MAX_SQUARE_DRIFT_HZ = 800.0, 16.0
_MAX_CYCLE_S = 13.0
_EXPIRY_MARGIN_S = 3.0  # the silence that completes a group, one step, and jitter
_MAX_SCORE = 0.999


class AlarmMatch(NamedTuple):
    """Frames count from the first that was pushed."""

    kind: AlarmKind | None  # None for a steady tone
    onset_frame: int  # the alarm's first beep: the same in all its matches
    offset_frame: int  # the end of the latest beep
    expiry_frame: int  # the event ends if there is no further match by this frame
    channel: int
    score: float
    group_onset_frame: int  # the first beep of the latest group, chirp or run of pulses


class AlarmPatternDetector:
    """A room has at most one alarm of each kind at a time, however many devices sound it."""

    def __init__(self, channel_count: int) -> None:
        silence = np.zeros((channel_count, ANALYSIS_BLOCK_FRAMES, FRAME_SAMPLES + 1), np.float32)
        self._steps = deque([silence] * WINDOW_STEPS, maxlen=WINDOW_STEPS)
        self._step_count = 0
        self._candidates: deque[list[Candidate]] = deque([[]] * SPAN_STEPS, maxlen=SPAN_STEPS)
        self._evidence = EvidenceAccumulator()
        self._latest_matches: dict[AlarmKind | None, AlarmMatch] = {}

    def push_step(self, power: Array) -> list[AlarmMatch]:
        """Takes (channels, ANALYSIS_BLOCK_FRAMES, bins) of power spectra, with zeros for an
        absent channel. `power` is not copied: leave it unchanged for `WINDOW_STEPS` (7) steps.

        Returns one match for each confirmed alarm that this step adds evidence to.
        """
        self._steps.append(power)
        self._step_count += 1
        candidates = []
        for channel in range(len(power)):
            candidates += find_candidates(power[channel], channel)
        self._candidates.append(candidates)
        if not any(self._candidates):
            return []
        matches = {}
        observations = sorted(self._search_tones(), key=lambda pair: -pair[0].contrast_db)
        for observation, channel in observations:
            sequence = self._evidence.add_observation(observation, channel)
            if sequence and sequence.is_confirmed and (match := self._update_alarm(sequence)):
                matches[match.kind] = match
        return list(matches.values())

    def is_confirmation_due(self, onset_frame: int) -> bool:
        """Whether a sound that begins at `onset_frame` may be an alarm's next group."""
        return self._evidence.is_confirmation_due(onset_frame)

    def _search_tones(self) -> Iterator[tuple[Observation, int]]:
        first_frame = self._step_count * ANALYSIS_BLOCK_FRAMES - WINDOW_FRAMES
        for candidate, block_mask in _merge_candidates(self._candidates):
            if searches := _select_searches(candidate.pitch_hz, block_mask):
                power = np.concatenate([step[candidate.channel] for step in self._steps])
                tone = Tone(power, first_frame, candidate.pitch_hz)
                for search in searches:
                    if observation := search(tone):
                        yield observation, candidate.channel

    def _update_alarm(self, sequence: Sequence) -> AlarmMatch | None:
        observation, pattern = sequence.latest, sequence.latest.pattern
        smoke = self._latest_matches.get("smoke")
        if pattern.kind is None and smoke and observation.onset_frame <= smoke.expiry_frame:
            return None  # reverberation or clipping has filled the gaps of a smoke alarm
        cycle_s = pattern.cycle_s
        if cycle_s and sequence.interval_s <= _MAX_CYCLE_S:
            cycle_s = max(cycle_s, sequence.interval_s)
        match = AlarmMatch(
            pattern.kind,
            sequence.onset_frame,
            observation.offset_frame,
            observation.offset_frame + seconds_to_frames(cycle_s + _EXPIRY_MARGIN_S),
            sequence.channel,
            _compute_score(sequence.log_odds),
            observation.onset_frame if pattern.cycle_s else sequence.onset_frame,
        )
        previous = self._latest_matches.get(pattern.kind)
        if previous and match.onset_frame - previous.offset_frame <= seconds_to_frames(
            pattern.timeout_s
        ):
            if (
                match.expiry_frame <= previous.expiry_frame
                and match.offset_frame <= previous.offset_frame
            ):
                return None
            match = match._replace(
                onset_frame=previous.onset_frame,
                offset_frame=max(match.offset_frame, previous.offset_frame),
                expiry_frame=max(match.expiry_frame, previous.expiry_frame),
                score=max(match.score, previous.score),
                group_onset_frame=max(match.group_onset_frame, previous.group_onset_frame),
            )
        self._latest_matches[pattern.kind] = match
        return match


def _merge_candidates(steps: deque[list[Candidate]]) -> list[tuple[Candidate, int]]:
    """Each distinct tone's most salient candidate, and its block mask over all `steps`."""
    tones: dict[Candidate, int] = {}
    for candidate in sorted(chain(*steps), key=lambda candidate: -candidate.block_mask.bit_count()):
        if not any(_is_near(tone, candidate, 0.5) for tone in tones):
            tones[candidate] = sum(
                other.block_mask << (index * STEP_BLOCKS)
                for index, step in enumerate(steps)
                for other in step
                if _is_near(candidate, other, 1)
            )
    return list(tones.items())


def _is_near(first: Candidate, second: Candidate, width_fraction: float) -> bool:
    """From step to step, the peak of one tone may move by the whole width of its sweep."""
    width_hz = _MAX_SWEEP_HZ if first.pitch_hz > MAX_SQUARE_HZ else _MAX_SQUARE_DRIFT_HZ
    distance_hz = abs(first.pitch_hz - second.pitch_hz)
    return first.channel == second.channel and distance_hz <= width_fraction * width_hz


def _select_searches(
    pitch_hz: float, block_mask: int
) -> list[Callable[[Tone], Observation | None]]:
    """The searches whose pattern could give these salient blocks in the last steps."""
    is_horn = pitch_hz > MAX_SQUARE_HZ
    # One byte for each step, the oldest first.
    block_counts = [byte.bit_count() for byte in block_mask.to_bytes(SPAN_STEPS, "little")]
    searches: list[Callable[[Tone], Observation | None]] = []
    if sum(block_counts) >= 7 and block_counts.count(0) <= 1:
        searches.append(find_temporal_three)
    # The four beeps lie in blocks 6 to 21, and two of them are three to five blocks apart.
    group_mask = block_mask >> 6 & 0xFFFF
    if group_mask & (group_mask >> 3 | group_mask >> 4 | group_mask >> 5):
        searches.append(find_temporal_four)
    if is_horn and min(block_counts) >= 2:
        searches.append(find_continuous)
    if is_horn and 0 < block_counts[-2] <= 6:
        searches.append(find_chirp)
    return searches


def _compute_score(log_odds: float) -> float:
    # Cycles of one device are not independent, so evidence past confirmation is discounted.
    discounted = CONFIRMED_LOG_ODDS + 1 + math.log1p(log_odds - CONFIRMED_LOG_ODDS)
    return min(_MAX_SCORE, 1 / (1 + math.exp(-discounted)))
