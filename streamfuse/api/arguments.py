"""Converts the arguments that the public functions have in common to internal types."""

from datetime import UTC, datetime
from pathlib import Path

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.times import parse_time
from streamfuse.model.model import Model
from streamfuse.runtime.config import Config, load_config
from streamfuse.runtime.config.settings import apply_overrides


def build_settings(
    config: Config | Path | str | None, workers: int | None, **paths: Path | str | None
) -> Config:
    """The config overridden by `paths`, with no worker processes unless requested."""
    settings = config if isinstance(config, Config) else load_config(config)
    if workers is not None and workers < 0:
        raise StreamfuseError("workers must be 0 or more")
    for name, path in paths.items():
        if isinstance(path, Model):
            raise StreamfuseError(f"{name} takes a file here: write it with save_model first")
    provided = {name: Path(path) for name, path in paths.items() if path is not None}
    return apply_overrides(
        settings, **provided, workers=(settings.workers or 0) if workers is None else workers
    )


def split_model_argument(
    model: Model | Path | str | None,
) -> tuple[Model | None, Path | str | None]:
    return (model, None) if isinstance(model, Model) else (None, model)


def parse_start_time(start: datetime | str | None) -> datetime | None:
    """A time with no zone is local time."""
    if start is None:
        return None
    if not isinstance(start, datetime | str):
        raise StreamfuseError(f"start must be a datetime or text, not {type(start).__name__}")
    start_time = parse_time(start) if isinstance(start, str) else start
    if not 1970 <= start_time.year < 2200:
        raise StreamfuseError(f"the start must be in the years 1970 to 2199, not {start_time.year}")
    return start_time.astimezone(UTC)
