"""The importance and interaction indices of a model's systems, from its fusion rule."""

from dataclasses import dataclass

import numpy as np

from streamfuse.conventions import Array
from streamfuse.evaluation.results import MetricTable
from streamfuse.fusion.rules import build_nearest_measure
from streamfuse.model.model import Model


@dataclass(frozen=True)
class Explanation:
    """With a measure for each label, the first three fields are means over the labels."""

    importance: Array  # (systems,)
    interaction: Array  # (systems, systems)
    entropy: float
    tables: dict[str, MetricTable]


def explain_model(model: Model) -> Explanation:
    measure = build_nearest_measure(model.active_fusion.rule)
    importances, entropies = measure.importance(), measure.entropy()
    importance, interaction = importances.mean(0), measure.interaction().mean(0)
    names = [system.name for system in model.systems]

    def index_by_system(values: Array) -> dict[str, float | None]:
        return {
            name: None if np.isnan(value) else value
            for name, value in zip(names, values.tolist(), strict=True)
        }

    systems = {
        system.name: {
            "importance": shapley_value,
            "classifier": system.classifier,
            "features": " ".join(system.features),
        }
        for system, shapley_value in zip(model.systems, importance.tolist(), strict=True)
    }
    pairs = np.where(np.eye(len(names)), np.nan, interaction)
    tables = {
        "systems": MetricTable("Importance (Shapley values, which sum to 1)", "system", systems),
        "interaction": MetricTable(
            "Interaction (above 0: complementary; below: redundant)",
            "",
            dict(zip(names, map(index_by_system, pairs), strict=True)),
        ),
    }
    if len(importances) > 1:
        rows = dict(zip(model.labels, map(index_by_system, importances), strict=False))
        tables["labels"] = MetricTable("Importance for each label", "label", rows)
    return Explanation(importance, interaction, float(entropies.mean()), tables)
