"""Options that several commands share. Use one as `model: options.Model = None`."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfuse.defaults import DEFAULT_ENDPOINT

if TYPE_CHECKING:
    from streamfuse.messaging.messages import Stored


class OutputFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    LABELS = "labels"

    def format_line(self, message: "Stored", format_table_line: "Callable[[Stored], str]") -> str:
        """The message in this format. `labels` omits scenes, which would look like events."""
        from streamfuse.messaging.export import format_json_line, format_label_line

        if self == OutputFormat.LABELS:
            return format_label_line(message) if message.type == "event" else ""
        return (
            format_json_line(message) if self == OutputFormat.JSONL else format_table_line(message)
        )


class ReplayFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    LABELS = "labels"
    CSV = "csv"
    RAVEN = "raven"


Format = Annotated[
    OutputFormat, typer.Option("--format", case_sensitive=False, help="The output format.")
]
Model = Annotated[
    Path | None,
    typer.Option("--model", metavar="MODEL", help="A model file, or `open`. Default: the starter."),
]
SceneModel = Annotated[
    str | None,
    typer.Option(
        "--scene-model", metavar="MODEL", help="Also report scenes: a model file, or `starter`."
    ),
]
Pretrained = Annotated[
    Path | None,
    typer.Option(
        "--pretrained",
        metavar="yamnet|FILE",
        help="YAMNet, for AudioSet's classes and for models that use it: `yamnet` downloads "
        "Google's once, or give a TFLite file.",
    ),
]
Recipe = Annotated[
    str,
    typer.Option(
        "--recipe",
        metavar="NAME|FILE",
        help="default, spectral, detector, temko, temko-types, park, scene, or a TOML file.",
    ),
]
Config = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="A config file, in TOML.")
]
MonitorConfig = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="A config file. Default: that of `streamfuse setup`."
    ),
]
Publish = Annotated[
    str | None,
    typer.Option(
        "--publish",
        metavar="ENDPOINT",
        help="Where to publish, such as tcp://127.0.0.1:5556. Requests use the next port.",
    ),
]
Workers = Annotated[
    int | None,
    typer.Option(
        "--workers",
        metavar="N",
        min=0,
        max=256,
        help="Worker processes; 0 for none. Default: set by the load, at most one per core.",
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Run the work on this Dask cluster."),
]
Web = Annotated[bool, typer.Option("--web", help="Start the dashboard too.")]
WebPort = Annotated[
    int,
    typer.Option(
        metavar="PORT", min=0, max=65535, help="The dashboard's port; 0 picks a free one."
    ),
]
ServerKeys = Annotated[
    Path | None,
    typer.Option(
        "--keys",
        metavar="DIR",
        help="The directory from `streamfuse keys`. Required to publish to other machines.",
    ),
]
Connect = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ENDPOINT",
        help=f"A monitor or hub. Repeatable. Default: the config's, or {DEFAULT_ENDPOINT}",
    ),
]
ClientKeys = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE", help="A client key file. Give one for all endpoints, or one per --connect."
    ),
]
Speed = Annotated[
    float | None, typer.Option(metavar="X", help="Play at this multiple of real time.")
]
Data = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA...",
        help="A directory with a subdirectory per label, a CSV of path,label[,fold], or recordings "
        "with a label file beside each.",
    ),
]
ModelOut = Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")]
