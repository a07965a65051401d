"""Fuzzy measures, the Choquet integral and simpler rules for fusing any classifiers' scores."""

from streamfuse.fusion.grabisch import fit_lattice
from streamfuse.fusion.measures import Lattice, Measure, TwoAdditive
from streamfuse.fusion.rules import (
    FusionOptions,
    apply_rule,
    compute_source_weights,
    fit_rule,
    rule_measure,
)
from streamfuse.fusion.selection import select_by_importance, select_by_interaction
from streamfuse.fusion.sugeno import compute_sugeno_lambda, compute_sugeno_weights, sugeno_measure
from streamfuse.fusion.two_additive import fit_two_additive

__all__ = [
    "FusionOptions",
    "Lattice",
    "Measure",
    "TwoAdditive",
    "apply_rule",
    "compute_source_weights",
    "compute_sugeno_lambda",
    "compute_sugeno_weights",
    "fit_lattice",
    "fit_rule",
    "fit_two_additive",
    "rule_measure",
    "select_by_importance",
    "select_by_interaction",
    "sugeno_measure",
]
