"""Whether spare instruments agree with the others."""

from ivope.checks.findings import Findings
from ivope.inference.linear import ReducedForm
from ivope.methods.parts.base import Solved

_REJECTED = 0.01


def check_overidentification(reduced: ReducedForm, fit: Solved) -> Findings:
    """Judges a linear fit by the most robust test that its table allows."""
    tests = reduced.overidentification(fit)
    found, p_value = (
        Findings(measured=dict(tests)),
        [1.0, *(t["p_value"] for t in tests.values())][-1],
    )
    if p_value < _REJECTED:
        found.warn(
            "overidentification",
            f"The instruments give different answers (p = {p_value:.2g}). One of them reaches "
            "the outcome by another path, or the effect isn't linear. Try them one by one.",
        )
    return found
