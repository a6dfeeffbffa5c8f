"""Whether an effect or a bandit's value is read where the table has no rows."""

from typing import Any

import numpy as np

from ivope.checks.findings import Findings
from ivope.checks.overlap import Overlap
from ivope.core.rows import take
from ivope.data.tables.table import Table
from ivope.inference.averaging import Interventions, cells_of
from ivope.problems.bandit import Actions
from ivope.problems.columns import encode
from ivope.problems.tables import TableProblem

_THIN_POINT = 0.3  # Past this share of a point's population without rows near it, it is flagged.
_THIN = 0.1  # The same for a bandit's rows. Both are empirical.
_FEW_VALUES = 12  # A column with no more is taken for a set of groups.
_SAMPLE_ROWS = 2000


def uncovered_points(table: Table, problem: TableProblem, at: Interventions) -> np.ndarray:
    """Flags the points of a curve that the table doesn't cover."""
    fixed = encode(problem.regressors, at.points, len(at))[1]
    flagged = Overlap(problem, fixed).of_points(at) > _THIN_POINT
    # Groups that each occur may never occur together, however near other rows lie.
    columns = [c for c in (*table["treatment"], *table["covariates"]) if c.name in at.points]
    grouping = {
        c.name: at.points[c.name]
        for c in columns
        if c.levels
        or (
            len(values := np.unique(c.values)) <= _FEW_VALUES
            and np.isin(at.points[c.name].values, values).all()
        )
    }
    rows, cells = cells_of(table, Interventions(at.points, grouping))
    return flagged | ~np.isin(cells, rows)


def check_points(table: Table, at: Interventions, flagged: np.ndarray, decisive: bool) -> Findings:
    """Warns of any flagged points. They leave the answer unsupported if they are `decisive`."""
    found = Findings()
    if not flagged.any():
        return found
    first = table["treatment"][0]
    values = list(dict.fromkeys(np.array(at.shown(first.name), object)[flagged]))
    shown = [value if isinstance(value, str) else f"{value:.4g}" for value in values]
    shown = shown if len(shown) <= 8 else [*shown[:4], "…", *shown[-3:]]
    lacking = "the range of the outcome proxies" if table.design == "proxies" else "such rows"
    message = (
        f"At {flagged.sum():,} of {len(flagged):,} points (`{first.name}` = {', '.join(shown)}) "
        f"the table doesn't cover {lacking}, so the curve there is an extrapolation that its band "
        "may not hold. Rely on the other points, or gather data there."
    )
    found.warn("extrapolation", message, None if decisive else "rough")
    return found


def check_actions(problem: TableProblem, actions: Actions) -> tuple[Findings, dict[str, Any]]:
    """Whether rows like each one were logged under the policy's action, and points to draw."""
    blocks, rng = problem.regressors, np.random.default_rng(0)
    query = actions.query(blocks, rng.permutation(len(problem))[:_SAMPLE_ROWS])
    cumulative = query.weights[:, :, 0].cumsum(1)
    draw = (cumulative[:, :-1] < rng.random((len(cumulative), 1))).sum(1)
    overlap = Overlap(problem, tuple(np.array(block.role == "treatment") for block in blocks))
    thin, picture = overlap.of_rows(take(query.points(), np.arange(len(draw)) * query.draws + draw))
    found = Findings(measured={"thin_share": float(thin.mean())})
    if thin.mean() > _THIN:
        found.warn(
            "extrapolation",
            f"In about {thin.mean():.0%} of rows the policy takes an action that was hardly logged "
            "with such outcome proxies and covariates, so its value rests on extrapolation. Log "
            "those actions, or keep the policy closer to the logged ones.",
        )
    return found, picture
