"""`streamfuse train`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.output import format_count, log_info, print_table, show_progress
from streamfuse.errors import StreamfuseError


def command(
    data: options.Data,
    out: options.ModelOut,
    recipe: options.Recipe = "default",
    background: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE|DIR", help="Audio of your rooms without the labelled sounds. Repeatable."
        ),
    ] = None,
    fine_tune: Annotated[
        bool,
        typer.Option(
            "--fine-tune",
            help="Also train the frame detector's temporal layers. Needs the train extra.",
        ),
    ] = False,
    from_scratch: Annotated[
        bool,
        typer.Option("--from-scratch", help="Train a new frame detector. Needs the train extra."),
    ] = False,
    detector_recipe: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Steps, seed and sampling weights for those two, in TOML."
        ),
    ] = None,
    pretrained: options.Pretrained = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Train a model on labelled sounds, and print its accuracy on held-out clips."""
    from streamfuse.datasets.clips import read_clips
    from streamfuse.model.file import check_destination, save_model
    from streamfuse.model.locking import lock_model_file
    from streamfuse.model.recipe import load_recipe
    from streamfuse.runtime.workers.tasks import open_task_map
    from streamfuse.training.backgrounds import read_backgrounds
    from streamfuse.training.detector.recipe import plan_detector_training
    from streamfuse.training.readable import process_readable_clips
    from streamfuse.training.train import ACCURACY, train

    check_destination(out)
    loaded_recipe = load_recipe(recipe)
    checkpoint_path = out.with_name(f"{out.name}.checkpoint")
    training = plan_detector_training(fine_tune, from_scratch, detector_recipe, checkpoint_path)
    clips = read_clips(data)
    backgrounds = read_backgrounds(background or [])
    with open_task_map(workers, scheduler) as map_tasks, show_progress() as progress:
        train_on_clips = partial(
            train,
            recipe=loaded_recipe,
            pretrained=pretrained,
            progress=progress,
            map_tasks=map_tasks,
            backgrounds=backgrounds,
            detector_training=training,
        )
        model, failures = process_readable_clips(train_on_clips, clips, map_tasks)
    with lock_model_file(out):
        save_model(model, out)
    rows = [(system, f"{accuracy:.1%}") for system, accuracy in model.card[ACCURACY].items()]
    print_table(["system", "out-of-fold accuracy"], rows)
    if training:
        checkpoint_path.unlink(missing_ok=True)
        log_info(f"The frame detector was {training.describe_training()}.")
    clip_count_text = format_count(len(clips) - len(failures), "clip")
    log_info(f"Wrote {out}: {format_count(len(model.labels), 'label')} from {clip_count_text}")
    if failures:
        raise StreamfuseError("\n".join(["these files were left out:", *failures]))
