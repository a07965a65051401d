"""How often each sound is drawn for each role in a mixture, and which outputs it sets."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamfuse.conventions import Array
from streamfuse.names import MUSIC, SPEECH
from streamfuse.training.detector.recipe import DetectorRecipe
from streamfuse.training.detector.sounds import SYNTHESISED, SoundInfo

INTELLIGIBLE_SPEECH = "intelligible_speech"  # unlike `speech`, also true far under other sound
Role = Literal["labelled", "negative", "speech", "music", "singing", "background"]


def _weigh_within_classes(infos: Sequence[SoundInfo], recipe: DetectorRecipe) -> Array:
    """Weights that sum to 1 in each class. A source or group of n sounds counts as sqrt(n)."""
    classes: dict[tuple[str | None, str], dict[str, list[int]]] = defaultdict(dict)
    for index, info in enumerate(infos):
        classes[info.label, info.label or info.kind].setdefault(info.source, []).append(index)
    weights = np.zeros(len(infos))
    for (label, kind), sources in classes.items():
        settings = recipe.get_class(label, kind)
        for source, indices in sources.items():
            group_sizes = Counter(infos[index].group for index in indices)
            weights[indices] = [group_sizes[infos[index].group] ** -0.5 for index in indices]
            total = len(indices) ** 0.5 * settings.source_factors.get(source, 1)
            if source == SYNTHESISED:
                total = settings.synthetic_weight
            weights[indices] *= total / weights[indices].sum()
        members = np.concatenate(list(sources.values()))
        weights[members] /= weights[members].sum() or 1
    return weights


def compute_role_probabilities(
    infos: Sequence[SoundInfo], recipe: DetectorRecipe
) -> dict[Role, Array]:
    """Each sound's probability in each role. Roles that no sound can fill are left out."""
    classes = [recipe.get_class(info.label, info.kind) for info in infos]
    event_weights = np.array([settings.weight for settings in classes])
    labelled = np.array([info.label is not None for info in infos])
    class_weights: dict[Role, Array] = {
        "labelled": event_weights * labelled,
        "negative": event_weights * ~labelled,
        "speech": np.array([(info.label or info.kind) == SPEECH for info in infos]),
        "music": np.array([(info.label or info.kind) == MUSIC for info in infos]),
        "singing": np.array([info.kind == "singing" for info in infos]),
        "background": np.array([settings.background_weight for settings in classes]),
    }
    within_classes = _weigh_within_classes(infos, recipe)
    weights = {role: within_classes * values for role, values in class_weights.items()}
    return {role: values / values.sum() for role, values in weights.items() if values.any()}


def build_target_tables(
    infos: Sequence[SoundInfo], recipe: DetectorRecipe, outputs: Sequence[str]
) -> tuple[Array, Array]:
    """Which outputs each sound makes true, and which uncertain: both (sounds, outputs) of bool."""
    columns = {name: index for index, name in enumerate(outputs)}
    positive, uncertain = np.zeros((2, len(infos), len(outputs)), bool)
    for row, info in enumerate(infos):
        uncertain_names = {*info.uncertain, *recipe.get_class(info.label, info.kind).uncertain}
        for table, names in ((positive, {info.label or info.kind}), (uncertain, uncertain_names)):
            if SPEECH in names:
                names.add(INTELLIGIBLE_SPEECH)
            table[row, [columns[name] for name in names & columns.keys()]] = True
    return positive, uncertain
