"""Two-stage least squares, for instruments and for proxies."""

from dataclasses import replace

import numpy as np

from ivope.data.tables.table import flag
from ivope.errors import InputError
from ivope.methods.parts.base import Fit, Method, Plan
from ivope.methods.parts.two_stage import moments_of, solve
from ivope.problems.columns import affine_of
from ivope.problems.problem import Split
from ivope.problems.tables import TableProblem


class TwoSLS(Method[TableProblem]):
    """The two-stage solve on the columns themselves, with no ridge."""

    name: str = "2sls"

    def plan(self, problem: TableProblem, split: Split, seed: int) -> Plan[Fit]:
        if reason := obstacle(problem):
            raise InputError(reason)
        x, z = affine_of(problem.regressors), affine_of(problem.instruments)

        def finalize(_: object) -> Fit:
            fit = solve(moments_of(problem, np.arange(len(problem)), x, z), x, z, 0.0, 0.0)
            return replace(fit, first_stage=None)

        return Plan((), finalize)


def obstacle(problem: TableProblem) -> str | None:
    """Why no linear model is identified, if none is."""
    if problem.has_images:
        return "2sls can't take images. Choose a kernel or neural method, or auto."
    own, excluded = (side[problem.shared :] for side in (problem.regressors, problem.instruments))
    needed, given = ([t for block in side for t in block.terms] for side in (own, excluded))
    if len(given) >= len(needed):
        return None
    return (
        f"2sls needs a term in {flag(excluded[0].role)} for each in {flag(own[0].role)}, but has "
        f"{len(given)} ({', '.join(given[:8])}) for {len(needed)} ({', '.join(needed[:8])}). Add "
        f"{excluded[0].role.replace('_', ' ')}, or leave out some of the others."
    )
