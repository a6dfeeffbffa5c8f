"""The estimates of policies that are done, kept in the folder of checkpoints.

Each is named after all that it depends on: ivope's own source, the logs, the settings, and what the
policy answers. Its file can't stand for a policy, which may read its weights from anywhere.
"""

import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ivope.api.job import Job, Outcome
from ivope.data import trees
from ivope.data.atomic import check_writable
from ivope.data.fingerprint import fingerprint
from ivope.data.policies.density import own_density
from ivope.data.policies.policy import Policy
from ivope.data.trees import Tree
from ivope.errors import InputError
from ivope.problems.memory import remembered
from ivope.results import storage

VERSION = 2
_PROBE_ROWS, _PROBE_BYTES = 8192, 2**25


class Finished:
    """Keeps nothing without a folder, or with a user's network or learner: no hash fits those."""

    def __init__(self, checkpoints: Path | None, job: Job) -> None:
        configs = [job.auto, *(c.config for c in job.choices)]
        self._job, self._folder, self._paths = job, None, dict[str, Path]()
        own = job.learners or any(callable(value) for each in configs for _, value in each)
        if checkpoints and not own:
            check_writable(checkpoints)
            self._folder, self._key = checkpoints / f"policies-{VERSION}", _of_job(job)

    def load(self, name: str, policy: Policy) -> Outcome | None:
        """What came of this very policy in an earlier call, if there was one."""
        if self._folder is None:
            return None
        key = fingerprint([self._key, name, _of_policy(policy, self._job)])
        path = self._paths[name] = self._folder / key
        try:
            return storage.load_result(path) if (path / storage.INDEX).exists() else None
        except InputError as error:
            raise InputError(f"{error} Or delete {path}, to value {name} afresh.") from error

    def save(self, name: str, outcome: Outcome) -> None:
        """Keeps what `load` didn't find. A failure, such as a full disk, is only a warning."""
        try:
            if name in self._paths:
                storage.save(outcome, self._paths[name])
        except InputError as error:
            message = f"{error} The call goes on, but the next would value {name} again."
            warnings.warn(message, RuntimeWarning, stacklevel=1)


@functools.cache
def source_fingerprint() -> str:
    """That of this copy of ivope, which may change while its version stays."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return fingerprint([np.frombuffer(file.read_bytes(), np.uint8) for file in files])


def _of_job(job: Job) -> str:
    """The other columns of a table matter only through the policies and segments read from them."""
    choices = [(c.config.name, c.config.settings(), c.grid) for c in job.choices]
    own = {"archive": (job.archive.counts, job.archive.fingerprint), "choices": choices}
    reference = {"reference": job.reference and job.reference.settings()}
    reference |= {"auto": job.auto.settings()}
    return fingerprint([source_fingerprint(), vars(job) | own | reference])


def _of_policy(policy: Policy, job: Job) -> list[Any]:
    """Its answers wherever the logs ask it, and at other states that a model could lead it to."""
    given, rng = job.logs_for(policy), np.random.default_rng(0)
    logs = given.with_last_steps()[0]
    facts: list[Any] = [vars(policy) | {"function": None}]
    if policy.remembers:
        seen, _, starts = remembered(given, policy, job.starts, job.seed)
        return [*facts, seen.observations, seen.next_observations, seen.start_observations, starts]
    if policy.logged:
        return facts
    after = trees.take(given.next_observations, given.timeouts)
    starts = logs.start_observations if job.starts is None else job.starts
    for observations in (logs.observations, after, starts):
        facts.append(trees.num_rows(observations) and policy.function(observations, rng))
    rows = rng.integers(len(logs), size=min(_PROBE_ROWS, 1 + _PROBE_BYTES // logs.row_bytes))
    pick = functools.partial(trees.take, logs.observations)
    if not policy.discrete and (density := own_density(policy.function, pick, logs.actions)):
        facts.append(density(rows))
    try:
        facts.append(policy.function(_unlogged(logs.observations, len(rows), rng), rng))
    except InputError as error:  # It needn't take such states, unless a model is used.
        facts.append(type(error.__cause__).__name__)
    return facts


def _unlogged(observations: Tree, size: int, rng: np.random.Generator) -> Tree:
    """Mixtures of logged states: half lie between two, and half take each number from another."""
    rows = trees.num_rows(observations)
    first, second, share = *rng.integers(rows, size=(2, size)), rng.random((size, 1))

    def mixed(leaf: np.ndarray) -> np.ndarray:
        flat = leaf.reshape(rows, -1)
        found = np.take_along_axis(flat, rng.integers(rows, size=(size, flat.shape[1])), 0)
        if leaf.dtype.kind == "f":
            found[::2] = (flat[first] + share * (flat[second] - flat[first]))[::2]
        return found.reshape(size, *leaf.shape[1:])

    return trees.map_leaves(mixed, observations)
