"""Logs that have been read and checked for one question, on which policies are valued in turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from ivope.api import arguments
from ivope.api.arguments import METHODS, Choice, choose_methods
from ivope.api.compatibility import refuse_conflicts
from ivope.api.finished import Finished
from ivope.api.job import Job, Outcome
from ivope.api.states import States
from ivope.api.workers import spread, worth_spreading
from ivope.auto.episodes import Auto
from ivope.auto.settings import Effort
from ivope.data import Logs, load_starts
from ivope.data.logs import usable
from ivope.data.logs.archive import Archive, open_archive
from ivope.data.logs.segments import segments_of
from ivope.data.logs.sums import check_discount, check_horizon
from ivope.data.policies.joint import bind_with_heads
from ivope.data.policies.policy import Policy
from ivope.errors import InputError
from ivope.estimands.policy_value import PolicyValue
from ivope.estimands.return_statistic import statistics_for
from ivope.inference.sensitivity.shifts import check_strength
from ivope.results.assembly import Reporting
from ivope.results.comparisons import unique_names
from ivope.results.evaluation import Evaluation
from ivope.results.rule import STATISTICS, ShippingRule
from ivope.training.runner import Grid, Runner


class Valuation:
    """Keeps the fits that policies share, and what came of each policy.

    Attributes:
        rule: What a policy must show in order to ship.
        outcomes: By the policies' names, in the order in which they were given.
    """

    def __init__(self, call: SimpleNamespace, in_columns: bool) -> None:
        """`call` has the arguments of `evaluate`. `in_columns` keeps tables, for policies."""
        auto, choices = _choose(call.method, call.effort, call.settings or {}, call.grid or {})
        given = call.seed, call.progress, call.checkpoints, call.learner, call.propensity_learner
        self._runner = runner = arguments.make_runner(*given)
        self._reporting = Reporting(call.level, call.lower_is_better)
        rule, horizon = ShippingRule.checked(call.margin, call.baseline, call.require), call.horizon
        discount, sensitivity = (
            check_horizon(horizon, call.discount),
            check_strength(call.sensitivity),
        )
        # A reward column that is called as a statistic is keeps its name.
        required = set(rule.unlisted(call.log_options.get("reward_column"))) & set(STATISTICS)
        failure = call.failure or "failure" in required
        statistics = statistics_for(failure, call.below, call.tail, horizon)
        states = States.checked(call.history, call.outcome_proxies, call.treatment_proxies)
        self._call, self._features = call, vars(call) | {"history": states.history != 0}
        self._features |= {"outcome_proxies": states.outcome, "failure": failure}
        self._features["a requirement beyond the mean"] = bool(required)
        self._refuse_conflicts()

        # To keep an episode of one row, `one_step` would count it as terminated.
        options = states.log_options | ({"one_step": True} if horizon == 1 and not failure else {})
        options |= {k: x for k in ("weights", "counts") if (x := getattr(call, k)) is not None}
        tally = partial(_tally, discount=discount, horizon=horizon, by=call.by)
        read = partial(open_archive, call.logs, tally=tally, seed=runner.seed, tables=in_columns)
        archive = _with_required(
            partial(read, hashed=bool(call.checkpoints)), call.log_options | options, rule
        )
        if failure:
            usable.require_terminals(archive.sample, "--failure counts terminations, so mark them.")
        self._logs = logs = usable.for_horizon(archive.sample, horizon)
        if horizon is None:
            check_discount(discount, logs)
        self._rewards = _rewards(logs)
        unused = logs.origin.get("unused", ())
        self.rule = rule.among(self._rewards, [each.name for each in statistics], unused)
        segments = None if call.by is None else segments_of(logs, call.by)
        if segments:  # The sample may lack some of the labels.
            sizes = {label: n for (kind, label), n in archive.totals.items() if kind == "segment"}
            segments = segments._replace(sizes=dict.fromkeys(segments.masks, 0) | sizes)
        self._job = Job(
            archive=archive,
            discount=discount,
            horizon=None if horizon is None else int(horizon),
            starts=None
            if call.starts is None
            else load_starts(call.starts, logs, **call.log_options),
            states=states.settled(logs),
            segments=segments,
            choices=choices,
            reference=auto if call.checks else None,
            auto=auto,
            statistics=statistics,
            costs=self.rule.costs(self._rewards, call.lower_is_better),
            sensitivity=sensitivity,
            level=call.level,
            lower_is_better=call.lower_is_better,
            seed=runner.seed,
            learners=runner.learners,
        )
        self._runners = [runner.afresh() for _ in self._job.metrics]
        self._finished = Finished(runner.checkpoints, self._job)
        self.outcomes: dict[str, Outcome] = {}

    def _refuse_conflicts(self, **more: Any) -> None:
        refuse_conflicts("evaluate", arguments.listed(self._call.method), self._features | more)

    def bind(self, named: Sequence[tuple[str | None, Any]]) -> dict[str, Policy]:
        """Checks policies, so that any one's fault shows before a fit, and gives them new names."""
        declared = self._call.log_options.get("action_type") == "discrete"
        bound = [
            bind_with_heads(x, self._logs, name, self._job.starts, declared) for name, x in named
        ]
        self._refuse_conflicts(**{"a policy with memory": any(each.remembers for each in bound)})
        if self._job.sensitivity is not None and not all(each.discrete for each in bound):
            raise InputError(arguments.ODDS_NEED_CHOICES)
        for each in bound:
            self._job.check(each)
        names = unique_names([*self.outcomes, *(each.name for each in bound)])
        return dict(zip(names[len(self.outcomes) :], bound, strict=True))

    def value(self, policies: Mapping[str, Policy]) -> None:
        """Takes each from the checkpoints if it is done, or else from a worker, or values it."""
        job, finished, client = self._job, self._finished, self._call.client
        outcomes = {name: x for name, each in policies.items() if (x := finished.load(name, each))}
        left = {name: each for name, each in policies.items() if name not in outcomes}
        if worth_spreading(client, job, len(left)):
            for name, outcomes[name] in spread(client, job, left, self._runner):
                finished.save(name, outcomes[name])
        for k, (name, policy) in enumerate(policies.items()):
            if name not in outcomes:
                place = f"policy {k + 1} of {len(policies)}, " * (len(policies) > 1)
                outcomes[name] = job.value(
                    policy, [_labelled(x, place) for x in self._runners], client
                )
                finished.save(name, outcomes[name])
        self.outcomes |= {name: outcomes[name] for name in policies}

    def result(self, names: Sequence[str], rule: ShippingRule | None) -> Evaluation:
        """That of some policies that have been valued. Without a rule, it decides nothing."""
        job, logs, archive = self._job, self._logs, self._job.archive
        data = archive.counts | (
            {} if archive.complete else {"sampled": logs.counts()["transitions"]}
        )
        if logs.schema and (missing := logs.schema.missing(logs.observations)):
            data["missing_cells"] = sum(missing.values())
        returns = [archive.totals.get(("return", metric)) for metric in job.metrics]
        return self._reporting.evaluation(
            {
                m: {name: self.outcomes[name][k] for name in names}
                for k, m in enumerate(self._rewards)
            },
            PolicyValue.unit,
            rule,
            data=data,
            logged_return=[None if x is None else float(x[0] / x[1]) for x in returns],
            discount=job.discount,
            horizon=job.horizon,
            by=job.segments and job.segments.column,
            seed=job.seed,
        )


