"""Trains a model on labelled clips. The same clips give the same model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from streamfuse.conventions import RATE_HZ, Array, MapTasks, Progress, ignore_progress
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.errors import StreamfuseError
from streamfuse.model.features.extractor import fit_frame_features
from streamfuse.model.file import MAX_LABELS
from streamfuse.model.model import Model, describe_graph
from streamfuse.model.pretrained import (
    compute_yamnet_identity,
    describe_yamnet,
    resolve_yamnet_path,
)
from streamfuse.model.recipe import Recipe, list_feature_names, load_recipe
from streamfuse.model.systems._kernels import sample_balanced_rows
from streamfuse.names import SPEECH
from streamfuse.training.detector.recipe import DetectorTraining
from streamfuse.training.examples import (
    ExampleSettings,
    iterate_clip_audio,
    make_examples,
    resample_audio,
)
from streamfuse.training.fit import fit_model
from streamfuse.training.folds import assign_inner_folds
from streamfuse.training.head_examples import attach_detector, load_base_model, make_head_examples

ACCURACY = "out-of-fold accuracy on its clips"  # a key of the card
MIN_CLIPS = 2  # of each label: one to train on while the other is held out
_CREDIT_KEYS = ("data", "Freesound uploaders", "licence")
_FEATURE_FIT_CLIPS = 240
_FEATURE_FIT_CLIP_S = 30


def encode_labels(clips: Sequence[LabelledClip]) -> tuple[list[str], Array]:
    """The labels, and each clip's index among them. Raises if they cannot be trained on."""
    counts = Counter(clip.label for clip in clips)
    labels = sorted(counts)
    if len(labels) < 2:
        description = f"only {labels[0]!r}" if labels else "none"
        raise StreamfuseError(
            f"training needs two labels or more, and found {description}; to detect one sound, add "
            "other sounds under the label 'unknown', or use `streamfuse teach`"
        )
    if len(labels) > MAX_LABELS:
        raise StreamfuseError(f"{len(labels):,} labels are over the limit of {MAX_LABELS:,}")
    if rare := [label for label in labels if counts[label] < MIN_CLIPS]:
        raise StreamfuseError(
            f"too few clips to learn {', '.join(map(repr, rare))}: each label needs "
            f"{MIN_CLIPS}, and does better with ten"
        )
    index = {label: position for position, label in enumerate(labels)}
    return labels, np.array([index[clip.label] for clip in clips])


def allocate_augmented_counts(recipe: Recipe, targets: Array) -> list[int]:
    """Clips of small classes get more augmented examples, within the recipe's total."""
    fractions = np.bincount(targets)[targets] ** -0.5
    total = min(recipe.copies * len(targets), recipe.most_copies)
    return (
        np.diff(np.round(np.cumsum(fractions) * total / fractions.sum()), prepend=0)
        .astype(int)
        .tolist()
    )


def _refuse_silent_labels(clips: Sequence[LabelledClip], recipe: Recipe) -> None:
    audible_labels = set()
    for clip in clips:
        if clip.label not in audible_labels and any(
            np.ptp(a) for a in iterate_clip_audio([clip], recipe)
        ):
            audible_labels.add(clip.label)
    if silent := sorted({clip.label for clip in clips} - audible_labels):
        raise StreamfuseError(f"every clip of {', '.join(map(repr, silent))} is silent")


def _select_interferers(audios: list[Array], recipe: Recipe, labels: list[str]) -> list[Array]:
    """Sounds to mix into augmented examples. Speech is the most common one in a room."""
    pairs = [
        (a, label) for a, label in zip(audios, labels, strict=True) if recipe.copies and a.any()
    ]
    selected = [audio for audio, _ in pairs[::6]] + [a for a, label in pairs if label == SPEECH][
        :20
    ]
    return [resample_audio(audio, recipe.rate_hz, RATE_HZ) for audio in selected]


