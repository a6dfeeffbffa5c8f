"""The default fit to a table: a line that is never shrunk, bent only as far as the data show.

Covariates come out of every column first (Chernozhukov and others, 2018), so only what the
instruments add to them can move the answer. A shape is added if a robust test of those moments
calls for it, under a Gaussian prior whose size and smoothness the moments' likelihood sets.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from ivope.auto.shapes import BEND, SHAPES, VARYING_BEND, Shape, shapes_of
from ivope.checks.strength import WEAK_F, WEAK_GAIN, gain_of
from ivope.core import smoothing
from ivope.core.products import outer
from ivope.inference.linear import ReducedForm, in_units
from ivope.inference.sampling import Errors, small_sample_factor
from ivope.methods.parts.base import Fit, Method, Plan
from ivope.methods.parts.bases import leading
from ivope.methods.parts.controls import Controls
from ivope.methods.parts.first_stage import learned_first_stage
from ivope.methods.parts.landmarks import LITTLE_NOISE
from ivope.methods.parts.partial import (
    Partial,
    Slopes,
    columns_of,
    flexible_controls,
    orthonormal,
    solve_slopes,
    whole_fit,
)
from ivope.methods.parts.settings import Flag
from ivope.problems.problem import Split
from ivope.problems.tables import TableProblem

_SIGNIFICANT = 0.01
_SEARCH_ROWS = 25_000
_VARIANCES = np.geomspace(1e-7, 1e3, 41)  # Of a shape over the rows, against the line's residuals'.
_LEAST_SHARE = 0.01
_TARGETS = 4
_DIRECTIONS = (2, 6, 20, 80)


class PartiallyLinear(Method[TableProblem]):
    """Fits the line, and the shapes that the instruments bear out.

    Attributes:
        varying: Whether the effect may vary with the covariates.
    """

    name: str = "partially linear"
    varying: Flag = True

    def plan(self, problem: TableProblem, split: Split, seed: int) -> Plan[Fit]:
        def finalize(_: object) -> Fit:
            wanted: Collection[str] = SHAPES if self.varying else (BEND,)
            if len(problem) > 2 * _SEARCH_ROWS:
                # All shapes at once would take too much memory, so a sample says which to try.
                index = problem.whole_blocks(np.arange(len(problem)), _SEARCH_ROWS, seed)
                wanted = _fit(problem.only(index), wanted, seed)[1]
            return _fit(problem, wanted, seed)[0]

        return Plan((), finalize)


class _Solved(NamedTuple):
    """A fit to some columns.

    Attributes:
        priors: The prior variance of each option of each shape, over `noise`.
        noise: The robust variance of one moment. Clusters and fixed effects put it above the
            residuals' own.
    """

    slopes: Slopes
    x: np.ndarray
    priors: dict[tuple[int, int], float]
    noise: float


class _Residuals:
    """What the covariates leave of the line's columns and of the shapes', and fits to those."""

    def __init__(self, controls: Controls, shapes: list[Shape], learned: np.ndarray) -> None:
        self._controls, self._problem = controls, controls.linear.problem
        y, self._x, z = controls.residuals_of(columns_of(self._problem))
        self._y, self._z = y[:, 0], orthonormal(np.hstack([z, learned]))
        used = controls.linear.count - controls.linear.nested + self._x.shape[1]
        self._factor = small_sample_factor(self._problem, used)
        self._confounded, self._least_f = None, WEAK_F
        if not self._problem.regression:
            reduced = ReducedForm(controls)
            # Clusters and unequal variances make a plain F too large, by about this factor.
            ratios = [f["f"] / max(f["robust_f"], 1e-9) for f in reduced.strength()[0].values()]
            self._confounded, self._least_f = reduced.confounded, WEAK_F * max(1, *ratios)
        self._options = [controls.residuals_of(shape.values) for shape in shapes]
        line = orthonormal(self._x)
        self._beyond = [[x - line @ (line.T @ x) for x in each] for each in self._options]
        self._sizes = [[np.sum(x**2) / len(x) + 1e-9 for x in each] for each in self._beyond]
        self._bends = [shape.modifiers is None for shape in shapes]
        self._movers = [self._instruments(*pair) for pair in enumerate(shapes)]

    def _instruments(self, k: int, shape: Shape) -> np.ndarray:
        """A shape's own instruments: as many as predict it, and leave the first stage strong."""
        raw, linear = self._controls.residuals(shape.movers), self._controls.linear
        if shape.modifiers is not None:
            raw = linear.split(outer(raw, shape.modifiers) / linear.root)[0]
        least, raw = 1e-11 * np.sum(raw**2) + 1e-9, raw - self._z @ (self._z.T @ raw)
        if shape.modifiers is None:
            targets = np.column_stack([self._y, self._mixed(k)])
            errors = smoothing.validation_errors(raw, targets - self._z @ (self._z.T @ targets))
            best = min(errors[:, 0].argmin(), errors[:, 1:].sum(1).argmin())
            least = max(least, len(raw) * smoothing.RIDGES[best] / 2)
        basis = orthonormal(raw, least)[:, ::-1]
        if self._confounded is None:
            return basis
        x = self._confounded
        explained = ((np.hstack([self._z, basis]).T @ x) ** 2).cumsum(0)
        count = np.arange(1, len(explained) + 1)[:, None]
        spare = (len(x) - linear.count - count).clip(1)
        f = explained / count / (((x**2).sum(0) - explained).clip(1e-12) / spare)
        strong = np.flatnonzero(f[self._z.shape[1] :].min(1) >= self._least_f)
        return basis[:, : strong.max(initial=-1) + 1]

    def _mixed(self, k: int) -> np.ndarray:
        """All of a shape's options, each with the same variance beyond the line."""
        pairs = zip(self._beyond[k], self._sizes[k], strict=True)
        return np.hstack([x / np.sqrt(size) for x, size in pairs])

    def shows(self, k: int) -> bool:
        """Whether the instruments could show a shape at all."""
        return self._z.shape[1] + self._movers[k].shape[1] > self._x.shape[1]

    def _joined(self, shapes: list[int]) -> np.ndarray:
        return orthonormal(np.hstack([self._z, *(self._movers[k] for k in shapes)]), 1e-6)

    def _under(self, priors: dict[tuple[int, int], float], instruments: np.ndarray) -> _Solved:
        parts = [self._options[k][j] for k, j in priors]
        prior = np.repeat(list(priors.values()), [part.shape[1] for part in parts])
        x = np.hstack([self._x, *parts])
        slopes = solve_slopes(self._y, x, instruments, prior)
        sums = self._by_cluster(instruments * slopes.residuals[:, None])
        return _Solved(slopes, x, priors, float(np.sum(sums**2)) / len(sums) * self._factor + 1e-12)

    def _by_cluster(self, scores: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(self._problem.groups, column) for column in scores.T])

    def solve(self, shapes: list[int]) -> _Solved:
        """The fit with some shapes. Each one's prior is set in turn, given the others'."""
        instruments = self._joined(shapes)
        beyond = linalg.null_space((instruments.T @ self._x).T).T
        gap = beyond @ (instruments.T @ self._y)
        moved = {
            (k, j): beyond @ (instruments.T @ x)
            for k in shapes
            for j, x in enumerate(self._options[k])
        }
        solved = self._under({}, instruments)
        left = np.mean(solved.slopes.residuals**2) + 1e-12
        for k in shapes * 3 if len(gap) else ():
            noise = solved.noise
            priors = {key: value for key, value in solved.priors.items() if key[0] != k}
            others = np.eye(len(gap)) + sum(
                v * moved[key] @ moved[key].T for key, v in priors.items()
            )
            root, offers = linalg.cholesky(others, lower=True), []
            whitened = linalg.solve_triangular(root, gap, lower=True)
            for j, size in enumerate(self._sizes[k]):
                design = linalg.solve_triangular(root, moved[k, j], lower=True)
                offers.append(_likeliest(design, whitened / noise**0.5, left / size / noise))
            shares = special.softmax([evidence for evidence, _ in offers])
            if self._undersmooths(k, noise):
                shares = np.arange(len(shares)) == 0
            priors |= {(k, j): s * offers[j][1] for j, s in enumerate(shares) if s > _LEAST_SHARE}
            solved = self._under(priors, instruments)
        return solved

    def _undersmooths(self, k: int, noise: float) -> bool:
        """Whether a bridge gets the narrowest kernel, for the reason that `KPV` gives."""
        bridge = self._problem.regressors[-1].role == "outcome_proxies"
        return bridge and self._bends[k] and noise < LITTLE_NOISE * self._y.var()

    def p_value(self, k: int, shapes: list[int], solved: _Solved) -> float:
        """A score test, robust by cluster, that a fit with some shapes has no need of another."""
        slopes, x, *_ = self._under(solved.priors, instruments := self._joined([*shapes, k]))
        mixed, e = self._mixed(k), slopes.residuals
        if self._confounded is not None:
            # Directions must not share the noise that they are to test (Kleibergen, 2002).
            mixed -= np.outer(e, e @ mixed / (e @ e + 1e-30))
        moved = instruments.T @ mixed
        moved -= instruments.T @ x @ (slopes.loading @ moved)
        axes, sizes, _ = np.linalg.svd(moved, full_matrices=False)
        scores = instruments @ axes[:, sizes > 1e-4 * sizes[0]] * e[:, None]
        sums = self._by_cluster(scores)
        # A smooth shape shows in the first few directions, and a rough one in many.
        counts = {min(count, len(sums)) for count in _DIRECTIONS}
        return min(1.0, len(counts) * min(_p_value(sums[:count], self._factor) for count in counts))

    def corrected(self, solved: _Solved) -> Slopes:
        """Takes off the pull towards least squares that spare instruments bring (Nagar, 1959)."""
        inflation = solved.noise / (np.mean(solved.slopes.residuals**2) + 1e-12)
        slopes = solved.slopes._replace(bias=solved.slopes.bias * np.sqrt(inflation))
        if self._confounded is None:
            return slopes
        spare = max(slopes.instruments.shape[1] - slopes.freedom - 1, 0)
        pull = slopes.inverse @ (solved.x.T @ slopes.residuals) * spare * inflation / len(self._y)
        return slopes._replace(
            theta=slopes.theta - pull, residuals=slopes.residuals + solved.x @ pull
        )


