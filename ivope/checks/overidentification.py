"""Whether spare instruments agree with the others."""

from ivope.checks.findings import Findings
from ivope.inference.linear import ReducedForm

_REJECTED = 0.01  # One false alarm in a hundred.


def check_overidentification(reduced: ReducedForm) -> Findings:
    """Judges a line by Hansen's J. Sargan's test needs independent rows with one variance."""
    tests = reduced.overidentification()
    found = Findings(measured=dict(tests))
    p_value = tests["hansen"]["p_value"] if "hansen" in tests else 1.0
    if p_value < _REJECTED:
        found.warn(
            "overidentification",
            f"The instruments give different answers (p = {p_value:.2g}). One of them reaches "
            "the outcome by another path, or the effect isn't linear. Try them one by one.",
        )
    return found