def train(
    clips: Sequence[LabelledClip],
    recipe: Recipe | str | Path = "default",
    pretrained: Path | str | None = None,
    progress: Progress = ignore_progress,
    map_tasks: MapTasks = map,
    *,
    noises: Sequence[Array] = (),
    copies: Sequence[int] | None = None,
    yamnet_optional: bool = False,
    backgrounds: Sequence[Array] = (),
    base: Model | None = None,
    detector_training: DetectorTraining | None = None,
) -> Model:
    """`noises` are backgrounds at 16 kHz for the augmented examples, beside synthetic ones.
    `copies` gives their number for each clip, in place of the recipe's.

    With `yamnet_optional`, a model trained with `pretrained` also works without it.
    `backgrounds` are from `read_backgrounds`. `base` gives the frame detector, in place of the
    model that the recipe names. With `detector_training`, that detector is trained first.
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    yamnet_path = resolve_yamnet_path(pretrained)
    labels, targets = encode_labels(clips)
    systems = recipe.get_active_systems(yamnet_path is not None)
    if not systems:
        raise StreamfuseError(f"every system of the recipe {recipe.name} needs --pretrained")
    card = {
        "clips": dict(sorted(Counter(clip.label for clip in clips).items())),
        **_build_yamnet_card(recipe, yamnet_path),
    }
    head_system = recipe.head_system
    if not any(name.startswith("detector.") for name in list_feature_names(systems)):
        base = None
    elif base is None:
        base = load_base_model(head_system.parse_options().base if head_system else "starter")
    if base:
        card |= {key: base.card[key] for key in _CREDIT_KEYS if key in base.card}
    if recipe.kind == "event":
        _refuse_silent_labels(clips, recipe)
    if detector_training:
        if not (base and head_system):
            raise StreamfuseError(
                f"the recipe {recipe.name} has no heads, so no frame detector to train: "
                "use one that has, such as the default"
            )
        from streamfuse.training.detector.user_detector import train_base_model  # imports PyTorch

        base = train_base_model(base, clips, backgrounds, detector_training, progress, map_tasks)
        card["frame detector"] = detector_training.describe_training()

    # The order in which threads add up a product changes its last digits.
    with threadpool_limits(1):
        names = list_feature_names(systems)
        rows = sample_balanced_rows(targets, _FEATURE_FIT_CLIPS)
        length = _FEATURE_FIT_CLIP_S * recipe.rate_hz
        audios = [
            audio[:length].copy() for audio in iterate_clip_audio([clips[r] for r in rows], recipe)
        ]
        fitted_features = fit_frame_features(
            names, recipe.rate_hz, audios, targets[rows]
        ) | compute_yamnet_identity(yamnet_path)
        interferers = _select_interferers(audios, recipe, [clips[row].label for row in rows])
        dry_count = min(recipe.dry_copies, recipe.most_copies // len(clips))
        graph = base.detector_graph if base else None
        parameters = fitted_features | describe_graph(graph)
        noises = [*noises, *backgrounds]
        settings = ExampleSettings(
            recipe, names, parameters, yamnet_path, noises, dry_count, interferers
        )
        copies = copies or allocate_augmented_counts(recipe, targets)
        table = make_examples(settings, clips, copies, progress, map_tasks)
        folds = assign_inner_folds(clips, targets)[table.clips]
        cases = [False, True] if yamnet_path and yamnet_optional else [yamnet_path is not None]
        head_examples = None
        if base and head_system:
            head_examples = make_head_examples(
                base, recipe, clips, labels, targets, backgrounds, progress, map_tasks
            )
        frames = head_examples.frames if head_examples else None
        model, accuracies = fit_model(
            recipe, table, labels, targets[table.clips], folds, cases, progress, map_tasks, frames
        )
    card |= {"examples": len(folds), ACCURACY: accuracies}
    model = replace(
        model,
        fitted_features=fitted_features,
        detector_graph=graph,
        card=card,
        yamnet_path=yamnet_path,
    )
    if base and head_system and head_examples:
        return attach_detector(model, head_system, base, head_examples)
    return model


def _build_yamnet_card(recipe: Recipe, yamnet_path: Path | None) -> dict[str, object]:
    if yamnet_path is None:
        return {}
    if not any(system.needs_yamnet for system in recipe.systems):
        raise StreamfuseError(f"the recipe {recipe.name} uses no network; leave out --pretrained")
    return {"network": describe_yamnet(yamnet_path)}
