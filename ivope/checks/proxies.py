"""Whether the past and the outcome proxies can tell a value, and whether they change it."""

from ivope.checks.findings import Findings, material_size
from ivope.inference.answer import Answer
from ivope.inference.jackknife import Jackknifed
from ivope.problems.bridge import Bridge

_WEAKEST = 0.1  # Below this correlation, the past tells under 1% of the proxies' variance.


def check_bridge(problem: Bridge, answer: Answer[float], solved: Jackknifed) -> Findings:
    """Warns if the past is a weak instrument for this value, or if no bridge fits."""
    unknown = solved.unidentified
    forecasts, material = problem.forecasts, material_size(answer.value, problem.spread)
    found = Findings(measured={"proxy_correlation": forecasts.correlation})
    found.measured |= {"unidentified_error": unknown, "misfit_error": solved.misfit}
    if forecasts.sure < _WEAKEST or unknown > material or answer.half_width > 4 * material:
        found.warn(
            "weak_proxies",
            "The past says too little about the outcome proxies to tell this value: its best "
            f"forecast of them has a correlation of {max(forecasts.correlation, 0):.2f}. The "
            "interval allows for that, so go by it and not by the estimate. Name better proxies, "
            "add --treatment-proxies, or log more episodes.",
        )
    elif solved.violated and solved.misfit > material / 5:
        found.warn(
            "moment_violation",
            "No bridge fits the logs: the past still predicts its residuals. The proxies may be "
            "too coarse to tell the hidden states apart, their noise may last from step to step, "
            "or the behaviour policy may read them. The interval may then not hold.",
        )
    return found


def compare_with_plain(bridged: Answer[float], plain: Answer[float], level: float) -> Findings:
    """Sets a value against the one that takes the observation for the state."""
    gap = bridged - plain
    low, high = gap.interval(level)
    measured = {"plain_value": plain.value, "plain_interval": plain.interval(level)}
    measured |= {"plain_gap": gap.value, "plain_gap_interval": (low, high)}
    return Findings(measured=measured | {"differs_from_plain": not low <= 0 <= high})
