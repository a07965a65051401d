"""The `streamfuse` command.

Each subcommand is the function `command` in the file of its name. Only the requested one
is imported, and it imports the rest of the package inside that function, so help prints quickly.
"""

import atexit
import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from streamfuse.cli.output import configure_logging
from streamfuse.errors import StreamfuseError

COMMANDS = {
    "demo": "Play a synthetic room through the whole pipeline.",
    "setup": "Choose microphones, cameras and alerts.",
    "service": "Run the monitor from boot, with systemd.",
    "devices": "List the microphones.",
    "monitor": "Listen to microphones and publish what they hear.",
    "replay": "Find the events in recordings.",
    "subscribe": "Print the messages of a monitor or hub.",
    "history": "Search, count and export past events.",
    "dashboard": "Show a monitor or hub in the browser.",
    "alerts": "Send the alerts of a config, or test them.",
    "mqtt": "Forward events to MQTT and Home Assistant.",
    "hub": "Join many monitors behind one address.",
    "classify": "Label whole clips.",
    "teach": "Add a sound to a model from a few examples.",
    "lessons": "List, forget or rename what a model was taught.",
    "train": "Train a model on labelled sounds.",
    "calibrate": "Learn the weights of a room's microphones.",
    "zone": "Learn where a source is, such as a television.",
    "evaluate": "Measure the accuracy of a recipe or a model.",
    "explain": "Show what a model is made of and relies on.",
    "keys": "Create keys for connections between machines.",
    "schema": "Print the JSON Schema of the messages.",
}

_BLAS_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"streamfuse {version('streamfuse')}")
        raise typer.Exit


def _handle_root_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A real-time acoustic event monitor. Start with `streamfuse demo`."""


def build_app(loaded_commands: Sequence[str] = tuple(COMMANDS)) -> typer.Typer:
    """The application. Commands not in `loaded_commands` are placeholders, listed in the help."""
    app = typer.Typer(
        callback=_handle_root_options,
        no_args_is_help=True,
        rich_markup_mode=None,  # Rich would double the time to help
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name, summary in COMMANDS.items():
        module = importlib.import_module(f"{__name__}.{name}") if name in loaded_commands else None
        app.command(name, short_help=summary)(module.command if module else lambda: None)
    return app


def _reduce_overhead() -> None:
    # Our matrices are small: BLAS threads would only spin, and the workers already use the cores.
    for variable in _BLAS_THREAD_VARIABLES:
        os.environ.setdefault(variable, "1")
    # Typer checks options with pydantic, which would search every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    atexit.register(gc.freeze)  # skips garbage collection at exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits with its status."""
    _reduce_overhead()
    configure_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every locale can encode every label
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    arguments = sys.argv[1:] if arguments is None else arguments
    requested_commands = [argument for argument in arguments if argument in COMMANDS][:1]
    app = build_app() if "_STREAMFUSE_COMPLETE" in os.environ else build_app(requested_commands)
    try:
        try:
            app(list(arguments), prog_name="streamfuse")
        finally:
            sys.stdout.flush()
    except StreamfuseError as error:
        logging.getLogger(__name__).error("%s", error)
        sys.exit(1)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # a closed pipe, as with `| head`, is normal
            path_prefix = f"{error.filename}: " if error.filename else ""
            logging.getLogger(__name__).error("%s%s", path_prefix, error.strerror or error)
        # Python would try the failed output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)