def _p_value(sums: np.ndarray, factor: float) -> float:
    """That scores, summed by cluster along the second axis, have a mean of 0.

    Their squared length is a mixture of χ² variables, which is matched in mean and variance.
    """
    own = (sums**2).sum(0)
    variance = 2 * (np.sum((sums @ sums.T) ** 2) - own @ own)
    if variance <= 1e-30:
        return 1.0
    scale = variance / (2 * own.sum())
    return float(special.chdtrc(own.sum() / scale, np.sum(sums.sum(1) ** 2) / scale / factor))


def _likeliest(design: np.ndarray, gap: np.ndarray, unit: float) -> tuple[float, float]:
    """The log evidence for `gap` = `design` θ + unit noise, and θ's likeliest prior variance.

    At a variance of `unit` the shape would be as large as all that the line leaves. Much more is
    implausible, however well it would explain a few moments.
    """
    priors = unit * _VARIANCES
    axes, sizes, _ = np.linalg.svd(design, full_matrices=False)
    signal = priors[:, None] * sizes**2
    evidence = ((gap @ axes) ** 2 * signal / (1 + signal) - np.log1p(signal)).sum(1) / 2
    evidence -= _VARIANCES
    return float(special.logsumexp(evidence)), float(priors[evidence.argmax()])


