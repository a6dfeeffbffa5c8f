"""Runs a policy with memory along logged episodes, and finds out whether one has any."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np

from ivope.data import limits, trees
from ivope.data.logs.choices import shift
from ivope.data.logs.logs import Logs
from ivope.data.policies.memory import Cue, Cued, Recurrent, SteppedActor, differ
from ivope.data.trees import Tree

# These are bounds on time and memory. The tests below go by 4 or 5 standard errors, a convention
# that makes false alarms rare.
_AT_ONCE = 4096
_PROBE_ROWS = 512
_ACTOR_ROWS = 50_000
_REPLAYS = 100
_REPLAYED_ROWS = 24


class Checked(Protocol):
    """What is needed here of a `PolicyFunction`."""

    cued: Cued | None

    def __call__(self, observations: Tree, rng: np.random.Generator) -> np.ndarray: ...

    def following(self, cue: Cue) -> AbstractContextManager[None]: ...

    def error(self, problem: str) -> Exception: ...


class Visits(NamedTuple):
    """Observations in the order that a policy met them, with what came before each, as in `Cue`."""

    observations: Tree
    first: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray

    @classmethod
    def of(cls, logs: Logs, rows: np.ndarray | slice = slice(None)) -> "Visits":
        """Some logged rows, which make up whole episodes or their beginnings."""
        first, before = (logs.steps() == 0)[rows], np.arange(len(logs))[rows] - 1
        actions, rewards = as_known(logs, logs.actions[before]), logs.rewards[before] * ~first
        actions[first] = no_action(logs)
        return cls(trees.take(logs.observations, rows), first, actions, rewards)


def as_known(logs: Logs, actions: np.ndarray) -> np.ndarray:
    """Logged actions under their names, or in the environment's own numbers."""
    if logs.schema and logs.schema.actions:
        return np.array(logs.schema.actions, object)[actions]
    return actions + shift(logs.choices)


def no_action(logs: Logs) -> np.ndarray:
    """What stands for the action before a first step, as a batch of one: 0, or None for a name."""
    example = as_known(logs, logs.actions[:1])
    return np.full_like(example, None if isinstance(example.flat[0], str) else 0)


