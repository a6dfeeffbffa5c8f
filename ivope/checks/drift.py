"""Whether a policy drifts, over many steps, into states that were never logged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ivope.checks.findings import MATERIAL, Findings
from ivope.checks.regions import place_of
from ivope.core.edges import Edges
from ivope.core.rows import chunks, subsample
from ivope.problems.problem import Split

NEIGHBOURS = 3  # So that one stray row covers nothing.
# Shares of the policy's steps: past the first it has left the logs, and past the second little of
# its value is earned within them. Conventions.
LEAVES, _LOST = 0.2, 0.8
_UNHEARD = 3  # Standard deviations of the logged returns.
_NEAR = 0.25  # States within so many standard deviations in each number count as one. A convention.
_ROWS, _PROBES = 10_000, 1000  # Budgets of time.


def neighbour_distances(points: np.ndarray, among: np.ndarray) -> np.ndarray:
    """How far each point is from the third nearest of some others."""
    among = among.astype(float)
    sizes, found, k = (among**2).sum(1), [], min(NEIGHBOURS, len(among)) - 1
    for some in chunks(points.astype(float), 256):
        nearest = np.partition(sizes - 2 * some @ among.T, k)[:, k]
        found.append(nearest + (some**2).sum(1))
    return np.sqrt(np.concatenate(found).clip(min=0))


class Drift(NamedTuple):
    """Where a policy's rollouts went.

    Attributes:
        outside: Flags, among a sample of their discounted steps, those outside the logged states.
        share: Their share, beyond what the model's own errors put there.
        value: What the policy earns in that share, in the user's units.
    """

    outside: np.ndarray
    share: float
    value: float


@dataclass(frozen=True, eq=False)
class LoggedStates:
    """A sample of the logged states, as standardised numbers.

    Attributes:
        radius: The distance from those within which 99% of the states of other episodes lie.
        low: The least of each number, or −∞ if states often lie there, as at a wall.
        high: The greatest, likewise.
    """

    points: np.ndarray
    radius: float
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, states: np.ndarray, split: Split) -> "LoggedStates":
        rng = np.random.default_rng(0)
        points = states[subsample(split.train, _ROWS, rng)]
        usual = neighbour_distances(states[subsample(split.held, _PROBES, rng)], points)
        radius = max(float(np.quantile(usual, 0.99)), _NEAR * np.sqrt(states.shape[1]))
        edges = Edges.of(states)
        return cls(points, radius, *edges.open_only(edges.low, edges.high))

    def outside(self, states: np.ndarray) -> np.ndarray:
        """Flags the states that are far from all of these, or have reached an edge of the logs."""
        at_edge = ((states <= self.low) | (states >= self.high)).any(1)
        return at_edge | (neighbour_distances(states, self.points) > self.radius)

    def drift(
        self, states: np.ndarray, earned: np.ndarray, control: np.ndarray, alike: bool
    ) -> Drift:
        """Measures a sample of a policy's steps in a model.

        Args:
            states: Their states.
            earned: What each adds to the value.
            control: States that logged behaviour reaches in that model, as it doesn't in truth.
            alike: Whether that behaviour chooses as the policy does. Otherwise a model that takes
                both far outside can't clear the policy.
        """
        outside = self.outside(states)
        if (share := float(outside.mean())) <= MATERIAL:
            return Drift(outside, share, float(earned @ outside))
        usual = min(float(self.outside(control).mean()), _LOST if alike else LEAVES)
        beyond = max(share - usual, 0) / (1 - usual)
        return Drift(outside, beyond, float(earned @ outside) * beyond / share)


def check_drift(drift: Drift, gain: float, places: Callable[[], list[dict[str, Any]]]) -> Findings:
    """Grades the share of a policy's steps that lie outside the logged states.

    Args:
        drift: Those steps.
        gain: How far its value lies beyond the logged returns, in their standard deviations. If
            far, the logs hold no episode like its own, and even a small share may decide it.
        places: Says where they are.
    """
    found = Findings(measured={"outside_share": drift.share, "outside_value": drift.value})
    lost = drift.share > (MATERIAL if abs(gain) > _UNHEARD else _LOST)
    if not (lost or drift.share > LEAVES):
        return found
    found.log_next = places()
    where = " or ".join(place_of(each["where"]) for each in found.log_next[:3])
    found.warn(
        "leaves_logs",
        f"In auto's models the policy spends {drift.share:.0%} of its steps in states unlike any "
        f"that were logged, and earns {drift.value:.3g} there, so the estimate "
        f"{'is a guess' if lost else 'rests on those models'}. Try it live, or log episodes that "
        f"reach states {where}.",
        "unsupported" if lost else None,
    )
    return found
