"""A whole evaluation on a simulator, where the truth can be measured too."""

from typing import Any, NamedTuple

import dm_env
import numpy as np
from bsuite.environments import mountain_car

from ivope.api.arguments import check_seed
from ivope.api.evaluate import evaluate
from ivope.results.evaluation import Evaluation
from ivope.results.text import number, span, table
from ivope.simulators import record, true_value, with_action_noise
from ivope.training.runner import Progress

DISCOUNT = 0.99
EPISODES = 400
ROLLOUTS = 1000


class Demo(NamedTuple):
    """The estimates from logs, and the mean return of rollouts with its standard error."""

    evaluation: Evaluation
    truth: float
    truth_stderr: float

    def summary(self) -> str:
        """The estimates beside the truth."""
        evaluation, margin = self.evaluation, 1.96 * self.truth_stderr

        def row(name: str, value: float | None, interval: Any) -> list[str]:
            error = "-" if value is None else f"{(value - self.truth) / abs(self.truth):+.1%}"
            return [name, number(value), span(interval), error]

        truth = (self.truth - margin, self.truth + margin)
        rows = [
            ["truth, from rollouts", number(self.truth), span(truth), ""],
            row("auto, from the logs", evaluation[0].value, evaluation[0].interval),
            row("FQE, from the logs", evaluation[1].value, evaluation[1].interval),
            row("the logged return", evaluation.logged_return, None),
        ]
        title = f"Noisy mountain car: {evaluation.headline()}"
        return f"{title}\n\n{table(['the better policy', 'value', '95% interval', 'error'], rows)}"

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self.evaluation.to_dict() | {"truth": self.truth, "truth_stderr": self.truth_stderr}


def _environment(seed: int) -> dm_env.Environment:
    return with_action_noise(mountain_car.MountainCar(seed=seed), 0.2, seed)


def _pushing(observations: np.ndarray, randomness: float) -> np.ndarray:
    """Pushes the way the car is moving, but acts at random some of the time."""
    rightwards = observations[:, 0, 1] > 0
    return (1 - randomness) * np.eye(3)[2 * rightwards] + randomness / 3


def demo(seed: int, progress: Progress) -> Demo:
    """Logs a careless driver, and evaluates a careful one."""

    def careful(observations: np.ndarray) -> np.ndarray:
        return _pushing(observations, 0.1)

    seed = check_seed(seed)
    progress("logging", 0.0)
    logs = record(_environment, lambda x: _pushing(x, 0.4), episodes=EPISODES, seed=seed)
    evaluation = evaluate(
        logs, careful, discount=DISCOUNT, method=["auto", "fqe"], seed=seed, progress=progress
    )
    progress("rolling out", 0.0)
    truth = true_value(_environment, careful, discount=DISCOUNT, episodes=ROLLOUTS, seed=seed + 1)
    return Demo(evaluation, *truth)
