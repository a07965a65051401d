"""`streamfuse classify`."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.options import OutputFormat
from streamfuse.cli.output import escape_controls, format_count, show_progress
from streamfuse.errors import StreamfuseError

if TYPE_CHECKING:
    from streamfuse.model.model import Model

_FILES_PER_TASK = 32

log = logging.getLogger(__name__)


def command(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Audio files, or directories of them.")
    ],
    model: options.Model = None,
    scene_model: options.SceneModel = None,
    pretrained: options.Pretrained = None,
    workers: options.Workers = None,
    format: options.Format = OutputFormat.TABLE,
) -> None:
    """Give each whole file one label. To find the events within a file, use `replay`."""
    from streamfuse.audio.files import expand_audio_paths
    from streamfuse.model.file import load_model, load_scene_model
    from streamfuse.runtime.workers.tasks import open_task_map

    if model and scene_model:
        raise StreamfuseError("give --model or --scene-model, not both")
    loaded_model = (
        load_scene_model(scene_model, pretrained) if scene_model else load_model(model, pretrained)
    )
    paths = expand_audio_paths(files)
    batches = [
        paths[start_index : start_index + _FILES_PER_TASK]
        for start_index in range(0, len(paths), _FILES_PER_TASK)
    ]
    if len(batches) == 1 or Path("-") in paths:
        workers = 0
    failure_count = 0
    with open_task_map(workers) as map_tasks, show_progress() as progress:
        results = map_tasks(partial(_classify_files, loaded_model, format), batches)
        for batch_count, (lines, errors) in enumerate(results, 1):
            print(*lines, sep="", end="")
            for message in errors:
                log.error("%s", message)
            failure_count += len(errors)
            progress("Classifying", batch_count, len(batches))
    if failure_count:
        if len(paths) > 1:
            log.error("%d of %s could not be read", failure_count, format_count(len(paths), "file"))
        raise typer.Exit(1)


def _classify_files(
    model: "Model", format: OutputFormat, paths: list[Path | str]
) -> tuple[list[str], list[str]]:
    """The output for each readable file, and an error message for each of the others."""
    from streamfuse.audio.files import read_loudest_channel

    lines, errors = [], []
    width = max(map(len, model.labels))
    for path in paths:
        try:
            samples = read_loudest_channel(path, model.recipe.rate_hz)
        except StreamfuseError as error:
            errors.append(str(error))
            continue
        prediction = model.classify(samples)
        if format == OutputFormat.JSONL:
            scores = {label: round(score, 4) for label, score in prediction.scores.items()}
            result = {
                "file": str(path),
                "label": prediction.label,
                "score": scores[prediction.label],
            }
            line = json.dumps(result | {"scores": scores})
        elif format == OutputFormat.LABELS:
            line = f"0.000\t{len(samples) / model.recipe.rate_hz:.3f}\t{prediction.label}"
        else:
            line = (
                f"{prediction.label:{width}}  {prediction.score:.2f}  {escape_controls(str(path))}"
            )
        lines.append(line + "\n")
    return lines, errors
