"""An evaluation as one HTML page that needs no other file and no network."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from html import escape
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
import soundfile

from streamfuse import html_page
from streamfuse.audio.files import open_recording
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.disk import write_private_file
from streamfuse.errors import StreamfuseError
from streamfuse.evaluation.metrics import COLLAR_S, OVERHANG_S
from streamfuse.evaluation.results import EXTRA, NOTHING, Evaluation, MetricTable, Mistake
from streamfuse.evaluation.threshold_tables import render_curves
from streamfuse.names import UNKNOWN

MAX_MISTAKES = 24
_MAX_EXCERPT_S = 10.0
_CONTEXT_S = 0.5
_MAX_MATRIX_LABELS = 200

_TERMS = {
    "true": "labelled sounds",
    "found": "sounds that the model gave the label",
    "accuracy": "the fraction of clips that got the right label",
    "recall": "the fraction of labelled sounds that were detected; for a system or fold, the mean "
    "over labels",
    "precision": "the fraction of predictions that were correct; for a system or fold, the mean "
    "over labels",
    "f1": "the harmonic mean of recall and precision: 1 is perfect, and a dash means that there "
    "was nothing to find",
    "error_rate": "wrong labels, misses and extra detections per labelled sound; it can exceed 1",
    "false_alarms_per_hour": "detections that were not right, for each hour of audio",
    "events": f"a detection is right if it overlaps the sound and overhangs it by at most "
    f"{OVERHANG_S:g} s at each end",
    "onsets": f"a detection is right if it begins within {COLLAR_S:g} s of the sound",
    "bounds": f"as onsets, and it ends within {COLLAR_S:g} s or half the sound's length",
    "segments": "compares the labels that are active in each second",
    "onset_f1": "F1 when matched by onsets",
    "segment_f1": "F1 when matched by segments",
    "fused": "the model's prediction, which combines its systems",
    UNKNOWN: "a sound with none of the scored labels",
    NOTHING: "as the truth, no sound was labelled there; as the prediction, it was missed",
    EXTRA: "a second detection of a labelled sound, or one that is too long to match it",
}


def write_report(evaluation: Evaluation, directory: Path) -> Path:
    """Writes `index.html`. It holds audio, so only its owner may read it."""
    parts = [
        *map(
            html_page.render_paragraph,
            (evaluation.subject, evaluation.summary, *evaluation.failures),
        ),
        *(_render_metrics(table) for table in evaluation.tables.values() if table.rows),
        render_curves(evaluation),
        _render_matrix(evaluation.labels, evaluation.confusion),
        _render_mistakes(evaluation),
        _render_glossary(evaluation),
    ]
    directory.mkdir(parents=True, exist_ok=True)
    write_private_file(
        directory / "index.html", html_page.render_page("streamfuse evaluation", parts)
    )
    return directory / "index.html"


def _render_metrics(table: MetricTable) -> str:
    header, *rows = table.format_cells()
    return html_page.render_section(
        table.title, "", html_page.render_table(header, map(html_page.render_cells, rows))
    )


def _render_glossary(evaluation: Evaluation) -> str:
    tables = [table.format_cells() for table in evaluation.tables.values()]
    used = {*evaluation.labels, *(text for table in tables for row in table for text in row)}
    rows = (html_page.render_cells(entry) for entry in _TERMS.items() if entry[0] in used)
    return html_page.render_section(
        "Terms", "", html_page.render_table(["term", "meaning"], rows, "text")
    )


def _render_matrix(labels: list[str], confusion: Array) -> str:
    used = np.flatnonzero(confusion.sum(0) + confusion.sum(1))
    errors = (confusion.sum(0) + confusion.sum(1) - 2 * confusion.diagonal())[used]
    shown = np.sort(used[np.argsort(-errors, kind="stable")[:_MAX_MATRIX_LABELS]])

    def render_cell(row: int, column: int) -> str:
        colour = html_page.BLUE if row == column else html_page.RED
        hint = f"{labels[row]} taken for {labels[column]}"
        return html_page.render_shaded_cell(
            confusion[row, column], confusion[row].sum(), colour, hint
        )

    note = "True labels are in rows and predicted ones in columns. Shading is relative to the row."
    if len(shown) < len(used):
        note += f" These are the {len(shown)} most confused labels."
    rows = (
        html_page.render_cells([labels[r]]) + "".join(render_cell(r, c) for c in shown)
        for r in shown
    )
    header = ["", *(labels[column] for column in shown)]
    style = "matrix dense" if len(shown) > 25 else "matrix"
    return html_page.render_section(
        "Confusion matrix", note, html_page.render_table(header, rows, style)
    )


def select_mistakes(mistakes: list[Mistake], worst_labels: Iterable[str]) -> list[Mistake]:
    """Takes one of each label in turn, and within a label one of each confusion in turn."""
    groups: dict[str, dict[tuple[str, str], list[Mistake]]] = {label: {} for label in worst_labels}
    ranked_labels = set(groups)
    for mistake in mistakes:
        is_false_alarm = mistake.truth not in ranked_labels and mistake.prediction in ranked_labels
        confusions = groups.setdefault(mistake.prediction if is_false_alarm else mistake.truth, {})
        confusions.setdefault((mistake.truth, mistake.prediction), []).append(mistake)
    by_label = []
    for confusions in groups.values():
        largest_first = sorted(confusions.values(), key=len, reverse=True)
        by_label.append(_interleave(largest_first))
    return list(islice(_interleave(by_label), MAX_MISTAKES))


def _interleave(groups: Iterable[Iterable[Mistake]]) -> Iterator[Mistake]:
    return filter(None, chain.from_iterable(zip_longest(*groups)))


def _render_mistakes(evaluation: Evaluation) -> str:
    if not (mistakes := evaluation.mistakes):
        return html_page.render_section("Worst mistakes", "There were none.", "")
    label_table = evaluation.tables.get("labels")
    shown = select_mistakes(mistakes, label_table.rows if label_table else ())
    by_path = defaultdict(list)
    for mistake in shown:
        by_path[mistake.path].append(mistake)
    players: dict[Mistake, str] = {}
    for path, path_mistakes in by_path.items():
        players |= dict(
            zip(
                path_mistakes, map(_render_player, _read_excerpts(path, path_mistakes)), strict=True
            )
        )
    rows = []
    for mistake_entry in shown:
        score = "" if mistake_entry.score is None else f"{mistake_entry.score:.2f}"
        time = "" if mistake_entry.onset_s is None else f" at {mistake_entry.onset_s:.1f} s"
        location = f"{Path(mistake_entry.path.parent.name, mistake_entry.path.name)}{time}"
        truth = (
            f"{mistake_entry.truth} ({mistake_entry.remark})"
            if mistake_entry.remark
            else mistake_entry.truth
        )
        rows.append(
            html_page.render_cells([truth, mistake_entry.prediction, score])
            + f"<td>{players[mistake_entry]}</td><td>{escape(location)}</td>"
        )
    note = f"{len(shown)} of {len(mistakes)}, spread over the labels, worst first. "
    note += "Each is played at full level."
    header = ["truth", "given", "score", "listen", "file"]
    return html_page.render_section(
        "Worst mistakes", note, html_page.render_table(header, rows, "text")
    )


def _read_excerpts(path: Path, mistakes: list[Mistake]) -> list[list[Array]]:
    """The audio blocks around each mistake, from one pass over a recording of any length."""
    spans = []
    for mistake in mistakes:
        start_s = max(0.0, (mistake.onset_s or 0) - _CONTEXT_S)
        end_s = min(start_s + _MAX_EXCERPT_S, (mistake.offset_s or np.inf) + _CONTEXT_S)
        spans.append((round(start_s * RATE_HZ), round(end_s * RATE_HZ)))
    excerpts: list[list[Array]] = [[] for _ in spans]
    position = 0
    # If a file was deleted after scoring, only its audio player is omitted.
    with suppress(StreamfuseError), closing(open_recording([path])) as source:
        while position < max(end for _, end in spans) and (block := source.read()) is not None:
            for (start, end), excerpt in zip(spans, excerpts, strict=True):
                chunk = block.samples[:, max(start - position, 0) : max(end - position, 0)]
                if chunk.size:
                    excerpt.append(chunk)
            position += block.samples.shape[1]
    return excerpts


def _render_player(blocks: list[Array]) -> str:
    if not blocks:
        return "no audio"
    samples = np.concatenate(blocks, axis=1)
    # The microphone whose level varies most: the loudest may only be humming.
    frames = samples[:, : samples.shape[1] // 800 * 800].reshape(
        len(samples), samples.shape[1] // 800, 800
    )
    channel = samples[frames.std(2).std(1).argmax() if frames.size else 0]
    file = io.BytesIO()
    soundfile.write(
        file, channel * (0.9 / max(np.abs(channel).max(), 1e-5)), RATE_HZ, format="FLAC"
    )
    content = base64.b64encode(file.getvalue()).decode()
    return f'<audio controls src="data:audio/flac;base64,{content}"></audio>'
