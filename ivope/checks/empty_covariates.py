"""The confounding that is left in rows whose covariates, or observations, have empty cells.

Where a column is recorded, leaving it out moves a linear effect by some amount. If it confounds as
much where it isn't, the estimate is off by that, times the share of such rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ivope.checks.findings import Findings
from ivope.core.traces import backwards
from ivope.data.logs.logs import Logs
from ivope.data.names import listed
from ivope.data.policies.policy import Policy
from ivope.data.tables.columns import ByRole, Column
from ivope.data.tables.gaps import with_gaps_filled
from ivope.data.tables.table import Table
from ivope.inference.answer import beyond
from ivope.inference.units import Units
from ivope.nuisance.basis import common_levels, one_hot

_ROWS, _MOST_COLUMNS = 10_000, 12  # Budgets of time.


class _Change(NamedTuple):
    """What a policy does in each row, with which weight, and for how many discounted steps."""

    treatment: Sequence[Column]
    weights: np.ndarray
    steps: float = 1.0


def check_effect(table: Table) -> Findings:
    """For the effect that it moves the most."""
    roles = table.roles | {"outcome": (table.outcome,), "gaps": table.given.get("gaps", ())}
    return _check(roles, Units.of(table).row_weights, None)


def check_bandit(table: Table, ratios: np.ndarray) -> Findings:
    """For a policy's value, given its importance `ratios` from estimated propensities."""
    roles, weights = table.roles | {"outcome": (table.outcome,)}, Units.of(table).row_weights
    return _check(with_gaps_filled(roles), weights, _Change(table["treatment"], ratios * weights))


def check_episodes(logs: Logs, policy: Policy, discount: float, horizon: int | None) -> Findings:
    """For a policy's value, by the effect of each action on the return that follows it.

    Empty observations are common and mostly harmless, so this speaks only of what it can show.
    """
    if logs.propensities is not None or not logs.schema:
        return Findings()
    if not any(variable.gaps for variable in logs.schema.variables):
        return Findings()
    returns = backwards(discount * (logs.steps() > 0), logs.rewards.astype(float))
    chosen = policy.sample(logs.observations, np.random.default_rng(0))
    lasts = len(logs) / max(logs.terminals.sum(), 1)
    steps = min(horizon or np.inf, lasts, 1 / (1 - discount) if discount < 1 else np.inf)

    def columns(actions: np.ndarray) -> tuple[Column, ...]:
        parts = [actions.astype(int)] if logs.discrete else actions.T.astype(float)
        return tuple(Column("action", part) for part in parts)

    roles = {
        "outcome": (Column("return", returns),),
        "treatment": columns(logs.actions),
        "covariates": (*logs.schema.columns(logs.observations), Column("", 1.0 * logs.steps())),
    }
    alike = np.ones(len(logs))
    found = _check(with_gaps_filled(roles), alike, _Change(columns(chosen), alike, steps))
    return found if found.ceiling == "rough" else Findings()


def _check(roles: ByRole, weights: np.ndarray, change: _Change | None) -> Findings:
    found = Findings()
    gaps = sorted(roles.get("gaps", ()), key=lambda gap: -gap.values.sum())
    if not (gaps := [gap for gap in gaps if gap.values.any()]):
        return found
    # Columns that are empty together can't stand in for each other, so they are left out together.
    shares: dict[frozenset[str], float] = {}
    for gap in gaps:
        with_it = frozenset(g.name for g in gaps if g.values @ gap.values > gap.values.sum() / 2)
        shares.setdefault(with_it, float(np.average(gap.values, weights=weights)))
    sets = list(shares.items())[:_MOST_COLUMNS]
    # The rows of a larger set are among those of a smaller, and were counted for it once.
    inner = [max((x for k, x in sets if k > names), default=0.0) for names, _ in sets]
    shifts = [
        max(x - y, 0) * _shift(roles, names, change)
        for (names, x), y in zip(sets, inner, strict=True)
    ]
    shift, noise = np.sum(shifts, axis=0)
    bias = beyond(shift, noise)
    rows = int(np.any([gap.values for gap in gaps], axis=0).sum())
    names = listed((f"`{gap.name}` in {gap.values.sum():,.0f}" for gap in gaps), 5)
    found.biases["empty covariates"] = found.measured["empty_covariates_error"] = bias
    found.warn(
        "missing_covariates",
        f"{rows:,} of {len(weights):,} rows have an empty covariate ({names}). They were kept, "
        "with being empty as a value of its own. That is exact in a trial, or if the treatment "
        "was chosen without the missing values too. Otherwise those rows stay confounded, by about "
        f"{bias:.2g} in all, which the interval allows for.",
        "rough" if bias > 2 * noise else "solid",
    )
    return found


def _shift(roles: ByRole, names: frozenset[str], change: _Change | None) -> np.ndarray:
    """How far an effect, or a policy's gain, moves without some covariates, and its noise."""
    (outcome,), covariates = roles["outcome"], roles.get("covariates", ())
    empty = np.any([gap.values for gap in roles["gaps"] if gap.name in names], axis=0)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~outcome.missing() & ~empty))[:_ROWS]

    def terms(columns: Sequence[Column], like: Sequence[Column] = ()) -> np.ndarray:
        own, known = (
            [c.values for c in x if c.kind != "image"] for x in (columns, like or columns)
        )
        return one_hot(own, rows, [np.sort(codes)[1:] for codes in common_levels(known, rows)])

    own = [c for c in covariates if c.name in names]
    if not (own and len(rows)) or not (x := terms(roles["treatment"])).size:
        return np.zeros(2)
    others = terms([c for c in covariates if c.name not in names])
    others = np.column_stack([np.ones(len(rows)), others])
    y, z = outcome.values[rows, None], terms(roles.get("instruments", ()))
    effects, scores = [], []
    for controls in (others, np.hstack([others, terms(own)])):
        left = np.hstack([y, x, z])
        left -= controls @ np.linalg.lstsq(controls, left)[0]
        earned, treated, moved = np.split(left, [1, 1 + x.shape[1]], axis=1)
        weights = np.linalg.pinv(moved @ np.linalg.lstsq(moved, treated)[0] if z.size else treated)
        effects.append((weights @ earned)[:, 0])
        scores.append(weights * (earned[:, 0] - treated @ effects[-1]))
    gaps = effects[0] - effects[1]
    if change is None:
        contrast = np.eye(len(gaps))[np.argmax(abs(gaps))]
    else:
        shares = change.weights[rows] / (change.weights[rows].sum() or 1)
        contrast = change.steps * (shares @ terms(change.treatment, roles["treatment"]) - x.mean(0))
    return np.array([contrast @ gaps, np.linalg.norm(contrast @ (scores[0] - scores[1]))])
