"""The doubly robust effect of each arm, where the covariates hold all the confounders."""

import numpy as np

from ivope.checks.few_groups import check_clusters
from ivope.checks.findings import Findings
from ivope.checks.weights import check_weights
from ivope.data.tables.table import Table
from ivope.errors import InputError
from ivope.estimators.protocol import Estimation
from ivope.estimators.tables import EffectQuestion
from ivope.inference.answer import Answer, Variance
from ivope.inference.arms import Arms
from ivope.inference.averaging import Interventions
from ivope.inference.contrasts import Wanted
from ivope.inference.weighted import mean_answer, weighted_terms
from ivope.methods.parts.settings import Config
from ivope.nuisance import outcome_model
from ivope.problems.tables import TableProblem
from ivope.training.runner import Runner


class BackDoorDR(Config):
    """Augmented inverse propensity weighting (Robins, Rotnitzky and Zhao, 1994), cross-fitted."""

    name: str = "dr"

    def estimate(
        self, question: EffectQuestion, runner: Runner
    ) -> Estimation[TableProblem, np.ndarray]:
        table, wanted = question.table, question.wanted
        if reason := obstacle(table, wanted):
            raise InputError(reason)
        arms = runner.once(Arms, lambda: Arms.of(table, runner.seed))
        outcomes, sampled = table.outcome.values, question.problem.row_weights
        count = len(arms.values)
        predicted = np.zeros((len(table), count))
        if arms.inputs:
            model = outcome_model(arms.inputs, arms.got, count, outcomes, table.groups, runner.seed)
            predicted = model.table()
        treated = arms.treated(wanted.at)
        population, weights = arms.population(treated), arms.weights(treated)
        terms, checked = np.empty_like(predicted), []
        for k in range(count):
            own, residuals = weights * (arms.got == k), outcomes - predicted[:, k]
            baseline, correction = (
                weighted_terms(sampled * shares, values, normalise=True)
                for values, shares in ((predicted[:, k], population), (residuals, own))
            )
            terms[:, k] = baseline + correction
            checked.append(check_weights(sampled * own / np.mean(sampled * own), table.groups))
        findings = check_clusters(question.problem) + _worst_arm(arms.names, checked)
        return Estimation(
            answer=_answer(terms, table.groups, arms, wanted),
            covers="sampling noise",
            settings=self.settings(),
            findings=findings,
        )


def _worst_arm(names: list[str], checked: list[Findings]) -> Findings:
    """Words the checks on weights for a back door, once for all the arms that fail them."""
    found = Findings()
    failed = [(name, each) for name, each in zip(names, checked, strict=True) if each.notices]
    if failed:
        name, worst = min(failed, key=lambda pair: pair[1].measured["effective_sample_size"])
        found.warn(
            worst.notices[0].code,
            f"Few rows carry the estimate of {len(failed)} arm(s). For {name}, the effective "
            f"sample size is {worst.measured['effective_sample_size']:.3g} and the largest weight "
            f"{worst.measured['largest_weight']:.3g}. Merge rare arms, keep to rows that could "
            "have got any arm, or use --treated.",
        )
    return found


def obstacle(table: Table, wanted: Wanted) -> str | None:
    """Why `dr` can't answer, if it can't."""
    if not Arms.exist(table):
        return (
            "dr needs one treatment with arms: two values, or a category. If its numbers stand for "
            "arms, list it under --categorical. Otherwise choose auto or linear."
        )
    if table.absorbed:
        return "dr can't absorb fixed effects. Choose auto or linear."
    if wanted.at.covariates:
        return "dr averages over all covariates. Leave them out of --at, or choose auto."
    return None


def suits(table: Table, wanted: Wanted) -> bool:
    """Whether `dr` can answer, and every point is an arm and not a dose between two."""
    column = table["treatment"][0]
    points = wanted.at.points[column.name].values
    return not obstacle(table, wanted) and bool(np.isin(points, column.values).all())


def _answer(
    terms: np.ndarray, groups: np.ndarray, arms: Arms, wanted: Wanted
) -> Answer[np.ndarray]:
    """Lays out the arms' means as `curve` does."""
    values, variances = [], []
    for each in (each for each in wanted.sets if isinstance(each, Interventions)):
        places = arms.places(each)
        by_arm = [
            [mean_answer(column, groups) for column in rows.T]
            for rows in (terms, terms - terms[:, places[:1]])
        ]
        values.append(np.array([[a.value for a in row] for row in by_arm])[:, places])
        variances.append(np.array([[a.stderr**2 for a in row] for row in by_arm])[:, places])
    return Answer(np.hstack(values), pooled=Variance(np.hstack(variances), int(groups.max())))
