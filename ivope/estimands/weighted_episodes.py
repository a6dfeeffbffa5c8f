"""Weights on logged episodes, gathered piece by piece from logs of any size."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ivope.checks.findings import material_size
from ivope.data import limits, trees
from ivope.data.logs.logs import Logs
from ivope.data.policies.density import own_density
from ivope.errors import FitError, InputError
from ivope.estimands.weighting import Weighting, Weights
from ivope.inference.importance import ImportanceSample, Residuals
from ivope.inference.q_folds import CrossFittedQ
from ivope.inference.units import Units
from ivope.nuisance import estimated_propensities
from ivope.problems import ratios
from ivope.problems.bellman import Bellman
from ivope.problems.problem import FEW_GROUPS
from ivope.training.runner import Memo, Runner
from ivope.training.sweep import Sweep

_TRIAL_ROWS = 20_000  # A budget of time.


def _started(problem: Bellman) -> tuple[Logs, np.ndarray]:
    """The episodes that are logged from their start, up to any gap, and their groups."""
    logs = problem.logs
    kept = np.isin(np.arange(logs.num_episodes), logs.start_episode)
    return logs.only(kept).until_gaps(), problem.groups[logs.steps() == 0][kept]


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
class WeightedEpisodes(Weighting):
    """A policy on the episodes that are logged from their start."""

    problem: Bellman
    sweep: Sweep | None
    memo: Memo = field(default_factory=Memo)

    def _pieces(self) -> Iterator[tuple[Bellman, Logs, np.ndarray]]:
        for piece in self.sweep.problems(self.problem) if self.sweep else [self.problem]:
            if piece.logs.start_episode.max(initial=-1) >= 0:
                yield piece, *_started(piece)

    def obstacle(self) -> str | None:
        """Why these episodes can't be weighted, whatever their propensities."""
        if not self.problem.own_starts:
            return "Weights can't move episodes to other start states. Leave out --starts"
        if np.sum(self.problem.logs.start_episode >= 0) < FEW_GROUPS:
            return f"Weights need {FEW_GROUPS} episodes that are logged from their start"
        if self.sweep and self.sweep.transitions > limits.MAX_ROWS:
            return f"Weights serve up to {limits.MAX_ROWS:,} steps. Use a part of the logs"
        return None

    def hopeless(self, runner: Runner) -> bool:
        """Whether one or two of the first episodes of large logs take all their weight."""
        logs = _started(self.problem)[0]
        if len(logs) <= _TRIAL_ROWS or logs.propensities is None:
            return False
        logs = logs.only(np.arange(logs.num_episodes) < max(logs.episode[_TRIAL_ROWS], FEW_GROUPS))
        likely = likelihood(self.problem, logs, None, np.random.default_rng(runner.seed))
        trial = ImportanceSample(
            ratios=likely.values / logs.propensities,
            rewards=logs.rewards,
            step=logs.steps(),
            units=Units("trial", np.arange(logs.num_episodes)),
            discount=self.problem.discount,
        )
        return trial.units.effective_size(trial.final) < 3

    def _estimated(self, logs: Logs, weights: np.ndarray, runner: Runner) -> np.ndarray:
        def estimate() -> np.ndarray:
            states = self.problem.domain.states(logs.observations)
            count = int(logs.actions.max()) + 1 if logs.discrete else 0
            by_row = weights[logs.episode] / weights[logs.episode].mean()
            given: dict[str, Any] = {"weights": by_row} if self.problem.weighted else {}
            facts = states, logs.actions, count, logs.episode, runner.seed
            return estimated_propensities(*facts, learners=runner.learners, **given)

        return estimate() if self.sweep else runner.once("propensities", estimate)

    def weights(self, estimated: bool, width: float | None, runner: Runner) -> Weights:
        if self.problem.logs.propensities is None and not estimated:
            raise InputError(
                "ips, snips and dr need the behaviour policy's propensities, which the logs lack. "
                "Name them with --propensity-column, pass --set estimate_propensities=true to have "
                "them estimated, or use mwl or auto, which need none."
            )
        if obstacle := self.obstacle():
            raise FitError(f"{obstacle}, or use auto.")
        return self.memo.once((estimated, width), lambda: self._weights(estimated, width, runner))

    def _weights(self, estimated: bool, width: float | None, runner: Runner) -> Weights:
        problem, rng, parts = self.problem, np.random.default_rng(runner.seed), []
        for piece, logs, groups in self._pieces():
            sampled = piece.row_weights[np.unique(piece.groups, return_index=True)[1]][groups]
            copies = np.ones(len(groups)) if piece.copies is None else piece.copies[groups]
            chances = self._estimated(logs, sampled, runner) if estimated else logs.propensities
            likely = likelihood(problem, logs, width, rng)
            coarse = likely.values if likely.coarse is None else likely.coarse
            by_row = (
                likely.values / chances,
                coarse / chances,
                likely.unsupported(np.asarray(chances)),
            )
            parts.append((*by_row, logs.rewards, logs.steps(), logs.timeouts, sampled, copies))
        fine, coarse, unlogged, rewards, step, cut, sampled, copies = map(
            np.concatenate, zip(*parts, strict=True)
        )
        if self.sweep:
            units = Units(f"all {problem.sample}", np.arange(len(copies)), None, copies)
        else:  # Numbered as a fitted Q's are, so that the two can be paired.
            every = np.ones(problem.episodes.num_episodes)
            every[groups] = copies
            units = Units(problem.sample, groups, None, every)
        sample = ImportanceSample(
            ratios=fine,
            coarse=None if likely.coarse is None else coarse,
            rewards=rewards.astype(np.float64),
            step=step,
            units=replace(units, weights=sampled / sampled.mean()),
            discount=problem.discount,
            bounds=problem.possible_returns(),
        )
        slack = 2 * problem.policy.num_actions / len(copies) if estimated else None
        found = Weights.checked(sample, "episodes", float(unlogged.mean()), likely.example, slack)
        left = problem.discount * float(sample.by_episode(cut).mean())
        size = max(abs(problem.level), problem.spread)
        if left * size <= material_size(problem.level, problem.spread):
            return found
        found.findings.warn(
            "fitted_tail",
            f"Time limits cut off about {left:.0%} of the sum, where the weights stop. A fitted Q "
            "gives that part. Give a --horizon that the episodes reach, or use auto.",
        )
        return found._replace(cut_short=True)

    def _q(self, runner: Runner) -> CrossFittedQ:
        facts = self.problem, *_started(self.problem), runner.seed, runner.learners.outcome
        runner.progress("fitting Q for the weights", 0.0)
        return self.memo.once(CrossFittedQ, lambda: CrossFittedQ(*facts))

    def rewards(self, runner: Runner) -> Residuals:
        q = self._q(runner)
        return Residuals(0.0, np.concatenate([q.completed(logs) for _, logs, _ in self._pieces()]))

    def residuals(self, runner: Runner) -> Residuals:
        def residuals() -> Residuals:
            parts = [self._q(runner).residuals(logs) for _, logs, _ in self._pieces()]
            return Residuals(*map(np.concatenate, zip(*parts, strict=True)))

        return self.memo.once("residuals", residuals)
