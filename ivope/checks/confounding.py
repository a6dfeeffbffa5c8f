"""Whether logged propensities show that the data lacks what the logger read, or holds more."""

from ivope.checks.findings import Findings, material_size
from ivope.inference.answer import BEYOND_NOISE, Answer


def _apart(gap: Answer[float], value: float, spread: float) -> bool:
    margin = abs(gap.interval()[gap.value < 0] - gap.value)
    return abs(gap.value) > max(BEYOND_NOISE * margin, material_size(value, spread) / 2)


def check_covariates(weighted: Answer[float], robust: Answer[float], spread: float) -> Findings:
    """Warns if a model of the covariates moves a weighted value beyond noise.

    Under true propensities it can't, however poor it is, unless the action changed what it reads.
    """
    found = Findings()
    if _apart(weighted - robust, weighted.value, spread):
        found.warn(
            "covariate_after_action",
            f"The logged propensities alone give {weighted.value:.4g}, but with a model of the "
            f"covariates they give {robust.value:.4g}. Either a covariate or observation was "
            "measured after the action, or the propensities are wrong. The interval holds both "
            "values. Leave out all that wasn't known before acting, and check the propensities.",
        )
    return found


def check_confounding(
    weighted: Answer[float], fitted: Answer[float], spread: float, gap: Answer[float] | None = None
) -> Findings:
    """Warns if a weighted value and one that ignores the propensities differ beyond noise."""
    found = Findings()
    if _apart(gap or weighted - fitted, weighted.value, spread):
        found.warn(
            "unlogged_confounder",
            f"The logged propensities give {weighted.value:.4g}, but the fit without them gives "
            f"{fitted.value:.4g}. The state is probably missing something that the behaviour "
            "policy saw, so the value follows the weights. It holds only if the propensities are "
            "those that were used. Add what it read to the observations or covariates.",
        )
    return found
