"""Teaches a running monitor the events that its owner has corrected."""

import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from streamfuse.child_process import ChildProcess
from streamfuse.errors import StreamfuseError
from streamfuse.messaging import protocol
from streamfuse.messaging.protocol import Lessons, Request, TaughtLabel
from streamfuse.messaging.storage.archive import Archive
from streamfuse.messaging.storage.event_audio import get_clip_name
from streamfuse.model.model import Model
from streamfuse.model.taught import EventFeatures
from streamfuse.runtime.lesson_job import LessonJob, run_job
from streamfuse.runtime.models import ModelWatch
from streamfuse.training.lesson_classifiers import get_lesson_reference
from streamfuse.training.lesson_edits import resolve_taught_label
from streamfuse.training.lessons import LessonStore, compute_correction_id, require_exemplar_system

RETENTION_S, MAX_RETAINED_EVENTS = 86_400.0, 2000
_MAX_PENDING_JOBS = 20
_JOB_TIMEOUT_S = 600.0

log = logging.getLogger(__name__)


class RecentEventFeatures:
    """The `EventFeatures` of the latest events, in memory only. Thread-safe."""

    def __init__(self) -> None:
        self._features_by_id: OrderedDict[str, tuple[float, EventFeatures]] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, id: str, features: EventFeatures) -> None:
        with self._lock:
            self._features_by_id[id] = time.monotonic(), features
        self.expire()

    def get(self, id: str) -> EventFeatures | None:
        self.expire()
        with self._lock:
            return self._features_by_id[id][1] if id in self._features_by_id else None

    def expire(self) -> None:
        with self._lock:
            entries, oldest_s = self._features_by_id, time.monotonic() - RETENTION_S
            while entries and (
                len(entries) > MAX_RETAINED_EVENTS or next(iter(entries.values()))[0] < oldest_s
            ):
                entries.popitem(last=False)


class Teacher:
    """Handles lesson requests from any thread, and edits the file of `watch`, one job at a time.

    The monitor keeps `model` set to the one in use.
    """

    def __init__(
        self, model: Model, watch: ModelWatch, pretrained: Path | None, rooms: Sequence[str]
    ) -> None:
        self.model, self.recent_features = model, RecentEventFeatures()
        self._watch, self._pretrained, self.rooms = watch, pretrained, list(rooms)
        self._jobs: deque[tuple[LessonJob, Future[str | None]]] = deque(maxlen=_MAX_PENDING_JOBS)
        self._pool = ThreadPoolExecutor(1, "teacher")
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._child: ChildProcess | None = None

    def close(self) -> None:
        """Cancels any job in progress. The file is replaced atomically."""
        with self._lock:
            self._closing.set()
            if self._child:
                self._child.kill()
        self._pool.shutdown(cancel_futures=True)

    def handle_request(self, request: Request, archive: Archive) -> bytes:
        match request:
            case protocol.LessonsRequest():
                return msgspec.json.encode([self._describe_lessons(request.id, archive)])
            case protocol.TeachRequest():
                self._teach_event(request.id, archive)
            case protocol.ForgetRequest():
                if request.room not in (None, *self.rooms):
                    raise StreamfuseError(f"this monitor has no room {request.room!r:.100}")
                label = resolve_taught_label(LessonStore(self.model), request.label)
                self._submit_job(
                    LessonJob(self._watch.path, self._watch.base, self._pretrained, label)
                )
            case protocol.CorrectRequest():
                content, name = archive.handle_request(request), get_clip_name(request.id)
                with self._lock:
                    is_pending = any(
                        job.correction == name and not future.done() for job, future in self._jobs
                    )
                if is_pending or self._get_taught_label(request.id):
                    corrected_label = archive.get_correction(request.id)
                    self._submit_job(
                        LessonJob(
                            self._watch.path,
                            self._watch.base,
                            self._pretrained,
                            corrected_label,
                            name,
                        )
                    )
                return content
            case _:
                return archive.handle_request(request)
        return msgspec.json.encode(None)

    def _get_taught_label(self, id: str) -> str | None:
        return (
            LessonStore(self.model)
            .get_labels_by_id("correction_ids")
            .get(compute_correction_id(get_clip_name(id)))
        )

    def _find_example(self, id: str, archive: Archive) -> EventFeatures | Path:
        """Prefers a clip, since that can be augmented with other simulated rooms."""
        model, features = self.model, self.recent_features.get(id)
        require_exemplar_system(model)
        if clip := archive.find_clip_path(id):
            return clip
        if (
            features
            and features.basis == model.basis
            and (features.points or get_lesson_reference(model))
        ):
            return features
        raise StreamfuseError(
            "it has no clip, and the monitor holds no features of it. It holds those of the last "
            f"{MAX_RETAINED_EVENTS:,} events for {RETENTION_S / 3600:g} hours, until it stops, "
            "and none of an alarm that it detected by its pattern"
        )

    def _teach_event(self, id: str, archive: Archive) -> None:
        if (label := archive.get_correction(id)) is None:
            raise StreamfuseError(f"give event {id} its corrected label first")
        sound = None if self._get_taught_label(id) else self._find_example(id, archive)
        self._submit_job(
            LessonJob(
                self._watch.path,
                self._watch.base,
                self._pretrained,
                label,
                get_clip_name(id),
                sound,
            )
        )

    def _describe_lessons(self, id: str | None, archive: Archive) -> Lessons:
        with self._lock:
            jobs = [
                (job, future)
                for job, future in self._jobs
                if id is None or job.correction == get_clip_name(id)
            ]
        # Before the model is read, or a lesson could seem done and yet be missing.
        is_busy = not all(future.done() for _, future in jobs)
        problem = jobs[-1][1].result() if jobs and not is_busy else None
        lesson_store = LessonStore(self.model)
        taken_fractions = {lesson.label: lesson.takes for lesson in lesson_store.lessons}
        labels = [
            TaughtLabel(label, example_count, taken_fractions[label])
            for label, example_count in lesson_store.count_examples().items()
        ]
        lessons = Lessons(self.rooms, str(self._watch.path), labels, is_busy, problem)
        if id is not None and not (taught_as := self._get_taught_label(id)):
            try:
                self._find_example(id, archive)
            except StreamfuseError as error:
                lessons.unteachable = str(error)
        elif id is not None:
            lessons.taught_as = taught_as
        return lessons

    def _submit_job(self, job: LessonJob) -> None:
        with self._lock:
            if self._closing.is_set():
                raise StreamfuseError("the monitor is stopping")
            if len(self._jobs) == _MAX_PENDING_JOBS and not self._jobs[0][1].done():
                raise StreamfuseError(f"{_MAX_PENDING_JOBS} lessons are waiting; try again later")
            self._jobs.append((job, self._pool.submit(self._execute_job, job)))

    def _execute_job(self, job: LessonJob) -> str | None:
        """Returns the error message, if any, once the monitor has applied the file."""
        try:
            problem = self._run_in_subprocess(job)
        except OSError as error:
            problem = f"the lesson could not be learnt: {error}"
        while not (problem or self._watch.is_current or self._closing.wait(0.05)):
            pass
        if (problem := problem or self._watch.problem) and not self._closing.is_set():
            log.warning("%s", problem)
        return problem

    def _run_in_subprocess(self, job: LessonJob) -> str | None:
        with self._lock:
            if self._closing.is_set():
                return "the monitor is stopping"
            self._child = child = ChildProcess(run_job, job)
        with child, suppress(EOFError):
            problem: str | None = child.receive(_JOB_TIMEOUT_S)
            return problem
        return f"the training process ended with status {child.get_exit_code()}"
