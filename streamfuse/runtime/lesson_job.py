"""One change to a model file, in a process of its own, so that no event waits for it."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

from streamfuse.child_process import send_value
from streamfuse.errors import StreamfuseError
from streamfuse.model.file import load_model, save_model
from streamfuse.model.locking import lock_model_file
from streamfuse.model.model import Model
from streamfuse.model.taught import EventFeatures


@dataclass(frozen=True)
class LessonJob:
    """Assigns `label` to `correction`, or deletes the lessons of `label` if that is None."""

    path: Path
    base: Path | None  # the model to add to while `path` does not exist; None is the starter
    pretrained: Path | None
    label: str | None
    correction: str | None = None  # the name that its clip has, or would have
    sound: EventFeatures | Path | None = None


def _apply_job(model: Model, job: LessonJob) -> Model:
    from streamfuse.training.lesson_edits import forget_label, relabel_correction
    from streamfuse.training.lessons import LessonStore, compute_correction_id
    from streamfuse.training.teach import Example, read_examples, teach

    if job.correction is None:
        assert job.label is not None
        return forget_label(model, job.label)
    if not job.label or compute_correction_id(job.correction) in LessonStore(
        model
    ).get_labels_by_id("correction_ids"):
        return relabel_correction(model, job.correction, job.label)
    if isinstance(job.sound, Path):
        examples = [
            Example(job.label, example, job.correction) for example in read_examples(job.sound)
        ]
    else:
        examples = [Example(job.label, job.sound, job.correction)] if job.sound else []
    return teach(model, examples).model


def run_job(connection: socket.socket, job: LessonJob) -> None:
    """Sends the monitor an error message, or None."""
    if hasattr(os, "nice"):
        os.nice(5)
    try:
        with lock_model_file(job.path):
            model = load_model(job.path if job.path.exists() else job.base, job.pretrained)
            if (new_model := _apply_job(model, job)) is not model:
                save_model(new_model, job.path)
    except StreamfuseError as error:
        send_value(connection, str(error).encode(errors="replace").decode())
    else:
        send_value(connection, None)
