"""The kernel solve on tables: linear terms and Nyström features, with a bandwidth per column."""

from dataclasses import replace
from typing import Any

import numpy as np

from ivope.core.features import DenseFeatures, Nystrom
from ivope.core.rows import take
from ivope.core.smoothing import kernel_features
from ivope.methods.parts.evidence import Shrunk, settle, with_linear
from ivope.methods.parts.kernels import KernelMethod
from ivope.problems.tables import TableProblem

LANDMARKS = 400  # A budget of time. With no more distinct rows, the kernel is exact.
SEARCH_ROWS = 10_000  # A budget of time.
_BANDWIDTHS = (0.25, 1.0, 4.0)  # Empirical, as are the next three.
_NARROW = 0.1
LITTLE_NOISE = 0.05  # As a share of the outcome's variance.
_INSTRUMENT_BANDWIDTH = 0.5
_TARGET_COLUMNS = 8  # A budget of time.


def _sides(
    sample: TableProblem, multiples: tuple[float, ...], size: int, seed: int
) -> tuple[list[Nystrom], DenseFeatures | None]:
    """The kernels of f at each bandwidth, and the instrument's features unless it is X itself."""
    rows, rng = sample.rows, np.random.default_rng(seed)
    outcome = rows.outcome[:, None]
    kernels = kernel_features(sample.x, rows.noisy.points(), outcome, multiples, size, rng)
    if sample.regression:
        return kernels, None
    targets = np.hstack([outcome, sample.own_columns()[:, :_TARGET_COLUMNS]])
    (kernel,) = kernel_features(
        sample.z, rows.instrument.points(), targets, (_INSTRUMENT_BANDWIDTH,), size, rng
    )
    return kernels, with_linear(sample.instruments, kernel)


def _reproduces(kernel: Nystrom, sample: TableProblem) -> bool:
    """Whether the features give nearly 1 between a point and itself, as the kernel does."""
    points = take(sample.rows.noisy, slice(-1000, None)).points()
    return float((kernel.expand(points) ** 2).sum(1).mean()) > 0.98


def likeliest(
    method: KernelMethod[Any], problem: TableProblem, seed: int, undersmooth: bool = False
) -> Shrunk:
    """Chooses a bandwidth and ridges by marginal likelihood on a sample, then solves on all rows.

    With `undersmooth`, the kernel is narrowed where there is little noise and the landmarks allow.
    """
    multiples = (method.bandwidth,) if method.bandwidth else _BANDWIDTHS
    sample, size = problem.sample(SEARCH_ROWS, seed), method.size or LANDMARKS

    def solve(rows: TableProblem, kernels: list[Nystrom]) -> tuple[Shrunk, int]:
        x = [with_linear(sample.regressors, kernel) for kernel in kernels]
        return settle(rows, x, z, method.stage1_ridge, method.stage2_ridge)

    kernels, z = _sides(sample, multiples, size, seed)
    fit, choice = solve(sample, kernels)
    quiet = np.mean(sample.rows.residual(fit.function) ** 2) < LITTLE_NOISE
    if undersmooth and quiet and not method.bandwidth:
        narrow = _sides(sample, (_NARROW,), size, seed)
        if _reproduces(narrow[0][0], sample):
            multiples, (kernels, z) = (_NARROW,), narrow
            fit, choice = solve(sample, kernels)
    if len(sample) < len(problem):
        fit = solve(problem, [kernels[choice]])[0]
    return replace(fit, diagnostics={"bandwidth": multiples[choice], **fit.diagnostics})
