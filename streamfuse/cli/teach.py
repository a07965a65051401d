"""`streamfuse teach`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.lessons import NewLabel, confirm_label, print_effects
from streamfuse.cli.output import escape_controls, format_count, log_info, show_progress
from streamfuse.defaults import get_default_clips_directory
from streamfuse.errors import StreamfuseError

if TYPE_CHECKING:
    from streamfuse.model.model import Model
    from streamfuse.training.teach import Example

_MIN_ADVISED_EXAMPLES = 5


def command(
    label: Annotated[
        str | None,
        typer.Argument(metavar="LABEL", help="A new label, a known one, or `unknown`."),
    ] = None,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="Files or directories, each with one or more examples. Default: the microphone.",
        ),
    ] = None,
    *,
    out: options.ModelOut,
    model: Annotated[
        Path | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="The model to add to. Default: --out if it exists, else the starter.",
        ),
    ] = None,
    pretrained: options.Pretrained = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="Part of a name from `streamfuse devices`.")
    ] = None,
    count: Annotated[
        int, typer.Option(metavar="N", min=1, max=100, help="Examples to take from the microphone.")
    ] = 8,
    corrections: Annotated[
        bool, typer.Option("--corrections", help="Learn the labels corrected in the dashboard.")
    ] = False,
    clips_folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the monitor keeps its clips.")
    ] = None,
    new: NewLabel = False,
) -> None:
    """Add a sound to a model, improve a known one, or silence a false alarm.

    Make the sound five to ten times, with a pause of a second or two between, or give files.
    """
    from streamfuse.datasets.paths import is_audio_name
    from streamfuse.model.file import check_destination, load_model, save_model
    from streamfuse.model.locking import lock_model_file
    from streamfuse.model.starter_notice import warn_of_newer_starter
    from streamfuse.names import validate_name
    from streamfuse.training.lessons import LessonStore, require_exemplar_system
    from streamfuse.training.teach import teach, warn_of_similar_label

    if (label is None) != corrections:
        raise StreamfuseError("give either a LABEL or --corrections")
    if label is not None:
        # A directory that is named like the label is not an error.
        if is_audio_name(label) or ("/" in label and Path(label).exists()):
            raise StreamfuseError(f"the label comes first: streamfuse teach LABEL {label}")
        label = validate_name(label, "label")
    if files and device:
        raise StreamfuseError("give files or --device, not both")
    check_destination(out)
    base_path = _get_base_path(model, out)
    base_model = load_model(base_path, pretrained)
    warn_of_newer_starter(base_model, base_path)
    require_exemplar_system(base_model)
    if label is not None and not new:
        label = confirm_label(label, base_model.labels)

    examples = []
    for source, example in _iterate_examples(label, files, device, count, clips_folder):
        examples.append(example)
        description = _describe_example(base_model, example)
        print(escape_controls(f"{example.label}: {description}  {source}"), flush=True)
    undone = _list_undone_corrections(clips_folder) if corrections else []
    if corrections:
        for example_label in dict.fromkeys(example.label for example in examples):
            warn_of_similar_label(example_label, base_model)
    with lock_model_file(out):
        # Another process may have changed `out` while the examples were collected.
        base_path = _get_base_path(model, out)
        base_model = load_model(base_path, pretrained)
        with show_progress() as progress:
            taught = teach(base_model, examples, progress, undone_corrections=undone)
        if not (examples or taught.removed):
            raise StreamfuseError(
                f"there are no corrections in {clips_folder or get_default_clips_directory()}: "
                "give a clip its label in the dashboard"
            )
        if taught.model is base_model and base_path == out:
            log_info(f"{out} already holds these examples, and is unchanged")
            return
        print_effects(taught.model, taught.added_counts)
        save_model(taught.model, out)
    total = sum(taught.added_counts.values())
    log_info(f"Wrote {out}: {base_path or 'the starter'} and {format_count(total, 'new example')}")
    if taught.removed:
        log_info(
            f"Removed {format_count(taught.removed, 'earlier example')}, relabelled or undone since"
        )
    counts = LessonStore(taught.model).count_examples()
    if label and any(counts[name] < _MIN_ADVISED_EXAMPLES for name in taught.added_counts):
        log_info(
            f"It learns better from {_MIN_ADVISED_EXAMPLES} or more: teach it again to add some"
        )


def _get_base_path(model: Path | None, out: Path) -> Path | None:
    """Starting from the starter again would discard the earlier lessons in `out`."""
    return model or (out if out.is_file() and out.stat().st_size else None)


def _iterate_examples(
    label: str | None, files: list[Path] | None, device: str | None, count: int, clips: Path | None
) -> Iterator[tuple[str, "Example"]]:
    """Yields (description of the source, example)."""
    from streamfuse.audio.files import expand_audio_paths
    from streamfuse.messaging.storage.event_audio import list_corrected_clips
    from streamfuse.training.teach import Example, read_examples

    if label and not files:
        from streamfuse.cli._examples import capture_examples

        for number, sound in enumerate(capture_examples(device, count), 1):
            yield f"{number} of {count}", Example(label, sound)
        return
    labelled = (
        [(path, label) for path in expand_audio_paths(files)]
        if label and files
        else list_corrected_clips(clips)
    )
    for path, example_label in labelled:
        for sound in read_examples(path):
            example = Example(example_label, sound, None if label else Path(path).name)
            yield f"{path} at {sound.onset_s:.1f} s", example


def _list_undone_corrections(clips: Path | None) -> list[str]:
    """Undoing a correction moves its clip back among the others."""
    return [path.name for path in (clips or get_default_clips_directory()).glob("*.wav")]


def _describe_example(model: "Model", example: "Example") -> str:
    from streamfuse.audio.bands import power_to_db
    from streamfuse.conventions import RATE_HZ
    from streamfuse.model.trimming import compute_frame_power
    from streamfuse.training.augmentation.segments import SoundWithBackground
    from streamfuse.training.examples import resample_audio

    sound = example.sound
    assert isinstance(sound, SoundWithBackground)
    level_db = power_to_db(compute_frame_power(sound.samples, RATE_HZ).max(initial=0))
    previous_label = model.classify(
        resample_audio(sound.samples, RATE_HZ, model.recipe.rate_hz)
    ).label
    return f"{len(sound.samples) / RATE_HZ:.1f} s, {level_db:.0f} dB, until now {previous_label}"
