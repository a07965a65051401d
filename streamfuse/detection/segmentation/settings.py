"""User-configurable parameters of the segmenter."""

import msgspec

_RANGES = {
    "threshold_db": (1.0, 60.0),
    "hangover_s": (0.05, 5.0),
    "pre_roll_s": (0.0, 1.0),
    "longest_s": (2.0, 30.0),
    "judged_microphones": (1, 64),
}


class SegmenterSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    threshold_db: float = 5.0  # over the noise floor, for one microphone; see `Thresholds`
    hangover_s: float = 0.5  # the silence duration that ends a segment
    pre_roll_s: float = 0.05  # included before the onset
    longest_s: float = 8.0  # a longer sound is split into continuation segments
    judged_microphones: int = 2  # the number of highest-quality channels that are classified

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if not low <= getattr(self, name) <= high:
                raise ValueError(f"{name} must be from {low:g} to {high:g}")
