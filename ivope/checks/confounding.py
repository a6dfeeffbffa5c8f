"""Whether logged propensities show that the behaviour policy read what the data lacks."""

from ivope.checks.findings import Findings, material_size
from ivope.inference.answer import BEYOND_NOISE, Answer


def check_confounding(
    weighted: Answer[float], fitted: Answer[float], spread: float, gap: Answer[float] | None = None
) -> Findings:
    """Warns if a weighted value and one that ignores the propensities differ beyond noise."""
    found, gap = Findings(), gap or weighted - fitted
    margin = abs(gap.interval()[gap.value < 0] - gap.value)
    if abs(gap.value) > max(BEYOND_NOISE * margin, material_size(weighted.value, spread) / 2):
        found.warn(
            "unlogged_confounder",
            f"The logged propensities give {weighted.value:.4g}, but the fit without them gives "
            f"{fitted.value:.4g}. The state is probably missing something that the behaviour "
            "policy saw, so the value follows the weights. It holds only if the propensities are "
            "those that were used. Add what it read to the observations or covariates.",
        )
    return found
