"""A recipe lists a model's base systems and says how to fuse them."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from streamfuse.conventions import RATE_HZ
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.fusion.rules import FusionOptions
from streamfuse.model.features.extractor import resolve_feature
from streamfuse.model.systems.registry import get_classifier
from streamfuse.names import validate_name

_BUNDLED = Path(__file__).with_name("recipes")
_MAX_RECIPE_BYTES = 100_000
HEAD_FEATURE = "detector.embeddings:sample"

Scale = Literal["log", "probability", "softmax", "minmax"]


class System(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A base system: features and a classifier."""

    name: str
    classifier: str
    features: Annotated[list[str], msgspec.Meta(min_length=1, max_length=64)]
    scale: Scale = "log"
    options: dict[str, Any] = {}

    @property
    def needs_yamnet(self) -> bool:
        return any(name.startswith("network.") for name in self.features)

    def parse_options(self) -> Any:
        return msgspec.convert(self.options, get_classifier(self.classifier).Options)


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    systems: Annotated[list[System], msgspec.Meta(min_length=1, max_length=16)]
    name: str = ""
    kind: Literal["event", "scene"] = "event"
    rate_hz: Annotated[int, msgspec.Meta(ge=4000, le=192_000)] = RATE_HZ
    copies: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0  # augmented, of each clip
    dry_copies: Annotated[int, msgspec.Meta(ge=0, le=8)] = 0  # only faster or slower, of each clip
    most_copies: Annotated[int, msgspec.Meta(ge=0)] = 6000  # of each kind, of all clips together
    dry_weight: Annotated[float, msgspec.Meta(gt=0, le=100)] = 1.0  # of those, and of the clips
    fusion: FusionOptions = FusionOptions()

    @property
    def head_system(self) -> System | None:
        """The system that also makes the model detect continuously."""
        return next((system for system in self.systems if system.classifier == "heads"), None)

    def get_active_systems(self, with_yamnet: bool) -> list[System]:
        return [system for system in self.systems if with_yamnet or not system.needs_yamnet]


def list_feature_names(systems: list[System]) -> list[str]:
    return list(dict.fromkeys(name for system in systems for name in system.features))


def check_recipe(recipe: Recipe) -> None:
    names = [validate_name(system.name, "system") for system in recipe.systems]
    for system in recipe.systems:
        if names.count(system.name) > 1:
            raise StreamfuseError(f"two systems are named {system.name!r}")
        option_names = get_classifier(system.classifier).Options.__struct_fields__
        for key in system.options.keys() - set(option_names):
            hint = format_suggestion(key, option_names)
            raise StreamfuseError(f"system {system.name!r} has no option {key!r}; {hint}")
        try:
            system.parse_options()
        except msgspec.ValidationError as error:
            raise StreamfuseError(f"options of system {system.name!r}: {error}") from None
        for name in system.features:
            resolve_feature(name)
    head_systems = [system for system in recipe.systems if system.classifier == "heads"]
    if head_systems and (
        [system.features for system in head_systems] != [[HEAD_FEATURE]] or recipe.kind != "event"
    ):
        raise StreamfuseError(
            f"'heads' needs an event recipe, one system only, and features = [{HEAD_FEATURE!r}]"
        )
    if len({system.scale == "log" for system in recipe.systems}) > 1:
        raise StreamfuseError(
            "scale 'log' cannot be fused with other scales: use it on all or none"
        )


def _read_table(path: Path, bundled: dict[str, Path]) -> dict[str, Any]:
    """With the keys and systems of the bundled recipe that it `extends`, unless it has its own."""
    table = tomllib.loads(path.read_text("utf-8-sig"))
    if (name := table.pop("extends", None)) is None:
        return table
    if str(name) not in bundled:
        raise ValueError(f"extends names no recipe; {format_suggestion(str(name), bundled)}")
    parent = _read_table(bundled[name], bundled)
    inherited, own = (msgspec.convert(t.get("systems", []), list[System]) for t in (parent, table))
    systems = {system.name: system for system in inherited + own}
    return parent | table | {"systems": list(systems.values())}


def load_recipe(name_or_path: str | Path) -> Recipe:
    """A bundled recipe by name, or a TOML file."""
    bundled = {path.stem: path for path in _BUNDLED.glob("*.toml")}
    path = bundled.get(str(name_or_path).lower(), Path(name_or_path))
    if not path.is_file():
        hint = format_suggestion(str(name_or_path), bundled)
        raise StreamfuseError(f"{name_or_path} is neither a recipe nor a file; {hint}")
    if path.stat().st_size > _MAX_RECIPE_BYTES:
        raise StreamfuseError(f"{path} is over {_MAX_RECIPE_BYTES:,} bytes, too large for a recipe")
    try:
        recipe = msgspec.convert({"name": path.stem} | _read_table(path, bundled), Recipe)
        check_recipe(recipe)
    except (ValueError, RecursionError, msgspec.ValidationError, StreamfuseError) as error:
        raise StreamfuseError(f"{path}: {error}") from None
    return recipe
