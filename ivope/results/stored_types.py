"""The classes that a saved result may hold, under names that never change.

A class may move if its path here follows. Its fields are stored by name, so a new field needs a
default, and any other change needs a new format version and a migration in `storage`.
"""

import pkgutil
from typing import Any

STORED_TYPES = {
    "notice": "ivope.errors.Notice",
    "part": "ivope.core.rows.Part",
    "space": "ivope.core.rows.Space",
    "query": "ivope.core.rows.Query",
    "linear": "ivope.core.features.Linear",
    "polynomial": "ivope.core.features.Polynomial",
    "fourier": "ivope.core.features.Fourier",
    "nystrom": "ivope.core.features.Nystrom",
    "joined": "ivope.core.features.Joined",
    "average": "ivope.core.features.Average",
    "tabular": "ivope.core.tabular.Tabular",
    "network": "ivope.core.networks.Network",
    "neural": "ivope.core.networks.Neural",
    "categorical_mean": "ivope.methods.dfqe.CategoricalMean",
    "scaler": "ivope.problems.encoding.Scaler",
    "encoder": "ivope.problems.encoding.Encoder",
    "clock": "ivope.problems.finite_horizon.Clock",
    "timed_encoder": "ivope.problems.finite_horizon.TimedEncoder",
    "timed_tabular": "ivope.methods.parts.induction.TimedTabular",
    "variable": "ivope.data.logs.schema.Variable",
    "schema": "ivope.data.logs.schema.Schema",
    "domain": "ivope.problems.domain.Domain",
    "q_function": "ivope.estimands.q_function.QFunction",
    "estimate": "ivope.results.estimate.Estimate",
    "comparison": "ivope.results.estimate.Comparison",
    "evaluation": "ivope.results.evaluation.Evaluation",
    "estimation": "ivope.estimands.base.Estimation",
    "findings": "ivope.checks.findings.Findings",
    "scored": "ivope.inference.answer.Answer",
    "variance": "ivope.inference.answer.Variance",
    "shift": "ivope.inference.sensitivity.shifts.Shift",
    "confounding": "ivope.inference.sensitivity.shifts.Confounding",
    "affine": "ivope.core.products.Affine",
    "projected": "ivope.core.products.Projected",
    "product": "ivope.core.products.Product",
    "selected": "ivope.core.selected.Selected",
    "hinges": "ivope.core.selected.Hinges",
    "atoms": "ivope.core.selected.Atoms",
    "column": "ivope.data.tables.columns.Column",
    "block": "ivope.problems.columns.Block",
    "fitted_function": "ivope.estimands.fitted_function.FittedFunction",
    "curve": "ivope.results.effect.Curve",
    "effect": "ivope.results.effect.Effect",
}


# Version 1 of a checkpoint's finished policies held an estimate inside these. That is what opens.
_RETIRED = {"valued": lambda estimate, **_: estimate, "answer": dict}


def stored_type(tag: str) -> Any:
    """What builds the object that was stored under a tag."""
    return _RETIRED.get(tag) or pkgutil.resolve_name(STORED_TYPES[tag])
