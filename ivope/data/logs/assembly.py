"""From checked steps to the fields of `Logs`: episodes, endings, starts and usable rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from ivope.data import heads, limits, masks, trees
from ivope.data.logs import (
    choices,
    endings,
    episodes,
    layouts,
    ordering,
    overruns,
    placeholders,
    weighting,
)
from ivope.data.logs.propensities import check_propensities
from ivope.data.logs.steps import LOGGED, LostSteps, Steps
from ivope.errors import InputError, Problems

ACTION_TYPES = ("discrete", "continuous")


def assemble(
    steps: Steps,
    action_type: str | None = None,
    endings_are_time_limits: bool = False,
    time_limit: int | None = None,
    layout: str | None = None,
    after_termination: str | None = None,
    one_step: bool = False,
    share: float = 1.0,
) -> dict[str, Any]:
    """The fields of `Logs`. `Logs.from_arrays` and `load_logs` describe the options.

    `share` is the part of their source that these steps are, which has one budget for counts.
    """
    if steps.unmarked:
        if not one_step:
            raise InputError(
                "There is no `terminals` among the keys. Logs need observations, actions, rewards "
                "and terminals, and may have next_observations and timeouts."
            )
        steps = replace(steps, episode=np.arange(len(steps)), terminals=np.ones(len(steps), bool))
    steps = _complete(layouts.as_transitions(ordering.in_time_order(steps), layout))
    if time_limit is not None:
        limits.check_whole("time_limit", time_limit, 1)
    steps = replace(steps, after_termination="restart") if endings_are_time_limits else steps
    steps = overruns.resolve(steps, after_termination, time_limit)
    action_type = action_type or steps.action_type
    steps = _with_actions(steps, action_type)
    sizes = () if action_type == "continuous" else heads.sizes_of(steps.actions)
    steps = _with_masks(_with_propensities(steps), sizes)
    ends = steps.ends()
    if time_limit is not None:
        ends |= (episodes.positions(ends) + 1) % time_limit == 0
    steps, ends = endings.check_continuity(steps, ends)
    if endings_are_time_limits:
        terminals = steps.terminals & ~episodes.longest_endings(ends)
        steps = replace(steps, terminals=terminals).without_notices("endings_assumed")
    else:
        steps = endings.check_terminations(steps, ends)
    steps = _ending_single_steps(steps, ends) if one_step else steps
    source = steps.table
    steps, ends = weighting.repeated(steps, ends, share)
    steps, start_rows = _starts(steps, ends)

    steps, following, usable = _linked(steps, ends)
    if not usable.any():
        raise InputError(
            "No row has a next observation: every episode is cut after one step. "
            "Add `next_observations` or, if one step is all there is, pass --horizon 1."
        )
    rows = slice(None) if usable.all() else usable
    numbers = episodes.numbering(ends)
    kept_ends = episodes.run_ends(numbers[rows])
    renumbered = episodes.renumbering(np.bincount(numbers, usable) > 0)
    columns = {name: getattr(steps, name) for name in LOGGED}
    columns |= {"next_observations": following, "episode": renumbered[numbers]}
    if steps.before_gap is not None and (gaps := steps.before_gap & ~ends).any():
        columns["after_gap"] = np.roll(gaps, 1)
    columns = {name: column for name, column in columns.items() if column is not None}
    last = ends & ~usable & (renumbered[numbers] >= 0)
    lost = None
    if (~usable & ~last).any():
        lost = LostSteps(trees.take(columns, ~usable), ~usable, numbers, numbers[start_rows])
    return trees.take(columns, rows) | {
        "timeouts": kept_ends & ~steps.terminals[rows],
        "last_steps": trees.take(columns | {"timeouts": last}, last) if last.any() else None,
        "lost_steps": lost,
        "start_observations": trees.take(steps.observations, start_rows),
        "start_episode": renumbered[numbers[start_rows]],
        "start_weights": None if steps.weights is None else steps.weights[start_rows],
        "notices": steps.notices,
        "dropped": steps.dropped,
        "origin": steps.origin,
        "choices": steps.choices,
        "heads": sizes,
        "schema": steps.schema,
        "tables": (steps.table,) if steps.table else (),
        "start_cells": source.frame.loc[steps.rows[start_rows]] if source else None,
    }


def _ending_single_steps(steps: Steps, ends: np.ndarray) -> Steps:
    """Makes a termination of each episode that has one row and no true next observation."""
    single = ends & np.r_[True, ends[:-1]]
    if steps.next_observations is None or placeholders.share_a_final_observation(steps, ends):
        steps = replace(steps, terminals=steps.terminals | single)
    return steps.without_notices("no_terminals", "endings_assumed") if single.all() else steps


def _linked(steps: Steps, ends: np.ndarray) -> tuple[Steps, trees.Tree, np.ndarray]:
    """The steps with what is dropped counted, their next observations, and which rows have one."""
    following, cut = steps.next_observations, ends & ~steps.terminals
    unlinked: dict[str, np.ndarray] = {}
    if following is None:
        following = trees.take(steps.observations, np.arange(len(steps)) + ~ends)
        unlinked["last row of a cut episode, with no next observation"] = cut
        if steps.before_gap is not None:
            unlinked["row before a gap"] = steps.before_gap & ~ends
    elif placeholders.share_a_final_observation(steps, ends):
        unlinked["last row of a cut episode, with a false next observation"] = cut
        steps = steps.noting(
            "shared_final_observation",
            f"All {cut.sum()} cut episode(s) end in the same observation, which their last steps "
            "don't explain. TFDS does that as it converts D4RL. Those last steps were left out. "
            "If the task really ends there, mark them as terminations.",
        )
    usable = ~np.any([np.zeros(len(steps), bool), *unlinked.values()], axis=0)
    return steps.dropping({why: rows.sum() for why, rows in unlinked.items()}), following, usable


def _complete(steps: Steps) -> Steps:
    """Refuses the blanks that are left once padding is gone, and makes the flags boolean."""
    problems, roles = Problems(), ("rewards", "actions", "terminals", "timeouts", "is_first")
    columns = {role: getattr(steps, role) for role in roles[bool(steps.metrics) :]}
    for role, column in ((steps.metrics or {}) | columns).items():
        named = steps.origin.get(role, ()) if steps.table and role in columns else ()
        unusual = any(not role.startswith(each) for each in named)
        name = f"`{role}`" + f" (column `{', '.join(named)}`)" * unusual
        if column is not None and column.dtype.kind == "f":
            blank = np.isnan(column.reshape(len(steps), -1)).any(axis=1)
            if blank.any():
                problems.add(
                    f"{name} is NaN or empty in {blank.sum()} row(s), first in "
                    f"{steps.where(blank)}. Fill them in. If they pad each episode's first or "
                    "last row, pass --layout."
                )
    if problems and steps.propensities is not None:
        with problems:
            check_propensities(steps.propensities, "propensities", False, steps.where)
    problems.refuse()
    _check_magnitudes(steps)
    seen = trees.leaves((steps.observations, steps.next_observations))
    if any(leaf is not None and leaf.dtype.kind == "f" and trees.is_large(leaf) for leaf in seen):
        steps = steps.noting(
            "large_integers_rounded",
            "Some observations are floats past 2⁵³, where neighbouring integers are merged. If "
            "they are ids, store them as integers in a part of their own, such as `obs/id`.",
        )
    return replace(steps, terminals=steps.terminals == 1, timeouts=steps.timeouts == 1)


def _check_magnitudes(steps: Steps) -> None:
    """In a format without checksums, absurd numbers are often the only sign of damage."""
    for role in ("observations", "actions", "rewards", "next_observations"):
        for name, leaf in trees.named_leaves(getattr(steps, role), role):
            if leaf is not None and max(float(leaf.max()), -float(leaf.min())) > limits.MAX_NUMBER:
                huge = np.abs(leaf).reshape(len(leaf), -1).max(axis=1) > limits.MAX_NUMBER
                raise InputError(
                    f"`{name}` is past ±{limits.MAX_NUMBER:g} in {huge.sum()} row(s), first in "
                    f"{steps.where(huge)}. The data may be corrupt, or use such a number for a "
                    "missing value. Correct those values or remove their episodes."
                )


def _starts(steps: Steps, ends: np.ndarray) -> tuple[Steps, np.ndarray]:
    first = episodes.first_rows(ends)
    rows = first if steps.is_first is None else first[steps.is_first[first] == 1]
    if len(rows) == 0:
        message = "No episode is logged from its start. Give start states with --starts."
        steps = steps.noting("no_start_states", message)
    elif len(rows) < len(first):
        steps = steps.noting(
            "mid_episode_starts",
            f"{len(first) - len(rows)} of {len(first)} episodes begin after their first step. "
            "Their transitions are used, but start states come from the others alone, unless you "
            "give them with --starts.",
        )
    return steps, rows


def _with_actions(steps: Steps, action_type: str | None) -> Steps:
    if steps.schema and steps.schema.actions and action_type == "continuous":
        raise InputError("The actions are names, so they can't be continuous. Drop --action-type.")
    declared = None if action_type == "continuous" else steps.choices
    if shift := choices.shift(declared):
        steps = replace(steps, actions=steps.actions.astype(np.float64) - shift).noting(
            "actions_renumbered",
            f"The actions are numbered from {shift}. A policy returns those numbers, or a "
            "probability for each, but summaries, batches and Q functions count them from 0.",
        )
    return replace(steps, actions=_actions(steps.actions, action_type), choices=declared)


def _with_propensities(steps: Steps) -> Steps:
    if steps.propensities is None:
        return steps
    (name,) = steps.origin.get("propensities", ["propensities"])
    try:
        checked = check_propensities(steps.propensities, name, steps.actions.ndim == 1, steps.where)
    except InputError as error:
        if not name.startswith("infos/"):  # Nobody who downloads a dataset can correct its infos.
            raise
        message = f"{str(error).partition('. ')[0]}, so the propensities were left out."
        return replace(steps, propensities=None).noting("propensities_ignored", message)
    return replace(steps, propensities=checked)


def _with_masks(steps: Steps, sizes: heads.Sizes) -> Steps:
    if steps.action_masks is None:
        return steps
    try:
        legal = masks.checked(steps.action_masks, steps.actions, sizes, steps.where)
    except InputError as error:
        notice = masks.ignored(error, steps.origin.get("action_masks", masks.NAMES))
        return replace(steps, action_masks=None, notices=(*steps.notices, notice))
    return replace(steps, action_masks=legal)


def _actions(actions: np.ndarray, action_type: str | None) -> np.ndarray:
    if action_type not in (None, *ACTION_TYPES):
        raise InputError(f"Unknown action type {action_type!r}. Use 'discrete' or 'continuous'.")
    actions = actions.reshape(len(actions), -1)
    if actions.dtype.kind != "f":
        actions = actions.astype(np.float64)
    whole = actions.shape[1] == 1 and bool(np.all((actions >= 0) & (actions % 1 == 0)))
    if whole and actions.max() < limits.MAX_ACTIONS and action_type != "continuous":
        return actions[:, 0].astype(np.int64)
    if action_type == "discrete" and not heads.sizes_of(actions):
        raise InputError(
            f"Discrete actions must be whole numbers from 0, with at most {limits.MAX_ACTIONS:,} "
            f"combinations, but the logs have {actions.shape[1]} column(s) from "
            f"{actions.min():g} to {actions.max():g}. Renumber them."
        )
    return actions
