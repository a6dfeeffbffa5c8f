"""Named arrays with D4RL's keys, in memory or in an .npz file."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.data import masks, trees
from ivope.data.formats import buffers, experts, scales, torchrl
from ivope.data.logs import propensities, proxies, stamp
from ivope.data.logs.steps import Steps, make_steps
from ivope.data.names import listed
from ivope.errors import InputError, Notice

# Each role, and the names that stand for it in order of preference. TorchRL keeps what a step
# led to under `next`, and what led to it at the root, so the former come first.
KEYS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "next.reward", "reward", "rews", "rew"),
    "next_observations": (
        *("next_observations", "next_observation", "next_obs", "obs_next", "new_obs"),
        *("next_states", "next_state", "next.observation"),
    ),
    "terminals": (
        *("terminals", "terminal", "terminations", "termination", "next.terminated"),
        *("terminated", "terminateds", "is_terminal", "dones", "next.done", "done"),
        *("discounts", "discount"),
    ),
    "timeouts": (
        *("timeouts", "timeout", "truncations", "truncation", "next.truncated"),
        *("truncated", "truncateds", "is_last", "episode_terminals"),
    ),
    "episode": (
        *("episode", "episode_id", "episode_ids", "episode_index", "eps_id"),
        *("trajectory", "trajectory_id", "collector.traj_ids"),
    ),
    "step": ("step", "step_id", "step_index", "timestep", "time_step", "t"),
    "time": ("time", "timestamp"),
    "is_first": ("is_first", "episode_starts"),
    "propensities": propensities.NAMES,
    "action_masks": masks.NAMES,
}
AMOUNTS = ("weights", "counts")  # These have no usual names: they are read only if named.
# The keyword of `load_logs` that names each role's columns.
OPTIONS = {
    "observations": "observation_columns",
    "actions": "action_columns",
    "rewards": "reward_column",
    "next_observations": "next_observation_columns",
    "terminals": "terminal_column",
    "timeouts": "timeout_column",
    "episode": "episode_column",
    "step": "step_column",
    "time": "time_column",
    "is_first": "start_column",
    "propensities": "propensity_column",
    "action_masks": "mask_columns",
    "weights": "weights",
    "counts": "counts",
}
REQUIRED = ("observations", "actions", "rewards")
MARK_EPISODES = ("episode", "timeouts", "step")  # With one of these, no episode need terminate.
# What some writers keep beside their arrays: imitation's offsets, and a replay buffer's position.
BOOKKEEPING = (stamp.KEY, "indices", "pos", "full")


def read_mapping(
    arrays: Mapping[str, Any],
    treatment_proxies: Sequence[str] = (),
    reward_column: Any = None,
    action_bounds: Any = None,
    **known: Any,
) -> Steps:
    """Reads the arrays that have a role. Keys such as `observations/cart` nest.

    `known` may name the keys of `weights` and `counts`, and otherwise sets fields of `Steps`.
    """
    columns, keys = pick(arrays, reward_column)
    for key, values in columns.get("metrics", {}).items():
        if (found := np.size(values)) != (size := np.size(columns["rewards"])):
            raise InputError(
                f"`{key}` has {found} rows but `{keys['rewards'][0]}` has {size}. Give each "
                "reward one number a step."
            )
    is_buffer = buffers.is_vectorised(columns, keys)
    for role in (role for role in AMOUNTS if role in known):
        if (key := known.pop(role)) not in arrays:
            raise InputError(f"--{role} names `{key}`, which is none of the arrays. Give a key.")
        columns[role], keys[role] = arrays[key], [key]
    refuse_counted_roles(keys)
    if treatment_proxies:
        proxies.refuse_other_roles(treatment_proxies, keys)
        known["treatment_proxies"] = proxies.from_arrays(arrays, treatment_proxies)
    known |= stamp.read(arrays[stamp.KEY].item() if stamp.KEY in arrays else None)
    if is_buffer:
        steps = buffers.read(columns, arrays, keys)
        if action_bounds is None and keys["terminals"] == ["dones"]:
            steps = buffers.on_the_task_scale(steps, arrays.get("action_space"))
    elif is_marked(keys) and (ends := experts.episode_ends(columns, arrays)) is not None:
        steps = experts.read(columns, ends, origin=keys, **known)
    else:
        steps = buffers.without_unfilled(with_roles(columns, keys, **known))
    return steps if action_bounds is None else scales.as_told(steps, action_bounds)


def used(
    names: Iterable[str], also: Iterable[str | None] = (), reward_column: Any = None
) -> list[str]:
    """The keys that are read. Names alone settle that, so other arrays can stay on disk."""
    names = list(names)
    keys = pick({name: name for name in names}, reward_column)[1]
    return under(names, [*(key for each in keys.values() for key in each), *also, *BOOKKEEPING])


def under(names: Iterable[str], heads: Iterable[str | None]) -> list[str]:
    """The names that are one of `heads`, or a part of one."""
    starts = tuple(f"{head}/" for head in heads if head)
    return [name for name in names if f"{name}/".startswith(starts)]


def pick_rewards(arrays: Mapping[str, Any], reward_column: Any) -> tuple[dict[str, Any], list[str]]:
    """The `rewards` that are named, with `metrics` if there are several, and their keys."""
    paths = {
        path: leaf for key in arrays for path, leaf in trees.named_leaves(arrays[key], str(key))
    }
    named = {key: paths[key] for key in _matching(list(paths), reward_column)}
    if not named:
        raise InputError("--reward-column names nothing. Give a key, or leave it out.")
    first = {"rewards": next(iter(named.values()))}
    return first | ({"metrics": named} if len(named) > 1 else {}), list(named)


def pick(
    arrays: Mapping[str, Any], reward_column: Any = None
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The array or tree for each role, and the keys that it came from."""
    columns, keys = {}, {}
    heads = {re.split(r"[./]", str(key))[0].lower() for key in arrays}
    for role, names in KEYS.items():
        likely = (name for name in names if name.partition(".")[0].partition("/")[0] in heads)
        for path in (path for name in likely for path in (name, name.replace(".", "/"))):
            if found := _find(arrays, path):
                columns[role], keys[role] = found[0], [found[1]]
                break
    if reward_column is not None:
        named, keys["rewards"] = pick_rewards(arrays, reward_column)
        columns |= named
    for role in REQUIRED:
        if role not in columns:
            raise InputError(
                f"There is no `{role}` among the keys ({', '.join(map(str, list(arrays)[:30]))}). "
                "Logs need observations, actions, rewards and terminals, and may have "
                "next_observations and timeouts."
            )
    return columns, keys


