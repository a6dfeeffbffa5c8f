"""Any trained method as an `acme.Learner` on the user's own iterator of batches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from acme.types import Transition
from acme.utils import counting, loggers

from ivope.api.arguments import check_seed, choose_methods
from ivope.core.rows import Rows
from ivope.data import bind_policy, load_logs, load_starts, trees
from ivope.data.logs import usable
from ivope.errors import InputError
from ivope.estimands.base import Fitted
from ivope.estimands.q_function import QFunction
from ivope.methods.parts.base import Fit
from ivope.methods.registry import BELLMAN_METHODS
from ivope.problems.bellman import Bellman, bellman
from ivope.problems.dropout import completed
from ivope.training.learner import Learner, Resident, Stream


class PolicyLearner(Learner[Fit]):
    """An `acme.Learner` that estimates a policy's value. `make_learner` builds one."""

    def __init__(self, problem: Bellman, *args: Any) -> None:
        super().__init__(*args)
        self._problem = problem

    def value(self) -> float:
        """The estimate with the parameters so far. It comes with no interval or check."""
        return self.fit().value_on(self._problem)

    def q_function(self) -> QFunction:
        """Q with the parameters so far."""
        return QFunction.of(Fitted(self._problem, self.fit()))


def make_learner(
    logs: Any,
    policy: Any,
    *,
    discount: float,
    method: str = "fqe",
    iterator: Iterable[Any] | None = None,
    starts: Any = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    counter: counting.Counter | None = None,
    logger: loggers.Logger | None = None,
) -> PolicyLearner:
    """Builds the learner for a method, to be stepped, saved and restored as Acme's are.

    Args:
        logs: Logs, or a sample of them. They set the scales and the start states, and serve the
            closing solve or choice of checkpoint.
        policy: The policy to evaluate.
        discount: γ.
        method: Any method of `evaluate` but `auto`.
        iterator: Batches of `acme.types.Transition`, or samples that hold one as `.data`, with a
            discount of 0 at a termination and 1 elsewhere. By default they come from `logs`.
        starts: Start states other than the logs' own.
        settings: The method's settings, by name.
        seed: Seeds every draw.
        counter: Counts `steps`.
        logger: Hears the loss after each call of `step`. By default nothing is logged.

    Examples:
        >>> import ivope
        >>> import numpy as np
        >>> def at_random(states):
        ...     return np.full((len(states), 4), 0.25)
        >>> logs = ivope.record("FrozenLake-v1", at_random, episodes=50)
        >>> learner = ivope.make_learner(
        ...     logs, at_random, discount=0.9, method="fqe", settings={"steps": 200}
        ... )
        >>> learner.run()
        >>> learner.q_function()([0]).shape  # A value for each action in the first state.
        (1, 4)
    """
    config, seed = choose_methods(BELLMAN_METHODS, [method], settings)[0].config, check_seed(seed)
    logs = completed(usable.for_horizon(load_logs(logs), None).with_every_step(), seed=seed)
    starts = None if starts is None else load_starts(starts, logs)
    bound = bind_policy(policy, logs, starts=starts)
    if bound.remembers:
        raise bound.function.error("has memory, which batches can't carry. Use `evaluate`.")
    problem = bellman(logs, bound, discount, starts, seed)
    # A user's batches come in no order, so they have no traces.
    problem = config.pose(problem) if iterator is None else problem
    split = problem.holdout(seed)

    def encode(samples: Sequence[Any], rng: np.random.Generator) -> Rows:
        return problem.encode(_join(samples, logs.observations), rng)

    source: Resident | Stream = Resident(problem.rows, split.train)
    if iterator is not None:
        source = Stream(iter(iterator), encode)
    return PolicyLearner(problem, config.plan(problem, split, seed), source, seed, counter, logger)


def _join(samples: Sequence[Any], logged: trees.Tree) -> Transition:
    """Makes one checked batch of several."""
    names = ("observation", "action", "reward", "discount", "next_observation")
    batches = [getattr(sample, "data", sample) for sample in samples]
    if not all(hasattr(batch, name) for batch in batches for name in names):
        raise InputError(
            f"The iterator gave a {type(batches[0]).__name__}. It must give batches of "
            "acme.types.Transition, or samples that hold one as `.data`."
        )
    fields = [{name: getattr(batch, name) for name in names} for batch in batches]
    joined = trees.concatenate([trees.as_numbers(each, "batch") for each in fields])
    for name in ("observation", "next_observation"):
        if trees.row_shapes(joined[name]) != trees.row_shapes(logged):
            raise InputError(
                f"A batch's {name} has rows of shape {trees.describe_shapes(joined[name])}, but "
                f"the logs' have {trees.describe_shapes(logged)}. Give batches shaped as the logs."
            )
    for discount in joined["discount"][(joined["discount"] != 0) & (joined["discount"] != 1)][:1]:
        raise InputError(
            f"A batch has a discount of {discount:.4g}, but it must be 0 at a termination and 1 "
            "elsewhere. Acme's n-step adders, which its DQN and D4PG use with n = 5, give γⁿ⁻¹. "
            "Their rewards follow the logged actions and not the policy's, so they can't be "
            "used: log with n_step=1. If you multiplied γ in yourself, leave it out."
        )
    return Transition(**joined)
