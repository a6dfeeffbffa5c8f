"""The estimator of a statistic of returns: samples of episodes, weighted by their errors."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ivope.auto.blend import Candidate, Proposal, blend
from ivope.auto.clone import fit_clone
from ivope.auto.episodes import Auto
from ivope.auto.modelled import Modelled, small_models
from ivope.auto.returns.lasting import missed_variance, with_variance
from ivope.auto.returns.sampling import Sums
from ivope.auto.returns.simulated import Rewards, Simulated
from ivope.auto.returns.stitching import Stitcher, episode_weights
from ivope.auto.returns.weighing import Tested, mean_of
from ivope.auto.weights import sound_weights
from ivope.checks.dropout import design_effect
from ivope.checks.findings import MATERIAL, Findings
from ivope.estimands.base import Estimation
from ivope.estimands.policy_value import PolicyValue
from ivope.estimands.return_statistic import ReturnStatistic
from ivope.inference.answer import Answer, Variance
from ivope.inference.returns import LEVELS, Paths, Statistic
from ivope.problems.occupancy import episode_steps
from ivope.problems.traces import known_ratios
from ivope.training.runner import Runner

_BACKTESTED = 2048  # Paths: a budget of time.


class _Samples:
    """One policy's samples of episodes, which all its statistics share."""

    def __init__(self, config: Auto, value: PolicyValue, runner: Runner) -> None:
        self.config, self.value, self.runner = config, value, runner
        self.sums, self.root = Sums(value.problem), value.everyone or value
        mean = config.estimate(value, runner)
        self.mean = value.widened(mean, value.check(runner), runner)
        self.lasting = Findings()
        self.modelled: Modelled | None = self.root.memo.get(Modelled)
        problem, effective = value.problem, mean.findings.measured.get("effective_rows", np.inf)
        starts = problem.start_weights
        episodes = min(starts.sum() ** 2 / (starts @ starts), problem.blocks.max() + 1)
        episodes = episodes if problem.own_starts else problem.blocks.max() + 1
        self.size = max(2.0, episodes * min(1.0, effective / len(problem)) / design_effect(problem))

    @functools.cached_property
    def tested(self) -> dict[str, Tested]:
        """Where states repeat, stitching is exact but for what lasts unseen."""
        sums, runner, seed = self.sums, self.runner, self.runner.seed
        runner.progress("auto: sampling returns", 0.0)
        facts: dict[str, Any] = {
            "logged": sums.logged,
            "steps": sums.steps,
            "value": self.mean.number,
        }
        stitcher = Stitcher(sums, seed, bootstrap=self.modelled is None)
        if self.modelled is None:
            missed = missed_variance(sums, self.value.plain_solve().fit.function)
            paths, self.lasting = with_variance(drawn := stitcher.sample(), missed, seed)
            return {"stitched": Tested(paths=paths, drawn=drawn, cloned=None, **facts)}
        samplers: dict[str, Stitcher | Simulated] = {"stitched": stitcher}
        if trial := self.modelled.trial:
            shared = self.modelled.runner
            model, members = small_models(self.config, self.modelled.problem, shared)
            whole = Sums(self.root.problem)
            rewards = shared.once(Rewards, lambda: Rewards(whole, model, members[0], seed))
            samplers["model"] = Simulated(sums, model, members, rewards, 1.0, seed)
            if not trial.backtest.noise:
                samplers["calm model"] = Simulated(sums, model, members, rewards, 0.0, seed)
        clone = fit_clone(sums.problem, sums.logged.rows, runner)
        tested = {
            name: Tested(
                paths=x.sample(), cloned=x.backtest(sums.logged, clone, _BACKTESTED), **facts
            )
            for name, x in samplers.items()
        }
        # No tilt mends a sampler whose returns hardly overlap those of a far better one.
        gaps = {name: abs(mean_of(x.paths) - self.mean.number.value) for name, x in tested.items()}
        best = min(gaps, key=gaps.__getitem__)
        allowed = gaps[best] + 2 * tested[best].paths.returns.std() + self.mean.number.half_width
        return {name: x for name, x in tested.items() if gaps[name] <= allowed}

    @property
    def spread(self) -> float:
        """The standard deviation of the policy's returns."""
        return min(float(each.paths.returns.std()) for each in self.tested.values())

    @functools.cached_property
    def weighted(self) -> Paths | None:
        """The logged episodes under their importance weights, if those are sound for whole ones."""
        problem, logged = self.sums.problem, self.sums.logged
        if problem.logs.propensities is None or not sound_weights(self.value, self.runner):
            return None
        ratios = known_ratios(problem.policy, problem.logs, problem.rows.instrument, problem.acted)
        if ratios is None or logged.steps < self.sums.steps or logged.cut > MATERIAL / 5:
            return None
        run = episode_steps(problem)[0]
        sums = np.bincount(run[logged.rows], np.log(ratios[logged.rows].clip(1e-300)))
        weights = np.exp(sums[run[logged.first]] - sums[run[logged.first]].max())
        boot = episode_weights(self.sums, self.runner.seed)[:, problem.blocks[logged.first]]
        own = (np.broadcast_to(x, boot.shape) for x in logged.paths[:2])
        return Paths(*own, boot * weights * logged.paths.weights)  # type: ignore[call-arg]

    def _candidate(self, statistic: Statistic, answer: Answer[float], **facts: Any) -> Candidate:
        """No sample of so many episodes rules out one more that fails, or lies beyond its tail.

        The latter is taken to be a standard deviation worse, among the few that the tail holds.
        """
        if statistic.is_chance:
            answer = answer.within(0.0, 1.0)
            answer = replace(
                answer, unseen=(answer.value / self.size, (1 - answer.value) / self.size)
            )
        else:
            worse = self.spread / (self.size * statistic.at)
            answer = answer.within(*self.mean.number.bounds)
            answer = replace(answer, unseen=(worse, 0.0) if statistic.sign > 0 else (0.0, worse))
        return Candidate(Estimation(answer=answer), **facts)

    def sampled(self, statistic: Statistic) -> Candidate:
        """The samplers' blend. They have one sampling noise, so that is added afterwards."""
        exact = self.modelled is None

        def proposal(tested: Tested) -> Proposal:
            def propose(_: Candidate | None) -> Candidate:
                answer, backtest = tested.answer(statistic)
                noise = statistic.noise(tested.corrected, self.size)
                error = float(np.hypot(answer.bias, noise / 2)) or None
                return Candidate(Estimation(answer=answer), backtest, error)

            return propose

        spread = 1.0 if statistic.is_chance else self.value.spread
        found = blend({name: proposal(x) for name, x in self.tested.items()}, spread).found
        weights = self.weights(found)
        if exact:
            scores = _scores(statistic, self.tested["stitched"].corrected)
            answer = replace(found.number, scores=scores).inflated(design_effect(self.sums.problem))
        else:
            noises = (w * statistic.noise(x.corrected, self.size) for x, w in weights.items())
            answer = replace(found.number, pooled=Variance(sum(noises) ** 2, np.inf))
        hidden = self.value.memo.get("hidden", Findings())
        findings = Findings(ceiling="solid" if exact else "rough") + Findings.of(hidden.notices)
        findings += self.lasting if statistic.name != "failure" else Findings()
        answer = self._candidate(statistic, answer).found.number
        return Candidate(replace(found, answer=answer, findings=found.findings + findings))

    def weights(self, found: Estimation) -> dict[Tested, float]:
        """Each sampler's share in a blend."""
        rows = {row["name"]: row["weight"] for row in found.reported.get("candidates", ())}
        return {x: rows.get(name, 0.0) if rows else 1.0 for name, x in self.tested.items()}

    def importance(self, statistic: Statistic) -> Candidate | None:
        """It holds whatever is hidden."""
        if (paths := self.weighted) is None:
            return None
        answer = Answer(statistic.of(paths), _scores(statistic, paths))
        return self._candidate(statistic, answer, unbiased=True)

    def distribution(self) -> dict[str, Any]:
        """The quantiles of the best sample, and those of the logs if they are whole, to draw."""
        worst = Statistic("cvar", 0.5)
        found = self.sampled(worst).found
        weights, logged = self.weights(found), self.sums.logged
        paths = max(weights, key=weights.__getitem__).corrected
        paths = self.weighted if self.weighted and not found.findings.supported else paths
        whole = (
            self.sums.problem.discount**logged.steps < 2 * MATERIAL
            or logged.steps == self.sums.steps
        )
        return {
            "policy": paths.pooled().quantiles(LEVELS)[0].tolist(),
            "logged": logged.paths.quantiles(LEVELS)[0].tolist() if whole else None,
        }


