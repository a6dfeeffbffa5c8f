"""What a table's moments say of each shape: whether it is needed, and its prior and its fit."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from ivope.auto.quiet_moments import FirstStage, Quiet
from ivope.auto.shapes import CURVATURE, INTERACTION, Shape
from ivope.checks.strength import WEAK_F
from ivope.core import smoothing
from ivope.core.products import outer
from ivope.inference.linear import ReducedForm
from ivope.inference.sampling import small_sample_factor
from ivope.methods.parts.bases import orthonormal
from ivope.methods.parts.controls import Controls
from ivope.methods.parts.landmarks import LITTLE_NOISE
from ivope.methods.parts.partial import Slopes, columns_of, solve_slopes

# A grid for a shape's variance over the rows, against the line's residuals': from none to any.
_VARIANCES = np.geomspace(1e-7, 1e3, 41)
_LEAST_SHARE = 0.01  # A budget of time: an option with less of the posterior is left out.
_DIRECTIONS = (2, 6, 20, 80)  # Empirical.
_DOUBT = 8  # Empirical: the log odds against the roughest curves, under an instrument.
_FEW_TERMS = 12  # Empirical. More interactions than this are shrunk.
_FLAT_PRIOR = 1e5  # In standard units, it shrinks a term with an F of 10 by next to nothing.
_PLAUSIBLE = 1.92  # Half of χ²(1) at 95%: the fall in log likelihood that bounds an interval.


class Shaped(NamedTuple):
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


class ShapeMoments:
    """What the covariates leave of the line's columns and of the shapes', and fits to those.

    Attributes:
        unshrunk: The shapes whose terms are few, and each shown well enough to need no prior.
    """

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
        self._curved = [shape.modifiers is None for shape in shapes]
        self._untested = [shape.name == INTERACTION for shape in shapes]
        self.unshrunk: set[int] = set()
        self._excluded = [self._instruments(*pair) for pair in enumerate(shapes)]
        self._roughness = [shape.roughness for shape in shapes]
        self._curvature = next((k for k, s in enumerate(shapes) if s.name == CURVATURE), -1)
        self._first: FirstStage | None = None
        lone = self._x.shape[1] == 1 and self._problem.instruments[-1].role == "instruments"
        if lone and self._curvature >= 0 and (curves := self._excluded[self._curvature]).size:
            self._first = FirstStage.of(self._x[:, 0], self._z, curves)

    def _instruments(self, k: int, shape: Shape) -> np.ndarray:
        """A shape's own instruments: as many as predict it, and leave the first stage strong."""
        raw, linear = self._controls.residuals(shape.instruments), self._controls.linear
        if shape.modifiers is not None:
            raw = linear.split(outer(raw, shape.modifiers) / linear.root)[0]
        least, raw = 1e-11 * np.sum(raw**2) + 1e-9, raw - self._z @ (self._z.T @ raw)
        if shape.modifiers is None:
            targets = np.column_stack([self._y, self._mixed(k)])
            ridge = smoothing.stage1_ridge(raw, targets - self._z @ (self._z.T @ targets))
            least = max(least, len(raw) * ridge / 2)
        basis = orthonormal(raw, least)[:, ::-1]
        if self._untested[k]:
            strength = self._strength(k, basis)
            if strength.max() < self._least_f:
                return basis[:, :0]
            if len(strength) <= _FEW_TERMS and strength.min() >= self._least_f:
                self.unshrunk.add(k)
            if len(strength) <= _FEW_TERMS:
                return basis
        if self._confounded is None:
            return basis
        x = self._confounded
        explained = ((np.hstack([self._z, basis]).T @ x) ** 2).cumsum(0)
        count = np.arange(1, len(explained) + 1)[:, None]
        spare = (len(x) - linear.count - count).clip(1)
        f = explained / count / (((x**2).sum(0) - explained).clip(1e-12) / spare)
        strong = np.flatnonzero(f[self._z.shape[1] :].min(1) >= self._least_f)
        return basis[:, : strong.max(initial=-1) + 1]

    def _strength(self, k: int, basis: np.ndarray) -> np.ndarray:
        """Each term's first-stage F given the line's columns, as if it had one instrument."""
        instruments, (terms,) = np.hstack([self._z, basis]), self._options[k]
        beyond = terms - self._x @ linalg.lstsq(instruments.T @ self._x, instruments.T @ terms)[0]
        explained = ((instruments.T @ beyond) ** 2).sum(0)
        noise = ((beyond**2).sum(0) - explained).clip(0) / len(beyond) + 1e-9
        return explained / noise - max(basis.shape[1] - 1, 0)

    def _mixed(self, k: int) -> np.ndarray:
        """All of a shape's options, each with the same variance beyond the line."""
        pairs = zip(self._beyond[k], self._sizes[k], strict=True)
        return np.hstack([x / np.sqrt(size) for x, size in pairs])

    def shows(self, k: int) -> bool:
        """Whether the instruments could show a shape at all."""
        if self._untested[k]:
            return bool(self._excluded[k].size)
        return self._z.shape[1] + self._excluded[k].shape[1] > self._x.shape[1]

    def _joined(self, shapes: list[int]) -> np.ndarray:
        return orthonormal(np.hstack([self._z, *(self._excluded[k] for k in shapes)]), 1e-6)

    def _moments(self, instruments: np.ndarray, quiet: Quiet | None) -> tuple[np.ndarray, ...]:
        """The outcome and the instruments to solve with."""
        return (
            (self._y - quiet.along, quiet.weighted(instruments))
            if quiet
            else (self._y, instruments)
        )

    def _under(
        self,
        priors: dict[tuple[int, int], float],
        instruments: np.ndarray,
        quiet: Quiet | None = None,
    ) -> Shaped:
        parts = [self._options[k][j] for k, j in priors]
        prior = np.repeat(list(priors.values()), [part.shape[1] for part in parts])
        x = np.hstack([self._x, *parts])
        y, weighted = self._moments(instruments, quiet)
        slopes = solve_slopes(y, x, weighted, prior)
        # Errors are those of the whole noise, so they hold even if the first stage is rough.
        slopes = slopes._replace(residuals=self._y - x @ slopes.theta)
        sums = self._by_cluster(instruments * slopes.residuals[:, None])
        return Shaped(slopes, x, priors, float(np.sum(sums**2)) / len(sums) * self._factor + 1e-12)

    def _by_cluster(self, scores: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(self._problem.groups, column) for column in scores.T])

    def sees_little(self, shapes: list[int]) -> bool:
        """Whether a curve is among some shapes, and is seen only through an instrument."""
        return self._first is not None and self._curvature in shapes

    def solve(self, shapes: list[int], smooth: bool = True) -> Shaped:
        """The fit with some shapes. Each one's prior is set in turn, given the others'.

        An instrument can hardly show how rough a curve is. If `smooth`, that must be shown.
        """
        if not (self._first and self.sees_little(shapes)):
            return self._solve(shapes, None, False)
        first = self._solve(shapes, None, smooth)
        return self._solve(shapes, self._first.quiet(first.slopes.residuals), smooth)

    def _solve(self, shapes: list[int], quiet: Quiet | None, smooth: bool) -> Shaped:
        y, weighted = self._moments(instruments := self._joined(shapes), quiet)
        beyond = linalg.null_space((weighted.T @ self._x).T).T
        gap = beyond @ (weighted.T @ y)
        moved = {
            (k, j): beyond @ (weighted.T @ x)
            for k in shapes
            for j, x in enumerate(self._options[k])
        }
        solved = self._under(
            {(k, 0): _FLAT_PRIOR for k in shapes if k in self.unshrunk}, instruments, quiet
        )
        left = np.mean(solved.slopes.residuals**2) + 1e-12
        for k in [k for k in shapes if k not in self.unshrunk] * 3 if len(gap) else ():
            noise = solved.noise
            priors = {key: value for key, value in solved.priors.items() if key[0] != k}
            others = np.eye(len(gap)) + sum(
                v * moved[key] @ moved[key].T for key, v in priors.items()
            )
            root, offers = linalg.cholesky(others, lower=True), []
            whitened = linalg.solve_triangular(root, gap, lower=True)
            for j, size in enumerate(self._sizes[k]):
                design = linalg.solve_triangular(root, moved[k, j], lower=True)
                unit = left / size / noise
                offers.append(_likeliest(design, whitened / noise**0.5, unit, self._untested[k]))
            shares = special.softmax([x for x, _ in offers] - smooth * _DOUBT * self._roughness[k])
            if self._undersmooths(k, noise):
                shares = np.arange(len(shares)) == 0
            priors |= {(k, j): s * offers[j][1] for j, s in enumerate(shares) if s > _LEAST_SHARE}
            solved = self._under(priors, instruments, quiet)
        return solved

    def _undersmooths(self, k: int, noise: float) -> bool:
        """Whether a bridge gets the narrowest kernel, for the reason that `KPV` gives."""
        bridge = self._problem.regressors[-1].role == "outcome_proxies"
        return bridge and self._curved[k] and noise < LITTLE_NOISE * self._y.var()

    def p_value(self, k: int, shapes: list[int], solved: Shaped) -> float:
        """A score test, robust by cluster, that a fit with some shapes has no need of another."""
        slopes, x, *_ = self._under(solved.priors, instruments := self._joined([*shapes, k]))
        mixed, e = self._mixed(k), slopes.residuals
        if self._confounded is not None:
            # Directions must not share the noise that they are to test (Kleibergen, 2002).
            mixed -= np.outer(e, e @ mixed / (e @ e + 1e-30))
        if self._first and k == self._curvature:
            e = self._first.quiet(e).residuals(e)
        moved = instruments.T @ mixed
        moved -= instruments.T @ x @ (slopes.loading @ moved)
        axes, sizes, _ = np.linalg.svd(moved, full_matrices=False)
        scores = instruments @ axes[:, sizes > 1e-4 * sizes[0]] * e[:, None]
        sums = self._by_cluster(scores)
        # A smooth shape shows in the first few directions, and a rough one in many.
        counts = {min(count, len(sums)) for count in _DIRECTIONS}
        return min(1.0, len(counts) * min(_p_value(sums[:count], self._factor) for count in counts))

    def corrected(self, solved: Shaped) -> Slopes:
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


def _likeliest(
    design: np.ndarray, gap: np.ndarray, unit: float, cautious: bool
) -> tuple[float, float]:
    """The log evidence for `gap` = `design` θ + unit noise, and θ's likeliest prior variance.

    At a variance of `unit` the shape would be as large as all that the line leaves. Much more is
    implausible, however well it would explain a few moments. If `cautious`, the variance is the
    largest that is plausible, so that the bias allows for a shape which is too faint to see.
    """
    priors = unit * _VARIANCES
    axes, sizes, _ = np.linalg.svd(design, full_matrices=False)
    signal = priors[:, None] * sizes**2
    evidence = ((gap @ axes) ** 2 * signal / (1 + signal) - np.log1p(signal)).sum(1) / 2
    evidence -= _VARIANCES
    plausible = priors[evidence >= evidence.max() - cautious * _PLAUSIBLE]
    return float(special.logsumexp(evidence)), float(plausible[-1])
