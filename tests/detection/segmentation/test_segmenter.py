import pytest

from streamfuse.audio.bands import frames_to_seconds
from streamfuse.conventions import RATE_HZ
from streamfuse.detection.segmentation.gate import SegmentStart
from streamfuse.detection.segmentation.segmenter import Segmenter
from streamfuse.detection.segmentation.settings import SegmenterSettings
from tests.sounds import simulate_room, synthesise_sound


@pytest.mark.parametrize("late_s", [0.05, 0.12, 0.2, 0.36, 0.5, 0.9, 2.0])
def test_a_microphone_that_starts_late_triggers_no_segment_and_then_detects(late_s):
    samples = simulate_room(7, (4, synthesise_sound("knocks"), [0, 0.03]))
    samples[1, : round(late_s * RATE_HZ)] = 0
    boundaries = list(Segmenter(2, SegmenterSettings()).push(samples))
    onsets_s = [
        frames_to_seconds(boundary.onset)
        for boundary in boundaries
        if isinstance(boundary, SegmentStart)
    ]
    assert onsets_s == [pytest.approx(4, abs=0.1)]