def _rewards(logs: Logs) -> list[str]:
    return [*(logs.metrics or logs.origin.get("rewards", ["reward"])[:1])]


def _with_required(
    read: Callable[[dict[str, Any]], Archive], options: dict[str, Any], rule: ShippingRule
) -> Archive:
    """Reads the logs with any further reward columns that the requirements name."""
    if (named := options.get("reward_column")) is not None:
        archive = read(options | {"reward_column": rule.with_required(named, STATISTICS)})
    else:
        archive = read(options)
        named, unused = _rewards(archive.sample), archive.sample.origin.get("unused", ())
        if more := [x for x in rule.unlisted(named) if x in unused and x not in STATISTICS]:
            archive = read(options | {"reward_column": [*named, *more]})
    return archive


def _tally(piece: Logs, discount: float, horizon: int | None, by: str | None) -> dict[Any, Any]:
    """Each metric's sum of logged returns with their weight, and each segment's size."""
    each = np.ones(len(piece.start_episode)) if piece.start_weights is None else piece.start_weights
    weight, found = each[piece.start_episode >= 0].sum(), dict[Any, Any]()
    for metric in piece.metrics or [None] if weight else ():
        mean = (piece.of_metric(metric) if metric else piece).mean_return(discount, horizon)
        found["return", metric] = weight * np.array([mean, 1])
    sizes = segments_of(piece, by).sizes if by else {}
    return found | {("segment", label): size for label, size in sizes.items()}


def _labelled(runner: Runner, place: str) -> Runner:
    return replace(runner, progress=lambda label, share: runner.progress(place + label, share))


def _choose(
    method: str | Sequence[str], effort: Effort, settings: Mapping[str, Any], grid: Grid
) -> tuple[Auto, list[Choice]]:
    """Gives the config of `auto`, which may only serve as the check, and those asked for."""
    names = arguments.listed(method)
    if "auto" not in names:
        own = {key: value for key, value in settings.items() if str(key).startswith("auto.")}
        auto = choose_methods(METHODS, "auto", {"effort": effort} | own)[0].config
        others = {key: value for key, value in settings.items() if key not in own}
        return auto, choose_methods(METHODS, names, others, grid)
    choices = choose_methods(METHODS, names, {"effort": effort, **settings}, grid)
    return choices[names.index("auto")].config, choices
