"""The ways in which an effect may depart from one straight line, and what would show each."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ivope.core.features import Nystrom
from ivope.core.products import Product, Projected
from ivope.core.rows import vectors
from ivope.core.selected import Selected
from ivope.methods.parts.bases import Variables, affordable, expanded, leading, own_columns
from ivope.methods.parts.controls import Controls, terms_of
from ivope.methods.parts.partial import CAUSES, EXOGENOUS, columns_of
from ivope.problems.tables import TableProblem

# These names are keys of the diagnostics.
SHAPES = CURVATURE, JUMP, VARYING_SLOPE, VARYING_CURVATURE = (
    "a bend",
    "a jump at a common dose",
    "a slope that varies with the covariates",
    "a bend that varies with the covariates",
)
INTERACTION = "a slope that varies with the covariates that are set"
# Empirical: multiples of the fitted bandwidth for f to choose from, and the instruments' one.
_BANDWIDTHS, _INSTRUMENT_BANDWIDTH = (0.1, 0.4, 1.6, 6.4), 0.5
_ROUGHNESS = (1.0, 0.5, 0.0, 0.0)  # That of those bandwidths.
# Budgets of time: a spline's knots, a kernel's landmarks for each column and in all, and products.
_KNOTS, _LANDMARKS, _MOST_LANDMARKS, _PRODUCTS = 24, 60, 240, 200
_JOINT = (6, 16)  # Half of those products: so many curves, by so many functions of the covariates.
_INTERACTION_NUMBERS = 50_000_000  # Rows times terms: a budget of memory, 400 MB for each copy.


class Shape(NamedTuple):
    """Further features of f, and of the instruments.

    Attributes:
        name: What it is, in words.
        options: Feature maps that stand for different priors, such as smoother and rougher ones.
        values: Each of them at the logged rows.
        instruments: Functions of the instruments. Only what the covariates leave of them is used.
        modifiers: Functions of the covariates that multiply those residuals, if any do.
        roughness: That of each option, from 0 to 1.
    """

    name: str
    options: list[Selected]
    values: list[np.ndarray]
    instruments: np.ndarray
    modifiers: np.ndarray | None = None
    roughness: np.ndarray = np.zeros(1)


def shapes_of(
    controls: Controls, left: np.ndarray, wanted: Collection[str], seed: int
) -> list[Shape]:
    """Curvature, a jump, a slope that varies with the covariates, and curvature that does.

    Args:
        controls: Those of the problem, whose kernel also says how an effect may vary.
        left: What a line in the covariates leaves of the outcome, and then of a few causes.
        wanted: Those of `SHAPES` to give, where the columns allow them.
        seed: Seeds the landmarks.
    """
    problem = controls.linear.problem
    causes = Variables(problem.regressors, CAUSES, seed)
    exogenous = Variables(problem.instruments, EXOGENOUS, seed)
    covariates = Variables(problem.regressors, ("covariates",), seed)
    z, rows = columns_of(problem)[2], len(problem)

    def shape(name: str, options: list[Selected], *instruments: np.ndarray) -> Shape:
        return Shape(
            name, options, [expanded(o, problem.regressors) for o in options], *instruments
        )

    def size(variables: Variables) -> int:
        return affordable(rows, min(_MOST_LANDMARKS, _LANDMARKS * len(variables.columns)))

    shapes, curves, nonlinear = [], [], z
    if (
        {CURVATURE, VARYING_CURVATURE} & set(wanted)
        and causes.can_curve()
        and exogenous.can_curve()
    ):
        curves = causes.kernels(left[:, :1], _BANDWIDTHS, size(causes))
        kernels = exogenous.kernels(left, (_INSTRUMENT_BANDWIDTH,), size(exogenous))
        nonlinear = np.hstack([expanded(kernel, problem.instruments) for kernel in kernels])
        splines = causes.splines(_KNOTS, size(causes)) if len(causes.columns) == 1 else []
        if CURVATURE in wanted:
            roughness = np.array([*_ROUGHNESS[: len(curves)], *(1.0 for _ in splines)])
            shapes += [
                shape(CURVATURE, [*curves, *splines], nonlinear)._replace(roughness=roughness)
            ]
    if JUMP in wanted and problem.instruments[-1].role != "instruments":
        atoms = Variables(problem.regressors, ("treatment",), seed).atoms()
        shapes += [shape(JUMP, [each], expanded(each, problem.regressors)) for each in atoms[:1]]
    if not (set(wanted) - {CURVATURE, JUMP} and len(causes.columns) and len(covariates.columns)):
        return shapes
    slopes = causes.principal(causes.linear(), _PRODUCTS // 10)
    count = max(2, affordable(rows, _PRODUCTS) // max(slopes.width - 1, z.shape[1]))
    smooth = [curve for curve in controls.curves if isinstance(curve.base, Nystrom)]
    modifiers = [covariates.principal(each, count) for each in (covariates.linear(), *smooth)]
    values = [expanded(each, problem.regressors) for each in modifiers]
    both = leading(np.hstack([x / np.sqrt(x.var(0).sum()) for x in values]), count, False)
    products = [_product(each, slopes) for each in modifiers]
    shapes += [shape(VARYING_SLOPE, products, z, both)] if VARYING_SLOPE in wanted else []
    if (
        VARYING_CURVATURE in wanted
        and curves
        and affordable(rows, _PRODUCTS) >= _JOINT[0] * _JOINT[1]
    ):
        few = [covariates.principal(each, _JOINT[1]) for each in (covariates.linear(), *smooth)]
        products = [_product(each, causes.principal(curves[-2], _JOINT[0])) for each in few]
        instruments = leading(nonlinear, _JOINT[0], False), both[:, : _JOINT[1]]
        shapes.append(shape(VARYING_CURVATURE, products, *instruments))
    return shapes


def interaction_of(problem: TableProblem, names: Collection[str], seed: int) -> list[Shape]:
    """The treatment times the named covariates, unless there are none or too many terms."""
    treatment = Variables(problem.regressors, ("treatment",), seed)
    marks = [
        [b.role == "covariates" and c.name in names for c in b.columns] for b in problem.regressors
    ]
    columns = np.flatnonzero(problem.x.marked([*map(np.array, marks)]))
    z = terms_of(problem.instruments, ("treatment", "instruments"))
    terms = len(columns) * max(len(treatment.columns), z.shape[1])
    if not len(treatment.columns) or not 0 < terms <= min(
        2 * _PRODUCTS, _INTERACTION_NUMBERS // len(z)
    ):
        return []
    modifiers = own_columns(problem.x, columns)
    product = _product(modifiers, treatment.principal(treatment.linear(), terms))
    values, by = (expanded(each, problem.regressors) for each in (product, modifiers))
    return [Shape(INTERACTION, [product], [values], z, by)]


def _product(first: Selected, last: Selected) -> Selected:
    """Every product of a feature of one and a feature of the other, without either's own."""
    columns = first.columns + last.columns
    product = Product(vectors(*map(len, columns)), first.base, last.base)
    own = np.outer(np.arange(first.width), np.arange(last.width)).ravel() == 0
    return Selected(first.space, columns, Projected(product, np.eye(product.width)[:, ~own]))