def is_marked(roles: Collection[str]) -> bool:
    """Whether any of some roles tells where episodes end."""
    return any(role in roles for role in ("terminals", "is_first", *MARK_EPISODES))


def refuse_counted_roles(names: Mapping[str, Sequence[str]]) -> None:
    """Refuses counts that have another role as well."""
    for role in names.keys() - {"counts"}:
        for name in set(names[role]) & set(names.get("counts", ())):
            raise InputError(
                f"Column `{name}` is both the --counts and the {role.replace('_', ' ')}. Keep it "
                "in one role; if a glob caught it, narrow the glob."
            )


def _find(arrays: Mapping[str, Any], path: str) -> tuple[Any, str] | None:
    """The array or tree at a path in any letter case, and that path as the arrays spell it."""
    depth, parts, spelt = path.count("/") + 1, {}, ""
    for key, value in arrays.items():
        steps = str(key).split("/")
        head = "/".join(steps[:depth])
        if value is not None and head.lower() == path.lower() and spelt in ("", head):
            parts["/".join(steps[depth:])], spelt = value, head
        leads_there = isinstance(value, Mapping) and path.lower().startswith(f"{head.lower()}/")
        if leads_there and (found := _find(value, path[len(head) + 1 :])):
            return found[0], f"{head}/{found[1]}"
    return (trees.from_paths(parts), spelt) if parts else None


def _matching(names: Sequence[str], wanted: Any) -> list[str]:
    """The keys that names and globs stand for, in a list or in text with commas."""
    found: list[str] = []
    for name in [wanted] if isinstance(wanted, str) and wanted in names else proxies.listed(wanted):
        like = [key for key in names if fnmatch.fnmatchcase(key.lower(), name.lower())]
        if not (matches := [name] if name in names else like):
            raise InputError(
                f"--reward-column names `{name}`, which is none of the arrays "
                f"({listed(names, 30)}). Give a key."
            )
        found += matches
    return list(dict.fromkeys(found))


def with_roles(columns: dict[str, Any], names: dict[str, list[str]], **known: Any) -> Steps:
    """`make_steps`, with `terminals` read as its name says: a discount, a `done` or a flag."""
    columns = torchrl.as_rows(columns, names)
    name = names.get("terminals", [""])[0].lower()
    if not name:
        message = (
            "Nothing marks terminations, so every episode was taken to be cut. If some ended for "
            "good, pass --terminal-column, or add `terminals`."
        )
        known |= {"notices": (Notice("no_terminals", message),)}
    if name.startswith("discount"):
        terminals, notices = _from_discounts(columns["terminals"], name)
        columns, known = columns | {"terminals": terminals}, known | {"notices": notices}
    steps = make_steps(**columns, origin=names, unmarked=not is_marked(names), **known)
    if steps.propensities is not None:
        logged = propensities.from_column(steps.propensities, names["propensities"][0])
        steps = replace(steps, propensities=logged)
    cut = steps.timeouts == 1
    marks_cuts = names.get("timeouts", [""])[0].lower() not in ("is_last", "episode_terminals")
    is_done = re.search(r"(^|[^a-z])dones?$", name)
    if is_done and marks_cuts and cut.any() and steps.terminals[cut].all():
        return replace(steps, terminals=np.where(cut, False, steps.terminals)).noting(
            "done_includes_time_limits",
            f"`{name}` is set at every time limit, so it was taken to mark any ending, and those "
            f"{cut.sum()} not to be terminations. If they are, rename it `terminals`.",
        )
    return steps


def _from_discounts(values: Any, name: str) -> tuple[np.ndarray, tuple[Notice, ...]]:
    discounts = trees.as_numbers(values, name, allow_nan=True)
    others = np.unique(discounts[np.nan_to_num(discounts) != 0])
    if len(others) > 1:
        raise InputError(
            f"`{name}` varies from step to step. If these are Acme's n-step transitions, they sum "
            "rewards of the logged actions: log with n_step=1. If not, add `terminals`."
        )
    message = (
        f"`{name}` was read only for its zeros, as terminations. Its other value is ignored: the "
        "discount that you give applies, and each row must be a single step."
    )
    notices = (Notice("discounts_ignored", message),) if np.any(others != 1) else ()
    return np.where(np.isnan(discounts), np.nan, discounts == 0), notices


def terminations(values: Any, name: str) -> np.ndarray:
    """Flags the terminations in a column called `name`, which may hold discounts."""
    return np.ravel(values) == (0 if name.lower().startswith("discount") else 1)
