"""The ways in which an effect may depart from one straight line, and what would show each."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ivope.core.features import Nystrom
from ivope.core.products import Product, Projected
from ivope.core.rows import vectors
from ivope.core.selected import Selected
from ivope.methods.parts.bases import Variables, affordable, expanded, leading
from ivope.methods.parts.controls import Controls
from ivope.methods.parts.partial import CAUSES, MOVERS, columns_of

SHAPES = BEND, VARYING_SLOPE, VARYING_BEND = (
    "a bend",
    "a slope that varies with the covariates",
    "a bend that varies with the covariates",
)
_BANDWIDTHS = (0.1, 0.4, 1.6, 6.4)
_INSTRUMENT_BANDWIDTH = 0.5
_KNOTS = 24
_LANDMARKS = 60  # For each column of a kernel, up to the next number.
_MOST_LANDMARKS = 240
_PRODUCTS = 200
_JOINT = (6, 16)  # How many bends, and how many functions of the covariates, are multiplied.


class Shape(NamedTuple):
    """Further features of f, and of the instruments.

    Attributes:
        name: What it is, in words.
        options: Feature maps that stand for different priors, such as smoother and rougher ones.
        values: Each of them at the logged rows.
        movers: Functions of the instruments. Only what the covariates leave of them is used.
        modifiers: Functions of the covariates that multiply those residuals, if any do.
    """

    name: str
    options: list[Selected]
    values: list[np.ndarray]
    movers: np.ndarray
    modifiers: np.ndarray | None = None


def shapes_of(
    controls: Controls, left: np.ndarray, wanted: Collection[str], seed: int
) -> list[Shape]:
    """A bend, a slope that varies with the covariates, and a bend that does.

    Args:
        controls: Those of the problem, whose kernel also says how an effect may vary.
        left: What a line in the covariates leaves of the outcome, and then of a few causes.
        wanted: Those of `SHAPES` to give, where the columns allow them.
        seed: Seeds the landmarks.
    """
    problem = controls.linear.problem
    causes = Variables(problem.regressors, CAUSES, seed)
    movers = Variables(problem.instruments, MOVERS, seed)
    covariates = Variables(problem.regressors, ("covariates",), seed)
    z, rows = columns_of(problem)[2], len(problem)

    def shape(name: str, options: list[Selected], *instruments: np.ndarray) -> Shape:
        return Shape(
            name, options, [expanded(o, problem.regressors) for o in options], *instruments
        )

    def size(variables: Variables) -> int:
        return affordable(rows, min(_MOST_LANDMARKS, _LANDMARKS * len(variables.columns)))

    shapes, bends, bent = [], [], z
    if {BEND, VARYING_BEND} & set(wanted) and causes.can_bend() and movers.can_bend():
        bends = causes.kernels(left[:, :1], _BANDWIDTHS, size(causes))
        kernels = movers.kernels(left, (_INSTRUMENT_BANDWIDTH,), size(movers))
        bent = np.hstack([expanded(kernel, problem.instruments) for kernel in kernels])
        splines = causes.splines(_KNOTS, size(causes)) if len(causes.columns) == 1 else []
        shapes += [shape(BEND, [*bends, *splines], bent)] if BEND in wanted else []
    if not (set(wanted) - {BEND} and len(causes.columns) and len(covariates.columns)):
        return shapes
    slopes = causes.principal(causes.linear(), _PRODUCTS // 10)
    count = max(2, affordable(rows, _PRODUCTS) // max(slopes.width - 1, z.shape[1]))
    smooth = [curve for curve in controls.curves if isinstance(curve.base, Nystrom)]
    modifiers = [covariates.principal(each, count) for each in (covariates.linear(), *smooth)]
    values = [expanded(each, problem.regressors) for each in modifiers]
    both = leading(np.hstack([x / np.sqrt(x.var(0).sum()) for x in values]), count, False)
    products = [_product(each, slopes) for each in modifiers]
    shapes += [shape(VARYING_SLOPE, products, z, both)] if VARYING_SLOPE in wanted else []
    if VARYING_BEND in wanted and bends and affordable(rows, _PRODUCTS) >= _JOINT[0] * _JOINT[1]:
        few = [covariates.principal(each, _JOINT[1]) for each in (covariates.linear(), *smooth)]
        products = [_product(each, causes.principal(bends[-2], _JOINT[0])) for each in few]
        instruments = leading(bent, _JOINT[0], False), both[:, : _JOINT[1]]
        shapes.append(shape(VARYING_BEND, products, *instruments))
    return shapes


def _product(first: Selected, last: Selected) -> Selected:
    """Every product of a feature of one and a feature of the other, without either's own."""
    columns = first.columns + last.columns
    product = Product(vectors(*map(len, columns)), first.base, last.base)
    own = np.outer(np.arange(first.width), np.arange(last.width)).ravel() == 0
    return Selected(first.space, columns, Projected(product, np.eye(product.width)[:, ~own]))
