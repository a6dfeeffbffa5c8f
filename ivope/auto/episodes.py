"""The default method: it picks a recipe from the data, and measures its own approximation error."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ivope.auto import simulation
from ivope.auto.crossfit import cross_fit
from ivope.checks import history
from ivope.checks.convergence import not_converged, starved
from ivope.checks.coverage import Unseen, check_coverage
from ivope.checks.few_groups import check_episodes
from ivope.checks.findings import Findings
from ivope.checks.returns import check_range, material_error
from ivope.core.networks import Params, Trunk
from ivope.core.rows import Query, take
from ivope.errors import FitError
from ivope.estimators.episodes import PolicyValue, Valuation
from ivope.estimators.protocol import Estimation, Fitted
from ivope.inference.answer import Answer
from ivope.inference.influence import closed_form, corrected
from ivope.methods.fqe import FQE
from ivope.methods.parts.base import Fit, scaled_steps
from ivope.methods.parts.density import Model
from ivope.methods.parts.rollouts import one_head
from ivope.methods.parts.settings import Config, Count, Flag, Penalty, Positive, Widths
from ivope.methods.parts.two_stage import MAX_COEFFICIENTS, cell_fit
from ivope.problems.bellman import Bellman
from ivope.training.runner import Runner
from ivope.training.sweep import Sweep

Effort = Literal["quick", "normal", "thorough"]

_WORK = {"quick": 0.35, "normal": 1.0, "thorough": 3.0}
_UNSEEN_TO_GENERALISE = 0.02
_VISITS = 2000
_WARM_SHARE = 0.25
_NARROW_STATE = 8


class Auto(Config):
    """Counts exactly where states repeat. Otherwise it solves on learned features, and corrects
    that answer by its bias in a learned model, as far as the logs bear the model out.

    Attributes:
        effort: Scales the training, the rollouts and the number of seeds.
        widths: The hidden layers of the network for Q.
        network: A Haiku function to use in place of those layers.
        steps: The number of updates of each such network.
        batch_size: The rows in each.
        learning_rate: Its peak learning rate.
        ridge: Shrinks the solve towards the network's own last layer.
        model: Whether to use a model of the transitions.
        model_widths: Its hidden layers.
        model_steps: Its number of updates.
    """

    name: str = "auto"
    effort: Effort = "normal"
    widths: Widths = (64, 64)
    network: Trunk | None = None
    steps: Count | None = None
    batch_size: Count = 256
    learning_rate: Positive = 3e-3
    ridge: Penalty = 1.0
    model: Flag = True
    model_widths: Widths = (64, 64, 64, 64)
    model_steps: Count | None = None

    def estimate(self, question: PolicyValue, runner: Runner) -> Valuation:
        problem, found = question.problem, None
        if problem.finite and self.network is None:
            found = _count(problem, question.sweep)
            # States that are mere names give a network nothing to generalise from.
            named = problem.domain.states.categories is not None
            found = (
                found
                if named or (found.unseen and found.unseen.share <= _UNSEEN_TO_GENERALISE)
                else None
            )
        found = found or _Learning(self, runner, question.sweep).learn(problem)
        fit, answer, weights = found.fit, found.answer, found.weights
        covered, picture = check_coverage(problem, found.visits, answer.value, found.unseen)
        effective = float(np.abs(weights).sum() ** 2 / max(np.sum(weights**2), 1e-300))
        covered.measured["effective_rows"] = effective
        measured = fit.diagnostics | {"approximation_error": answer.bias}
        return Estimation(
            answer=answer,
            covers=f"{question.noise}, and {found.covers}",
            settings=self.settings(),
            findings=Findings(measured=measured)
            + check_range(problem, answer.value)
            + found.findings,
            limits=covered
            + history.check_history(problem, found.history)
            + check_episodes(problem),
            fitted=Fitted(problem, fit),
            weights=weights,
            picture=picture,
        )


class _Found(NamedTuple):
    """What one recipe found. `history` is the share of a transition that the past explains."""

    fit: Fit
    answer: Answer[float]
    covers: str
    weights: np.ndarray
    visits: Query
    history: float | None
    findings: Findings
    unseen: Unseen | None = None


@dataclass(frozen=True, eq=False)
class _Learning:
    """Policies share the models, and later ones begin from the first one's networks."""

    config: Auto
    runner: Runner
    sweep: Sweep

    def learn(self, problem: Bellman) -> _Found:
        config, runner, work = self.config, self.runner, _WORK[self.config.effort]
        last = min(config.widths[-1], max(1, MAX_COEFFICIENTS // 3 // problem.x.heads - 1))
        earlier = runner.once((config, problem.x), list[Params])
        usual = 8000 * work * (_WARM_SHARE if earlier else 1)
        td = FQE(
            widths=(*config.widths[:-1], last),
            network=config.network,
            steps=config.steps or scaled_steps(problem, int(usual)),
            batch_size=config.batch_size,
            learning_rate=config.learning_rate,
        )
        crossed = cross_fit(problem, td, config.ridge, 2 if work > 1 else 1, runner, earlier)
        earlier[:] = earlier or [fold.params for fold in crossed.folds]
        answer, weights = crossed.answer(), crossed.weights
        if not self.sweep.archive.complete:
            probes = [(fold.network, fold.weighting) for fold in crossed.folds]
            answer = replace(corrected(problem, self.sweep, probes), biases=answer.biases)
        recipe = (
            f"an IV solve on learned features, cross-fitted over {len(crossed.folds)} network(s)"
        )
        diagnostics = {
            "steps": td.steps,
            "network_value": crossed.curve[-1],
            "iv_value": answer.value,
        }
        models, past, visits = None, None, _visits(problem, weights, runner.seed)
        if config.model and simulation.can_model(problem):
            try:
                models = self._model(problem)
            except FitError as error:
                recipe += f", and no model, which failed ({str(error).partition('.')[0].lower()})"
        if models:
            model, trained, past = models
            paths = 1024 * math.ceil(2 * work)
            runner.progress("auto: rollouts", 0.0)
            trial = simulation.try_in_models(crossed, model, trained, paths, runner.seed)
            diagnostics |= {
                "model_value": trial.rollouts,
                "model_error": trial.estimate - answer.value,
            }
            answer, trust = _combine(answer, trial, (past or 0) > history.MOST_IN_MODEL)
            diagnostics["model_weight"] = trust
            recipe += ", corrected by rollouts in a learned model as far as the logs bear it out"
            visits = trial.visits if trust > 0.2 else visits
        fit = Fit(
            crossed.function,
            value=answer.value,
            curve=crossed.curve,
            diagnostics={"recipe": recipe, **diagnostics},
        )
        past = history.in_cells(problem, fit.function) if problem.finite else past
        findings, tolerance = Findings(), material_error(problem, answer.value)
        moved = abs(answer.value - crossed.curve[-1])
        if starved(problem, replace(fit, steps=td.steps)) and moved > tolerance:
            findings += not_converged(f"the networks' own estimate is {moved:.3g} away")
        if answer.bias > max(tolerance / 2, answer.stderr):
            findings.warn(
                "methods_disagree",
                "The methods and seeds within auto disagree by more than noise explains. The "
                "interval allows for that. Try --effort thorough, or log closer to the policy.",
            )
        sources = "seeds and families of methods" if models else "seeds"
        covers = f"approximation error, from how {sources} disagree"
        return _Found(fit, answer, covers, weights, visits, past, findings)

    def _model(self, problem: Bellman) -> tuple[Model, list[Params], float | None]:
        """The model, its parameters under each seed, and what the past explains of its errors."""
        model, work = (
            simulation.model_of(problem, self.config.model_widths),
            _WORK[self.config.effort],
        )

        def train() -> tuple[list[Params], float | None]:
            usual = 25_000 if problem.randomness.columns > _NARROW_STATE else 10_000
            steps = self.config.model_steps or scaled_steps(problem, int(usual * work))
            runners = map(self.runner.reseeded, range(3 if work > 1 else 2))
            trained = [simulation.fit_model(model, steps, runner) for runner in runners]
            return trained, history.in_model(model, trained[0])

        return model, *self.runner.once((self.config, model.density), train)


def _combine(answer: Answer, trial: simulation.Trial, suspect: bool) -> tuple[Answer, float]:
    """Weighs the IV answer against the rollouts, each by the inverse square of its error.

    The IV answer moves when the model's transitions replace the logged ones. What noise doesn't
    explain of that move is the model's error, to first order, and is taken off the rollouts. The
    implied weights are smoother than the true ones and see only part of that error, so twice as
    much is taken to remain. The IV answer is off by about its distance from the result.

    A model is `suspect` if the past predicts its errors. Those then add up along a rollout.
    """
    seen = answer.value - trial.estimate
    seen *= max(0.0, 1 - (2 * trial.noise) ** 2 / (seen**2 or 1.0))
    bias = answer.value - (trial.rollouts + seen)
    error = bias**2 + answer.bias**2
    own = (2 * max(abs(seen), suspect * abs(bias))) ** 2 + trial.noise**2
    trust = error / (error + own or 1.0)
    biases = {name: doubt * np.sqrt(1 - trust) for name, doubt in answer.biases.items()}
    biases["families"] = bias * np.sqrt(1 - trust)
    # What the logs seem to say of the model may also be the solve's overfitting.
    biases["correction"] = seen / 2
    biases["models"] = trust * trial.seeds
    return Answer(answer.value - trust * bias, answer.samples, biases), trust


def _count(problem: Bellman, sweep: Sweep) -> _Found:
    """The exact solve on a table. Its only approximation is in the cells without data."""
    fit, answer, weights = closed_form(problem, cell_fit(problem), sweep)
    cells = fit.z
    unseen = (
        np.mean(weights * cells.unseen(problem.rows.noisy)) + cells.unseen(problem.target).mean()
    )
    # An unseen cell stands for its state's average. The rarest cells show how wrong that can be.
    values, counts = np.zeros(cells.counts.shape), cells.counts
    values[counts > 0] = fit.solution.theta
    gaps = values - (values * counts).sum(1, keepdims=True) / counts.sum(1, keepdims=True)
    comparable = (counts > 0) & (counts <= counts.sum(1, keepdims=True) / 2)
    rare = (
        comparable & (counts <= np.quantile(counts[comparable], 0.25)) if comparable.any() else None
    )
    typical = 1.0 if rare is None else np.sqrt(np.mean(gaps[rare] ** 2))
    biases = {"unseen": float(problem.spread * min(unseen * typical, 2 + typical))}
    recipe = f"an exact solve on a table of {cells.size:,} states and actions"
    fit = replace(fit, diagnostics={"recipe": recipe, **fit.diagnostics})
    answer = Answer(answer.value, answer.samples, biases)
    visits, past = _visits(problem, weights, sweep.seed), history.in_cells(problem, fit.function)
    share = min(1.0, float(unseen / np.abs(weights).mean()))
    covers, missing = "the states and actions without data", Unseen(cells, share, biases["unseen"])
    return _Found(fit, answer, covers, weights, visits, past, Findings(), missing)


def _visits(problem: Bellman, weights: np.ndarray, seed: int) -> Query:
    """Where the policy goes next from the logged rows, drawn by their implied weights."""
    rng, noisy = np.random.default_rng(seed), problem.rows.noisy
    mass = np.maximum(weights, 0) * -noisy.weights.sum((1, 2), dtype=np.float64)
    if not mass.any():
        starts = np.arange(_VISITS) % len(problem.target.weights)
        return one_head(take(problem.target, starts).draw(0), rng)
    return one_head(take(noisy, rng.choice(len(mass), _VISITS, p=mass / mass.sum())).draw(0), rng)
