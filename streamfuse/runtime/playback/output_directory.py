"""The output directory of `replay --out`.

Its journal distinguishes generated files from the user's, and lets an interrupted replay resume.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from streamfuse.disk import write_atomically
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import Event
from streamfuse.runtime.models import read_file_stamp
from streamfuse.runtime.playback.event_formats import EventFormat
from streamfuse.runtime.playback.inputs import ReplayInput, ReplayResult

JOURNAL_NAME = ".streamfuse-journal"


class _JournalEntry(msgspec.Struct):
    """One line of the journal. All three are digests."""

    name: str
    content: str
    work: str = ""  # the recording and settings, for as long as the replay is unfinished


def compute_digest(value: object) -> str:
    content = value if isinstance(value, bytes) else ascii(value).encode()
    return hashlib.blake2b(content, digest_size=12).hexdigest()


class OutputDirectory:
    """`settings` determine the labels: a replay is resumed only if they are unchanged."""

    def __init__(self, directory: Path, format: EventFormat, settings: object) -> None:
        self._directory, self._format = directory, format
        self._journal = directory / JOURNAL_NAME
        self._settings = compute_digest(settings)
        self._entries: dict[str, list[_JournalEntry]] = defaultdict(list)
        self._work_digests: dict[ReplayInput, str] = {}
        if directory.exists() and not directory.is_dir():
            raise StreamfuseError(f"--out takes a directory, but {directory} is a file")
        for line in self._journal.read_bytes().splitlines() if self._journal.exists() else ():
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # a crash may truncate a line
                entry = msgspec.json.decode(line, type=_JournalEntry)
                self._entries[entry.name].append(entry)

    def select_pending(
        self, recordings: Sequence[ReplayInput], overwrite: bool, resume: bool
    ) -> list[ReplayInput]:
        """The pending recordings. Raises before any work if a user's file would be overwritten."""
        pending = []
        for recording in recordings:
            path = self._get_path(recording)
            stamps = [(Path(file).absolute(), read_file_stamp(file)) for file in recording.paths]
            work_digest = self._work_digests[recording] = compute_digest(
                (self._settings, recording.room, recording.start, stamps)
            )
            if path.exists():
                content = compute_digest(path.read_bytes())
                journal_digests = [
                    entry.work
                    for entry in self._entries[self._get_key(recording)]
                    if entry.content == content
                ]
                if not journal_digests and not overwrite:
                    raise StreamfuseError(
                        f"{path} was written or edited by someone else: choose another --out, "
                        "or add --overwrite"
                    )
                if (
                    work_digest in journal_digests
                    and resume
                    and not overwrite
                    and not recording.is_pipe
                ):
                    continue
            pending.append(recording)
        self._directory.mkdir(parents=True, exist_ok=True)
        self._journal.touch()
        return pending

    def write(self, result: ReplayResult, events: list[Event]) -> None:
        if result.error and not result.duration_s:
            return  # an empty file would imply that nothing was detected
        recording, is_complete = result.recording, result.is_complete and not result.error
        events = sorted(events, key=lambda event: (event.onset, event.offset, event.label))
        lines = self._format.create_formatter()(result, events)
        path, content = self._get_path(recording), "".join([self._format.header, *lines]).encode()
        entry = _JournalEntry(
            self._get_key(recording),
            compute_digest(content),
            self._work_digests[recording] * is_complete,
        )
        self._entries[entry.name] = [entry]
        # The journal first: a file that it does not list is treated as the user's.
        try:
            with self._journal.open("ab") as journal:
                journal.write(b"\n" + msgspec.json.encode(entry))
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise StreamfuseError(
                f"cannot write {path}: {error.strerror}. Fix that, and the same command goes on "
                "from here"
            ) from None

    def finish(self) -> None:
        """Records that nothing remains to resume, so that the same command starts a new replay."""
        names = {self._get_key(recording) for recording in self._work_digests}
        lines = [
            msgspec.json.encode(_JournalEntry(name, entry.content) if name in names else entry)
            for name, entries in self._entries.items()
            for entry in entries
        ]
        write_atomically(self._journal, b"\n".join(dict.fromkeys(lines)))

    def _get_key(self, recording: ReplayInput) -> str:
        return compute_digest(recording.name + self._format.suffix)

    def _get_path(self, recording: ReplayInput) -> Path:
        return self._directory / (recording.name + self._format.suffix)
