"""Whether there are enough independent episodes or clusters to measure noise by."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ivope.checks.findings import Findings
from ivope.inference.answer import LEVEL, Answer
from ivope.problems.problem import FEW_GROUPS

_FEW_CLUSTERS = 20  # The low end of what Cameron and Miller (2015) call few.


def check_clusters(groups: np.ndarray) -> Findings:
    """Warns if rows fall into few clusters."""
    found, count, rows = Findings(), int(groups.max()) + 1, len(groups)
    if count < min(_FEW_CLUSTERS, rows):
        found.warn(
            "few_clusters",
            f"There are only {count} clusters, so standard errors are themselves uncertain and "
            "tend to be too small. Gather more clusters.",
        )
    return found


class ClusterNoise(NamedTuple):
    """The noise of a weighted sum of outcomes, if each cluster adds a random effect to its rows.

    Clustered standard errors take each cluster's noise from that cluster alone, so they miss it
    where a few carry the estimate. This model learns it from all of them.

    Attributes:
        parts: Its independent parts: one for each cluster, and then one for each row.
        effective: The effective number of clusters (Carter, Schnepel and Steigerwald, 2017).
    """

    parts: np.ndarray
    effective: float
    clusters: int

    @classmethod
    def of(cls, weights: np.ndarray, residuals: np.ndarray, groups: np.ndarray) -> "ClusterNoise":
        residuals, sizes = residuals - residuals.mean(), np.bincount(groups)
        total, pairs = np.mean(residuals**2), sizes @ (sizes - 1)
        products = np.sum(np.bincount(groups, residuals) ** 2) - total * len(groups)
        between = np.clip(products / max(pairs, 1), 0, total)
        shared, own = (
            between**0.5 * np.bincount(groups, weights),
            (total - between) ** 0.5 * weights,
        )
        each = shared**2 + np.bincount(groups, own**2)
        effective = each.sum() ** 2 / (each @ each) if each @ each else len(sizes)
        return cls(np.append(shared, own), float(effective), len(sizes))

    def widening(self, answer: Answer[Any], scale: float = 1.0) -> Answer[Any]:
        """Where few clusters count, an answer whose interval also holds this model's."""
        if self.effective >= _FEW_CLUSTERS:
            return answer
        tail = (1 + LEVEL) / 2
        scale *= special.stdtrit(self.clusters - 1, tail) / special.ndtri(tail)
        if np.ndim(answer.value):
            other = Answer(answer.value, unpaired={"clusters": scale * np.linalg.norm(self.parts)})
        else:
            other = Answer(answer.value, biases={"clusters": scale * self.parts})
        return answer.holding("random effects", replace(other, bounds=answer.bounds))

    def check(self) -> Findings:
        """Warns if many clusters count as few."""
        found = Findings(measured={"effective_clusters": self.effective})
        if self.effective < _FEW_CLUSTERS <= self.clusters:
            found.warn(
                "few_clusters",
                f"A few of the {self.clusters:,} clusters carry the estimate, so they count as "
                f"{self.effective:.2g} and the standard error tends to be too small. The interval "
                "also holds that of a model in which all clusters vary alike. Spread the treatment "
                "over more clusters.",
            )
        return found


def check_episodes(episodes: int) -> Findings:
    """Warns of logs with few episodes."""
    found = Findings()
    if episodes < FEW_GROUPS:
        found.warn(
            "few_episodes",
            f"The logs hold only {episodes} episode(s), so the interval treats "
            "runs of steps as independent and can't see how episodes differ. Log more episodes.",
        )
    return found
