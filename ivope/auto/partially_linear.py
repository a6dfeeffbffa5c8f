"""The default fit to a table: a line that is never shrunk, curved only as far as the data show.

Covariates come out of every column first (Chernozhukov and others, 2018), so only what the
instruments add to them can move the answer. A shape is added if a robust test of those moments
calls for it, under a Gaussian prior whose size and smoothness the moments' likelihood sets.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from ivope.auto.shape_moments import Shaped, ShapeMoments
from ivope.auto.shapes import (
    CURVATURE,
    JUMP,
    SHAPES,
    VARYING_CURVATURE,
    Shape,
    interaction_of,
    shapes_of,
)
from ivope.checks.strength import WEAK_F, WEAK_GAIN, gain_of
from ivope.inference.linear import ReducedForm, in_units
from ivope.inference.sampling import Errors
from ivope.methods.parts.base import Fit, Method, Plan
from ivope.methods.parts.bases import leading, orthonormal
from ivope.methods.parts.controls import Controls
from ivope.methods.parts.first_stage import learned_first_stage
from ivope.methods.parts.partial import (
    TARGETS,
    Partial,
    Slopes,
    columns_of,
    flexible_controls,
    solve_slopes,
    whole_fit,
)
from ivope.methods.parts.settings import Flag
from ivope.problems.problem import Split
from ivope.problems.tables import TableProblem

_SIGNIFICANT = 0.03  # A convention: the chance of taking any needless shape. The tests share it.
_SEARCH_ROWS = 25_000  # A budget of memory.


class PartiallyLinear(Method[TableProblem]):
    """Fits the line, and the shapes that the instruments support.

    Attributes:
        varying: Whether the effect may vary with the covariates.
        learner: A scikit-learn regressor to take the covariates out with.
        modifiers: Covariates at which the effect is asked for. It varies with them untested.
    """

    name: str = "partially linear"
    varying: Flag = True
    learner: Any = Field(default=None, exclude=True)
    modifiers: tuple[str, ...] = Field(default=(), exclude=True)

    def plan(self, problem: TableProblem, split: Split, seed: int) -> Plan[Fit]:
        def finalize(_: object) -> Fit:
            wanted: Collection[str] = SHAPES if self.varying else (CURVATURE, JUMP)
            if len(problem) > 2 * _SEARCH_ROWS:
                # All shapes at once would take too much memory, so a sample says which to try.
                index = problem.whole_blocks(np.arange(len(problem)), _SEARCH_ROWS, seed)
                wanted = _fit(self, problem.only(index), wanted, seed)[1]
            return _fit(self, problem, wanted, seed)[0]

        return Plan((), finalize)


def _learned_instruments(controls: Controls, seed: int) -> np.ndarray:
    """Predictions of what is confounded, where those are strong and a line is not."""
    problem, none = controls.linear.problem, controls.design[:, :0]
    if problem.regression:
        return none
    if min(f["effective_f"] for f in ReducedForm(controls).strength()[0].values()) >= WEAK_F:
        return none
    targets, predictions = learned_first_stage(problem, seed)
    if gain_of(problem, targets, predictions) < WEAK_GAIN:
        return none
    return predictions / (predictions.std(0) + 1e-12)


def _fit(
    config: PartiallyLinear, problem: TableProblem, wanted: Collection[str], seed: int
) -> tuple[Partial, list[str]]:
    """The fit, and the names of the shapes in it."""
    controls, (y, x, z) = flexible_controls(problem, seed, config.learner), columns_of(problem)
    lined = controls.linear.split(np.hstack([y, leading(x, TARGETS)]))[0] / controls.linear.root
    untested = interaction_of(problem, config.modifiers, seed) if config.modifiers else []
    shapes = untested + shapes_of(controls, lined, wanted, seed)
    learned = _learned_instruments(controls, seed)
    moments = ShapeMoments(controls, shapes, learned)
    chosen = [0] if untested and moments.shows(0) else []
    tests: dict[int, float] = {}
    solved = moments.solve(chosen)

    def logged(solved: Shaped) -> np.ndarray:
        return np.hstack([x, *(shapes[k].values[j] for k, j in solved.priors)])

    tested = range(len(untested), len(shapes))
    while open_shapes := [k for k in tested if k not in chosen and moments.shows(k)]:
        tests |= {k: moments.p_value(k, chosen, solved) for k in open_shapes}
        level = _SIGNIFICANT / len(tests)
        # The joint shape comes last, as it could stand in for either of the others.
        best = min(
            open_shapes,
            key=lambda k: (tests[k] > level, shapes[k].name == VARYING_CURVATURE, tests[k]),
        )
        if tests[best] > level:
            break
        chosen.append(best)
        solved = moments.solve(chosen)
        if controls.curves:
            # With more of the outcome explained, the covariates' part can be fitted more finely.
            unexplained = y - logged(solved) @ solved.slopes.theta[:, None]
            controls.tune(np.hstack([unexplained, leading(z, TARGETS)]))
            moments = ShapeMoments(controls, shapes, learned)
            solved = moments.solve(chosen)
    varying = [k for k in chosen if shapes[k].modifiers is not None]
    covariates = {c.name for b in controls.linear.blocks for c in b.columns}
    if len(varying) > 1 and varying[0] in moments.unshrunk and covariates <= set(config.modifiers):
        # The effect varies with these very covariates by a richer shape, which holds those terms.
        chosen.remove(varying[0])
        solved = moments.solve(chosen)
    slopes = moments.corrected(solved)
    untaken = [k for k in open_shapes if shapes[k].modifiers is None]
    if (wider := moments.sees_little(chosen)) or untaken:
        rival = moments.solve(chosen + untaken, smooth=False)
        other = moments.corrected(rival)
        slopes, solved = _allowing_for(slopes, solved, other, rival, shapes, wider)
    features = [shapes[k].options[j] for k, j in solved.priors]
    fit = whole_fit(controls, logged(solved), slopes, features)
    facts: dict[str, Any] = {
        "shapes": [shapes[k].name for k in chosen],
        "shape_p_values": {shapes[k].name: p for k, p in tests.items()},
    }
    if constant := bool(config.modifiers) and not varying:
        facts["constant_effect"] = True
    if controls.additive:
        facts["additive_covariates"] = True
    if controls.curves and not chosen and (lined_terms := _if_linear(controls, fit)):
        facts["with_linear_covariates"] = lined_terms
    fit = replace(
        fit, straight=not chosen, tested=bool(untaken), constant=constant, diagnostics=facts
    )
    return fit, [shapes[k].name for k in chosen]


def _if_linear(controls: Controls, fit: Partial) -> dict[str, float]:
    """The treatment's slopes without the covariates' curves, if over a standard error away."""
    problem = controls.linear.problem
    y, x, z = Controls(controls.linear).residuals_of(columns_of(problem))
    slopes, (names, units) = solve_slopes(y[:, 0], x, orthonormal(z)).theta, in_units(problem)
    terms = [term for b in problem.regressors if b.role == "treatment" for term in b.terms]
    places = [names.index(term) for term in terms]
    nu = np.eye(len(fit.function.theta))[places]
    gaps = slopes[: len(terms)] - nu @ fit.function.theta
    far = gaps**2 > Errors(problem, fit).variance(nu)
    values = slopes[: len(terms)] * units[places, places]
    return {
        term: float(value) for term, value, kept in zip(terms, values, far, strict=True) if kept
    }


def _allowing_for(
    slopes: Slopes,
    solved: Shaped,
    other: Slopes,
    rival: Shaped,
    shapes: list[Shape],
    wider: bool,
) -> tuple[Slopes, Shaped]:
    """Adds to a fit's bias how far it lies from a rival, whose features it gets at no weight.

    If the rival's prior is `wider`, its bias from shrinkage replaces the fit's own.
    """
    keys = solved.priors | rival.priors
    widths = {(k, j): shapes[k].values[j].shape[1] for k, j in keys}
    terms = len(slopes.theta) - sum(widths[key] for key in solved.priors)
    starts = dict(zip(keys, terms + np.cumsum([0, *widths.values()]), strict=False))

    def placed(fit: Shaped) -> np.ndarray:
        places = [np.arange(terms), *(starts[key] + np.arange(widths[key]) for key in fit.priors)]
        return np.eye(terms + sum(widths.values()))[:, np.concatenate(places)]

    own, theta = placed(solved), placed(solved) @ slopes.theta
    shrinkage = other.bias @ placed(rival).T if wider else slopes.bias @ own.T
    bias = np.vstack([shrinkage, placed(rival) @ other.theta - theta])
    widened = slopes._replace(theta=theta, loading=own @ slopes.loading, bias=bias)
    return widened, solved._replace(priors=keys)
