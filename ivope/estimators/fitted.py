"""A method that fits a function, as an estimator."""

from dataclasses import dataclass, field
from typing import Any

from ivope.estimands.base import Estimand, Estimation
from ivope.methods.parts.base import Method
from ivope.training.runner import Grid, Runner


@dataclass(frozen=True)
class Searched:
    """The estimator of any `Method`, with the values of its settings to choose from."""

    method: Method[Any]
    grid: Grid = field(default_factory=dict, hash=False)

    @property
    def name(self) -> str:
        return self.method.name

    def settings(self) -> dict[str, Any]:
        return self.method.settings()

    def estimate(self, estimand: Estimand, runner: Runner) -> Estimation:
        return estimand.solve(self.method, self.grid, runner)
