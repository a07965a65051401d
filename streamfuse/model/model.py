"""Scores features with NumPy alone."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamfuse.conventions import MAX_MICROPHONES, RATE_HZ, Array, Arrays
from streamfuse.errors import StreamfuseError
from streamfuse.fusion.rules import apply_rule, compute_source_weights
from streamfuse.model.calibration import apply_calibration, rescale_scores
from streamfuse.model.detector.heads import HEAD_ONSET_THRESHOLD, Heads
from streamfuse.model.detector.network import Detector
from streamfuse.model.features.extractor import Extractor, FittedParameters, extract_features
from streamfuse.model.fitted import (
    Decision,
    FittedDetector,
    FittedFusion,
    FittedSystem,
    logits_to_probabilities,
)
from streamfuse.model.lesson_data import Exemplars, LessonReference, Lessons
from streamfuse.model.recipe import Recipe, System, list_feature_names
from streamfuse.model.systems._kernels import Projection
from streamfuse.model.systems.base import Column, Scorer
from streamfuse.model.systems.registry import get_classifier
from streamfuse.model.taught import EMBEDDINGS, EventFeatures, LessonScorer, get_exemplar_system
from streamfuse.model.trimming import preprocess_clip
from streamfuse.names import UNKNOWN

Features = Mapping[str, Column]

_MAX_EVENT_EMBEDDINGS = 24


@dataclass(frozen=True)
class Verdict:
    """The best trained label for a clip, and each label's probability."""

    label: str
    score: float
    scores: dict[str, float]
    systems: dict[str, dict[str, float]]


class Scores(NamedTuple):
    systems: Array  # (sounds, systems, trained labels), on the recipe's scale; NaN if absent
    probabilities: Array  # (sounds, labels), fused, with lessons applied
    in_distribution: (
        Array  # (sounds,): the probability that the sound is in the training distribution
    )
    taught: Array  # (sounds,): true where a lesson decided
    present: Array  # (systems,): true for each system that had all its features


def concatenate_features(sounds: Sequence[Arrays]) -> dict[str, Column]:
    """The features of several sounds, with one row for each microphone of each."""
    columns: dict[str, Column] = {}
    for name, first_values in sounds[0].items():
        rows = [row for sound in sounds for row in sound[name]]
        columns[name] = np.array(rows) if first_values.ndim == 2 else rows
    return columns


def describe_graph(graph: bytes | None) -> dict[str, Arrays]:
    """The parameters of the `detector.*` frame features."""
    if graph is None:
        return {}
    parameters = {"graph": np.frombuffer(graph, np.uint8)}
    return {"detector.logits": parameters, "detector.embeddings": parameters}


