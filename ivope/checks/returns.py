"""Whether the logged rewards allow a value."""

import numpy as np

from ivope.checks.findings import Findings, material_size
from ivope.inference.answer import Answer


def check_range(value: float, bounds: tuple[float, float], spread: float) -> Findings:
    """Warns of a value that no sequence of the logged rewards could give."""
    found, (low, high) = Findings(), bounds
    slack = 0.1 * material_size(value, spread)
    if not low - slack <= value <= high + slack:
        found.warn(
            "out_of_range",
            f"The estimate {value:.4g} lies outside [{low:.4g}, {high:.4g}], the returns that the "
            "logged rewards allow. Don't use it: try another method, or a larger ridge.",
        )
    return found


def check_bounds(answer: Answer[float]) -> Findings:
    """Warns of a value whose weights took it past anything that was earned."""
    found, (low, high) = Findings(), answer.bounds
    if abs(answer.value - np.clip(answer.value, low, high)) > 2 * answer.stderr + 1e-6 * abs(high):
        found.warn(
            "out_of_range",
            f"The estimate {answer.value:.4g} lies outside [{low:.4g}, {high:.4g}], which the "
            "logged outcomes allow. Check the propensities, or use snips or auto.",
        )
    return found
