"""Where among the logged rows a policy would spend its steps."""

import numpy as np

from ivope.core.rows import take
from ivope.core.traces import onwards
from ivope.problems.bellman import Bellman
from ivope.problems.traces import LEAST_WEIGHT


def episode_steps(problem: Bellman) -> tuple[np.ndarray, np.ndarray]:
    """Each row's run of consecutive steps, and its place in that run."""
    first = problem.traces.first
    run = first.cumsum() - 1
    return run, np.arange(len(run)) - np.flatnonzero(first)[run]


def from_starts(problem: Bellman) -> np.ndarray:
    """Flags the runs that begin as the policy does: with a horizon, those that have all of it."""
    first, finite_horizon = np.flatnonzero(problem.traces.first), problem.finite_horizon
    begins = np.diff(problem.groups, prepend=-1)[first] != 0
    if finite_horizon is None:
        gaps = problem.logs.after_gap
        return np.ones(len(first), bool) if gaps is None else begins | ~gaps[first]
    taken = finite_horizon.steps_taken(take(problem.rows.instrument, first))
    whole = (taken == 0) & begins & (first < finite_horizon.first_copy)
    return whole if whole.any() else taken == taken.min()


def occupancy(problem: Bellman) -> np.ndarray:
    """Each row's share in the policy's discounted steps, judged by resemblance alone.

    At each step of an episode, the discounted chance of getting so far is shared among the rows
    by how like the policy they have acted, lately and just now. It needs no Q and no model.
    """
    traces, (run, step) = problem.traces, episode_steps(problem)
    alike = traces.alike.clip(min=0.1)
    just_now = np.exp(onwards(0.5 * ~traces.first, 2 * np.log(alike, dtype=float)))
    shares = (traces.weight.astype(float) - 0.99 * LEAST_WEIGHT) ** 3 * just_now
    if problem.finite_horizon:
        # Other runs with as many steps left stand in only where those from the starts have ended.
        step, own = (
            problem.finite_horizon.steps_taken(problem.rows.instrument),
            from_starts(problem)[run],
        )
        shares *= own | (np.bincount(step, own) == 0)[step]
    shares /= np.bincount(step, shares)[step]
    carried = -problem.rows.noisy.weights.sum((1, 2), dtype=np.float64)
    reached = np.append(1, np.bincount(step, shares * carried).cumprod())
    # What comes after the longest episode is taken to be like what came before.
    return shares * reached[step] / max(1 - reached[-1], 1 / problem.horizon / 3)