def _learned_instruments(controls: Controls, seed: int) -> np.ndarray:
    """Predictions of what is confounded, where those are strong and a line is not."""
    problem, none = controls.linear.problem, controls.design[:, :0]
    if problem.regression:
        return none
    if min(f["robust_f"] for f in ReducedForm(controls).strength()[0].values()) >= WEAK_F:
        return none
    targets, predictions = learned_first_stage(problem, seed)
    if gain_of(problem, targets, predictions) < WEAK_GAIN:
        return none
    return predictions / (predictions.std(0) + 1e-12)


def _fit(problem: TableProblem, wanted: Collection[str], seed: int) -> tuple[Partial, list[str]]:
    """The fit, and the names of the shapes in it."""
    controls, (y, x, z) = flexible_controls(problem, seed), columns_of(problem)
    lined = controls.linear.split(np.hstack([y, leading(x, _TARGETS)]))[0] / controls.linear.root
    shapes = shapes_of(controls, lined, wanted, seed)
    learned = _learned_instruments(controls, seed)
    residuals = _Residuals(controls, shapes, learned)
    chosen: list[int] = []
    tests: dict[int, float] = {}
    solved = residuals.solve(chosen)

    def logged(solved: _Solved) -> np.ndarray:
        return np.hstack([x, *(shapes[k].values[j] for k, j in solved.priors)])

    while open_shapes := [k for k in range(len(shapes)) if k not in chosen and residuals.shows(k)]:
        tests |= {k: residuals.p_value(k, chosen, solved) for k in open_shapes}
        # The joint shape comes last, as it could stand in for either of the others.
        best = min(
            open_shapes,
            key=lambda k: (tests[k] > _SIGNIFICANT, shapes[k].name == VARYING_BEND, tests[k]),
        )
        if tests[best] > _SIGNIFICANT:
            break
        chosen.append(best)
        solved = residuals.solve(chosen)
        if controls.curves:
            # With more of the outcome explained, the covariates' part can be fitted more finely.
            unexplained = y - logged(solved) @ solved.slopes.theta[:, None]
            controls.tune(np.hstack([unexplained, leading(z, _TARGETS)]))
            residuals = _Residuals(controls, shapes, learned)
            solved = residuals.solve(chosen)
    slopes = residuals.corrected(solved)
    if doubted := [k for k in open_shapes if shapes[k].modifiers is None]:
        rival = residuals.solve(chosen + doubted)
        slopes, solved = _allowing_for(slopes, solved, residuals.corrected(rival), rival, shapes)
    features = [shapes[k].options[j] for k, j in solved.priors]
    fit = whole_fit(controls, logged(solved), slopes, features)
    facts: dict[str, Any] = {
        "shapes": [shapes[k].name for k in chosen],
        "shape_p_values": {shapes[k].name: p for k, p in tests.items()},
    }
    if controls.curves and not chosen and (lined_terms := _if_linear(controls, fit)):
        facts["with_linear_covariates"] = lined_terms
    fit = replace(fit, straight=not chosen, tested=bool(doubted), diagnostics=facts)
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
    slopes: Slopes, solved: _Solved, other: Slopes, rival: _Solved, shapes: list[Shape]
) -> tuple[Slopes, _Solved]:
    """Adds to a fit's bias how far it lies from a rival, whose features it gets at no weight."""
    keys = solved.priors | rival.priors
    widths = {(k, j): shapes[k].values[j].shape[1] for k, j in keys}
    terms = len(slopes.theta) - sum(widths[key] for key in solved.priors)
    starts = dict(zip(keys, terms + np.cumsum([0, *widths.values()]), strict=False))

    def placed(fit: _Solved) -> np.ndarray:
        places = [np.arange(terms), *(starts[key] + np.arange(widths[key]) for key in fit.priors)]
        return np.eye(terms + sum(widths.values()))[:, np.concatenate(places)]

    own, theta = placed(solved), placed(solved) @ slopes.theta
    bias = np.vstack([slopes.bias @ own.T, placed(rival) @ other.theta - theta])
    widened = slopes._replace(theta=theta, loading=own @ slopes.loading, bias=bias)
    return widened, solved._replace(priors=keys)
