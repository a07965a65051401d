"""`train` and `teach` for Python programs."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from streamfuse.audio.files import expand_audio_paths
from streamfuse.conventions import Progress, ignore_progress
from streamfuse.errors import StreamfuseError
from streamfuse.model.file import load_model
from streamfuse.model.model import Model
from streamfuse.runtime.workers.tasks import open_task_map

Paths = Path | str | Sequence[Path | str]

_load_starter = cache(load_model)


def _resolve_model(model: Model | Path | str | None) -> Model:
    if model is None:
        return _load_starter()
    return model if isinstance(model, Model) else load_model(model)


def train(
    data: Paths,
    *,
    recipe: Path | str = "default",
    background: Paths = (),
    fine_tune: bool = False,
    from_scratch: bool = False,
    detector_recipe: Path | str | None = None,
    pretrained: Path | str | None = None,
    workers: int = 0,
    progress: Progress = ignore_progress,
) -> Model:
    """A model of the labelled sounds in directories, manifests or recordings with label files.

    `background` is audio of the rooms that it will monitor, without any of those sounds.
    `fine_tune` and `from_scratch` also train the frame detector, and need the `train` extra.
    """
    from streamfuse.datasets.clips import read_clips
    from streamfuse.training.backgrounds import read_backgrounds
    from streamfuse.training.detector.recipe import plan_detector_training
    from streamfuse.training.train import train as train_on_clips

    recipe_path = Path(detector_recipe) if detector_recipe else None
    training = plan_detector_training(fine_tune, from_scratch, recipe_path, None)
    clips = read_clips(data)
    backgrounds = read_backgrounds(
        [background] if isinstance(background, Path | str) else background
    )
    with open_task_map(workers) as map_tasks:
        return train_on_clips(
            clips,
            recipe,
            pretrained,
            progress,
            map_tasks,
            backgrounds=backgrounds,
            detector_training=training,
        )


def teach(label: str, files: Paths, *, model: Model | Path | str | None = None) -> Model:
    """A new model that also knows the examples in these files or directories as `label`.

    A lesson that would relabel over 10% of another label's sounds is narrowed, or else refused.
    """
    from streamfuse.training.teach import Example, read_examples, warn_of_similar_label
    from streamfuse.training.teach import teach as teach_lessons

    paths = expand_audio_paths([files] if isinstance(files, Path | str) else files)
    examples = [Example(label, sound) for path in paths for sound in read_examples(path)]
    if not examples:
        raise StreamfuseError("there is no example to learn from")
    model = _resolve_model(model)
    warn_of_similar_label(label, model)
    return teach_lessons(model, examples).model
