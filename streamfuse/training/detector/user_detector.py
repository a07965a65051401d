"""Trains a frame detector on a user's clips. `train` then fits its heads on that detector."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from streamfuse.conventions import RATE_HZ, Array, MapTasks, Progress
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.model.lesson_data import OTHER_SOUNDS, LessonReference
from streamfuse.model.model import Model
from streamfuse.names import CONTINUOUS_LABELS, UNKNOWN
from streamfuse.training.detector.fit import DetectorFit
from streamfuse.training.detector.graph_weights import load_graph_weights
from streamfuse.training.detector.recipe import (
    DetectorRecipe,
    DetectorTraining,
    check_recipe_labels,
)
from streamfuse.training.detector.sounds import Sound, synthesise_sounds
from streamfuse.training.detector.user_sounds import (
    BUNDLED,
    exempt_similar_negatives,
    prepare_background,
    prepare_speech_and_music,
    read_sounds,
)
from streamfuse.training.embedding_augmentation import (
    EmbeddingAugmenter,
    decode_background,
    sample_evenly_spaced,
)
from streamfuse.training.head_fit import quantise_embeddings

_REFERENCE_MIXTURES, _MASKED_FRACTION = 1500, 0.35


def _fine_tune_graph(
    graph: bytes,
    sounds: Sequence[Sound],
    labels: Sequence[str],
    recipe: DetectorRecipe,
    checkpoint_path: Path | None,
    progress: Progress,
) -> bytes:
    """Trains the temporal layers. The new graph has the outputs of `graph`."""
    teacher = load_graph_weights(graph).requires_grad_(False)
    network = copy.deepcopy(teacher).requires_grad_(True)
    network.spectral.requires_grad_(False)
    fit = DetectorFit(sounds, labels, recipe, network, teacher)
    fit.run_steps(checkpoint_path, progress)
    # A user's clips may hold unlabelled speech, so the privacy filter keeps its own output.
    fit.trainer.average.head, fit.trainer.average.outputs = teacher.head, teacher.outputs
    return fit.export_graph(teacher.outputs)


def _build_reference(
    base: Model, graph: bytes, sounds: Sequence[Sound], recipe: DetectorRecipe, progress: Progress
) -> LessonReference:
    """The embeddings that `graph` gives for the negatives and the bundled speech and music."""
    reference, rng = base.lesson_reference, np.random.default_rng(recipe.seed)
    assert reference
    negatives = [s for s in sounds if s.info.label is None or s.info.source == BUNDLED]
    count = min(_REFERENCE_MIXTURES, 3 * len(negatives))
    negatives = [negatives[index] for index in np.resize(rng.permutation(len(negatives)), count)]
    augmenter, embeddings = EmbeddingAugmenter(graph, reference.backgrounds, rng), []
    for index, sound in enumerate(negatives):
        samples = sound.samples[: 3 * RATE_HZ].astype(np.float32)
        frames = augmenter.embed_mixture(samples, masked=rng.random() < _MASKED_FRACTION).sound
        embeddings.append(sample_evenly_spaced(frames, reference.codes.shape[1]))
        progress("Embedding the negatives", index + 1, count)
    kinds = [sound.info.kind for sound in negatives]
    targets = {kind: base.labels.index(kind) for kind in CONTINUOUS_LABELS if kind in base.labels}
    return replace(
        reference,
        **quantise_embeddings(np.array(embeddings)),  # type: ignore[arg-type]
        targets=np.array([targets.get(kind, OTHER_SOUNDS) for kind in kinds]),
        kinds=np.unique(kinds, return_inverse=True)[1],
    )


def train_base_model(
    base: Model,
    clips: Sequence[LabelledClip],
    backgrounds: Sequence[Array],
    training: DetectorTraining,
    progress: Progress,
    map_tasks: MapTasks,
) -> Model:
    """`base` with a frame detector that is trained on `clips`, for `train` to fit heads on."""
    assert base.detector_graph and base.fitted_detector and base.lesson_reference
    recipe, labels = training.recipe, sorted({clip.label for clip in clips} - {UNKNOWN})
    check_recipe_labels(recipe, labels)
    sounds = read_sounds(clips, recipe, progress, map_tasks)
    for samples in backgrounds:
        sounds += prepare_background(samples, "", recipe)
    sounds += prepare_speech_and_music(
        decode_background(base.lesson_reference.backgrounds), labels, recipe
    )
    sounds += synthesise_sounds(recipe, map_tasks)
    sounds = exempt_similar_negatives(sounds, base.detector_graph)
    if not training.from_scratch:
        graph = _fine_tune_graph(
            base.detector_graph, sounds, labels, recipe, training.checkpoint_path, progress
        )
        return replace(base, detector_graph=graph)
    fit = DetectorFit(sounds, labels, recipe)
    fit.run_steps(training.checkpoint_path, progress)
    graph = fit.export_graph(labels)
    return replace(
        base,
        detector_graph=graph,
        # The bundled speech is too little to train an output that the privacy filter can trust.
        fitted_detector=replace(base.fitted_detector, speech_output=None),
        lesson_reference=_build_reference(base, graph, sounds, recipe, progress),
    )
