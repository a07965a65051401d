import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.audio.bands import FRAME_S
from streamfuse.detection.segmentation.gate import Gate, SegmentStart
from streamfuse.detection.segmentation.settings import SegmenterSettings

SCORES = {".": 1, "-": 2, "+": 3, "o": 18, "O": 100, "X": 1e6}
ONSET_THRESHOLD, OFFSET_THRESHOLD = 4, 1.6
SETTINGS = SegmenterSettings(hangover_s=4 * FRAME_S, pre_roll_s=0, longest_s=2)


def detect_boundaries(signal, chunk_length=1000):
    gate, boundaries = Gate(SETTINGS), []
    for start in range(0, len(signal), chunk_length):
        scores = [SCORES[letter] for letter in signal[start : start + chunk_length]]
        active_frames = [
            (frame, score) for frame, score in enumerate(scores, start) if score >= OFFSET_THRESHOLD
        ]
        boundaries += gate.scan(active_frames, start + len(scores), ONSET_THRESHOLD)
    return boundaries + gate.close(len(signal))


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        ("..----+-..o.......", "                  "),
        ("...oo.............", "  ###             "),
        ("...O..............", "  ##              "),
        ("...--oo--...-.....", "  ###########     "),
        ("...oo.....oo......", "  ###    ###      "),
        ("...+..+.oo........", "  ########        "),
        ("...XOOOO..........", "  ##              "),
    ],
)
def test_where_sounds_begin_and_end(signal, expected):
    boundaries, drawn = detect_boundaries(signal), [" "] * len(signal)
    for start, end in zip(boundaries[::2], boundaries[1::2], strict=True):
        drawn[start.onset : end.offset] = "#" * (end.offset - start.onset)
    assert "".join(drawn) == expected


def test_a_long_sound_is_split_into_continuation_segments():
    boundaries = detect_boundaries("." + "o" * 400)
    assert [boundary.is_continuation for boundary in boundaries[::2]] == [False, True, True, True]
    assert [boundary.offset for boundary in boundaries[1:-1:2]] == [
        boundary.onset for boundary in boundaries[2::2]
    ]


@given(st.text("....-+oOX", max_size=400), st.integers(1, 50))
def test_boundaries_alternate_in_order_for_any_chunk_length(signal, chunk_length):
    boundaries = detect_boundaries("." + signal, chunk_length)
    assert boundaries == detect_boundaries("." + signal)
    assert [isinstance(boundary, SegmentStart) for boundary in boundaries] == [True, False] * (
        len(boundaries) // 2
    )
    assert [boundary[0] for boundary in boundaries] == sorted(
        boundary[0] for boundary in boundaries
    )
