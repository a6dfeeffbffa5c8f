"""The level at which several one-sided bounds hold together."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ivope.inference.answer import Answer

_DRAWS = 20_000  # The critical value is then known to about 0.02.


def _correlations(answers: Sequence[Answer[float]]) -> np.ndarray:
    """Errors are shared as far as scores and biases have one source. All others are apart."""
    sources: dict[tuple[str, str, int], dict[int, np.ndarray]] = {}
    for k, answer in enumerate(answers):
        for kind, parts in (("scores", answer.scores), ("biases", answer.biases)):
            for name, values in parts.items():
                flat = np.ravel(values) - (np.mean(values) if kind == "scores" else 0)
                sources.setdefault((kind, name, flat.size), {})[k] = flat
    shared = np.zeros((len(answers), len(answers)))
    for own in sources.values():
        terms = np.array(list(own.values()))
        shared[np.ix_(list(own), list(own))] += terms @ terms.T
    sizes = np.sqrt([x.stderr**2 + x.bias**2 + max(x.unseen) ** 2 for x in answers]).clip(1e-150)
    found = shared / sizes / sizes[:, None]
    np.fill_diagonal(found, 1.0)
    return found


def joint_level(answers: Sequence[Answer[float]], level: float) -> float:
    """The level of intervals whose lower ends all hold as often as one at `level` does alone.

    It comes from the largest standardised error under Gaussian multipliers on the scores.
    """
    tail = (1 - level) / 2
    if len(answers) < 2:
        return level
    sizes, axes = np.linalg.eigh(_correlations(answers))
    draws = np.random.default_rng(0).standard_normal((_DRAWS, len(answers)))
    largest = (draws @ (axes * np.sqrt(sizes.clip(0))).T).max(1)
    each = float(special.ndtr(-np.quantile(largest, 1 - tail)))
    # Bonferroni's bound always holds, and serves where too few draws lie in the tail.
    each = np.clip(each if tail * _DRAWS >= 100 else 0, tail / len(answers), tail)
    return float(1 - 2 * each)