def _scores(statistic: Statistic, paths: Paths) -> dict[str, np.ndarray]:
    """Terms whose sum has the variance of the replicates. Those are the same for every policy."""
    values = statistic(paths)
    return {"replicates": (values - values.mean()) / np.sqrt(len(values))}


@dataclass(frozen=True)
class ReturnsAuto:
    """Blends the samplers, and then the weighted episodes. `config` gives the mean."""

    config: Auto
    name: str = "auto"

    def settings(self) -> dict[str, Any]:
        return self.config.settings()

    def _samples(self, value: PolicyValue, runner: Runner) -> _Samples:
        return value.memo.once(_Samples, lambda: _Samples(self.config, value, runner))

    def estimate(self, estimand: ReturnStatistic, runner: Runner) -> Estimation:
        samples, statistic = self._samples(estimand.value, runner), estimand.statistic
        proposals: dict[str, Proposal] = {
            "stitched": lambda _: samples.sampled(statistic),
            "weighted": lambda _: samples.importance(statistic),
        }
        found, mean = blend(proposals, estimand.spread).found, samples.mean.findings
        # Whatever puts the mean in doubt puts the whole distribution in doubt.
        doubts = Findings(list(mean.notices), ceiling=mean.ceiling)
        return replace(
            found,
            findings=doubts + found.findings,
            reported=found.reported | {"at": statistic.at, "sign": statistic.sign},
        )

    def distribution(self, value: PolicyValue, runner: Runner) -> dict[str, Any]:
        """The quantiles of a policy's returns, and of the logged ones."""
        return self._samples(value, runner).distribution()
