"""Evaluates a model on labelled recordings, with the same pipeline as `replay`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamfuse.audio.files import open_recording
from streamfuse.audio.source import Block, Source
from streamfuse.conventions import RATE_HZ, MapTasks, Progress, ignore_progress
from streamfuse.datasets.clips import LabelledRecording
from streamfuse.datasets.labels import Annotation
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.evaluation import metrics
from streamfuse.evaluation.results import (
    EXTRA,
    NOTHING,
    Evaluation,
    MetricTable,
    Mistake,
    describe_model,
    sort_worst_first,
)
from streamfuse.evaluation.threshold_tables import add_min_scores, build_sweep_table
from streamfuse.evaluation.thresholds import sweep_min_scores
from streamfuse.messaging import messages
from streamfuse.model.model import Model
from streamfuse.names import SAFETY_KINDS, UNKNOWN, get_name_key
from streamfuse.runtime.config import Config
from streamfuse.runtime.offline import iterate_events
from streamfuse.runtime.room_labels import RoomLabels

_MATCH_COUNTERS: dict[
    str, Callable[[list[Annotation], list[Annotation]], metrics.DetectionCounts]
] = {
    "events": partial(metrics.count_event_matches, is_match=metrics.has_overlap),
    "onsets": partial(metrics.count_event_matches, is_match=metrics.has_same_onset),
    "bounds": partial(metrics.count_event_matches, is_match=metrics.has_same_bounds),
    "segments": metrics.count_segment_matches,
}


class RecordingDetections(NamedTuple):
    """The detections in one recording, with their scores."""

    duration_s: float
    scores: dict[Annotation, float]
    safety_offsets_s: frozenset[float] = frozenset()  # of alarms that no minimum score filters


class _CountingSource:
    """A source that counts its samples, since not every header gives a true length."""

    def __init__(self, source: Source) -> None:
        self._source, self.samples = source, 0

    def read(self) -> Block | None:
        block = self._source.read()
        self.samples += 0 if block is None else block.samples.shape[1]
        return block

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)


def merge_continuations(segments: Iterable[messages.Event]) -> dict[Annotation, float]:
    """Each event's score. A long sound and its continuations are one event, as in a label file."""
    events: dict[str | None, tuple[Annotation, float]] = {}
    for segment in segments:
        onset_s, score = segment.onset, segment.score
        previous = events.get(segment.continues)
        if previous and previous[0].label == segment.label:
            del events[segment.continues]
            onset_s, score = previous[0].onset_s, max(score, previous[1])
        events[segment.id] = Annotation(onset_s, segment.offset, segment.label), score
    return dict(events.values())


def _detect_events(
    model: Model, config: Config, room: str, path: Path
) -> RecordingDetections | str:
    try:
        with closing(open_recording([path])) as recording:
            source: Any = _CountingSource(recording)
            events = list(iterate_events(source, model, config, room))
    except StreamfuseError as error:
        return str(error)
    safety_offsets_s = frozenset(event.offset for event in events if event.kind in SAFETY_KINDS)
    return RecordingDetections(
        source.samples / RATE_HZ, merge_continuations(events), safety_offsets_s
    )


def _select_room(config: Config, name: str | None) -> str:
    """`name` is required if `config` has several rooms, whose settings may differ."""
    if name is None and len(config.rooms) > 1:
        names = ", ".join(config.rooms)
        raise StreamfuseError(f"the config has several rooms; choose one with --room: {names}")
    if name is not None and get_name_key(name) not in map(get_name_key, config.rooms):
        hint = format_suggestion(name, config.rooms) if config.rooms else "it lists none"
        raise StreamfuseError(f"the config has no room {name!r}; {hint}")
    return name or next(iter(config.rooms), "")


