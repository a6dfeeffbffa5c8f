"""Runs methods: through the learner, with progress and checkpoints, and over a user's grid."""

import itertools
import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ivope.errors import FitError, InputError
from ivope.methods.parts.base import Fit, Method, Plan, Result, Served
from ivope.methods.parts.criterion import Criterion
from ivope.methods.parts.settings import Config
from ivope.nuisance import Learners
from ivope.training import checkpoints
from ivope.training.learner import Learner, Resident

Grid = Mapping[str, Sequence[Any]]
Progress = Callable[[str, float], None]  # Gets what is being done, and the share of it that is.

_Config = TypeVar("_Config", bound=Config)
_Shared = TypeVar("_Shared")

MAX_GRID = 256
_CHECKPOINT_SECONDS = 10


def grid_points(method: _Config, grid: Grid) -> list[_Config]:
    """The method under each combination of a grid's values."""
    lists = {k: v if isinstance(v, list | tuple | np.ndarray) else [v] for k, v in grid.items()}
    size = math.prod(len(values) for values in lists.values())
    if not 1 <= size <= MAX_GRID:
        raise InputError(f"The grid has {size:,} combinations. Give from 1 to {MAX_GRID}.")
    points = (dict(zip(lists, point, strict=True)) for point in itertools.product(*lists.values()))
    return [method.changed(**point) for point in points]


class Memo(dict[Hashable, Any]):
    """Work that is done once."""

    def once(self, key: Hashable, work: Callable[[], _Shared]) -> _Shared:
        """Does some work, unless it was done. A failure is kept too, and raised again."""
        if key not in self:
            try:
                self[key] = work()
            except (FitError, InputError) as error:
                self[key] = error
        if isinstance(self[key], Exception):
            raise self[key]
        return self[key]


@dataclass(frozen=True)
class Runner:
    """Fits methods to problems.

    Attributes:
        seed: Seeds splits, features and training.
        progress: Hears how far the work is.
        checkpoints: A folder in which training is saved as it goes, and resumed from.
        learners: The user's own nuisance models.
        shared: What `once` has kept.
    """

    seed: int = 0
    progress: Progress = lambda label, share: None
    checkpoints: Path | None = None
    learners: Learners = field(default_factory=Learners)
    shared: Memo = field(default_factory=Memo)

    def once(self, key: Hashable, work: Callable[[], _Shared]) -> _Shared:
        """Does work that the policies or methods of a call share."""
        return self.shared.once(key, work)

    def afresh(self) -> "Runner":
        """A runner that shares no work with this one, as for other rewards."""
        return replace(self, shared=Memo())

    def within(self, key: Hashable) -> "Runner":
        """A runner for a part of the data, which shares work with others for the same part."""
        return replace(self, shared=self.once(key, Memo))

    def reseeded(self, number: int) -> "Runner":
        """A runner with a seed of its own, derived from this one's."""
        return replace(self, seed=int(np.random.default_rng([self.seed, number]).integers(2**31)))

    def fit(self, method: Method[Served], problem: Served) -> Fit:
        """Fits a method, with a tenth of the groups held out from training."""
        identity, earlier = method.identity(), method.untraced()
        if self.checkpoints and earlier:
            # A fit that was begun before traces became the default goes on without them.
            begun = self.has_checkpoint(*self._planned(earlier, problem), method.name, identity)
            method = earlier if begun else method
        plan, source = self._planned(method, problem)
        fit = self.run(plan, source, method.name, identity)
        if not np.isfinite(fit.value_on(problem)):
            raise FitError("The fit diverged. Lower `learning_rate`, or raise the ridge.")
        if not plan.stages:
            return fit
        steps = plan.stages[-1].steps
        return replace(fit, steps=steps, diagnostics={"steps": steps} | fit.diagnostics)

    def run(self, plan: Plan[Result], source: Resident, label: str, settings: Any) -> Result:
        """Runs a plan to its end. `settings`, as JSON can hold them, tell it from other plans."""
        learner = Learner(plan, source, self.seed)
        path = self._path(plan, source, label, settings)
        if path and path.exists():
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

    def has_checkpoint(self, plan: Plan[Any], source: Resident, label: str, settings: Any) -> bool:
        """Whether `run` would resume."""
        path = self._path(plan, source, label, settings)
        return bool(path and path.exists())

    def _planned(self, method: Method[Served], problem: Served) -> tuple[Plan[Fit], Resident]:
        posed, split = method.pose(problem), problem.holdout(self.seed)
        return method.plan(posed, split, self.seed), Resident(posed.rows, split.train)

    def _path(self, plan: Plan[Any], source: Resident, label: str, settings: Any) -> Path | None:
        if not (self.checkpoints and plan.stages):
            return None
        description = [label, settings, self.seed, [stage.steps for stage in plan.stages]]
        learner = Learner(plan, source, self.seed)
        return checkpoints.checkpoint_path(self.checkpoints, learner, description, source)

    def search(
        self, method: Method[Served], problem: Served, grid: Grid
    ) -> tuple[Method[Served], Fit]:
        """Fits each point of a grid without some groups, and the best on those groups again.

        Points are compared by the moment criterion, never by their residuals' size.
        """
        points = grid_points(method, grid)
        if len(points) == 1:
            return points[0], self.fit(points[0], problem)
        split = problem.folds(5, self.seed)[0]
        criterion, scores = Criterion(problem, split.held), []
        for point in points:
            training = point.pose(problem).only(split.train)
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
