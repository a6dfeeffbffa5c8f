"""Whether logged propensities show that the logger read something which the data lacks."""

from ivope.checks.findings import Findings
from ivope.checks.returns import material_size
from ivope.inference.answer import Answer

_BEYOND = 1.5  # Times the reach of the 95% interval: about three standard errors.


def check_confounding(
    weighted: Answer[float], fitted: Answer[float], spread: float, gap: Answer[float] | None = None
) -> Findings:
    """Warns if a weighted value and one that ignores the propensities differ beyond noise."""
    found, gap = Findings(), gap or weighted - fitted
    reach = abs(gap.interval[gap.value < 0] - gap.value)
    if abs(gap.value) > max(_BEYOND * reach, material_size(weighted.value, spread) / 2):
        found.warn(
            "unlogged_confounder",
            f"The logged propensities give {weighted.value:.4g}, but the fit without them gives "
            f"{fitted.value:.4g}. The state is probably missing something that the logger saw, so "
            "the value follows the weights. It holds only if the propensities are those that the "
            "logger used. Add what it read to the observations or covariates.",
        )
    return found