def replay(
    function: Checked, visits: Visits, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The policy's answer at each visit, and the state that it then holds, if it shows that."""
    size, begins = len(visits.first), np.flatnonzero(visits.first)

    def ask(part: Visits, cue: Cue) -> np.ndarray:
        with function.following(cue):
            return function(part.observations, rng)

    if not isinstance(function.cued, Recurrent):
        parts = (trees.take(visits, slice(k, k + _AT_ONCE)) for k in range(0, size, _AT_ONCE))
        answers = [ask(part, Cue(*part[1:])) for part in parts]
        return np.concatenate(answers), np.zeros((size, 0))
    lengths, order, found = np.diff(begins, append=size), [], []
    for some in np.array_split(np.arange(len(begins)), 1 + len(begins) // _AT_ONCE):
        state = None
        for step in range(lengths[some].max(initial=0)):
            going = lengths[some] > step
            some, state = some[going], None if state is None else trees.take(state, going)
            part = trees.take(visits, begins[some] + step)
            cue = Cue(part.first, part.actions, part.rewards, state)
            answer, state = ask(part, cue), cue.state
            order.append(begins[some] + step)
            found.append(
                (answer, np.zeros((len(some), 0)) if state is None else trees.as_matrix(state))
            )
            if trees.row_shapes(found[-1]) != trees.row_shapes(found[0]):
                raise function.error("returned answers or states of changing shape. Keep to one.")
            limits.check_size(nbytes=16 * size * found[0][1].shape[1])
    return trees.take(trees.concatenate(found), np.argsort(np.concatenate(order)))  # type: ignore[no-any-return]


def remembers(function: Checked, logs: Logs, rng: np.random.Generator) -> bool:
    """Whether a policy has memory. Refuses one whose memory can't follow the logs."""
    if isinstance(function.cued, Recurrent) and function.cued.carries:
        return _follows_the_logs(function, logs, rng)
    if isinstance(function.cued, SteppedActor):
        return _actor_remembers(function, logs, rng) and _follows_the_logs(function, logs, rng)
    refuse_own_state(function, trees.take(logs.observations, slice(_PROBE_ROWS)), rng)
    return False


def _actor_remembers(function: Checked, logs: Logs, rng: np.random.Generator) -> bool:
    """Sets its answers along the episodes against those that it gives to rows in no order."""

    def ways(visits: Visits) -> tuple[Callable[[], np.ndarray], Callable[[], np.ndarray]]:
        order = rng.permutation(len(visits.first))
        return (
            lambda: replay(function, visits, rng)[0].astype(float),
            lambda: function(trees.take(visits.observations, order), rng)[np.argsort(order)],
        )

    along, apart = ways(Visits.of(logs, slice(_PROBE_ROWS)))
    if differ(along, apart):
        return True
    draws = not np.array_equal(along(), along())
    # Memory may show only after a rare event, or only in how often an action is drawn.
    rows = np.arange(min(len(logs), _ACTOR_ROWS))
    along, apart = ways(Visits.of(logs, rows))
    answers = along()
    gaps = answers - apart()
    if not draws:
        return int(np.sum(np.abs(gaps).max(1) > 1e-4 * np.abs(answers).max())) > 1
    done = logs.actions[rows - 1]
    done = done[:, None] == np.arange(min(done.max() + 1, 16)) if logs.discrete else done
    seen = trees.as_matrix(
        trees.map_leaves(lambda x: x.reshape(len(x), -1)[rows - 1, :16], logs.observations)
    )
    past = np.column_stack([done, logs.rewards[rows - 1], seen, logs.steps()[rows]])
    past = np.column_stack([np.ones(len(rows)), past - past.mean(0)])
    return bool(np.any(np.abs(past.T @ gaps) > 4 * np.sqrt((past**2).T @ gaps**2)))


def refuse_own_state(function: Checked, observations: Tree, rng: np.random.Generator) -> None:
    """Refuses a plain function whose answers depend on what else it was asked."""
    size = trees.num_rows(observations)
    earlier, kept = rng.permutation(size), np.arange(size) % 2 == 1

    def after(before: np.ndarray, beside: np.ndarray) -> np.ndarray:
        function(trees.take(observations, before), rng)
        return function(trees.take(observations, np.where(kept, own, beside)), rng)[kept]

    own = np.arange(size)
    if size > 1 and differ(lambda: after(own, own), lambda: after(earlier, earlier)):
        raise function.error(
            "answers differently for the same observation, depending on what else it was asked. "
            "It seems to keep a state of its own, which would pass between unrelated rows. Write "
            "it as policy(observations, state), returning its answer and its new state, or as an "
            "acme.Actor. If it draws at random, draw for each row apart."
        )


def _follows_the_logs(function: Checked, logs: Logs, rng: np.random.Generator) -> bool:
    """Refuses a policy that remembers its own draws, which are not the logged actions."""
    once = np.arange(min(len(logs), _REPLAYED_ROWS))
    visits = Visits.of(logs, np.tile(once, _REPLAYS))
    answers = replay(function, visits, rng)[0].astype(float).reshape(_REPLAYS, len(once), -1)
    noise = answers - answers.mean(0)
    noise[np.abs(noise) < 1e-5 * np.abs(answers).max()] = 0
    # Draws at two steps of a replay are independent, unless the first was remembered.
    products = (noise[:, 1:] * noise[:, :-1]).sum(2) * ~visits.first[1 : len(once)]
    if abs(products.sum()) > 5 * np.sqrt(np.sum(products**2)):
        raise function.error(
            "remembers its own random draws, which the logged episodes didn't follow. Let its "
            "memory read the action that was taken: `last_action` in a function, or `observe` in "
            "an actor."
        )
    return True
