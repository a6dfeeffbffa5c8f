"""The kernel methods on tables: one solve, on Nyström features with a bandwidth for each column."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ivope.core import smoothing
from ivope.core.features import DenseFeatures, Joined, Nystrom
from ivope.core.rows import Inputs, Space, take
from ivope.methods.parts.base import Fit, Method, Plan
from ivope.methods.parts.evidence import Shrunk, settle, with_linear
from ivope.methods.parts.two_stage import CrossValidation, moments_of, solve
from ivope.problems.problem import Problem, Split
from ivope.problems.tables import TableProblem

_BANDWIDTHS = (0.25, 1.0, 4.0)
_NARROW = 0.1
_LITTLE_NOISE = 0.05  # As a share of the outcome's variance.
_INSTRUMENT_BANDWIDTH = 0.5
_SEARCH_ROWS = 10_000
_TARGET_COLUMNS = 8


def kernel_features(
    space: Space,
    inputs: Inputs,
    targets: np.ndarray,
    multiples: tuple[float, ...],
    size: int,
    rng: np.random.Generator,
) -> list[Nystrom]:
    """Features for predicting some targets from shuffled rows, at multiples of a fit bandwidth."""
    points = space.matrix(tuple(x[: smoothing.LANDMARK_POOL] for x in inputs))
    bandwidths = smoothing.relevant_bandwidths(space, points, targets)
    return [
        smoothing.landmark_features(space, points, m * bandwidths, size, rng) for m in multiples
    ]


def _reproduces(features: DenseFeatures, sample: TableProblem) -> bool:
    """Whether the kernel among some features is nearly 1 between a point and itself."""
    assert isinstance(features, Joined)
    points = take(sample.rows.noisy, slice(-1000, None)).points()
    return float((features.members[-1].expand(points) ** 2).sum(1).mean()) > 0.98


@dataclass(frozen=True, kw_only=True)
class TableKernel(Method):
    """Linear terms and a Gaussian kernel on each side. Settings left at None come from the data.

    Attributes:
        size: The most landmarks. With no more distinct rows than this, the kernel is exact.
        bandwidth: The kernel's for f, as a multiple of those that suit each column.
        stage1_ridge: λ₁.
        stage2_ridge: λ₂.
    """

    undersmooths: ClassVar[bool] = False
    size: int = 400
    bandwidth: float | None = None
    stage1_ridge: float | None = None
    stage2_ridge: float | None = None

    def plan(self, problem: Problem, split: Split, seed: int) -> Plan:
        assert isinstance(problem, TableProblem)
        return Plan((), lambda _: self.solve(problem, seed))

    def sides(
        self, sample: TableProblem, multiples: tuple[float, ...], rng: np.random.Generator
    ) -> tuple[list[DenseFeatures], DenseFeatures | None]:
        """The features of f at each bandwidth, and the instrument's unless it is X itself."""
        rows = sample.rows
        outcome, points = rows.outcome[:, None], rows.noisy.points()
        kernels = kernel_features(sample.x, points, outcome, multiples, self.size, rng)
        x: list[DenseFeatures] = [with_linear(sample.regressors, kernel) for kernel in kernels]
        if sample.regression:
            return x, None
        targets = np.hstack([outcome, sample.own_columns()[:, :_TARGET_COLUMNS]])
        (kernel,) = kernel_features(
            sample.z, rows.instrument.points(), targets, (_INSTRUMENT_BANDWIDTH,), self.size, rng
        )
        return x, with_linear(sample.instruments, kernel)

    def solve(self, problem: TableProblem, seed: int) -> Fit:
        """Chooses the features on a sample, and then solves on all rows."""
        multiples = (self.bandwidth,) if self.bandwidth else _BANDWIDTHS
        sample = problem.sample(_SEARCH_ROWS, seed)
        x, z = self.sides(sample, multiples, np.random.default_rng(seed))
        ridges = self.stage1_ridge, self.stage2_ridge
        fit, choice = settle(sample, x, z, *ridges)
        quiet = np.mean(sample.rows.residual(fit.function) ** 2) < _LITTLE_NOISE
        if self.undersmooths and quiet and not self.bandwidth:
            narrow = self.sides(sample, (_NARROW,), np.random.default_rng(seed))
            if _reproduces(narrow[0][0], sample):
                multiples, (x, z) = (_NARROW,), narrow
                fit, choice = settle(sample, x, z, *ridges)
        if len(sample) < len(problem):
            fit = settle(problem, [x[choice]], z, *ridges).fit
        return replace(fit, diagnostics={"bandwidth": multiples[choice], **fit.diagnostics})


@dataclass(frozen=True, kw_only=True)
class TableKIV(TableKernel):
    """Kernel instrumental variable regression (Singh, Sahani and Gretton, 2019)."""

    name: ClassVar[str] = "kiv"


@dataclass(frozen=True, kw_only=True)
class KPV(TableKernel):
    """Kernel proxy variables (Mastouri and others, 2021): KIV, with the bridge as f.

    The answer is an average of the bridge, which sheds the noise of a narrow kernel but keeps the
    bias of a wide one. So where there is little noise, and the landmarks allow, it is narrowed.
    """

    name: ClassVar[str] = "kpv"
    undersmooths: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class PMMR(TableKernel):
    """Proximal maximum moment restriction (Mastouri and others, 2021).

    It minimises eᵀKe / n² plus a ridge, with e the residuals and K the instrument's kernel. That
    is the two-stage objective with all moments weighted alike, so it has no stage 1. The ridge is
    cross-validated by the moment criterion.
    """

    name: ClassVar[str] = "pmmr"
    undersmooths: ClassVar[bool] = True

    def solve(self, problem: TableProblem, seed: int) -> Fit:
        pilot = TableKernel.solve(
            replace(self, stage2_ridge=None), problem.sample(_SEARCH_ROWS), seed
        )
        assert isinstance(pilot.solved, Shrunk)
        x, z = pilot.solved.x, pilot.solved.z
        assert isinstance(x, DenseFeatures)
        assert isinstance(z, DenseFeatures)
        ridge = self.stage2_ridge
        if ridge is None:
            validation = CrossValidation(problem, _SEARCH_ROWS, seed)
            folds = [replace(m, zz=0 * m.zz) for m in validation.moments(x, z)]
            scored = validation.ridges(folds, x, 1.0, np.geomspace(1e-4, 1e-12, 9).tolist())
            least = min(r.score.cautious for r in scored)
            ridge = next(r.value for r in scored if r.score.cautious <= 1.1 * least)
        moments = moments_of(problem, np.arange(len(problem)), x, z)
        function = solve(replace(moments, zz=0 * moments.zz), x, z, 1.0, ridge).function
        chosen = {"bandwidth": pilot.diagnostics["bandwidth"], "size": x.size}
        return Fit(function, diagnostics=chosen | {"stage2_ridge": ridge})
