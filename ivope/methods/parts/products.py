"""Features for both stages of a problem whose f and instrument share some inputs but not all."""

from ivope.core.tensor import Tensor
from ivope.problems.problem import Problem

_COEFFICIENTS = 480  # A budget of time.
_ROWS_EACH = 100  # Empirical: the rows for each coefficient.


def product_sides(problem: Problem, size: int | None = None) -> tuple[Tensor, Tensor]:
    """`size` features for each head of f, or as many as suit the rows, and twice as many for Z."""
    rows, total = problem.rows, min(_COEFFICIENTS, max(len(problem) // _ROWS_EACH, 24))
    most = size or max(3, total // problem.x.heads)
    x = Tensor.of(problem.x, (rows.known or rows.noisy).points(), most)
    return x, Tensor.of(problem.z, rows.instrument.points(), 2 * x.size // problem.z.heads + 2)
