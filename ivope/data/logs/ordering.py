"""Rows put in time order within their episodes, and what step numbers say of their starts."""

from dataclasses import replace

import numpy as np

from ivope.data.logs import episodes
from ivope.data.logs.gaps import with_gaps
from ivope.data.logs.steps import Steps
from ivope.errors import InputError


def in_time_order(steps: Steps) -> Steps:
    """Groups the rows by episode, and sorts each episode by its step numbers or times."""
    clock = steps.time if steps.step is None else steps.step
    episode = steps.episode
    if episode is None:
        if steps.step is None:
            return steps if clock is None else _sorted_stream(steps, clock)
        episode = _episodes_from_steps(steps, steps.step)
    steps = replace(steps, episode=episode)
    order = np.lexsort([episode] if clock is None else [clock, episode])
    if np.any(np.diff(order) != 1):
        steps = steps.take(order)
        if clock is None and steps.next_observations is None:
            steps = _trusting_row_order(steps)
    if clock is not None:
        repeated = np.r_[False, (np.diff(clock[order]) == 0) & ~steps.label_ends()[:-1]]
        if repeated.any():
            raise InputError(
                f"An episode has the same step or time twice, the second in "
                f"{steps.where(repeated)}. Remove repeated rows, and give each episode its own id."
            )
    if clock is None:
        return steps
    step, inside = clock[order], ~steps.label_ends()
    strides = np.diff(step, append=step[-1])[inside]
    counts = steps.step is not None and not np.any(step % 1) and (1 in strides or not inside.any())
    steps = with_gaps(steps, step, counts)
    return _with_starts(steps, step) if counts else steps


def _sorted_stream(steps: Steps, time: np.ndarray) -> Steps:
    """Without labels, a time may restart after an ending but must not run back otherwise."""
    backwards = np.r_[False, (time[1:] <= time[:-1]) & ~steps.ends()[:-1]]
    if backwards.any():
        if len(np.unique(time)) < len(time):
            raise _needs_episodes(steps, backwards)
        steps, time = steps.take(np.argsort(time)), np.sort(time)
    runs = replace(steps, episode=episodes.numbering(steps.ends()))
    return replace(with_gaps(runs, time, False), episode=None)


def _episodes_from_steps(steps: Steps, step: np.ndarray) -> np.ndarray:
    restarts = np.r_[True, np.diff(step) <= 0]
    unexplained = restarts & (step != step.min()) & ~np.r_[True, steps.ends()[:-1]]
    if unexplained.any():
        raise _needs_episodes(steps, unexplained)
    if not restarts[1:].any():  # One count runs through all the episodes.
        return episodes.numbering(steps.ends())
    return np.cumsum(restarts) - 1


def _needs_episodes(steps: Steps, flagged: np.ndarray) -> InputError:
    return InputError(
        f"The steps are out of order in {steps.where(flagged)}, and nothing says which episode a "
        "row belongs to. Sort the rows, or name a column of ids with --episode-column."
    )


def _trusting_row_order(steps: Steps) -> Steps:
    remedy = "Add step numbers (--step-column) or times (--time-column)."
    early = steps.ends() & ~steps.label_ends()
    if early.any():
        raise InputError(
            f"Episodes are interleaved, and one goes on after its ending in {steps.where(early)}, "
            f"so the rows seem shuffled. {remedy}"
        )
    return steps.noting(
        "order_assumed",
        f"Episodes are interleaved. Each one's rows were taken to be in time order. {remedy}",
    )


def _with_starts(steps: Steps, step: np.ndarray) -> Steps:
    first = episodes.first_rows(steps.label_ends())
    one_count = len(first) > 1 and len(np.unique(step)) == len(step) == np.ptp(step) + 1
    if steps.is_first is not None or one_count:
        return steps
    if step.min() <= 1:
        return replace(steps, is_first=step == step.min())
    return steps.noting(
        "starts_assumed",
        f"The steps begin at {step.min():g}, and not at 0 or 1. They were taken for periods of a "
        "calendar, and each episode's first row for its start. If episodes began earlier, and "
        "you want the value from there, give those states with --starts. Name the column with "
        "--time-column to confirm that they didn't.",
    )
