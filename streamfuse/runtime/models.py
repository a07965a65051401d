"""The models that a run uses, and a watch on the event model's file."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from streamfuse.defaults import get_taught_open_path, get_taught_starter_path
from streamfuse.errors import StreamfuseError
from streamfuse.model.file import is_open_model, load_model, load_scene_model
from streamfuse.model.model import Model
from streamfuse.model.starter_notice import warn_of_newer_starter
from streamfuse.runtime.config import Config
from streamfuse.runtime.config.settings import apply_overrides

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Models:
    events: Model
    scenes: Model | None = None


def _load_event_model(config: Config, loaded_model: Model | None = None) -> Model:
    model = loaded_model or load_model(config.model, config.pretrained)
    if model.recipe.kind != "event":
        name = "this" if loaded_model else config.model
        raise StreamfuseError(f"{name} is a model of scenes: give it as --scene-model")
    if not loaded_model:
        warn_of_newer_starter(model, config.model)
    return model


def _load_scene_model(path: Path, pretrained: Path | None) -> Model:
    if pretrained:
        with suppress(StreamfuseError):  # the network may be meant for the event model alone
            return load_scene_model(path, pretrained)
    return load_scene_model(path)


def load_models(config: Config, events: Model | None = None, scenes: bool = True) -> Models:
    """`events` overrides the config's `model`."""
    scene_model = None
    if scenes and config.scene_model:
        scene_model = _load_scene_model(config.scene_model, config.pretrained)
    return Models(_load_event_model(config, events), scene_model)


def read_file_stamp(path: Path | str | None) -> tuple[int, int] | None:
    """Changes when the file does. None if there is no such file."""
    try:
        status = Path(path).stat() if path else None
    except OSError:
        return None
    return status and (status.st_size, status.st_mtime_ns)


class ModelWatch:
    """Create it before loading the model, so that no change is missed.

    For a bundled model, which never changes, it watches the file in which its lessons are stored.
    """

    def __init__(self, config: Config) -> None:
        self.problem: str | None = None
        # What is loaded while `path` does not exist. None is the starter.
        self.base = config.model
        self.path = config.model or get_taught_starter_path()
        if is_open_model(config.model):
            self.path = get_taught_open_path()
        self._config = apply_overrides(config, model=self.path)
        self._attempted_stamp = self._last_stamp = self._applied_stamp = read_file_stamp(self.path)

    @property
    def is_current(self) -> bool:
        """Whether the monitor has applied or rejected the current version of the file."""
        return read_file_stamp(self.path) in (self._applied_stamp, None)

    def load(self) -> Model:
        """The model to start with."""
        path = self.path if self._last_stamp else self.base
        return _load_event_model(structs.replace(self._config, model=path))

    def mark_applied(self) -> None:
        """Call it once the result of `poll` is in use."""
        self._applied_stamp = self._attempted_stamp

    def poll(self) -> Model | None:
        """The new model, once its file has changed and then stayed the same for one poll."""
        previous_stamp, self._last_stamp = self._last_stamp, read_file_stamp(self.path)
        if self._last_stamp in (self._attempted_stamp, None) or self._last_stamp != previous_stamp:
            return None
        self._attempted_stamp = self._last_stamp
        try:
            model = _load_event_model(self._config)
        except StreamfuseError as error:
            self.problem = f"the changed model is not in use: {error}"
            log.error("%s", self.problem)
            return None
        self.problem = None
        log.info("now using the changed %s, with %d labels", self.path, len(model.labels))
        return model
