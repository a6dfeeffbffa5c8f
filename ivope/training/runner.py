"""Runs methods: through the learner, with progress and checkpoints, and over a user's grid."""

import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ivope.errors import FitError, InputError
from ivope.methods.parts.base import Fit, Method, Plan
from ivope.methods.parts.criterion import Criterion
from ivope.problems.problem import Problem, Split
from ivope.training import checkpoints
from ivope.training.learner import Learner, Resident

Grid = Mapping[str, Sequence[Any]]
Progress = Callable[[str, float], None]  # Gets what is being done, and the share of it that is.

MAX_GRID = 256
_CHECKPOINT_SECONDS = 10


def grid_points(method: Method, grid: Grid) -> list[Method]:
    """The method under each combination of a grid's values."""
    lists = {k: v if isinstance(v, list | tuple | np.ndarray) else [v] for k, v in grid.items()}
    size = math.prod(len(values) for values in lists.values())
    if not 1 <= size <= MAX_GRID:
        raise InputError(f"The grid has {size:,} combinations. Give from 1 to {MAX_GRID}.")
    points = (dict(zip(lists, point, strict=True)) for point in itertools.product(*lists.values()))
    return [replace(method, **point) for point in points]


@dataclass(frozen=True)
class Runner:
    """Fits methods to problems.

    Attributes:
        seed: Seeds splits, features and training.
        progress: Hears how far the work is.
        checkpoints: A folder in which training is saved as it goes, and resumed from.
    """

    seed: int = 0
    progress: Progress = lambda label, share: None
    checkpoints: Path | None = None

    def reseeded(self, number: int) -> "Runner":
        """A runner with a seed of its own, derived from this one's."""
        return replace(self, seed=int(np.random.default_rng([self.seed, number]).integers(2**31)))

    def fit(self, method: Method, problem: Problem, split: Split | None = None) -> Fit:
        """Fits a method, by default with a tenth of the groups held out from training."""
        split = split or problem.holdout(self.seed)
        plan = method.plan(problem, split, self.seed)
        fit = self.run(plan, Resident(problem.rows, split.train), method.name, method.settings())
        if not np.isfinite(problem.value(fit.function) if fit.value is None else fit.value):
            raise FitError("The fit diverged. Lower `learning_rate`, or raise the ridge.")
        steps = {"steps": plan.stages[-1].steps} if plan.stages else {}
        return replace(fit, diagnostics=steps | fit.diagnostics)

    def run(self, plan: Plan, source: Resident, label: str, settings: Any) -> Any:
        """Runs a plan to its end. `settings`, as JSON can hold them, tell it from other plans."""
        learner = Learner(plan, source, self.seed)
        path = None
        if self.checkpoints and plan.stages:
            description = [label, settings, self.seed, [stage.steps for stage in plan.stages]]
            path = checkpoints.checkpoint_path(self.checkpoints, learner, description, source)
            if path.exists():
                checkpoints.restore(path, learner)
        saved = -math.inf
        try:
            self.progress(label, learner.progress if plan.stages else 0.0)
            while not learner.done:
                learner.step()
                if path and time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    checkpoints.save(path, learner)
                    saved = time.monotonic()
                self.progress(label, learner.progress)
        finally:
            if path:
                checkpoints.save(path, learner)
        return learner.fit()

    def search(self, method: Method, problem: Problem, grid: Grid) -> tuple[Method, Fit]:
        """Fits each point of a grid without some groups, and the best on those groups again.

        Points are compared by the moment criterion, never by their residuals' size.
        """
        points = grid_points(method, grid)
        if len(points) == 1:
            return points[0], self.fit(points[0], problem)
        split = problem.folds(5, self.seed)[0]
        training, criterion = problem.only(split.train), Criterion(problem, split.held)
        scores = []
        for point in points:
            try:
                scores.append(criterion(self.fit(point, training).function).cautious)
            except FitError:
                scores.append(math.inf)
        if min(scores) == math.inf:
            raise FitError("The fit failed at every point of the grid. Try other values.")
        table = [
            {name: point.settings()[name] for name in grid} | {"score": s if s < math.inf else None}
            for point, s in zip(points, scores, strict=True)
        ]
        best = points[int(np.argmin(scores))]
        fit = self.fit(best, problem)
        return best, replace(fit, diagnostics=fit.diagnostics | {"grid": table})
