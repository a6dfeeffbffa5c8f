"""Two-stage least squares, for instruments and for proxies, and least squares for the back door."""

from dataclasses import dataclass

import numpy as np

from ivope.data.names import flag
from ivope.errors import InputError
from ivope.methods.parts.base import Fit, Method, Plan
from ivope.methods.parts.bases import orthonormal
from ivope.methods.parts.controls import Controls, LinearControls
from ivope.methods.parts.partial import Partial, columns_of, solve_slopes, whole_fit
from ivope.problems.problem import Split
from ivope.problems.tables import TableProblem


@dataclass(frozen=True, eq=False, kw_only=True)
class Line(Partial):
    """A linear fit.

    Attributes:
        unadjusted: The covariance of its coefficients if all rows were independent and alike.
        spare: The degrees of freedom of its residuals.
    """

    unadjusted: np.ndarray
    spare: int


class TwoSLS(Method[TableProblem]):
    """The two-stage solve on the columns themselves, with no ridge."""

    name: str = "2sls"

    def plan(self, problem: TableProblem, split: Split, seed: int) -> Plan[Fit]:
        if reason := obstacle(problem, self.name):
            raise InputError(reason)
        return Plan((), lambda _: _fit_line(problem))


def _fit_line(problem: TableProblem) -> Line:
    controls = Controls(linear := LinearControls(problem))
    columns = columns_of(problem)
    y, x, z = controls.residuals_of(columns)
    slopes = solve_slopes(y[:, 0], x, orthonormal(z))
    fit = whole_fit(controls, columns[1], slopes)
    moved, terms = np.split(fit.loading[:, :-1], [slopes.instruments.shape[1]], axis=1)
    spare = len(y) - linear.count - x.shape[1]
    noise = slopes.residuals @ slopes.residuals / spare
    unadjusted = noise * (moved @ moved.T + terms @ linear.gram @ terms.T)
    return Line(**vars(fit), unadjusted=unadjusted, spare=spare)


def obstacle(problem: TableProblem, name: str = "2sls") -> str | None:
    """Why no linear model is identified, if none is."""
    if problem.has_images:
        return f"{name} can't take images. Choose a kernel or neural method, or auto."
    own, excluded = (side[problem.shared :] for side in (problem.regressors, problem.instruments))
    needed, given = ([t for block in side for t in block.terms] for side in (own, excluded))
    if len(given) >= len(needed):
        return None
    return (
        f"2sls needs a term in {flag(excluded[0].role)} for each in {flag(own[0].role)}, but has "
        f"{len(given)} ({', '.join(given[:8])}) for {len(needed)} ({', '.join(needed[:8])}). Add "
        f"{excluded[0].role.replace('_', ' ')}, or leave out some of the others."
    )
