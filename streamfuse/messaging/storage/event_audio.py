"""Saved audio of events, and corrections of their labels.

ID.wav                   one microphone of an event; deleted at the age or size limit
corrected/LABEL/ID.wav   a clip with a corrected label; retained for `teach`
"""

import io
import logging
import re
import threading
import time
import wave
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from streamfuse.defaults import CLIP_DAYS, CLIP_MB, get_default_clips_directory
from streamfuse.disk import create_private_directory, write_private_file
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.history import DISK_FULL_ERRNOS
from streamfuse.messaging.messages import ID_PATTERN, Event, NoClip, Update
from streamfuse.names import SPEECH, UNKNOWN, validate_name

if TYPE_CHECKING:
    from streamfuse.conventions import Array

SPEECH_PROBABILITY = 0.1  # an event's `speech`, which each detector scales for this limit
# For a model with no detector, the scores of the event and its neighbours are used.
SPEECH_SCORE = 0.005  # speech masked by another sound gets a very low score
SPEECH_MARGIN_S = 1.0
_PEAK_AMPLITUDE = 0.9
# Only such files are ever deleted: the directory may also contain the user's recordings.
_CLIP_NAME_PATTERN = re.compile(r"[0-9a-f]{12}(-\d+)+\.wav")

log = logging.getLogger(__name__)


def list_corrected_clips(directory: Path | None = None) -> list[tuple[Path, str]]:
    """Each corrected clip with its corrected label."""
    paths = ((directory or get_default_clips_directory()) / "corrected").glob("*/*.wav")
    return [(path, path.parent.name) for path in sorted(paths)]


def _is_possible_speech(message: Event | Update) -> bool:
    return message.label == SPEECH or message.scores.get(SPEECH, 0) >= SPEECH_SCORE