def _validate_samples(samples: Array) -> Array:
    channels = np.atleast_2d(samples)
    if channels.ndim > 2 or len(channels) > MAX_MICROPHONES or not channels.size:
        raise StreamfuseError(
            f"audio must be shaped (samples,) or (channels, samples), not {np.shape(samples)}"
        )
    if not np.isfinite(channels).all():
        raise StreamfuseError("the audio holds NaN or infinity")
    return channels


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """All fields but `yamnet_path` are stored in the model file."""

    recipe: Recipe
    labels: list[str]  # the trained labels, then those that lessons add
    fitted_systems: dict[str, FittedSystem]  # by name
    fitted_features: dict[str, Arrays] = field(default_factory=dict)  # by `module.feature`
    fusion: FittedFusion | None = None  # over the systems that need no YAMNet
    yamnet_fusion: FittedFusion | None = None  # over all systems
    # For a model with no `unknown` label: the minimum top raw score of the first system.
    min_in_distribution_score: float | None = None
    decision: Decision = field(default_factory=Decision)
    detector_graph: bytes | None = None  # ONNX
    fitted_detector: FittedDetector | None = None  # None if the graph only gives features
    exemplars: Exemplars | None = None
    lesson_reference: LessonReference | None = None
    lessons: Lessons | None = None
    card: dict[str, Any] = field(default_factory=dict)
    id: str = ""  # of the content; set once the model has been in a file
    yamnet_path: Path | None = None  # the YAMNet file

    def __getstate__(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    def __repr__(self) -> str:
        return f"Model(recipe={self.recipe.name!r}, labels={self.labels!r}, id={self.id!r})"

    @property
    def active_fusion(self) -> FittedFusion:
        """The fusion over all of `systems`."""
        fusion = (self.yamnet_path and self.yamnet_fusion) or self.fusion
        if fusion is None:
            description = self.card.get("network", "YAMNet")
            raise StreamfuseError(
                f"it needs the network {description}; give that file with --pretrained"
            )
        return fusion

    @cached_property
    def systems(self) -> list[System]:
        return self.recipe.get_active_systems(bool(self.yamnet_path and self.yamnet_fusion))

    @cached_property
    def trained_labels(self) -> list[str]:
        return self.labels[: len(next(iter(self.fitted_systems.values())).calibration.bias)]

    @cached_property
    def feature_names(self) -> list[str]:
        has_heads = bool(self.lessons and self.lessons.heads)
        return list(dict.fromkeys(list_feature_names(self.systems) + [EMBEDDINGS] * has_heads))

    @cached_property
    def detector_features(self) -> dict[str, str]:
        """The features that are pooled from an output of the frame detector, with that output."""
        frame_features = {name: name.partition(":")[0].split(".") for name in self.feature_names}
        return {
            name: output
            for name, (family, output) in frame_features.items()
            if family == "detector"
        }

    @cached_property
    def audio_feature_names(self) -> list[str]:
        return [name for name in self.feature_names if name not in self.detector_features]

    @cached_property
    def forgotten_labels(self) -> set[str]:
        """Labels of lessons that are only in the undo history."""
        states = self.lessons.states if self.lessons else []
        return {lesson.label for state in states for lesson in state.lessons} - {*self.labels}

    @cached_property
    def feature_parameters(self) -> FittedParameters:
        """The parameters of each frame feature, as `Extractor` takes them."""
        return self.fitted_features | describe_graph(self.detector_graph)

    @cached_property
    def _scorers(self) -> list[Scorer]:
        return [
            get_classifier(system.classifier).build_scorer(
                self.fitted_systems[system.name].parameters
            )
            for system in self.systems
        ]

    @cached_property
    def _lesson_scorer(self) -> LessonScorer | None:
        system, lessons = get_exemplar_system(self.recipe), self.lessons
        if not (system and lessons and lessons.classifiers):
            return None
        space = self.fitted_systems[system.name].parameters
        return LessonScorer(lessons, self.labels, system.features, space)

    @cached_property
    def taught_labels(self) -> list[str]:
        scorer = self._lesson_scorer
        return [self.labels[target] for target in scorer.targets] if scorer else []

    @cached_property
    def basis(self) -> int:
        """A checksum that is equal for models that differ only in their lessons."""
        system = get_exemplar_system(self.recipe)
        space = self.fitted_systems[system.name].parameters["mean0"].tobytes() if system else b""
        return zlib.crc32(space + (self.detector.graph if self.detector else b""))

    @cached_property
    def _kernel_space(self) -> tuple[list[str], Projection] | None:
        if (system := get_exemplar_system(self.recipe)) is None:
            return None
        return system.features, Projection(self.fitted_systems[system.name].parameters)

    def build_event_features(
        self, features: Features | None, embeddings: Array | None
    ) -> EventFeatures | None:
        """The features that `teach` needs, from whichever of these inputs are present."""
        if self._kernel_space is None:
            return None
        names, project = self._kernel_space
        points = []
        if features and all(name in features for name in names):
            points = project([features[name] for name in names])
        if not points and embeddings is None:
            return None
        if embeddings is not None:
            stride = -(-len(embeddings) // _MAX_EVENT_EMBEDDINGS)
            embeddings = embeddings[::stride].astype(np.float16)
        return EventFeatures(self.basis, [part.astype(np.float16) for part in points], embeddings)

    @cached_property
    def detector(self) -> Detector | None:
        """The frame detector with its lessons, if the model detects continuously."""
        if (fitted := self.fitted_detector) is None or self.detector_graph is None:
            return None
        trained = [self.labels[index] for index in fitted.label_indices]
        trained += fitted.background_outputs
        backgrounds = fitted.background_outputs.values()
        thresholds = fitted.onset_thresholds.tolist() + [threshold for _, threshold in backgrounds]
        stored_heads = self.lessons.heads if self.lessons else None
        heads = Heads(stored_heads, trained) if stored_heads else None
        added_labels = heads.added_labels if heads else []
        return Detector(
            graph=self.detector_graph,
            labels=trained + added_labels,
            onset_thresholds=thresholds + [HEAD_ONSET_THRESHOLD] * len(added_labels),
            speech_output=fitted.speech_output,
            speech_gain=fitted.speech_gain,
            heads=heads,
            output_head=fitted.output_head,
            background_outputs=tuple(output for output, _ in backgrounds),
        )

    def build_extractor(self, names: Sequence[str], background: Array | None = None) -> Extractor:
        """For audio at `RATE_HZ`."""
        return Extractor(
            names,
            self.recipe.rate_hz,
            self.feature_parameters,
            background=background,
            yamnet_path=self.yamnet_path,
            input_rate_hz=RATE_HZ,
        )

    def get_present_systems(self, features: Features) -> Array:
        """(systems,): true for each one that has all its features."""
        return np.array([all(name in features for name in s.features) for s in self.systems])

    def score(self, features: Features, excluded_labels: Collection[str] = ()) -> Scores:
        """Fuses the present systems, then applies the lessons.

        The probabilities are conditional on the label being none of `excluded_labels`.
        """
        present = self.get_present_systems(features)
        if not present.any():
            raise StreamfuseError("no system of the model has all its features")
        raw_scores = {
            index: self._scorers[index]([features[name] for name in self.systems[index].features])
            for index in np.flatnonzero(present).tolist()
        }
        first_index, first_raw = next(iter(raw_scores.items()))
        systems = np.full((len(first_raw), len(present), first_raw.shape[1]), np.nan)
        calibrations = [self.fitted_systems[system.name].calibration for system in self.systems]
        for index, scores in raw_scores.items():
            systems[:, index] = rescale_scores(
                scores, self.systems[index].scale, calibrations[index]
            )
        if len(raw_scores) == 1 < len(present):
            probabilities = np.exp(apply_calibration(first_raw, calibrations[first_index]))
        else:
            fusion, covered = self._select_fusion(present)
            mask = None if present[covered].all() else present[covered]
            integral = apply_rule(fusion.rule, systems[:, covered], mask)
            probabilities = np.exp(apply_calibration(integral, fusion.calibration))
        in_distribution, taught = (
            self._estimate_in_distribution(raw_scores, len(systems)),
            np.zeros(len(systems), bool),
        )
        if present[0] and self.min_in_distribution_score is not None:
            in_distribution = first_raw.max(axis=1) >= self.min_in_distribution_score
        probabilities = self._exclude_labels(probabilities, excluded_labels)
        if scorer := self._lesson_scorer:
            probabilities, taught = scorer.apply_lessons(features, probabilities, len(self.labels))
            probabilities = self._exclude_labels(probabilities, excluded_labels)
        return Scores(systems, probabilities, np.maximum(in_distribution, taught), taught, present)

    def _exclude_labels(self, probabilities: Array, labels: Collection[str]) -> Array:
        if not labels:
            return probabilities
        allowed = probabilities * [
            name not in labels for name in self.labels[: probabilities.shape[1]]
        ]
        return allowed / (allowed.sum(axis=1, keepdims=True) + 1e-300)

    def _select_fusion(self, present: Array) -> tuple[FittedFusion, Array]:
        """The fusion that was fitted closest to the `present` systems, and which ones it covers."""
        needs_yamnet = np.array([system.needs_yamnet for system in self.systems])
        if self.fusion and not (needs_yamnet & present).any():
            return self.fusion, ~needs_yamnet
        return self.active_fusion, np.ones(len(present), bool)

    def _estimate_in_distribution(self, raw_scores: dict[int, Array], sound_count: int) -> Array:
        """The probability of any trained label, if the heads' log-odds are among `raw`."""
        for index, logits in raw_scores.items():
            if self.systems[index] is self.recipe.head_system:
                best = logits[:, np.not_equal(self.trained_labels, UNKNOWN)].max(axis=1)
                return logits_to_probabilities(best)
        return np.ones(sound_count)

    def compute_system_weights(self, scores: Scores, row: int, label_index: int) -> Array:
        """(systems,): each one's weight in a trained label's fused score; 0 if it is absent."""
        fusion, covered = self._select_fusion(scores.present)
        weights = np.zeros(len(covered))
        weights[covered] = compute_source_weights(
            fusion.rule, scores.systems[row, covered], label_index, scores.present[covered]
        )
        return weights

    def compute_system_probabilities(self, systems: Array) -> Array:
        """`Scores.systems` as users see them, from 0 to 1."""
        return np.exp(systems) if self.systems[0].scale == "log" else systems

    def classify(self, samples: Array) -> Verdict:
        """Labels a whole clip, (samples,) or (channels, samples), at the recipe's rate."""
        mono = preprocess_clip(_validate_samples(samples), self.recipe)[None]
        if self.recipe.kind == "event" and UNKNOWN in self.labels and not np.ptp(mono):
            scores_of_silence = {label: float(label == UNKNOWN) for label in self.labels}
            return Verdict(UNKNOWN, 1.0, scores_of_silence, {})
        scores = self.score(
            extract_features(
                mono,
                self.feature_names,
                self.recipe.rate_hz,
                self.feature_parameters,
                yamnet_path=self.yamnet_path,
            )
        )
        fused = dict(zip(self.labels, scores.probabilities[0].tolist(), strict=True))
        label = max(fused, key=fused.__getitem__)
        system_rows = self.compute_system_probabilities(scores.systems[0]).tolist()
        systems = {
            system.name: dict(zip(self.labels, row, strict=False))
            for system, row in zip(self.systems, system_rows, strict=True)
        }
        return Verdict(label, fused[label], fused, systems)

    @cached_property
    def unknown_index(self) -> int | None:
        return self.labels.index(UNKNOWN) if UNKNOWN in self.labels else None
