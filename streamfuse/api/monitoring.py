"""`replay` and `monitor` for Python programs.

Both work in the calling process unless `workers` says otherwise. Workers may be spawned, so a
script that asks for them needs the usual `if __name__ == "__main__":`.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from datetime import datetime
from os import PathLike
from pathlib import Path

import numpy as np

from streamfuse.api.arguments import build_settings, parse_start_time, split_model_argument
from streamfuse.api.service import MonitorService
from streamfuse.audio.arrays import orient_channels, validate_layout
from streamfuse.conventions import Array
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import Event, Message, Scene
from streamfuse.model.model import Model
from streamfuse.names import validate_name
from streamfuse.runtime.config import Config
from streamfuse.runtime.config.devices import assign_devices
from streamfuse.runtime.config.settings import apply_overrides
from streamfuse.runtime.playback.inputs import ArrayInput, ReplayInput, find_recordings
from streamfuse.runtime.playback.replay import Replay, ReplayOptions

FilesOrArray = Path | str | Sequence[Path | str] | Array


def _resolve_recordings(
    audio: FilesOrArray,
    rate_hz: float | None,
    together: bool,
    room: str | None,
    start: datetime | None,
) -> list[ReplayInput]:
    if isinstance(audio, np.ndarray):
        samples, name = (
            orient_channels(audio),
            validate_name("array" if room is None else room, "room"),
        )
        rate_hz = validate_layout(rate_hz, len(samples))
        return [ArrayInput(name, ("the array",), name, start, samples=samples, rate_hz=rate_hz)]
    paths = [audio] if isinstance(audio, str | PathLike) else list(audio)
    if not all(isinstance(path, str | PathLike) for path in paths):
        raise StreamfuseError("replay takes paths, or one NumPy array and its rate_hz")
    return find_recordings(paths, together=together, room=room, start=start)


def replay(
    files: FilesOrArray,
    rate_hz: float | None = None,
    *,
    model: Model | Path | str | None = None,
    scene_model: Path | str | None = None,
    pretrained: Path | str | None = None,
    config: Config | Path | str | None = None,
    together: bool = False,
    room: str | None = None,
    start: datetime | str | None = None,
    speed: float | None = None,
    publish: str | None = None,
    history: Path | str | None = None,
    out: Path | str | None = None,
    format: str = "labels",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Generator[Event | Scene, None, None]:
    """The events in recordings or in an array at `rate_hz`, and with a `scene_model` the scenes.

    If a recording fails, the others are processed, and then a `StreamfuseError` names it.
    """
    loaded, path = split_model_argument(model)
    settings = build_settings(
        config, workers, model=path, scene_model=scene_model, pretrained=pretrained
    )
    options = ReplayOptions(
        speed=speed,
        publish=publish,
        history=Path(history) if history else None,
        scheduler=scheduler,
        out=Path(out) if out else None,
        format=format,
        overwrite=overwrite,
    )
    recordings = _resolve_recordings(files, rate_hz, together, room, parse_start_time(start))
    job, errors = Replay(recordings, settings, options, loaded), []
    with closing(job.run()) as steps:
        for result, message in steps:
            if message is None and result.error:
                errors.append(result.error)
            elif isinstance(message, Event | Scene) and job.is_result(message):
                yield message
    if errors:
        raise StreamfuseError("\n".join(errors))


def monitor(
    devices: str | Sequence[str] = (),
    *,
    channels: int | None = None,
    room: str | None = None,
    model: Path | str | None = None,
    scene_model: Path | str | None = None,
    pretrained: Path | str | None = None,
    config: Config | Path | str | None = None,
    publish: str | None = None,
    workers: int | None = None,
) -> Generator[Message, None, None]:
    """Listens as `streamfuse monitor` does, and yields every message that it publishes.

    Nothing is processed while the caller holds a message, so move slow work to a thread. Closing
    the generator ends and publishes the open sounds. A `config` file is reloaded when it changes.
    """
    names = [devices] if isinstance(devices, str) else devices

    def complete_config(loaded: Config) -> Config:
        settings = build_settings(
            loaded, workers, model=model, scene_model=scene_model, pretrained=pretrained
        )
        return assign_devices(apply_overrides(settings, publish=publish), names, channels, room)

    source = Config() if config is None else config if isinstance(config, Config) else Path(config)
    with MonitorService(source, complete_config) as service:
        for messages in service.run():
            yield from messages
