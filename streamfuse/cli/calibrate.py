"""`streamfuse calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from streamfuse.cli import options
from streamfuse.cli.output import log_info, print_table, show_progress
from streamfuse.errors import StreamfuseError


def command(
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA...", help="Recordings of one room, with a label file beside each."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The JSON file to write.")],
    model: options.Model = None,
    pretrained: options.Pretrained = None,
) -> None:
    """Learn the weights of a room's microphones, for its `calibration` setting."""
    from streamfuse.api.calibration import learn_room_measure
    from streamfuse.datasets.clips import read_recordings
    from streamfuse.fusion.measures import TwoAdditive
    from streamfuse.model.file import load_model
    from streamfuse.model.room_measure import load_room_measure

    if out.is_dir():
        raise StreamfuseError(f"{out} is a directory; name a file, such as {out / 'room.json'}")
    if out.exists():
        try:
            load_room_measure(out)
        except StreamfuseError:
            raise StreamfuseError(
                f"{out} exists and is not a calibration file, so it is not overwritten"
            ) from None
    recordings = read_recordings(data)
    if not recordings:
        raise StreamfuseError("these are whole clips; calibrate needs recordings with label files")
    out.parent.mkdir(parents=True, exist_ok=True)
    with show_progress() as progress:
        measure = learn_room_measure(recordings, load_model(model, pretrained), progress)
    measure.save(out)
    importance = TwoAdditive(measure.moebius).importance()
    print_table(["channel", "importance"], [(n, f"{i:.2f}") for n, i in enumerate(importance, 1)])
    log_info(f"Wrote {out}. Set `calibration` to it in the room's table of your config.")
