"""The recipe for states that don't repeat: three candidates, weighted by their measured errors.

docs/auto.md gives the formulas.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ivope.auto import backtest, simulation
from ivope.auto.blend import Blend, beyond, blend, likely_error, widened
from ivope.auto.crossfit import CrossFit, cross_fit, loggers_q, q_steps
from ivope.auto.found import Found
from ivope.auto.settings import AutoSettings
from ivope.checks.convergence import not_converged, starved
from ivope.checks.findings import Findings
from ivope.checks.returns import material_error
from ivope.checks.termination import check_termination
from ivope.core.networks import Params
from ivope.core.rows import count
from ivope.errors import FitError
from ivope.estimators.protocol import Candidate
from ivope.inference.answer import LEVEL, Answer
from ivope.inference.influence import corrected
from ivope.methods.parts.base import Fit, scaled_steps
from ivope.methods.parts.density import DensityModel
from ivope.problems.bellman import Bellman
from ivope.training.runner import Runner
from ivope.training.sweep import Sweep

_NARROW_STATE = 8
_PATHS = 512


def learn(config: AutoSettings, problem: Bellman, sweep: Sweep, runner: Runner) -> Found:
    """Blends two estimates from Q, and then that blend with rollouts in learned models."""
    problem = problem.traced()
    steps, crossed = q_steps(config, problem), cross_fit(config, problem, runner)
    occupancy, nearest = backtest.occupancy(problem), backtest.Nearest.of(problem)
    by_start = problem.spread * crossed.function(problem.target)
    starts = float(
        by_start.std() / np.sqrt(count(by_start))
    )  # The noise that all candidates share.

    answers, backtests = _from_q(crossed, occupancy, sweep, starts)
    from_q = blend(answers, [likely_error(each, starts) for each in answers])
    reach = backtest.extrapolation(crossed, nearest, occupancy, from_q.answer.value)
    answer, conflict = widened(from_q.answer, reach), from_q.conflict
    candidates = [
        Candidate(name, each.value, tested, math.hypot(error, reach), float(weight))
        for name, each, tested, error, weight in zip(
            ("traces", "iv"), answers, backtests, from_q.errors, from_q.weights, strict=True
        )
    ]
    recipe = "Q learned along episodes and an IV solve on its features"
    diagnostics = {
        "steps": steps,
        "network_value": crossed.curve[-1],
        "iv_value": answers[1].value,
        "nearest_distance": nearest.distance,
        "extrapolation_error": reach,
    }

    needs_model = answer.half_width > 2 * material_error(problem, answer.value)
    trial, weight = None, 0.0
    if config.model and simulation.can_model(problem):
        try:
            model, trained = _models(config, problem, runner)
            runner.progress("auto: rollouts", 0.0)
            paths = _PATHS * math.ceil(config.work)
            trial = simulation.try_in_models(
                nearest, model, trained, crossed.function, paths, runner
            )
        except FitError as error:
            recipe += f", but no model, which failed ({str(error).partition('.')[0].lower()})"
    if trial:
        value, tested, own = trial.estimate()
        rolled = _possible(problem, Answer(value, answer.samples, unshared=own))
        both = blend([answer, rolled], [likely_error(answer, starts), own])
        answer, weight = _holding_both(problem, both, answer, rolled), float(both.weights[1])
        moved = abs(answer.value - from_q.answer.value)
        needs_model |= moved > material_error(problem, answer.value)
        conflict = math.hypot((1 - weight) * conflict, both.conflict)
        candidates = [c._replace(weight=c.weight * (1 - weight)) for c in candidates]
        candidates.append(Candidate("model", rolled.value, tested, own, weight))
        recipe = recipe.replace(" and ", ", ") + " and rollouts in learned models"
        diagnostics |= {"model_value": rolled.value, "model_error": tested, "model_weight": weight}
        diagnostics["model_noise"] = trial.noisy

    diagnostics = {"recipe": f"{recipe}, weighted by their measured errors", **diagnostics}
    fit = Fit(
        crossed.function,
        value=answer.value,
        curve=crossed.curve,
        steps=steps,
        diagnostics=diagnostics,
    )
    return Found(
        fit=fit,
        answer=answer,
        covers="approximation error, as backtests and held-out episodes measure it",
        weights=crossed.weights,
        occupancy=occupancy,
        candidates=tuple(candidates),
        modelled=weight > 0.5 and needs_model,
        findings=_check(problem, fit, answer, conflict, trial),
    )


def shared_fits(
    config: AutoSettings, problem: Bellman
) -> list[Callable[[AutoSettings, Bellman, Runner], object]]:
    """What `learn` fits once for all policies. Where states repeat it may need none of them."""
    if problem.finite and config.network is None:
        return []
    return [loggers_q, _models] if config.model and simulation.can_model(problem) else [loggers_q]


def _from_q(
    crossed: CrossFit, occupancy: np.ndarray, sweep: Sweep, starts: float
) -> tuple[list[Answer[float]], list[float]]:
    """The networks' estimate and the solves', and the backtest of each."""
    problem = crossed.problem
    (traced, first), (solved, second) = crossed.traced(occupancy), crossed.solved(occupancy)
    if not sweep.archive.complete:
        probes = [(fold.network, fold.weighting) for fold in crossed.folds]
        solved = replace(corrected(problem, sweep, probes), unshared=solved.unshared)
    noise = likely_error(replace(traced, unshared=0.0), starts)
    # The first backtest was taken off its estimate, but on rows that only resemble the policy's,
    # so whether it applies is an even bet. The second stands in full.
    answers = [widened(traced, beyond(first, noise) / 2), widened(solved, beyond(second, noise))]
    return [_possible(problem, each) for each in answers], [first, second]


def _disagree(problem: Bellman, answer: Answer[float], conflict: float) -> bool:
    return conflict > max(material_error(problem, answer.value) / 2, answer.stderr)


def _holding_both(problem: Bellman, both: Blend, *sides: Answer[float]) -> Answer[float]:
    """Where two estimates disagree, one has an error that wasn't measured, and it may be either.

    So the interval holds that of the outweighed one, unless its weight fits in the tail.
    """
    lesser = both.weights.argmin()
    if both.weights[lesser] > (1 - LEVEL) / 2 and _disagree(problem, both.answer, both.conflict):
        return both.answer.checked_by(replace(sides[lesser], bounds=problem.possible_returns()))
    return both.answer


def _possible(problem: Bellman, answer: Answer[float]) -> Answer[float]:
    return replace(answer, value=float(np.clip(answer.value, *problem.possible_returns())))


def _models(
    config: AutoSettings, problem: Bellman, runner: Runner
) -> tuple[DensityModel, list[Params]]:
    """The model, and its parameters under each seed."""
    model, wide = (
        simulation.model_of(problem, config.model_widths),
        problem.randomness.columns > _NARROW_STATE,
    )

    def train() -> list[Params]:
        bare = simulation.model_of(simulation.without_policy(problem), config.model_widths)
        usual = (6500 if wide else 4000) * config.work
        steps = config.model_steps or scaled_steps(problem, int(usual))
        return simulation.fit_models(bare, 3 if wide or config.work > 1 else 2, steps, runner)

    return model, runner.once((config, model.density), train)


def _check(
    problem: Bellman,
    fit: Fit,
    answer: Answer[float],
    conflict: float,
    trial: simulation.Trial | None,
) -> Findings:
    found, tolerance = check_termination(problem), material_error(problem, answer.value)
    if len(problem.folds(2, 0)) == 1:
        found.warn(
            "few_episodes",
            f"The logs hold only {len(problem)} transition(s), too few to hold any out, so the "
            "interval can't see overfitting and may be far too narrow. Log more.",
        )
    moved = abs(answer.value - fit.curve[-1])
    if starved(problem, fit) and moved > tolerance:
        found += not_converged(f"the networks' own estimate is {moved:.3g} away")
    if _disagree(problem, answer, conflict):
        found.warn(
            "methods_disagree",
            f"The candidates of auto spread {conflict:.2g} further than their measured errors "
            "explain, and the interval was widened for that. Compare them in `candidates`, try "
            "--effort thorough, or log closer to the policy.",
        )
    elif trial:
        # With its whole backtest taken off, a model gives the logged return plus the difference
        # that the policy makes in it. Even a poor model may see a policy fail.
        paired = trial.values - trial.backtests
        furthest = paired[np.abs(paired - answer.value).argmax()]
        if (
            abs(furthest - answer.value)
            > 2 * tolerance + answer.half_width + 3 * trial.backtest_noise
        ):
            found.warn(
                "methods_disagree",
                f"In one of auto's models the policy earns {furthest:.4g}, even allowing for that "
                "model's error on the logs. The other candidates outweigh it, but a small change "
                "in actions may matter more here than the logs show. Log the policy itself.",
            )
    return found
