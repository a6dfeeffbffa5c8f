"""Whether the dynamics are the same at every step, as a sum up to a horizon takes them to be."""

import numpy as np

from ivope.checks.findings import Findings
from ivope.core.features import Fourier, Joined, Polynomial
from ivope.core.rows import Space, subsample, take
from ivope.methods.parts.kernels import typical_distance
from ivope.nuisance.residuals import Residualiser
from ivope.problems.bellman import Bellman
from ivope.problems.finite_horizon import STEPS_LEFT, StepsLeft, shows_the_step

_ROWS = 20_000
_FEATURES = 128
_WIDEST = 256
_BINS = 16
_MOST_SHARE = 0.02
_STANDARD_ERRORS = 5


def check_steps(problem: Bellman) -> Findings:
    """Warns if the step's number matters but isn't observed, or is observed but not so far."""
    found, finite_horizon = Findings(), problem.finite_horizon
    if finite_horizon is None:
        return found
    horizon, longest = finite_horizon.clock.horizon, int(finite_horizon.logs.steps().max()) + 1
    if shows_the_step(finite_horizon.logs):
        if horizon > longest and finite_horizon.logs.timeouts.any():
            found.warn(
                "extrapolation",
                f"The observation tells the step, and no episode is logged past step {longest:,}, "
                f"so the logs say nothing of the rest of the {horizon:,}. Shorten the horizon, or "
                "leave the step out of the observation if it doesn't matter.",
            )
        return found
    space = Space(tuple(part for part in problem.x.parts if part != STEPS_LEFT))
    shares = _explained(space, finite_horizon, longest) if longest > 1 else {}
    if shares and (share := max(shares.values())) > _MOST_SHARE:
        found.warn(
            "step_matters",
            f"The step's number explains {share:.0%} of how {max(shares, key=shares.__getitem__)} "
            "vary, beyond the observation and action, but every step was taken to be alike. Add "
            "the step to the observation, as with --observation-columns.",
        )
    return found


def _explained(space: Space, finite_horizon: StepsLeft, longest: int) -> dict[str, float]:
    """The share of variance that the step surely explains, of what the observation leaves."""
    if space.columns > _WIDEST:
        return {}
    logs, rng = finite_horizon.logs, np.random.default_rng(0)
    index = subsample(np.arange(len(logs)), _ROWS, rng)
    rows, linked = take(finite_horizon.rows, index), ~finite_horizon.unlinked[index]
    bandwidths = typical_distance(space, rows.instrument) * np.geomspace(0.1, 4, _FEATURES)
    features = Joined((Polynomial(space, 1), Fourier.sample(space, _FEATURES, bandwidths, rng)))
    basis, head = features.basis(rows.instrument.points()), rows.instrument.weights[:, 0].argmax(1)
    states = Space(space.parts[: finite_horizon.place])
    following = states.matrix(tuple(x[:, 0] for x in rows.noisy.inputs[: finite_horizon.place]))
    # Early steps get bins of their own, since a first step is so often special.
    step = logs.steps()[index]
    bins = np.where(step < _BINS / 4, step, _BINS // 4 + step * _BINS // longest)
    shares = {}
    for name, values, kept in (
        ("rewards", logs.rewards[index, None], np.ones(len(index), bool)),
        ("terminations", logs.terminals[index, None] * 1.0, linked),
        ("next states", following, linked & ~logs.terminals[index]),
    ):
        if kept.sum() > 20 * _BINS:
            shares[name] = _share(basis[kept], head[kept], values[kept] * 1.0, bins[kept])
    return shares


def _share(basis: np.ndarray, head: np.ndarray, values: np.ndarray, bins: np.ndarray) -> float:
    residuals = values - values.mean(0, dtype=np.float64)
    total = (residuals**2).sum(0) + 1e-9 * (values**2).sum(0) + 1e-300
    residuals = Residualiser(basis, head)(residuals, 1e-3)
    groups = [residuals[bins == k] for k in np.unique(bins)]
    sure = [(abs(g.sum(0)) - _STANDARD_ERRORS * np.sqrt((g**2).sum(0))).clip(0) for g in groups]
    return float(np.max(sum(s**2 / len(g) for s, g in zip(sure, groups, strict=True)) / total))
