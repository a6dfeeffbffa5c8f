"""Logs that come an episode at a time, from a file or from an iterable in memory."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ivope.data import limits, trees
from ivope.data.formats import arrays, torchrl
from ivope.data.logs.steps import Steps, make_steps
from ivope.errors import InputError

Episode = dict[str, Any]


def read_iterable(source: Iterable[Any], reward_column: Any = None) -> Steps:
    """Reads Minari or d3rlpy episodes, or a mapping of arrays for each episode."""
    names: dict[str, list[str]] = {}
    columns = join(_picked(torchrl.plain(item), names, reward_column) for item in source)
    return arrays.with_roles(columns, names)


def read_episodes(episodes: Iterable[Episode], **known: Any) -> Steps:
    """Reads episodes whose keys are roles. `known` sets fields of `Steps`."""
    return make_steps(**join(episodes), **known)


def noting_skipped(steps: Steps, skipped: set[str]) -> Steps:
    """Says which parts of the observations or actions were left out, if any."""
    if not skipped:
        return steps
    return steps.noting(
        "parts_skipped",
        "These parts are not arrays of numbers of one shape, and were left out: "
        f"{', '.join(sorted(skipped))}. The policy does not get them. If they matter, encode them "
        "as such arrays.",
    )


def check_total(steps: Steps, declared: int) -> None:
    """Refuses a dataset that holds another number of steps than it declares."""
    if len(steps) != declared:
        raise InputError(
            f"The dataset should hold {declared} steps but has {len(steps)}. Copy or download it "
            "again."
        )


def noting_flat(steps: Steps, reason: str) -> Steps:
    """Says that the observations may have lost their shape, if they are wide enough to have one."""
    if all(leaf.ndim != 2 or leaf.shape[1] < 4 for leaf in trees.leaves(steps.observations)):
        return steps
    return steps.noting(
        "shapes_unknown",
        f"{reason}, and the file stores every array flat. If an observation has several axes, "
        "reshape it in the policy.",
    )


def join(episodes: Iterable[Episode]) -> dict[str, Any]:
    """Puts episodes end to end, after checking each one's lengths, and adds their labels."""
    kept = list(_checked(episodes))
    if not kept:
        raise InputError("The logs are empty. Give at least one episode with a step.")
    sizes = [len(episode["rewards"]) for episode in kept]
    return trees.concatenate(kept) | {"episode": np.repeat(np.arange(len(kept)), sizes)}


def d3rlpy_episode(observations: Any, actions: Any, rewards: Any, terminated: Any) -> Episode:
    """d3rlpy keeps one flag for a whole episode, and the parts of an observation in a list."""
    return {
        "observations": tuple(observations) if isinstance(observations, list) else observations,
        "actions": actions,
        "rewards": rewards,
        "terminals": (np.arange(len(rewards)) == len(rewards) - 1) & bool(terminated),
    }


def rewards_of_steps(columns: Episode, size: int) -> Episode:
    """The rewards and metrics of `size` steps. Minari's `infos` begin with that of the reset."""
    found = {role: columns[role] for role in ("rewards", "metrics") if role in columns}
    return dict(trees.map_leaves(lambda x: x[1:] if np.shape(x)[:1] == (size + 1,) else x, found))


def _picked(item: Any, names: dict[str, list[str]], reward_column: Any) -> Episode:
    fields = item if isinstance(item, Mapping) else getattr(item, "__dict__", {})
    if not fields:
        raise InputError(
            f"An item of type {type(item).__name__} is not an episode. Give RLDS, Minari or "
            "d3rlpy episodes, or a dict of arrays for each episode."
        )
    if not isinstance(item, Mapping) and hasattr(item, "terminated"):
        # An episode that d3rlpy collected itself has these as properties.
        fields = d3rlpy_episode(item.observations, item.actions, item.rewards, item.terminated)
    columns, keys = arrays.pick(fields, reward_column)
    columns = torchrl.as_rows(columns, keys)
    if reward_column is not None:
        columns |= rewards_of_steps(columns, trees.num_rows(columns["actions"]))
    if np.ndim(columns["rewards"]) and np.ndim(columns.get("terminals", ())) == 0:
        last = np.arange(len(columns["rewards"])) == len(columns["rewards"]) - 1
        columns["terminals"] = last & bool(columns["terminals"])  # As imitation has it.
    if np.ndim(columns["rewards"]) == 0 or "terminals" not in columns:
        raise InputError(
            "An episode has a single reward, or no `terminals`. Give arrays with a row for each "
            "step; if each item is one step, pass pandas.DataFrame(items)."
        )
    if "action_masks" in columns:  # The final observation may have one too.
        masks = trees.map_leaves(np.asarray, columns["action_masks"])
        columns["action_masks"] = trees.take(masks, slice(len(columns["rewards"])))
    names.update({role: key for role, key in keys.items() if role != "episode"})
    return {role: columns[role] for role in (*names, "metrics") if role in columns}


def _checked(episodes: Iterable[Episode]) -> Iterator[Episode]:
    budget, model = limits.Budget(), None
    for index, episode in enumerate(episodes):
        try:
            episode = trees.map_leaves(np.asarray, episode)
            size = len(episode["rewards"])
            form = {
                path: (len(leaf) - size, leaf.shape[1:])
                for path, leaf in trees.named_leaves(episode)
            }
        except (ValueError, TypeError) as error:
            raise InputError(
                f"Episode {index} holds something other than arrays with a row for each step. "
                "Give all its steps the same shapes."
            ) from error
        nbytes = sum(leaf.nbytes for leaf in trees.leaves(episode))
        budget.spend(rows=max(size, 1), nbytes=nbytes)
        if size == 0:
            continue
        model = model or form
        for path in sorted(form.keys() | model.keys()):
            spare = (0, 1) if path.startswith("observations") else (0,)
            if form.get(path) != model.get(path) or form[path][0] not in spare:
                raise InputError(
                    f"In episode {index}, `{path}` is missing, or does not fit the {size} rewards "
                    "or the other episodes. Give every episode the same parts and shapes, with T "
                    "rows each, or T + 1 for the observations."
                )
        yield episode