def evaluate_recordings(
    recordings: Sequence[LabelledRecording],
    model: Model,
    *,
    labels: Sequence[str] = (),
    config: Config | None = None,
    room: str | None = None,
    false_alarms_per_hour: float | None = None,
    progress: Progress = ignore_progress,
    map_tasks: MapTasks = map,
) -> Evaluation:
    """Scores `labels`, by default all that the room reports. Any other sound counts as unknown.

    The pipeline runs with the settings of `room` in `config`. With `false_alarms_per_hour`,
    the result has the `min_scores` that keep all scored labels together to that rate.
    """
    if false_alarms_per_hour is not None and not 0 <= false_alarms_per_hour < np.inf:
        raise StreamfuseError(
            f"false_alarms_per_hour must be 0 or more, not {false_alarms_per_hour}"
        )
    config = config or Config()
    room = _select_room(config, room)
    room_labels = RoomLabels(config.room(room), model)
    available_labels = [*model.labels, *room_labels.audioset_labels]
    labels_by_key = {get_name_key(label): label for label in available_labels if label != UNKNOWN}
    for label in labels:
        if get_name_key(label) not in labels_by_key:
            raise StreamfuseError(
                f"the model has no label {label!r}; {format_suggestion(label, labels_by_key)}"
            )
    scored_labels = [labels_by_key[key] for key in dict.fromkeys(map(get_name_key, labels))]
    scored_labels = scored_labels or list(
        filter(room_labels.filter.includes, labels_by_key.values())
    )

    detect = partial(_detect_events, model, config, room)
    results, failures = [], []
    paths = [recording.path for recording in recordings]
    for index, (recording, detections) in enumerate(
        zip(recordings, map_tasks(detect, paths), strict=True)
    ):
        progress("Listening", index + 1, len(recordings))
        if isinstance(detections, str):
            failures.append(detections)
        elif recording.events and recording.events[-1].onset_s > detections.duration_s:
            failures.append(
                f"{recording.path} lasts {detections.duration_s:.1f} s, but has a label at "
                f"{recording.events[-1].onset_s:g} s: are the times in seconds?"
            )
        else:
            results.append((recording, detections))
    if not results:
        raise StreamfuseError("\n".join(failures) or "there is no recording to evaluate")
    evaluation = replace(
        score_recordings(results, scored_labels, failures), subject=describe_model(model)
    )
    if false_alarms_per_hour is None:
        return evaluation
    return add_min_scores(evaluation, false_alarms_per_hour, room_labels.filter)


