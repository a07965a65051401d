"""`streamfuse evaluate`."""

import json
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.output import escape_controls, log_info, print_table, show_progress
from streamfuse.errors import StreamfuseError

if TYPE_CHECKING:
    from streamfuse.evaluation.results import MetricTable


class MetricsFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"


Format = Annotated[
    MetricsFormat, typer.Option("--format", case_sensitive=False, help="The output format.")
]


def print_metrics(table: "MetricTable") -> None:
    header, *rows = table.format_cells()
    print(f"\n{table.title}")
    print_table(header, rows)


def command(
    data: options.Data,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="Cross-validate this recipe. Default: default."),
    ] = None,
    model: options.Model = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label", metavar="LABEL", help="In recordings, score only this label. Repeatable."
        ),
    ] = None,
    config: options.Config = None,
    room: Annotated[
        str | None, typer.Option(metavar="NAME", help="The room of --config whose settings apply.")
    ] = None,
    false_alarms_per_hour: Annotated[
        float | None,
        typer.Option(
            metavar="RATE", min=0, help="In recordings, choose the min_scores that keep to this."
        ),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write DIR/index.html, with audio of the worst mistakes."),
    ] = None,
    pretrained: options.Pretrained = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    output_format: Format = MetricsFormat.TABLE,
) -> None:
    """Measure the accuracy of a recipe or a model.

    Given clips, it cross-validates a recipe, or tests --model. Given labelled recordings, it tests
    how well a model finds their events; with --recipe, it cross-validates those events as clips.
    """
    from streamfuse.datasets.clips import group_by_recording, read_data
    from streamfuse.evaluation.clips import evaluate_clips, evaluate_recipe
    from streamfuse.evaluation.recordings import evaluate_recordings
    from streamfuse.evaluation.report import write_report
    from streamfuse.evaluation.thresholds import format_min_scores
    from streamfuse.model.file import load_model
    from streamfuse.runtime.config import load_config
    from streamfuse.runtime.workers.tasks import open_task_map

    if recipe and model:
        raise StreamfuseError("give --recipe to cross-validate or --model to test, not both")
    settings = load_config(config)
    model, pretrained = model or settings.model, pretrained or settings.pretrained
    clips, eventless = read_data(data)
    recordings = [] if recipe else group_by_recording(clips, eventless)
    tested_model = load_model(model, pretrained) if model or recordings else None
    is_detection = (
        tested_model is not None and tested_model.recipe.kind == "event" and bool(recordings)
    )
    has_rate = false_alarms_per_hour is not None
    restricted = {
        "--label": labels,
        "--config": config,
        "--room": room,
        "--false-alarms-per-hour": has_rate,
    }
    for option, value in restricted.items():
        if value and not is_detection:
            raise StreamfuseError(f"{option} applies only to an event model on labelled recordings")
    if report:
        report.mkdir(parents=True, exist_ok=True)  # fails now rather than after the work

    with open_task_map(workers, scheduler) as map_tasks, show_progress() as progress:
        if tested_model is None:
            evaluation = evaluate_recipe(
                clips,
                recipe or "default",
                pretrained,
                progress=progress,
                map_tasks=map_tasks,
            )
        elif is_detection:
            evaluation = evaluate_recordings(
                recordings,
                tested_model,
                labels=labels or (),
                config=settings,
                room=room,
                false_alarms_per_hour=false_alarms_per_hour,
                progress=progress,
                map_tasks=map_tasks,
            )
        else:
            evaluation = evaluate_clips(clips, tested_model, progress=progress, map_tasks=map_tasks)

    if tested_model is not None:
        provenance = f" File: {model or 'the starter'}." + (
            f" Settings: {config}." if config else ""
        )
        evaluation = replace(evaluation, subject=evaluation.subject + provenance)
    if output_format == MetricsFormat.JSONL:
        print(json.dumps(evaluation.to_json()))
    else:
        print(escape_controls(evaluation.summary), escape_controls(evaluation.subject), sep="\n")
        for table in evaluation.tables.values():
            if table.rows:
                print_metrics(table)
        if evaluation.min_scores is not None:
            print(
                f"\n{evaluation.min_scores_note}\n{escape_controls(format_min_scores(evaluation.min_scores))}"
            )
    if report:
        log_info(f"Wrote {write_report(evaluation, report)}")
    if evaluation.failures:
        raise StreamfuseError("\n".join(["these files were left out:", *evaluation.failures]))
