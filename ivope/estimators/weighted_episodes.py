"""Weights on logged episodes, gathered piece by piece from logs of any size."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ivope.checks.returns import material_error
from ivope.data import limits, trees
from ivope.data.logs.archive import Archive
from ivope.data.logs.logs import Logs
from ivope.data.logs.pieces import pieces
from ivope.data.policies.density import own_density
from ivope.errors import FitError, InputError
from ivope.estimators.weighted import Weighable, Weighed, Weighted
from ivope.inference import q_folds
from ivope.inference.importance import Residuals, Weighing
from ivope.inference.weighted import effective_size
from ivope.nuisance import estimated_propensities
from ivope.problems import ratios
from ivope.problems.bellman import Bellman
from ivope.training.runner import Runner

_FEWEST_EPISODES = 10
_TRIAL_ROWS = 20_000


def _started(logs: Logs) -> np.ndarray:
    """Marks the episodes that are logged from their start, with the whole horizon left."""
    return np.isin(np.arange(logs.num_episodes), logs.start_episode)


def likelihood(
    problem: Bellman, logs: Logs, width: float | None, rng: np.random.Generator
) -> ratios.Likelihood:
    """How likely a problem's policy is to take the actions of some logs."""
    policy, known = problem.policy, problem.logs.actions
    observed = functools.partial(trees.take, logs.observations)
    drawn = policy.stochastic and not policy.gives_probabilities
    draws = ratios.draws_for(len(known)) if drawn else 1

    def chances(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        some = observed(rows)
        return np.asarray(sum(policy.probabilities(some, rng) for _ in range(draws))) / draws

    def sample(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return policy.sample(observed(rows), rng)

    if policy.discrete:
        logged = np.bincount(known, minlength=policy.num_actions) > 0
        names = problem.logs.action_names()
        labels = [f"action {k}" for k in (*names, *range(len(names), policy.num_actions))]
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

    @functools.cached_property
    def _sample(self) -> Logs:
        return self.problem.logs.only(_started(self.problem.logs))

    @functools.cached_property
    def _groups(self) -> np.ndarray:
        """The problem's group for each episode of the sample."""
        logs = self.problem.logs
        return self.problem.groups[logs.steps() == 0][_started(logs)]

    def _pieces(self) -> Iterator[Logs]:
        if self.archive.complete:
            yield self._sample
            return
        for source in self.archive.sources:
            for piece in pieces(source, self.archive.options):
                if (started := _started(piece)).any():
                    yield piece.only(started)

    def obstacle(self) -> str | None:
        """Why these episodes can't be weighted, whatever their propensities."""
        logs = self.problem.logs
        if (self.problem.start_groups < 0).all() and self.archive.complete:
            return "Weights can't move episodes to other start states. Leave out --starts"
        if _started(logs).sum() < _FEWEST_EPISODES:
            return f"Weights need {_FEWEST_EPISODES} episodes that are logged from their start"
        if self.archive.counts["transitions"] > limits.MAX_ROWS:
            return f"Weights serve up to {limits.MAX_ROWS:,} steps. Use a part of the logs"
        return None

    def hopeless(self, runner: Runner) -> bool:
        """Whether one or two of the first episodes of large logs take all their weight."""
        logs = self._sample
        if len(logs) <= _TRIAL_ROWS:
            return False
        logs = logs.only(
            np.arange(logs.num_episodes) < max(logs.episode[_TRIAL_ROWS], _FEWEST_EPISODES)
        )
        likely = likelihood(self.problem, logs, None, np.random.default_rng(runner.seed))
        trial = Weighing(
            ratios=likely.values / self._propensities(logs, False, runner),
            coarse=None,
            rewards=logs.rewards,
            step=logs.steps(),
            groups=np.arange(logs.num_episodes),
            source="trial",
            discount=self.problem.discount,
        )
        return effective_size(trial.final) < 3

    def _propensities(self, logs: Logs, estimated: bool, runner: Runner) -> np.ndarray:
        if logs.propensities is not None and not estimated:
            return logs.propensities

        def estimate() -> np.ndarray:
            states = self.problem.domain.states(logs.observations)
            count = int(logs.actions.max()) + 1 if logs.discrete else 0
            return estimated_propensities(states, logs.actions, count, logs.episode, runner.seed)

        return runner.once("propensities", estimate) if self.archive.complete else estimate()

    def weigh(self, method: Weighted, runner: Runner) -> Weighed:
        problem, rng, parts = self.problem, np.random.default_rng(runner.seed), []
        if problem.logs.propensities is None and not method.estimate_propensities:
            raise InputError(
                f"{method.name} needs the logger's propensities, which the logs lack. Name them "
                "with --propensity-column, pass --set estimate_propensities=true to have them "
                "estimated, or use mwl or auto, which need none."
            )
        if obstacle := self.obstacle():
            raise FitError(f"{obstacle}, or use auto.")
        for logs in self._pieces():
            chances = self._propensities(logs, method.estimate_propensities, runner)
            likely = likelihood(problem, logs, method.kernel_width, rng)
            coarse = likely.values if likely.coarse is None else likely.coarse
            ratio = (likely.values / chances, coarse / chances)
            parts.append(
                (*ratio, logs.rewards, logs.steps(), logs.timeouts, likely.unsupported(chances))
            )
        fine, coarse, rewards, step, cut, unlogged = map(np.concatenate, zip(*parts, strict=True))
        count = int(np.sum(step == 0))
        paired = self.archive.complete and count == problem.groups.max() + 1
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
                f"Time limits cut off about {left:.0%} of the sum, where the weights stop. A "
                "fitted Q gives that part. Give a --horizon that the episodes reach, or use auto.",
            )
            return weighed._replace(cut_short=True)
        return weighed

    def _fitted(self, runner: Runner) -> list[q_folds.Q]:
        if not self._qs:
            runner.progress("fitting Q for the weights", 0.0)
            self._qs.extend(
                q_folds.fit_folds(self.problem, self._sample, self._groups, runner.seed)
            )
        return self._qs

    def rewards(self, runner: Runner) -> Residuals:
        def completed(logs: Logs) -> np.ndarray:
            qs = self._fitted(runner) if logs.timeouts.any() else []
            return logs.rewards + q_folds.tails(self.problem, qs, logs, runner.seed)

        return Residuals(0.0, np.concatenate([completed(logs) for logs in self._pieces()]))

    def residuals(self, runner: Runner) -> Residuals:
        qs = self._fitted(runner)
        parts = [q_folds.residuals(self.problem, qs, logs, runner.seed) for logs in self._pieces()]
        return Residuals(*map(np.concatenate, zip(*parts, strict=True)))
