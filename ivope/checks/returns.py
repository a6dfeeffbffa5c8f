"""Whether the logged rewards allow a value, and how large an error in one matters."""

from ivope.checks.findings import Findings
from ivope.problems.bellman import Bellman

MATERIAL = 0.05  # An error of this share of the value is worth a warning.


def material_size(value: float, spread: float) -> float:
    """The size of a material error. Near a value of 0, the spread of returns sets it."""
    return MATERIAL * max(abs(value), 0.2 * spread)


def material_error(problem: Bellman, value: float) -> float:
    """`material_size` for a policy's value."""
    return material_size(value, problem.spread)


def check_range(problem: Bellman, value: float) -> Findings:
    """Warns of a value that no sequence of the logged rewards could give."""
    found, (low, high) = Findings(), problem.possible_returns()
    slack = 0.1 * material_error(problem, value)
    if not low - slack <= value <= high + slack:
        found.warn(
            "out_of_range",
            f"The estimate {value:.4g} lies outside [{low:.4g}, {high:.4g}], the returns that the "
            "logged rewards allow. Don't use it: try another method, or a larger ridge.",
        )
    return found
