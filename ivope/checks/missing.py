"""What a table's empty cells leave in doubt, once their rows have been kept."""

import numpy as np

from ivope.checks import log_next
from ivope.checks.findings import MATERIAL, Findings
from ivope.data.names import listed
from ivope.data.tables.columns import Column
from ivope.data.tables.table import Table
from ivope.inference.units import Units
from ivope.nuisance.basis import common_levels, one_hot

_NOTABLE = 0.01  # Of the rows. With fewer lost, even a wrong assumption about them moves little.
_HARDLY_SEEN = 0.05
_ROWS, _MOST_COLUMNS = 10_000, 12  # Budgets of time.


def check_outcomes(table: Table, chances: np.ndarray) -> Findings:
    """Says how many outcomes are missing, and whether some kind of row never has one."""
    found, units = Findings(), Units.of(table)
    if table.seen.all():
        return found
    lost = units.mean(1.0 * ~table.seen).value
    # Where few respond at all, as to a survey, those few may still be of every kind.
    lacking = units.mean(1.0 * (chances < _HARDLY_SEEN * min(1, 2 * (1 - lost)))).value
    found.measured |= {"missing_outcomes": lost, "least_response_chance": float(chances.min())}
    found.warn(
        "missing_outcomes",
        f"`{table.outcome.name}` is empty in {np.sum(~table.seen):,} of {len(table):,} rows. They "
        "were kept, and taken to be like the rows with the same treatment and covariates that have "
        "one. That fails if the outcome itself decides who is missing. Add whatever predicts that "
        "to the covariates or, if empty means 0, fill those cells in.",
        "rough" if lost > _NOTABLE else "solid",
    )
    if lacking > MATERIAL:
        found.warn(
            "no_overlap",
            f"About {log_next.percent(lacking)} of the rows are of a kind that hardly ever has "
            f"`{table.outcome.name}` recorded, so their outcomes are a guess. Leave those rows "
            "out, or follow some of them up.",
        )
    return found


def check_covariates(table: Table) -> Findings:
    """Measures the confounding that is left where a covariate is empty.

    Where it is recorded, leaving it out moves a linear effect by some amount. If it confounds as
    much where it isn't, the estimate is off by that, times the share of such rows.
    """
    found = Findings()
    gaps = sorted(table.given.get("gaps", ()), key=lambda gap: -gap.values.sum())
    if not (gaps := [gap for gap in gaps if gap.values.any()]):
        return found
    # Columns that are empty together can't stand in for each other, so they are left out together.
    shares: dict[frozenset[str], float] = {}
    for gap in gaps:
        with_it = frozenset(g.name for g in gaps if g.values @ gap.values > gap.values.sum() / 2)
        shares.setdefault(with_it, Units.of(table).mean(gap.values).value)
    sets = list(shares.items())[:_MOST_COLUMNS]
    # The rows of a larger set are among those of a smaller, and were counted for it once.
    inner = [max((x for k, x in sets if k > names), default=0.0) for names, _ in sets]
    shifts = [
        max(x - y, 0) * _shift(table, names) for (names, x), y in zip(sets, inner, strict=True)
    ]
    bias, noise = np.sum(shifts, axis=0)
    bias = float(np.sqrt(max(bias**2 - noise**2, 0)))
    rows = int(np.any([gap.values for gap in gaps], axis=0).sum())
    names = listed((f"`{gap.name}` in {gap.values.sum():,.0f}" for gap in gaps), 5)
    found.biases["empty covariates"] = found.measured["empty_covariates_error"] = bias
    found.warn(
        "missing_covariates",
        f"{rows:,} of {len(table):,} rows have an empty covariate ({names}). They were kept, with "
        "being empty as a value of its own. That is exact in a trial, or if the treatment was "
        "chosen without the missing values too. Otherwise those rows stay confounded, by about "
        f"{bias:.2g} in all, which the interval allows for.",
        "rough" if bias > 2 * noise else "solid",
    )
    return found


def _shift(table: Table, names: frozenset[str]) -> np.ndarray:
    """How far an effect moves without some covariates, and the noise of that."""
    empty = np.any([gap.values for gap in table.given["gaps"] if gap.name in names], axis=0)
    rows = np.flatnonzero(table.seen & ~empty)
    rows = np.random.default_rng(0).permutation(rows)[:_ROWS]

    def terms(columns: list[Column]) -> np.ndarray:
        values = [column.values for column in columns if column.kind != "image"]
        levels = [np.sort(codes)[1:] for codes in common_levels(values, rows)]
        return one_hot(values, rows, levels)

    own = [c for c in table["covariates"] if c.name in names]
    if not (own and len(rows)) or not (x := terms([*table["treatment"]])).size:
        return np.zeros(2)
    others = terms([c for c in table["covariates"] if c.name not in names])
    others = np.column_stack([np.ones(len(rows)), others])
    y, z = table.outcome.values[rows, None], terms([*table["instruments"]])
    effects, scores = [], []
    for controls in (others, np.hstack([others, terms(own)])):
        left = np.hstack([y, x, z])
        left -= controls @ np.linalg.lstsq(controls, left)[0]
        outcome, treated, moved = np.split(left, [1, 1 + x.shape[1]], axis=1)
        weights = np.linalg.pinv(moved @ np.linalg.lstsq(moved, treated)[0] if z.size else treated)
        effects.append((weights @ outcome)[:, 0])
        scores.append(weights * (outcome[:, 0] - treated @ effects[-1]))
    worst = np.argmax(abs(effects[0] - effects[1]))
    return np.array(
        [(effects[0] - effects[1])[worst], np.linalg.norm((scores[0] - scores[1])[worst])]
    )
