"""Whether a value differs between segments by more than its errors explain."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, special

from ivope.inference.answer import Answer


def segments_differ(parts: Sequence[Answer[float]], whole: Answer[float]) -> dict[str, Any]:
    """Wald's test that all are equal. The bias of the whole is common to them, and cancels."""
    if len(parts) < 2:
        return {"p_value": None, "statistic": None, "segments": len(parts)}
    own = [max(each.bias**2 - whole.bias**2, 0) + max(each.unseen) ** 2 for each in parts]
    covariance = np.diag(own).astype(float)
    for name, size in {(name, len(x)) for each in parts for name, x in each.scores.items()}:
        users = [k for k, each in enumerate(parts) if len(each.scores.get(name, ())) == size]
        if size > 1:
            scores = np.array([parts[k].scores[name] for k in users])
            covariance[np.ix_(users, users)] += size * np.cov(scores)
    values = np.array([each.value for each in parts])
    contrasts = np.diff(np.eye(len(parts)), axis=0)
    rounding = (1e-7 * np.abs(values).max()) ** 2 + 1e-200
    noise = contrasts @ covariance @ contrasts.T + rounding * np.eye(len(contrasts))
    statistic = float(contrasts @ values @ linalg.pinvh(noise) @ contrasts @ values)
    # The variance of the smallest segment is known least well, and sets the degrees of freedom.
    freedom = min((x.variance.freedom for x in parts if x.stderr), default=1e9)
    p_value = float(special.fdtrc(len(contrasts), freedom, statistic / len(contrasts)))
    return {"p_value": p_value, "statistic": statistic, "segments": len(parts)}
