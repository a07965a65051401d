"""`streamfuse replay`."""

from pathlib import Path
from typing import Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.options import ReplayFormat
from streamfuse.cli.output import format_count, log_info


def command(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Recordings, directories of them, or - for a pipe."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Write a file in --format for each recording; for a table, a label file. "
            "An interrupted run resumes.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace any file in --out, and do not resume.")
    ] = False,
    together: Annotated[
        bool,
        typer.Option(
            "--together",
            help="The files are the microphones of one room. They are aligned to the first.",
        ),
    ] = False,
    room: Annotated[
        str | None, typer.Option(metavar="NAME", help="The room's name. Default: the file's.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="When the recording began, such as '2027-01-03 22:30'. Default: from its "
            "header or name.",
        ),
    ] = None,
    speed: options.Speed = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE|DIR", help="Plot the recording and its events: png, svg, pdf."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write an HTML page of counts, levels and a timeline."),
    ] = None,
    config: options.Config = None,
    model: options.Model = None,
    scene_model: options.SceneModel = None,
    pretrained: options.Pretrained = None,
    publish: options.Publish = None,
    keys: options.ServerKeys = None,
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Store the events in this history file.")
    ] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    format: Annotated[
        ReplayFormat, typer.Option("--format", case_sensitive=False, help="The output format.")
    ] = ReplayFormat.TABLE,
) -> None:
    """Find the events in recordings. Each is one room, and its channels are the microphones.

    Unreadable files are reported and skipped, and the exit status is then 1.
    """
    from streamfuse.api.arguments import parse_start_time
    from streamfuse.cli._replay_outputs import (
        AlertOutput,
        Output,
        PlotOutput,
        Printer,
        RavenPrinter,
        ReportOutput,
        SummaryOutput,
        run_replay,
    )
    from streamfuse.runtime.config import load_config
    from streamfuse.runtime.config.settings import apply_overrides
    from streamfuse.runtime.playback.inputs import find_recordings
    from streamfuse.runtime.playback.replay import Replay, ReplayOptions

    settings = apply_overrides(
        load_config(config),
        model=model,
        scene_model=scene_model and Path(scene_model),
        pretrained=pretrained,
        keys=keys,
        workers=workers,
    )
    recordings = find_recordings(files, together=together, room=room, start=parse_start_time(start))
    plot_output = PlotOutput(recordings, plot) if plot else None
    report_output = ReportOutput(report, settings) if report else None
    replay_options = ReplayOptions(
        speed=speed,
        publish=publish,
        history=history,
        scheduler=scheduler,
        out=out,
        format=ReplayFormat.LABELS if format == ReplayFormat.TABLE else format,
        overwrite=overwrite,
        resume=not report,  # it has to show every recording
        on_block=plot_output.draw if plot_output else None,
    )
    job = Replay(recordings, settings, replay_options)
    if completed_count := len(recordings) - len(job.pending_recordings):
        log_info(f"Resuming: {format_count(completed_count, 'recording')} in {out} already done.")
    outputs: list[Output] = [SummaryOutput(len(job.pending_recordings))]
    if not out and format == ReplayFormat.RAVEN:
        outputs.append(RavenPrinter(job.pending_recordings))
    elif not out or format in (ReplayFormat.TABLE, ReplayFormat.JSONL):
        outputs.append(Printer(job, format))
    if settings.alerts:
        outputs.append(AlertOutput(settings, job))
    outputs += filter(None, [plot_output, report_output])
    raise typer.Exit(run_replay(job, outputs))
