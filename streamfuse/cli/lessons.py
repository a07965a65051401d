"""`streamfuse lessons`."""

import sys
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.output import escape_controls, log_info, print_table
from streamfuse.errors import StreamfuseError

if TYPE_CHECKING:
    from streamfuse.model.lesson_data import Lesson
    from streamfuse.model.model import Model

NewLabel = Annotated[
    bool, typer.Option("--new", help="The label is meant, though one letter from a known one.")
]


def command(
    path: Annotated[Path, typer.Argument(metavar="MODEL", help="A model that was taught.")],
    *,
    forget: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Remove the lessons of this label.")
    ] = None,
    rename: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="OLD NEW", help="Give the lessons of a label another one."),
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Take back the last teach, --forget or --rename.")
    ] = False,
    new: NewLabel = False,
    pretrained: options.Pretrained = None,
) -> None:
    """List what a model was taught, or change it in place."""
    from streamfuse.model.file import load_model, save_model
    from streamfuse.model.locking import lock_model_file
    from streamfuse.training import lesson_edits, lessons, spelling

    if (forget is not None) + (rename is not None) + undo > 1:
        raise StreamfuseError("give only one of --forget, --rename and --undo")
    is_edit = forget is not None or rename is not None or undo
    if rename is not None and not new:  # the prompt must not hold the lock
        labels = load_model(path, pretrained).labels
        other_labels = [
            label for label in labels if label != spelling.resolve_label(rename[0], labels)
        ]
        rename = rename[0], confirm_label(rename[1], other_labels)
    with lock_model_file(path) if is_edit and path.is_file() else nullcontext():
        model = original_model = load_model(path, pretrained)
        if forget is not None:
            model = lesson_edits.forget_label(original_model, forget)
        elif rename is not None:
            model = lesson_edits.rename_label(original_model, *rename)
        elif undo:
            model = lessons.LessonStore(original_model).undo_change()
        if model is not original_model:
            save_model(model, path)
    lesson_store = lessons.LessonStore(model)
    if model is not original_model:
        change = (
            f"undo {lessons.LessonStore(original_model).last_change}"
            if undo
            else lesson_store.last_change
        )
        log_info(f"Wrote {path}: {change}")

    by_label = {lesson.label: lesson for lesson in lesson_store.lessons}
    rows = [
        (
            label,
            count,
            "yes" if by_label[label].narrowed else "no",
            _format_effects(by_label[label]),
        )
        for label, count in lesson_store.count_examples().items()
    ]
    if rows:
        print_table(("label", "examples", "narrowed", "takes"), rows)
    else:
        log_info(f"{path} has no lessons")
    if lesson_store.last_change:
        log_info(f"--undo would take back: {lesson_store.last_change}")


def _format_effects(lesson: "Lesson") -> str:
    if lesson.takes is None:
        return "not measured"
    return (
        ", ".join(f"{fraction:.0%} of {name}" for name, fraction in lesson.takes.items())
        or "nothing"
    )


def print_effects(model: "Model", labels: Collection[str]) -> None:
    """Prints the fraction of each other label that the lessons of `labels` relabel."""
    from streamfuse.training.lessons import LessonStore

    lesson_store = LessonStore(model)
    for label, lesson in {e.label: e for e in lesson_store.lessons if e.label in labels}.items():
        narrowed = "was narrowed to protect other labels, and " if lesson.narrowed else ""
        suffix = "; nothing from the rest" if lesson.takes else " from other labels"
        print(escape_controls(f"{label} {narrowed}takes {_format_effects(lesson)}{suffix}"))
    if labels and lesson_store.unmeasured_labels:
        print(escape_controls(f"Not measured: {', '.join(lesson_store.unmeasured_labels)}"))


def confirm_label(label: str, known: Sequence[str]) -> str:
    """`label`, or the known one that the user says it is a misspelling of."""
    from streamfuse.training.spelling import find_similar_label

    if not (intended := find_similar_label(label, known)):
        return label
    problem = f"{label!r} is not a label of the model; did you mean {intended!r}?"
    if not (sys.stdin and sys.stdin.isatty()):
        raise StreamfuseError(f"{problem} To add it as a new label, give --new")
    return intended if typer.confirm(problem, default=None, err=True) else label
