"""`streamfuse explain`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from streamfuse.cli import options
from streamfuse.cli.evaluate import Format, MetricsFormat, print_metrics
from streamfuse.cli.output import escape_controls, log_info
from streamfuse.errors import StreamfuseError

_MAX_CARD_DEPTH = 3


def command(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="[MODEL]", help="A model file. Default: the bundled starter."),
    ] = None,
    model: options.Model = None,
    scene_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A scene model's file, or `starter`.")
    ] = None,
    pretrained: options.Pretrained = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Draw importance.png and interaction.png into DIR."),
    ] = None,
    labels: Annotated[
        bool,
        typer.Option(
            "--labels", help="Only list the labels; with --pretrained, AudioSet's classes too."
        ),
    ] = False,
    output_format: Format = MetricsFormat.TABLE,
) -> None:
    """Show a model's card, how much each of its systems counts, and how they interact."""
    from streamfuse.evaluation.explanation import explain_model
    from streamfuse.model.features.audioset import read_class_labels
    from streamfuse.model.file import load_model

    if sum(argument is not None for argument in (path, model, scene_model)) > 1:
        raise StreamfuseError("give one model to explain")
    if scene_model:
        from streamfuse.model.file import load_scene_model

        loaded_model = load_scene_model(scene_model)
    else:
        loaded_model = load_model(path or model, pretrained)
    if labels:
        names = list(
            dict.fromkeys(loaded_model.labels + read_class_labels(loaded_model.yamnet_path))
        )
        print(json.dumps(names) if output_format == MetricsFormat.JSONL else "\n".join(names))
        if not (loaded_model.yamnet_path or scene_model):
            log_info("Add --pretrained yamnet to list AudioSet's classes too.")
        return
    explanation, recipe = explain_model(loaded_model), loaded_model.recipe
    rule: str = recipe.fusion.rule
    if rule == "choquet":
        rule += f" ({recipe.fusion.learner}, {recipe.fusion.sharing})"
    card = {
        "id": loaded_model.id,
        "recipe": f"{recipe.name} ({recipe.kind}s at {recipe.rate_hz} Hz)",
        "fusion": rule,
        "labels": loaded_model.labels,
        **loaded_model.card,
    }
    if output_format == MetricsFormat.JSONL:
        tables = {name: table.rows for name, table in explanation.tables.items()}
        print(json.dumps({"card": card, **tables, "entropy": explanation.entropy}))
    else:
        print(escape_controls("\n".join(_format_card(card))))
        for table in explanation.tables.values():
            print_metrics(table)
        print(f"\nEntropy {explanation.entropy:.2f} (1: all systems count alike; 0: one decides)")

    if plot:
        from streamfuse.outputs.reports.measure import plot_importance, plot_interaction

        names = [system.name for system in loaded_model.systems]
        plot.mkdir(parents=True, exist_ok=True)
        for name, figure in [
            (
                "importance.png",
                plot_importance(names, explanation.importance, explanation.entropy),
            ),
            ("interaction.png", plot_interaction(names, explanation.interaction)),
        ]:
            figure.savefig(plot / name)
            log_info(f"Wrote {plot / name}")


def _format_card(card: dict[str, Any], depth: int = 0) -> Iterator[str]:
    indent = "  " * depth
    for key, value in card.items():
        if isinstance(value, dict) and all(isinstance(n, int | float) for n in value.values()):
            value = ", ".join(f"{name} {number}" for name, number in value.items())
        elif isinstance(value, list) and any(len(str(item)) > 40 for item in value):
            value = {str(number): item for number, item in enumerate(value, 1)}
        elif isinstance(value, list):
            value = ", ".join(map(str, value))
        if isinstance(value, dict) and depth < _MAX_CARD_DEPTH:
            yield f"{indent}{key}:"
            yield from _format_card(value, depth + 1)
        else:
            yield f"{indent}{key}: {value}"
