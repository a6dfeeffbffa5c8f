"""The main job: what policies would earn, from logs."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ivope.api import arguments
from ivope.api.compatibility import refuse_unknown
from ivope.api.valuation import Valuation
from ivope.auto.settings import Effort
from ivope.data.logs.loading import LOG_OPTIONS
from ivope.data.logs.proxies import Columns
from ivope.data.policies.binding import is_columns
from ivope.inference.answer import LEVEL
from ivope.results.evaluation import Evaluation
from ivope.training.runner import Grid, Progress


def evaluate(
    logs: Any,
    policy: Any,
    *,
    discount: float | None = None,
    horizon: int | None = None,
    by: str | None = None,
    weights: str | None = None,
    counts: str | None = None,
    level: float = LEVEL,
    lower_is_better: bool = False,
    learner: Any = None,
    propensity_learner: Any = None,
    history: int | str | None = None,
    outcome_proxies: Columns | None = None,
    treatment_proxies: Columns | None = None,
    method: str | Sequence[str] = "auto",
    starts: Any = None,
    effort: Effort = "normal",
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    checks: bool = True,
    seed: int = 0,
    checkpoints: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    client: Any = None,
    margin: float | None = None,
    baseline: str | None = None,
    require: str | Sequence[str] | None = None,
    sensitivity: float | None = None,
    failure: bool = False,
    below: float | None = None,
    tail: float | None = None,
    loader: Callable[[Path], Any] | str | None = None,
    **log_options: Any,
) -> Evaluation:
    """Estimates the expected return of one or more policies, from logs alone.

    Args:
        logs: A path, a mapping of arrays, `Logs`, or anything else that `load_logs` takes; or a
            list or glob of files, each of whole episodes.
        policy: A batched function or "FILE.py:NAME", a folder or glob of checkpoints, a list of
            policies, or a mapping from names to policies. docs/guides/policies.md has all forms.
        discount: γ, from 0 to 1. It may be 1 if episodes terminate, and is 1 by default if there
            is a horizon.
        horizon: The number of steps after which the sum stops.
        by: A column of a step table, by whose value at their start episodes form segments.
        weights: A column of sampling weights, one for each episode.
        counts: A column that says how many equal episodes each stands for.
        level: That of every interval.
        lower_is_better: Turns verdicts, rankings and advice round. Values keep their sign. A
            policy that leaves the logs is taken to have been tuned in that direction.
        learner: A scikit-learn regressor for the Q of the doubly robust estimate, step by step.
        propensity_learner: A classifier for any propensities that it has to estimate.
        history: How many earlier steps join the state, or "auto". See docs/guides/hidden.md.
        outcome_proxies: The parts of the observation, by name or by number from 0, that are noisy
            signs of a hidden state which the behaviour policy saw.
        treatment_proxies: Further logged columns, to use as instruments beside the past.
        method: A method's name, or several.
        starts: Start states other than the logs' own: observations, or a file of them.
        effort: How much work `auto` does: "quick", "normal" or "thorough".
        settings: Settings of the methods, as {"steps": 5000} or {"dfiv.steps": 5000}.
        grid: Lists of values for settings, to choose from on held-out episodes.
        checks: Whether other methods are checked against `auto`, which then always runs. Without
            it, only closed-form methods have an interval, and it covers sampling noise alone.
        seed: Seeds every draw.
        checkpoints: A folder in which training is saved as it goes, and resumed from. Policies
            that are done are skipped.
        progress: Is called with what is being done, and the share of it that is.
        client: A Dask client, whose workers share the policies or, for one policy, the files. They
            must see the files of both.
        margin: How much worse than the baseline a policy may be, and still ship. By default, 0.
        baseline: The name of the policy to beat, if that isn't the behaviour policy.
        require: What else a policy must be shown to meet, such as "cost<=5", or a list of those.
        sensitivity: Λ, to bound the answer if a hidden cause moved the odds of an action by up to
            that factor. See docs/guides/sensitivity.md.
        failure: Whether to give the chance of a termination within the horizon too.
        below: A return, to give the chance of a lower one too.
        tail: A share, such as 0.1, to give the quantile and the mean of so many worst returns too.
        loader: A function, or "FILE.py:NAME", that makes a policy of a checkpoint's path. `policy`
            may then name files, folders or globs of any format.
        **log_options: How to read the logs, as in `load_logs`. With several columns as
            `reward_column`, each has its own estimates.

    Raises:
        InputError: If the logs, a policy or a setting can't be used.
        FitError: If every fit fails. If only some do, their estimates have an `error`.

    Examples:
        >>> import ivope
        >>> import numpy as np
        >>> def at_random(states):
        ...     return np.full((len(states), 4), 0.25)
        >>> logs = ivope.record("FrozenLake-v1", at_random, episodes=2000)
        >>> def go_down(states):
        ...     return np.full(len(states), 1)
        >>> result = ivope.evaluate(logs, go_down, discount=0.95)
        >>> result.policy, result.method
        ('go_down', 'auto')
        >>> low, high = result.interval
        >>> low < 0.03 < high  # The true value.
        True
    """
    call = SimpleNamespace(**locals())
    refuse_unknown(evaluate, log_options, LOG_OPTIONS)
    named = arguments.named_policies(policy, loader)
    valuation = Valuation(call, in_columns=any(is_columns(each) for _, each in named))
    policies = valuation.bind(named)
    rule = valuation.rule.against(list(policies))
    valuation.value(policies)
    return valuation.result(list(policies), rule)
