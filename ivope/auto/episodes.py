"""The default estimator on episodes: it picks a recipe from the data, and checks what it gives."""

import numpy as np

from ivope.auto.bridged import bridged
from ivope.auto.counting import count
from ivope.auto.found import Found
from ivope.auto.learning import learn
from ivope.auto.settings import AutoSettings
from ivope.auto.weights import with_weights
from ivope.checks.coverage import check_coverage
from ivope.checks.few_groups import check_episodes
from ivope.checks.findings import Findings
from ivope.checks.history import allow_for_the_past
from ivope.checks.returns import check_range
from ivope.checks.tails import allow_for_tails
from ivope.estimators.bridged import BridgedValue
from ivope.estimators.episodes import PolicyValue, Valuation
from ivope.estimators.protocol import Estimation, Fitted
from ivope.inference.past_shift import PastShift
from ivope.methods.parts.two_stage import Counted
from ivope.training.runner import Runner

_UNSEEN_TO_GENERALISE = 0.02


class Auto(AutoSettings):
    """Counts exactly where states repeat, and otherwise blends estimates by their backtests."""

    def estimate(self, question: PolicyValue | BridgedValue, runner: Runner) -> Valuation:
        if isinstance(question, BridgedValue):
            plain = self.estimate(question.plain, runner)
            return bridged(question.problem, plain, runner)
        problem, found = question.problem, self._find(question, runner)
        weights = found.weights
        answer, tails = allow_for_tails(problem, found.answer, weights)
        past = runner.once("past", lambda: PastShift.of(problem))
        answer, hidden = allow_for_the_past(
            problem, past, found.fit.function, answer, isinstance(found.fit, Counted)
        )
        covered, picture = check_coverage(problem, found.occupancy, answer.value, found.unseen)
        effective = np.abs(weights).sum() ** 2 / max(np.sum(weights**2), 1e-300)
        covered.measured["effective_rows"] = float(effective)
        measured = Findings(measured=found.fit.diagnostics | {"approximation_error": answer.bias})
        fitted = Estimation(
            answer=answer,
            covers=f"{question.noise}, and {found.covers}",
            settings=self.settings(),
            findings=measured + check_range(problem, answer.value) + found.findings,
            limits=covered + hidden + tails + check_episodes(problem),
            modelled=found.modelled,
            candidates=found.candidates,
            fitted=Fitted(problem, found.fit),
            weights=weights,
            picture=picture,
        )
        return with_weights(fitted, question, runner)

    def _find(self, question: PolicyValue, runner: Runner) -> Found:
        problem = question.problem
        if problem.finite and self.network is None:
            found = count(problem, question.sweep)
            # States that are mere names give a network nothing to generalise from.
            named = problem.domain.states.categories is not None
            if named or not found.unseen or found.unseen.share <= _UNSEEN_TO_GENERALISE:
                return found
        return learn(self, problem, question.sweep, runner)
