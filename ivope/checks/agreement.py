"""Whether an answer is near that of the method which checks it."""

import numpy as np

from ivope.checks.findings import Findings
from ivope.inference.answer import Answer, Value

_FAR_POINTS = 0.25  # The ends of a curve, where any two methods part, are about this share of it.


def check_agreement(
    answer: Answer[Value], other: Answer[Value], name: str, allowed: Value
) -> Findings:
    """Warns if a value, or over a quarter of a curve, is further than `allowed` from the other."""
    found, far = Findings(), np.atleast_2d(abs(answer.value - other.value) > allowed)[0].mean()
    if far > _FAR_POINTS:
        seen = (
            f"At {far:.0%} of the points the curve is far from that of {name}"
            if np.ndim(answer.value)
            else f"The estimate {answer.value:.4g} is far from the {other.value:.4g} of {name}"
        )
        found.warn(
            "methods_disagree",
            f"{seen}. Its interval was widened to hold that one's. Prefer auto, or compare more "
            "methods.",
        )
    return found
