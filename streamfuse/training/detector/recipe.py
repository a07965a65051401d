"""A detector recipe: the training schedule, and how each class of sound is sampled and labelled."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.extras import require_extra
from streamfuse.names import CONTINUOUS_LABELS
from streamfuse.training.detector.synthesisers import SYNTHESISERS

_DIRECTORY = Path(__file__).with_name("recipes")
SCRATCH_RECIPE, FINE_TUNE_RECIPE = _DIRECTORY / "scratch.toml", _DIRECTORY / "fine-tune.toml"
_MAX_RECIPE_BYTES = 100_000
_CLASS_KEYS = ("labels", "negatives")
_Weight = Annotated[float, Meta(ge=0, le=1000)]
_Interval = Annotated[float, Meta(ge=0.02, le=3)]


class SoundClass(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of one label, or of one kind of negative."""

    weight: _Weight = 1.0  # how often it is drawn as an event
    background_weight: _Weight = 0.0  # how often it is drawn as a continuous background
    continuous: bool = False  # its clips have no noise floor of their own to leave unlabelled
    uncertain: tuple[str, ...] = ()  # labels that get no loss while it sounds
    speed_deviation: Annotated[float, Meta(ge=0, le=0.4)] = 0.14  # of the log playback speed
    repeat_interval_s: tuple[_Interval, _Interval] | None = None  # for clips of a single impact
    synthesisers: dict[str, Annotated[int, Meta(ge=1, le=5000)]] = {}  # clip counts, by name
    synthetic_weight: _Weight = 5.0  # a source of n recorded clips has the weight sqrt(n)
    source_factors: dict[str, _Weight] = {}  # on that weight, by the source's name

    def __post_init__(self) -> None:
        for name in sorted(self.synthesisers.keys() - SYNTHESISERS.keys()):
            raise ValueError(
                f"no synthesiser is named {name!r}; {format_suggestion(name, SYNTHESISERS)}"
            )


class SceneWeights(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How often each kind of mixture is drawn. The last three have no events."""

    calm: _Weight = 0.36
    television: _Weight = 0.31
    noisy: _Weight = 0.07
    music: _Weight = 0.12
    talk: _Weight = 0.05
    ambience: _Weight = 0.09

    def __post_init__(self) -> None:
        if not (self.calm or self.television or self.noisy):
            raise ValueError("one of calm, television and noisy must have a weight above 0")


class DetectorRecipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    steps: Annotated[int, Meta(ge=1, le=10_000_000)] = 4000
    batch_size: Annotated[int, Meta(ge=1, le=1024)] = 16
    mixture_s: Annotated[float, Meta(ge=4, le=30)] = 8.2
    learning_rate: Annotated[float, Meta(gt=0, le=0.1)] = 3e-3
    weight_decay: Annotated[float, Meta(ge=0, le=1)] = 0.05
    freeze_step: Annotated[int, Meta(ge=0)] | None = None  # from it, two layers are not trained
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    bank_size: Annotated[int, Meta(ge=16, le=16_384)] = 512  # augmented excerpts held at a time
    bank_steps: Annotated[int, Meta(ge=1)] = 100  # steps until they are replaced
    scenes: SceneWeights = SceneWeights()
    labels: dict[str, SoundClass] = {}
    negatives: dict[str, SoundClass] = {}

    def get_class(self, label: str | None, kind: str) -> SoundClass:
        return (self.labels.get(label) if label else self.negatives.get(kind)) or SoundClass()


class DetectorTraining(NamedTuple):
    """How `train` trains the frame detector itself."""

    recipe: DetectorRecipe
    from_scratch: bool = False  # otherwise the base model's temporal layers are fine-tuned
    checkpoint_path: Path | None = None

    def describe_training(self) -> str:
        method = "trained from scratch" if self.from_scratch else "fine-tuned"
        return (
            f"{method} for {self.recipe.steps:,} steps on all clips, so the out-of-fold accuracy "
            "of the heads and of the fusion is too high"
        )


def load_detector_recipe(*paths: Path) -> DetectorRecipe:
    """Each TOML file overrides the keys, and the classes, that earlier ones set."""
    merged: dict[str, Any] = {}
    recipe = DetectorRecipe()
    for path in paths:
        try:
            if path.stat().st_size > _MAX_RECIPE_BYTES:
                raise ValueError(f"a recipe may have up to {_MAX_RECIPE_BYTES:,} bytes")
            table = tomllib.loads(path.read_text("utf-8-sig"))
            msgspec.convert(table, DetectorRecipe)
            classes = {key: merged.get(key, {}) | table.get(key, {}) for key in _CLASS_KEYS}
            merged |= table | classes
            recipe = msgspec.convert(merged, DetectorRecipe)
        except OSError as error:
            raise StreamfuseError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise StreamfuseError(f"{path}: {error}") from None
    return recipe


def check_recipe_labels(recipe: DetectorRecipe, labels: Collection[str]) -> None:
    """Refuses a recipe that names a label outside `labels`, or draws none of them."""
    classes = [*recipe.labels.values(), *recipe.negatives.values()]
    named = {*recipe.labels, *(name for settings in classes for name in settings.uncertain)}
    for name in sorted(named - {*labels, *CONTINUOUS_LABELS}):
        hint = format_suggestion(name, labels)
        raise StreamfuseError(f"the detector recipe names {name!r}, which has no clips; {hint}")
    if not any(recipe.get_class(label, label).weight for label in labels):
        raise StreamfuseError("the detector recipe gives every label the weight 0")


def plan_detector_training(
    fine_tune: bool, from_scratch: bool, recipe_path: Path | None, checkpoint_path: Path | None
) -> DetectorTraining | None:
    """From the options of `train`. None leaves the base model's frame detector as it is."""
    if fine_tune and from_scratch:
        raise StreamfuseError("give --fine-tune or --from-scratch, not both")
    if not (fine_tune or from_scratch):
        if recipe_path:
            raise StreamfuseError("--detector-recipe needs --fine-tune or --from-scratch")
        return None
    paths = [SCRATCH_RECIPE, FINE_TUNE_RECIPE if fine_tune else None, recipe_path]
    recipe = load_detector_recipe(*filter(None, paths))
    require_extra("train", "--fine-tune" if fine_tune else "--from-scratch", "torch", "onnx")
    return DetectorTraining(recipe, from_scratch, checkpoint_path)
