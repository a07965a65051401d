"""Registers replayed recordings in a publisher's history."""

import logging

from streamfuse.audio.source_files import add_checksum
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.storage.recordings import Recording
from streamfuse.runtime.playback.inputs import ReplayResult

log = logging.getLogger(__name__)


def begin_recording(
    publisher: Publisher, result: ReplayResult, duration_s: float | None
) -> Recording | None:
    """Call it before the first message. None if the recording cannot be recognised again."""
    source = result.recording
    if result.start is None or (key := source.compute_fingerprint()) is None:
        return None
    try:
        files = tuple(map(add_checksum, source.list_source_files(duration_s or 0.0)))
    except OSError as error:
        raise StreamfuseError(f"{error.filename} cannot be read: {error.strerror}") from None
    recording = Recording(key, source.room, result.start.moment, duration_s or 0.0, files)
    publisher.begin_recording(recording, source.list_legacy_fingerprints)
    return recording


def finish_recording(publisher: Publisher, result: ReplayResult, recording: Recording) -> None:
    """Call it after the last message. A complete replay replaces an earlier one."""
    recording = recording._replace(duration_s=result.duration_s)
    if result.is_complete and len(recording.files) == 1:
        files = (recording.files[0]._replace(duration_s=result.duration_s),)
        recording = recording._replace(files=files)
    if not publisher.finish_recording(recording, result.is_complete):
        log.warning(
            "%s was not replayed completely: the history retains its earlier replay",
            result.recording,
        )
