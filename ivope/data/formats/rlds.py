"""RLDS episodes: T + 1 steps each, of which the last holds only the final observation."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.data import limits, trees
from ivope.data.formats import episodic
from ivope.data.logs import overruns
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

_USUAL = ("observation", "action", "reward", "discount", "is_first", "is_terminal")
_OPTIONAL = {"propensity": "propensities", "action_mask": "action_masks"}
FIELDS = (*_USUAL, *_OPTIONAL)
ABOUT = ("episode_id", "invalid")


def read_episodes(source: Iterable[Any], skipped: set[str] | None = None) -> Steps:
    """Reads episodes whose `steps` are an iterable of steps, or a mapping of arrays.

    They are put in the order of their `episode_id`, if they have one.

    Args:
        source: The episodes.
        skipped: The parts that `source` leaves out, which it may add to as it is read.
    """
    skipped = set() if skipped is None else skipped
    dropped = {"step of an episode marked invalid": 0, overruns.DROPPED: 0}
    ids: list[Any] = []
    discounts: set[float] = set()

    def episodes() -> Iterator[episodic.Episode]:
        for index, episode in enumerate(source):
            steps = _columns(episode, index, skipped)
            size = len(steps["reward"])
            if np.any(episode.get("invalid", False)):
                dropped["step of an episode marked invalid"] += size
            elif size:
                found = _episode(steps)
                kept = len(found["rewards"])
                dropped[overruns.DROPPED] += size - kept
                if "discount" in steps:
                    going_on = ~found["terminals"][1:]
                    discounts.update(np.unique(steps["discount"][: kept - 1][going_on])[:2])
                ids.append(np.ravel(episode.get("episode_id", index))[0])
                yield found

    steps = episodic.read_episodes(episodes(), layout="final-row", origin={"format": "RLDS"})
    rank = np.argsort(np.argsort(ids, kind="stable"))[steps.episode]
    steps = replace(steps, episode=rank).dropping(dropped)
    if np.any(np.diff(rank) < 0):
        steps = steps.take(np.argsort(rank, kind="stable"))
    if discounts - {1.0}:
        steps = steps.noting(
            "discounts_ignored",
            f"Some steps that don't lead to a terminal step have a discount of "
            f"{min(discounts - {1.0}):.4g}. Logged discounts are ignored: only `is_terminal` "
            "stops the sum, and the discount that you give applies to every other step.",
        )
    return episodic.noting_skipped(steps, skipped)


def _columns(episode: Any, index: int, skipped: set[str]) -> dict[str, Any]:
    try:
        steps = episode["steps"]
        if not isinstance(steps, Mapping):
            rows = [
                trees.map_leaves(np.asarray, {key: step[key] for key in FIELDS if key in step})
                for step in itertools.islice(steps, limits.MAX_ROWS + 1)
            ]
            if not rows:
                return {"reward": []}
            steps = trees.stack(rows)
        steps = trees.map_leaves(np.asarray, {key: steps[key] for key in FIELDS if key in steps})
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"Episode {index} is not an RLDS episode ({type(error).__name__}: {error}). Give it "
            "`steps`, all with the same fields and shapes."
        ) from error
    missing = [key for key in FIELDS[:3] if key not in steps]
    if missing or not steps.keys() & {"is_terminal", "discount"}:
        raise InputError(
            f"The steps of episode {index} have no `{(missing or ['is_terminal'])[0]}` made of "
            "numbers of one shape. They need observation, action, reward, and is_terminal or "
            "discount."
        )
    for key in ("reward", "discount", "is_first", "is_terminal"):
        if key in steps:
            steps[key] = _numbers(steps[key], key, len(steps["reward"]), index)
    return steps | {"observation": _without_text(steps["observation"], "observation", skipped)}


def _numbers(values: Any, name: str, size: int, index: int) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.size == size:
        try:
            return values.astype(np.float64).reshape(size)  # Padding may be None.
        except (TypeError, ValueError):
            pass
    raise InputError(f"In episode {index}, `{name}` is not one number a step. Make it so.")


def _without_text(tree: trees.Tree, path: str, skipped: set[str]) -> trees.Tree:
    if not isinstance(tree, Mapping):
        return tree
    text = {k for k, v in tree.items() if isinstance(v, np.ndarray) and v.dtype.kind in "OSU"}
    skipped.update(f"{path}/{key}" for key in text)
    return {k: _without_text(v, f"{path}/{k}", skipped) for k, v in tree.items() if k not in text}


def _episode(steps: dict[str, Any]) -> episodic.Episode:
    size = len(steps["reward"])
    if "is_terminal" in steps:
        terminal = steps["is_terminal"] == 1
    else:
        terminal = np.r_[False, steps["discount"][:-1] == 0]
    found = {
        "observations": steps["observation"],
        "actions": steps["action"],
        "rewards": steps["reward"],
        "terminals": terminal,
        "is_first": steps["is_first"] == 1 if "is_first" in steps else np.arange(size) == 0,
    } | {role: steps[name] for name, role in _OPTIONAL.items() if name in steps}
    if any(leaf.shape[:1] != (size,) for leaf in trees.leaves(found)):
        raise InputError(
            "The fields of an episode's steps differ in length. Give each a row for every step, "
            "with padding for the last step's action and reward."
        )
    return trees.take(found, slice(terminal.argmax() + 1)) if terminal.any() else found