def score_recordings(
    results: Sequence[tuple[LabelledRecording, RecordingDetections]],
    scored_labels: Sequence[str],
    failures: Sequence[str] = (),
) -> Evaluation:
    """Compares the detections with the annotations, for the `scored_labels`."""
    labels_by_key = {get_name_key(label): label for label in scored_labels}
    labels = [*scored_labels, UNKNOWN, NOTHING, EXTRA]

    def normalise_label(event: Annotation) -> Annotation:
        return event._replace(label=labels_by_key.get(get_name_key(event.label), UNKNOWN))

    totals = {name: metrics.DetectionCounts() for name in _MATCH_COUNTERS}
    confusion = np.zeros((len(labels), len(labels)), int)
    mistakes, sweep_inputs = [], []
    for recording, detections in results:
        scores = {normalise_label(event): score for event, score in detections.scores.items()}
        original_labels = {normalise_label(event): event.label for event in recording.events}
        reference, detected = (
            sorted(map(normalise_label, recording.events)),
            sorted(map(normalise_label, detections.scores)),
        )
        exempt = {e: 1.0 for e in scores if e.offset_s in detections.safety_offsets_s}
        sweep_inputs.append((reference, scores | exempt))
        labelled = [
            [event for event in side if event.label != UNKNOWN] for side in (reference, detected)
        ]
        for name, count_matches in _MATCH_COUNTERS.items():
            totals[name] += count_matches(*labelled)
        for truth, predicted, is_extra in _pair_events(reference, detected):
            row = EXTRA if is_extra else truth.label if truth else NOTHING
            column = predicted.label if predicted else NOTHING
            confusion[labels.index(row), labels.index(column)] += 1
            unscored = {row, column} <= {UNKNOWN, NOTHING, EXTRA}
            if row != column and not unscored and (event := predicted or truth):
                original_label = (
                    original_labels[truth] if truth and truth.label == UNKNOWN else None
                )
                remark = "an extra detection in it" if is_extra else ""
                remark = remark or (
                    f"scored as {UNKNOWN}" if original_label and original_label != UNKNOWN else ""
                )
                name = original_label or (truth.label if truth else NOTHING)
                score = scores[predicted] if predicted else None
                mistakes.append(Mistake(recording.path, *event[:2], name, column, score, remark))

    duration_s = sum(detections.duration_s for _, detections in results)
    by_label = {
        label: totals["events"].compute_label_metrics(label)
        | {
            f"{name[:-1]}_f1": totals[name].compute_label_metrics(label)["f1"]
            for name in ("onsets", "segments")
        }
        for label in scored_labels
        if totals["events"].reference[label] or totals["events"].detected[label]
    }
    overall = {
        name: count_matches.compute_overall_metrics(duration_s)
        for name, count_matches in totals.items()
    }
    curves = sweep_min_scores(sweep_inputs, by_label, duration_s)
    tables = {
        "overall": MetricTable("Overall", "matched by", overall),
        "labels": MetricTable("Events by label", "label", sort_worst_first(by_label)),
        "sweep": build_sweep_table(curves),
    }
    summary = _summarise_recordings(
        [recording for recording, _ in results], duration_s, labels_by_key
    )
    return Evaluation(
        summary, tables, labels, confusion, _rank_mistakes(mistakes), list(failures), curves=curves
    )


def _pair_events(
    reference: list[Annotation], detected: list[Annotation]
) -> Iterator[tuple[Annotation | None, Annotation | None, bool]]:
    """Each labelled sound with its detection, then each other detection with the sound that it
    overlaps most. The flag marks those that have such a sound: they are extra.
    """
    pairs = metrics.match_events(reference, detected, metrics.has_overlap)
    for row, event in enumerate(reference):
        yield event, detected[pairs[row]] if row in pairs else None, False
    onsets_s, offsets_s = np.array([event[:2] for event in reference]).reshape(-1, 2).T
    for column in sorted(set(range(len(detected))) - set(pairs.values())):
        event = detected[column]
        overlaps_s = np.minimum(offsets_s, event.offset_s) - np.maximum(onsets_s, event.onset_s)
        is_extra = bool((overlaps_s > 0).any())
        yield reference[overlaps_s.argmax()] if is_extra else None, event, is_extra


def _rank_mistakes(mistakes: list[Mistake]) -> list[Mistake]:
    """Two of the most confident wrong labels, then a miss, and so on."""
    labelled = [m for m in mistakes if m.prediction not in (UNKNOWN, NOTHING)]
    labelled.sort(key=lambda mistake: -(mistake.score or 0))
    missed = [m for m in mistakes if m.prediction in (UNKNOWN, NOTHING)]
    missed.sort(key=lambda mistake: (mistake.onset_s or 0) - (mistake.offset_s or 0))
    return [m for m in chain(*zip_longest(labelled[::2], labelled[1::2], missed)) if m]


def _summarise_recordings(
    recordings: list[LabelledRecording], duration_s: float, labels_by_key: dict[str, str]
) -> str:
    counts = Counter(event.label for recording in recordings for event in recording.events)
    summary = (
        f"{len(recordings)} recording{'s' * (len(recordings) > 1)}, {duration_s / 60:.1f} minutes, "
        f"{counts.total()} labelled sounds."
    )
    unscored = [
        f"{k} ({n})" for k, n in counts.most_common() if get_name_key(k) not in labels_by_key
    ]
    if unscored:
        summary += f" Not scored: {', '.join(unscored[:10])}{', ...' * (len(unscored) > 10)}."
    return summary
