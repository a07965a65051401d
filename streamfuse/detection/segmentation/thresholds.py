"""Adaptive onset and offset thresholds. A fluctuating background raises both."""

from collections import deque

_HISTORY_BLOCKS = 120
_OFFSET_FRACTION = 0.2  # of the onset threshold's excess over a stationary floor
# Not a higher quantile: sounds that were missed would then raise the threshold, and more be missed.
_BACKGROUND_QUANTILE = 0.8
_OFFSET_MARGIN, _ONSET_MARGIN = 1.15, 2.0
_MAX_AVERAGED_CHANNELS = 4


class Thresholds:
    def __init__(self, threshold_db: float) -> None:
        self._threshold_db = threshold_db
        self._peaks: deque[float] = deque(maxlen=_HISTORY_BLOCKS)
        self.update_levels([], 1)

    def update_levels(self, quiet_peaks: list[float], microphone_count: int) -> None:
        """Updates the thresholds from the maximum score of each block with no active segment."""
        self._peaks.extend(quiet_peaks)
        sorted_peaks = sorted(self._peaks) or [0.0]
        background_peak = sorted_peaks[int(_BACKGROUND_QUANTILE * (len(sorted_peaks) - 1))]
        # The mean over several channels has less variance, so a lower threshold is as reliable.
        channel_count = min(max(microphone_count, 1), _MAX_AVERAGED_CHANNELS)
        min_threshold = 10 ** (self._threshold_db * channel_count**-0.25 / 10)
        self.onset_threshold = max(min_threshold, _ONSET_MARGIN * background_peak)
        self.offset_threshold = max(
            1 + (min_threshold - 1) * _OFFSET_FRACTION, _OFFSET_MARGIN * background_peak
        )
