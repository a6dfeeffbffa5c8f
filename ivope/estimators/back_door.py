"""The doubly robust mean of each arm, where the covariates hold all the confounders."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ivope.checks.balance import check_arm_weights
from ivope.checks.categories import check_categories, left_by_categories, surely
from ivope.checks.weights import Balance
from ivope.errors import InputError
from ivope.estimands.base import Estimation
from ivope.estimands.effect import MAX_ARMS, TreatmentEffect
from ivope.inference.answer import Answer, Variance
from ivope.inference.arms import Arms
from ivope.inference.averaging import Interventions, cells_of
from ivope.inference.response import response_weights
from ivope.methods.parts.settings import Config
from ivope.training.runner import Runner

_FEWEST_IN_A_CELL = 30  # The usual least size at which a mean is taken to be normal.


class BackDoorDR(Config):
    """Augmented inverse propensity weighting (Robins, Rotnitzky and Zhao, 1994), cross-fitted.

    An arm's mean is the doubly robust value of the bandit policy that always chooses it.
    """

    name: str = "dr"

    def estimate(self, estimand: TreatmentEffect, runner: Runner) -> Estimation:
        if reason := obstacle(estimand):
            raise InputError(reason)
        table, arms, treated = estimand.table, Arms.of(estimand.table, runner), estimand.treated
        (model, residuals), ratios, units = arms.outcomes, arms.ratios(treated), arms.units
        ratios = ratios * response_weights(table, runner)
        predicted, balances = model.table(), dict[str, Balance]()
        left = dict[int, dict[str, Answer[float]]]()
        population = np.ones(len(table)) if treated is None else 1.0 * (table.actions == treated)

        def mean(arm: int, among: np.ndarray | bool) -> Answer[float]:
            weights = ratios * (table.actions == arm) * among
            name = table.labels[arm] + " in a group of --at" * (among is not True)
            balance = Balance.of(weights / (units.mean(weights).value or 1), units)
            balances[name] = min(balance, balances.get(name, balance))
            found = units.mean(predicted[:, arm], population * among) + units.mean(
                residuals, weights
            )
            if among is True:
                wanted, got = (
                    units.row_weights * x / units.mean(x).value
                    for x in (population, weights + 1e-300)
                )
                left[arm] = left_by_categories(table, got - wanted, got * residuals)
                found = replace(found, biases=surely(left[arm]))
            return replace(found, freedom=int(table.groups.max()))

        def means(at: Interventions) -> Iterator[Answer[float]]:
            return (mean(arm, True) for arm in estimand.places(at.points))

        def curve(at: Interventions) -> Answer[np.ndarray]:
            rows, cells = cells_of(table, at)

            def at_point(arm: int, cell: int) -> Answer[float]:
                return mean(arm, rows == cell if at.covariates else True)

            @functools.cache
            def both(arm: int, cell: int) -> list[tuple[float, float]]:
                own = at_point(arm, cell)
                return [(each.value, each.stderr**2) for each in (own, own - first)]

            points = list(zip(estimand.places(at.points), cells, strict=True))
            first = at_point(*points[0])
            value, variance = np.array([both(*point) for point in points]).T
            return Answer(value, pooled=Variance(variance, int(table.groups.max())))

        found = estimand.assembled(curve, means)
        findings = sum(map(check_categories, left.values()), check_arm_weights(balances))
        return replace(found, covers=estimand.noise, findings=findings)


def obstacle(estimand: TreatmentEffect) -> str | None:
    """Why `dr` can't answer, if it can't."""
    table, at = estimand.table, estimand.at
    if len(table.labels) > MAX_ARMS:
        return (
            f"The treatment has {len(table.labels):,} arms, past dr's limit of {MAX_ARMS}. Group "
            "them, or choose auto or linear."
        )
    if not estimand.has_arms:
        return (
            "dr needs one treatment with arms: two values, or a category. If its numbers stand for "
            "arms, list it under --categorical. Otherwise choose auto or linear."
        )
    if table.absorbed:
        return "dr can't absorb fixed effects. Choose auto or linear."
    if at is not None and (places := estimand.places(at.points)).min() < 0:
        (name, column), *_ = at.points.items()
        return (
            f"No row has `{name}` = {column.values[places.argmin()]:g}. Choose from: "
            f"{', '.join(table.labels)}."
        )
    if at is not None and at.covariates:
        rows, cells = cells_of(table, at)
        if np.bincount(rows[rows >= 0], minlength=cells.max() + 1).min() < _FEWEST_IN_A_CELL:
            return (
                f"dr needs {_FEWEST_IN_A_CELL} rows with just the covariates that --at sets. Leave "
                "them out of it, or choose auto."
            )
    return None
