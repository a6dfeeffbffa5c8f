"""The default estimator for one-step logs: doubly robust, with the largest weights held back."""



from ivope.estimators.protocol import Estimation
from ivope.estimators.weighted import Weighable, Weighed, Weighted
from ivope.inference.answer import Answer
from ivope.problems.problem import Problem
from ivope.training.runner import Runner


class BanditAuto(Weighted):
    """Doubly robust with shrinkage (Su, Dimakopoulou, Krishnamurthy and Dudík, 2020)."""

    name: str = "auto"

    def answer(self, question: Weighable, weighed: Weighed, runner: Runner) -> Answer[float]:
        return weighed.weighing.answer(question.residuals(runner), True)

    def estimate(self, question: Weighable, runner: Runner) -> Estimation[Problem, float]:
        return super().estimate(question, runner)
