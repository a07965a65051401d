"""Writes Raven selection tables.

Raven opens several files as one sequence. So `Begin Time` is cumulative over the files, and
`File Offset` is the time within `Begin File`.
"""

from collections.abc import Iterable, Sequence
from pathlib import PurePath

from streamfuse.audio.source_files import SourceFile, find_source_file
from streamfuse.messaging.export import escape_file_name
from streamfuse.messaging.messages import Event, TableRow

RAVEN_SUFFIX = ".Table.1.selections.txt"
_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Score", "Kind", "Count", "Begin File"),
    *("Begin Path", "File Offset (s)"),
)
_LOCATION_COLUMNS = ("Azimuth (deg)", "Zone")
_CORRECTION_COLUMNS = ("Detected Label", "Corrected Label")
_MAX_FREQUENCY_HZ = 8000  # a selection spans the whole analysed band


class RavenTable:
    """Append the files in the order of the sequence, then format their events."""

    def __init__(self, with_corrections: bool = False) -> None:
        self.header = _join_cells(
            [*_COLUMNS, *_CORRECTION_COLUMNS * with_corrections, *_LOCATION_COLUMNS]
        )
        self._with_corrections = with_corrections
        self._file_starts_s: dict[SourceFile, float] = {}
        self._duration_s = 0.0
        self._first_stream_start_s: float | None = None
        self._row_count = 0

    def append_files(self, files: Iterable[SourceFile]) -> None:
        for file in files:
            if file not in self._file_starts_s:
                self._file_starts_s[file] = self._duration_s
                self._duration_s += file.duration_s

    def format_row(self, event: Event | TableRow, files: Sequence[SourceFile]) -> str:
        """`files` are those of the event's recording. With none, its clock time is used."""
        if files:
            file = find_source_file(files, event.onset)
            self.append_files([file])
            file_offset_s = event.onset - file.start_s
            begin_s = self._file_starts_s[file] + file_offset_s
            names = map(escape_file_name, (PurePath(file.path).name, file.path))
            source = [*names, f"{file_offset_s:.3f}"]
        else:
            if self._first_stream_start_s is None:
                self._first_stream_start_s = event.time.timestamp() - event.onset
            begin_s = self._duration_s + event.time.timestamp() - self._first_stream_start_s
            source = ["", "", ""]
        correction = event.corrected_label if isinstance(event, TableRow) else None
        label = correction or event.label
        self._row_count += 1
        return _join_cells(
            [
                *(self._row_count, "Spectrogram 1", _find_best_channel(event, files)),
                *(f"{begin_s:z.3f}", f"{begin_s + event.offset - event.onset:z.3f}"),
                *(0, _MAX_FREQUENCY_HZ, label, event.score),
                *((event.kind, event.count) if label == event.label else (None, None)),
                *source,
                *(event.label, correction) * self._with_corrections,
                *(event.azimuth_deg, event.zone),
            ]
        )


def _find_best_channel(event: Event | TableRow, files: Sequence[SourceFile]) -> int:
    """From 1: the microphone with the highest SNR, of those in the file that were classified."""
    channel_count = files[0].channel_count if files else None
    ranks = [
        (microphone.weight > 0, microphone.snr_db)
        for microphone in event.microphones[:channel_count]
    ]
    return ranks.index(max(ranks)) + 1 if ranks else 1


def _join_cells(cells: Iterable[object]) -> str:
    return "\t".join("" if cell is None else str(cell) for cell in cells) + "\n"
