"""Weights on logged episodes, gathered piece by piece from logs of any size."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ivope.checks.returns import material_error
from ivope.data import trees
from ivope.data.logs.archive import Archive
from ivope.data.logs.logs import Logs
from ivope.data.logs.pieces import pieces
from ivope.data.policies.density import own_density
from ivope.errors import FitError, InputError
from ivope.estimators.weighted import Weighable, Weighed, Weighted
from ivope.inference import q_folds
from ivope.inference.importance import Residuals, Weighing
from ivope.inference.nuisance import estimated_propensities
from ivope.problems import ratios
from ivope.problems.bellman import Bellman
from ivope.training.runner import Runner

_FEWEST_EPISODES = 10


def _from_start(logs: Logs) -> np.ndarray:
    """Marks the episodes that are logged from their beginning."""
    return np.isin(np.arange(logs.num_episodes), logs.start_episode)


def likelihood(
    problem: Bellman, logs: Logs, width: float | None, rng: np.random.Generator
) -> ratios.Likelihood:
    """How likely a problem's policy is to take the actions of some logs."""
    policy, known = problem.policy, problem.logs.actions
    observed = functools.partial(trees.take, logs.observations)
    drawn = policy.stochastic and not policy.gives_probabilities
    draws = ratios.draws_for(len(logs)) if drawn else 1

    def chances(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        some = observed(rows)
        return np.asarray(sum(policy.probabilities(some, rng) for _ in range(draws))) / draws

    def sample(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return policy.sample(observed(rows), rng)

    if policy.discrete:
        logged = np.bincount(known, minlength=policy.num_actions) > 0
        labels = [f"action {k}" for k in range(policy.num_actions)]
        return ratios.of_choices(chances, logs.actions, logged, labels, rng)
    density = own_density(policy.function, observed, logs.actions)
    return ratios.of_amounts(sample, draws, logs.actions, known, width, rng, density)


@dataclass(frozen=True, eq=False)
class WeightedEpisodes(Weighable):
    """A policy's value from the logs' own starts."""

    noise: ClassVar[str] = "sampling noise, clustered by episode"
    unit: ClassVar[str] = "episodes"
    problem: Bellman
    archive: Archive
    _qs: list[q_folds.Q] = field(default_factory=list)

    def _pieces(self) -> Iterator[Logs]:
        if self.archive.complete:
            yield self.problem.logs
            return
        for source in self.archive.sources:
            yield from pieces(source, self.archive.options)

    def obstacle(self) -> str | None:
        """Why these episodes can't be weighted, whatever their propensities."""
        logs = self.problem.logs
        if (self.problem.start_groups < 0).all() and self.archive.complete:
            return "Weights can't move episodes to other start states. Leave out --starts"
        if _from_start(logs).sum() < _FEWEST_EPISODES:
            return f"Weights need {_FEWEST_EPISODES} episodes that are logged from their start"
        return None

    def _propensities(self, logs: Logs, method: Weighted, runner: Runner) -> np.ndarray:
        if method.estimate_propensities:
            states, count = self.problem.domain.states, self.problem.policy.num_actions
            facts = (logs.actions, count and int(logs.actions.max()) + 1, logs.episode, runner.seed)

            def estimate() -> np.ndarray:
                return estimated_propensities(states(logs.observations), *facts)

            return runner.once("propensities", estimate) if self.archive.complete else estimate()
        if logs.propensities is None:
            raise InputError(
                f"{method.name} needs the logger's propensities, which the logs lack. Name them "
                "with --propensity-column, pass --set estimate_propensities=true to have them "
                "estimated, or use mwl or auto, which need none."
            )
        return logs.propensities

    def weigh(self, method: Weighted, runner: Runner) -> Weighed:
        problem, rng, parts = self.problem, np.random.default_rng(runner.seed), []
        for logs in self._pieces():
            propensities = self._propensities(logs, method, runner)
            if obstacle := self.obstacle():
                raise FitError(f"{obstacle}, or use auto.")
            likely, started = likelihood(problem, logs, method.kernel_width, rng), _from_start(logs)
            coarse = likely.values if likely.coarse is None else likely.coarse
            columns = (likely.values / propensities, coarse / propensities, logs.rewards)
            columns += (logs.steps(), logs.timeouts, likely.unsupported(propensities))
            parts.append([column[started[logs.episode]] for column in columns])
        fine, coarse, rewards, step, cut, unlogged = map(np.concatenate, zip(*parts, strict=True))
        count = int(np.sum(step == 0))
        paired = self.archive.complete and count == problem.logs.num_episodes
        weighing = Weighing(
            ratios=fine,
            coarse=None if likely.coarse is None else coarse,
            rewards=rewards.astype(np.float64),
            step=step,
            groups=np.arange(count),
            source="episodes" if paired else "weighted episodes",
            discount=problem.discount,
            bounds=problem.possible_returns(),
        )
        slack = 2 * problem.policy.num_actions / count if method.estimate_propensities else None
        weighed = self.checked(weighing, float(unlogged.mean()), likely.example, slack)
        left = problem.discount * float(weighing.by_episode(cut).mean())
        if left * max(abs(problem.level), problem.spread) > material_error(problem, problem.level):
            weighed.findings.warn(
                "fitted_tail",
                f"Time limits cut off about {left:.0%} of the sum, where the weights stop. A fitted "
                "Q gives that part, and the interval leaves out its error. Give a --horizon that "
                "the episodes reach, or use auto.",
            )
        return weighed

    def _fitted(self, runner: Runner) -> list[q_folds.Q]:
        if not self._qs:
            runner.progress("fitting Q for the weights", 0.0)
            self._qs.extend(q_folds.fit_folds(self.problem, runner.seed))
        return self._qs

    def rewards(self, runner: Runner) -> Residuals:
        parts = []
        for logs in self._pieces():
            qs = self._fitted(runner) if logs.timeouts.any() else []
            rewards = logs.rewards + q_folds.tails(self.problem, qs, logs, runner.seed)
            parts.append(rewards[_from_start(logs)[logs.episode]])
        return Residuals(0.0, np.concatenate(parts))

    def residuals(self, runner: Runner) -> Residuals:
        parts = []
        for logs in self._pieces():
            found = q_folds.residuals(self.problem, self._fitted(runner), logs, runner.seed)
            started = _from_start(logs)
            parts.append((np.asarray(found.baseline)[started], found.errors[started[logs.episode]]))
        return Residuals(*map(np.concatenate, zip(*parts, strict=True)))