class EventAudioStore:
    """A directory of clips with an age and a size limit. Thread-safe."""

    def __init__(
        self,
        directory: Path | None = None,
        *,
        keep_days: float = CLIP_DAYS,
        max_mb: float = CLIP_MB,
        keep_speech: bool = False,
    ) -> None:
        if not (keep_days > 0 and max_mb > 0):
            raise StreamfuseError("the clips' days and megabytes must be more than 0")
        self.directory = Path(directory or get_default_clips_directory())
        self._retention_s = keep_days * 86400
        self._max_bytes = max_mb * 1e6
        self._keep_speech = keep_speech
        self._lock = threading.Lock()
        self._speech_spans_s: dict[str, deque[tuple[float, float]]] = defaultdict(
            lambda: deque(maxlen=64)
        )
        self._has_warned = False
        self._clip_stats: OrderedDict[Path, tuple[float, int]] = OrderedDict()  # oldest first
        self._total_bytes = 0
        with self._lock_files():
            try:
                create_private_directory(self.directory)
            except OSError as error:
                if error.errno not in DISK_FULL_ERRNOS:  # else each `save` tries again
                    raise
            paths = [
                path
                for path in self.directory.glob("*.wav")
                if _CLIP_NAME_PATTERN.fullmatch(path.name)
            ]
            for path in sorted(paths, key=lambda path: path.stat().st_mtime):
                self._register_clip(path)
        self.prune()

    def record_speech(self, message: Event | Update) -> None:
        """Records the time span of speech in a room, which excludes the clips of nearby sounds."""
        if _is_possible_speech(message):
            self._speech_spans_s[message.room].append(_get_span_s(message))

    def get_no_clip_reason(self, event: Event) -> NoClip | None:
        """Why this event's audio must not be saved, if so."""
        if self._keep_speech:
            return None
        if event.speech is not None:
            return "speech" if event.label == SPEECH or event.speech >= SPEECH_PROBABILITY else None
        if SPEECH not in event.scores and event.label != UNKNOWN:
            if not self._has_warned:
                log.warning("no clips are saved: the model has no %r label to rule it out", SPEECH)
            self._has_warned = True
            return "no_speech_label"
        begin_s, end_s = _get_span_s(event)
        may_contain_speech = (
            event.label == UNKNOWN
            or _is_possible_speech(event)
            or any(
                from_s - SPEECH_MARGIN_S < end_s and begin_s < to_s + SPEECH_MARGIN_S
                for from_s, to_s in tuple(
                    self._speech_spans_s[event.room]
                )  # another thread may append
            )
        )
        return "speech" if may_contain_speech else None

    def save(self, event: Event, samples: "Array") -> bool:
        """Saves the microphone with the highest weight, unless the event may contain speech.

        `samples` is (n,), or (microphones, n) in the order of `event.microphones`.
        """
        if not samples.size or self.get_no_clip_reason(event):
            return False
        if samples.ndim == 2:
            weights = [microphone.weight for microphone in event.microphones][: len(samples)]
            samples = samples[weights.index(max(weights)) if weights else 0]
        path = self.directory / get_clip_name(event.id)
        with self._lock_files():
            write_private_file(path, encode_wav(samples))
            self._register_clip(path)
        self.prune()
        return path in self._clip_stats

    def read(self, id: str) -> bytes:
        """An event's clip as a WAV file."""
        with self._lock_files():
            return self._require_path(id).read_bytes()

    def find_path(self, id: str) -> Path | None:
        with self._lock_files():
            return next(iter(self._list_paths(id)), None)

    def get_corrections(self) -> dict[str, str]:
        """The corrected label of each corrected clip, by id."""
        with self._lock_files():
            return {path.stem: label for path, label in list_corrected_clips(self.directory)}

    def set_correction(self, id: str, label: str | None) -> None:
        """Sets a clip's corrected label, or removes it if `label` is None."""
        directory = self.directory
        if label is not None:
            directory = directory / "corrected" / validate_name(label, "label")
        with self._lock_files():
            path = self._require_path(id)
            if label is not None and path.parent == self.directory:
                used_bytes = sum(
                    clip.stat().st_size for clip, _ in list_corrected_clips(self.directory)
                )
                if used_bytes + path.stat().st_size > self._max_bytes:
                    raise StreamfuseError(
                        f"corrected clips have reached the size limit: move {directory.parent} away"
                    )
            create_private_directory(directory)
            new_path = path.replace(directory / path.name)
            self._unregister_clip(path)
            if label is None:
                self._register_clip(new_path)
                self._clip_stats = OrderedDict(
                    sorted(self._clip_stats.items(), key=lambda item: item[1])
                )

    def prune(self) -> None:
        """Deletes the oldest clips until the remainder is within both limits."""
        with self._lock_files():
            while self._clip_stats:
                path, (saved_s, _) = next(iter(self._clip_stats.items()))
                if (
                    self._total_bytes <= self._max_bytes
                    and saved_s > time.time() - self._retention_s
                ):
                    return
                path.unlink(missing_ok=True)
                self._unregister_clip(path)

    @contextmanager
    def _lock_files(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            raise StreamfuseError(
                f"cannot use clips in {self.directory}: {error.strerror}"
            ) from None

    def _list_paths(self, id: str) -> list[Path]:
        name = get_clip_name(id)
        paths = (self.directory / name, *self.directory.glob(f"corrected/*/{name}"))
        return [path for path in paths if path.is_file()]

    def _require_path(self, id: str) -> Path:
        if paths := self._list_paths(id):
            return paths[0]
        raise StreamfuseError(f"event {id} has no clip: none was saved, or it has expired")

    def _register_clip(self, path: Path) -> None:
        self._unregister_clip(path)
        stat = path.stat()
        self._clip_stats[path] = (stat.st_mtime, stat.st_size)
        self._total_bytes += stat.st_size

    def _unregister_clip(self, path: Path) -> None:
        self._total_bytes -= self._clip_stats.pop(path, (0, 0))[1]


def get_clip_name(id: str) -> str:
    if not re.match(ID_PATTERN, id):
        raise StreamfuseError(f"{id!r:.100} is not the id of an event")
    return f"{id}.wav"


def _get_span_s(message: Event | Update) -> tuple[float, float]:
    begin_s = message.time.timestamp()
    return begin_s, begin_s + message.offset - message.onset


def encode_wav(samples: "Array") -> bytes:
    """16 bits at full level, so that a faint sound is audible and keeps its detail."""
    from streamfuse.conventions import RATE_HZ  # loads NumPy, which subscribers do without

    gain = _PEAK_AMPLITUDE * 32767 / max(float(abs(samples).max()), 1e-9)
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, RATE_HZ, 0, "NONE", ""))
        file.writeframes((samples * gain).round().astype("int16").tobytes())
    return content.getvalue()
