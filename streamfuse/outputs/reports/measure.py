"""Plots of a fuzzy measure over named systems."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from streamfuse.conventions import Array

_BLUE = "#2b6cb0"
_MIN_COLOUR_LIMIT = 0.05  # keeps a nearly additive measure pale


def plot_importance(names: Sequence[str], importance: Array, entropy: float) -> Figure:
    """Shapley values as bars, with a line at the value for equal importance."""
    figure = Figure(figsize=(7, 1.5 + 0.35 * len(names)), dpi=130, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(names)), importance, color=_BLUE, height=0.65)
    label_box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.bar_label(bars, fmt="%.2f", padding=4, bbox=label_box)
    axes.axvline(1 / len(names), color="0.4", linestyle="--", linewidth=1, zorder=0)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Shapley value (dashed: an equal share)")
    axes.set_title(f"Importance (entropy {entropy:.2f}; 1 means all count alike)", loc="left")
    return figure


def plot_interaction(names: Sequence[str], interaction: Array) -> Figure:
    """The index of each pair, from redundant (red) to complementary (blue)."""
    side = 3.2 + 0.42 * len(names)
    figure = Figure(figsize=(side + 1.5, side), dpi=130, layout="constrained")
    axes = figure.subplots()
    limit = max(float(np.abs(interaction).max()), _MIN_COLOUR_LIMIT)
    cells = np.ma.masked_array(interaction, np.eye(len(names), dtype=bool))
    image = axes.imshow(cells, cmap="RdBu", vmin=-limit, vmax=limit)
    for row, column in np.argwhere(~cells.mask):
        value = interaction[row, column]
        colour = "white" if abs(value) > 0.6 * limit else "black"
        axes.text(column, row, f"{value:z.2f}", ha="center", va="center", color=colour, size=8)
    axes.set_facecolor("0.8")
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set_title("Interaction of pairs", loc="left")
    figure.colorbar(image, label="redundant  <  0  <  complementary", shrink=0.8)
    return figure
