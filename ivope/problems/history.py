"""The last few observations, actions and rewards as a part of the state."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ivope.core.rows import Inputs, subsample
from ivope.data import limits, trees
from ivope.data.logs.logs import Logs
from ivope.data.policies.policy import on_first_part
from ivope.data.trees import Tree
from ivope.errors import InputError
from ivope.problems.encoding import Encoder, takes_few_values
from ivope.problems.past import Past, Situation, unknown_past, with_more_seen, without_rows

MAX_HISTORY = 64
_DECAYS = (0.6, 1.0)


def check_history(history: Any) -> int | None:
    """Gives a number of steps, or None for "auto"."""
    if isinstance(history, str) and history.strip().lower() == "auto":
        return None
    if isinstance(history, bool) or not str(history).isdecimal() or int(history) > MAX_HISTORY:
        raise InputError(
            f"--history is {history!r}. Give a number of steps from 0 to {MAX_HISTORY}, or auto."
        )
    return int(history)


@dataclass(frozen=True, eq=False)
class Trail:
    """What each logged step leaves in the history of later ones.

    Attributes:
        now: The numbers of its observation.
        after: Those of the next.
        left: Its observation, action and reward, less what never varies within an episode. A number
            that moves smoothly is given by its change, which would else be too small to learn from.
        images: Any images in its observation.
    """

    now: np.ndarray
    after: np.ndarray
    left: np.ndarray
    images: Inputs

    @classmethod
    def of(cls, logs: Logs) -> "Trail":
        encoder = Encoder.of(logs.observations, takes_few_values(logs.observations))

        def numbers(inputs: Inputs) -> np.ndarray:
            first = encoder.parts[0]
            if first.kind == "image":
                return np.zeros((len(logs), 0), np.float32)
            limits.check_size(nbytes=4 * len(logs) * first.shape[0])
            return first.numeric(inputs[0])

        inputs = encoder(logs.observations)
        now, after = numbers(inputs), numbers(encoder(logs.next_observations))
        going = np.flatnonzero(~logs.terminals & ~logs.timeouts)
        going = subsample(going if len(going) else np.arange(1), 50_000, np.random.default_rng(0))
        change = after[going] - now[going]
        smooth = change.var(0) < now[going].var(0) / 2
        seen = np.where(smooth, after - now, now)[:, np.ptp(change, axis=0) > 1e-5]
        done = logs.actions
        if logs.discrete:
            done = done[:, None] == np.arange(done.max() + 1)
        earned = np.column_stack(list(logs.metrics.values()) if logs.metrics else [logs.rewards])
        earned = (earned - np.median(earned, axis=0))[:, np.ptp(earned[going], axis=0) > 0]
        images = tuple(x for x, p in zip(inputs, encoder.parts, strict=True) if p.kind == "image")
        return cls(now, after, np.hstack([seen, done, earned], dtype=np.float32), images)


def with_history(situation: Situation, steps: int) -> Situation:
    """Pairs each observation with so many earlier steps, which are 0 before its episode began."""
    if steps == 0:
        return situation
    logs, policy, starts = situation
    whole = logs.with_last_steps()[0]
    past, trail = Past.of(whole), Trail.of(whole)
    limits.check_size(nbytes=2 * steps * sum(x.nbytes for x in (trail.left, *trail.images)))

    def window(ahead: int) -> Tree:
        lags = range(1 - ahead, steps + 1 - ahead)
        known = np.minimum(past.age + ahead, steps)[:, None]
        each = [past.earlier(trail.left, k) for k in lags]
        # Effects that build up are far easier to learn from a sum than from its many terms.
        sums = [np.tensordot(decay ** np.arange(steps), each, 1) for decay in _DECAYS * (steps > 2)]
        numbers = np.hstack([known, *each, *sums], dtype=np.float32)
        stacks = (np.concatenate([past.earlier(x, k) for k in lags], 3) for x in trail.images)
        return numbers, *stacks

    now = window(0)

    def blank(observations: Tree) -> Tree:
        count = trees.num_rows(observations)
        return trees.map_leaves(lambda x: np.zeros((count, *x.shape[1:]), x.dtype), now)

    paired = with_more_seen(logs, now, window(1), blank(logs.start_observations))
    paired = without_rows(paired, unknown_past(logs, steps))
    return Situation(
        paired, on_first_part(policy), None if starts is None else (starts, blank(starts))
    )
