"""A history's replayed events as one label file or Raven table for each source file."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import structs

from streamfuse.audio.source_files import SourceFile
from streamfuse.disk import write_atomically
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import HistoryReader
from streamfuse.messaging.export import format_label_line
from streamfuse.messaging.messages import TableRow
from streamfuse.messaging.protocol import Filter
from streamfuse.messaging.raven import RAVEN_SUFFIX, RavenTable
from streamfuse.messaging.storage.recordings import Recording
from streamfuse.runtime.playback.inputs import choose_output_names

SUFFIXES = {"labels": ".txt", "raven": RAVEN_SUFFIX}


def format_source_file(file: SourceFile, rows: Iterable[TableRow], format: str) -> str:
    """Those of a recording's `rows` that overlap `file`, with times relative to it."""
    clipped = [
        structs.replace(
            row,
            onset=max(0.0, row.onset - file.start_s),
            offset=min(row.offset - file.start_s, file.duration_s),
        )
        for row in sorted(rows, key=lambda row: (row.onset, row.offset))
        if row.offset > file.start_s and row.onset < file.start_s + file.duration_s
    ]
    if format == "labels":
        return "".join(map(format_label_line, clipped))
    table, files = RavenTable(with_corrections=True), [file._replace(start_s=0.0)]
    return "".join([table.header, *(table.format_row(row, files) for row in clipped)])


def build_label_files(
    reader: HistoryReader,
    filter: Filter,
    format: str,
    *,
    join: bool = False,
    recording: Recording | None = None,
) -> dict[str, bytes]:
    """Their contents by relative path, for one `recording` or for all that match `filter`."""
    index = reader.index_recordings()
    rows_by_recording = defaultdict(list)
    for row in reader.iterate_rows(filter, join=join):
        rows_by_recording[index.find(row.run, row.room, row.order)].append(row)
    sources = [
        (file, rows_by_recording[selected])
        for selected in ([recording] if recording else index.select(filter))
        # An empty label file states that nothing sounds, which is unknown without a review.
        if rows_by_recording[selected] or not filter.corrected
        for file in selected.files
    ]
    if not sources:
        raise StreamfuseError("no matching events were replayed from files")
    names = choose_output_names([file.path for file, _ in sources])
    return {
        name + SUFFIXES[format]: format_source_file(*source, format).encode()
        for name, source in zip(names, sources, strict=True)
    }


def write_label_files(
    contents: Mapping[str, bytes], output_directory: Path, overwrite: bool
) -> None:
    """Unless `overwrite`, it writes nothing if one of the paths holds different content."""
    for name, content in contents.items():
        path = output_directory / name
        if not overwrite and path.exists() and path.read_bytes() != content:
            raise StreamfuseError(f"{path} exists: choose another --out, or add --overwrite")
    for name, content in contents.items():
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(output_directory / name, content)
