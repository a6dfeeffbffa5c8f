"""What workers do. Each function takes JSON and the results of other jobs, and nothing else."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import ivope
from ivope.data.logs.logs import Logs
from ivope.data.policies.binding import is_columns
from ivope.errors import FitError
from ivope.experiments.bundles import Bundle
from ivope.simulators.adapters import as_dm_env, uniform_policy

# Logs have seeds below 2**32, so no rollout for a truth repeats a logged episode.
_TRUTH_SEED = 2**32


@contextmanager
def _simulator(task: dict[str, Any], own: Bundle | None) -> Iterator[Callable[[int], Any]]:
    """Yields a function from a seed to a task's environment."""
    noise, options = task["noise"], task["options"]
    if own is None:
        yield lambda seed: ivope.make_env(task["simulator"], noise=noise, seed=seed, **options)
        return
    with own.opened() as make:
        yield lambda seed: ivope.with_action_noise(
            as_dm_env(make(seed, **options), seed), noise, seed
        )


def play(
    task: dict[str, Any],
    episodes: int,
    seed: int,
    policy: Bundle | None = None,
    simulator: Bundle | None = None,
) -> Logs:
    """Logs a policy or, without one, uniformly random actions."""
    with _simulator(task, simulator) as make, policy.opened() if policy else nullcontext() as act:
        act = act or uniform_policy(make(seed).action_spec())
        return ivope.record(make, act, episodes=episodes, time_limit=task["time_limit"], seed=seed)


def make_logs(**recipe: Any) -> bytes:
    """Logs as an .npz file. Runs read the same bytes whether those were just made or stored."""
    with tempfile.TemporaryDirectory(prefix="ivope-") as folder:
        ivope.save_logs(play(**recipe), path := Path(folder, "logs.npz"))
        return path.read_bytes()


def _read_logs(content: bytes) -> Logs:
    with tempfile.TemporaryDirectory(prefix="ivope-") as folder:
        (path := Path(folder, "logs.npz")).write_bytes(content)
        return ivope.load_logs(path)


def measure_truth(
    task: dict[str, Any],
    discount: float,
    episodes: int,
    policy: Bundle,
    simulator: Bundle | None = None,
    horizon: int | None = None,
) -> dict[str, float]:
    """A policy's value from rollouts, with its standard error."""
    with _simulator(task, simulator) as make, policy.opened() as act:
        value, stderr = ivope.true_value(
            make, act, discount=discount, horizon=horizon, episodes=episodes, seed=_TRUTH_SEED
        )
    return {"value": value, "stderr": stderr}


def _fit(
    function: Callable[..., Any],
    settings: dict[str, Any],
    network: Bundle | None = None,
    **call: Any,
) -> dict[str, Any]:
    """Calls a public function with one method, and gives that method's result as JSON."""
    with network.opened() if network else nullcontext() as trunk:
        whole = function(
            settings=settings | ({"network": trunk} if trunk else {}), **call
        ).to_dict()
    (result,) = whole["results"]
    if result.get("error"):
        raise FitError(result["error"])
    return result | {"data": whole["data"]}


def evaluate(logs: Logs | bytes, policy: Bundle, **call: Any) -> dict[str, Any]:
    """One method's estimate of one policy's value."""
    logs = _read_logs(logs) if isinstance(logs, bytes) else logs
    with policy.opened() as act:
        starts = call.get("starts")
        named = act if is_columns(act) else ivope.bind_policy(act, logs, policy.name, starts)
        return _fit(functools.partial(ivope.evaluate, logs, named), **call)


def effect(table: Any = None, rows: int = 0, truth: Any = None, **call: Any) -> dict[str, Any]:
    """One method's curve, on a user's table or on the generated one that `table` names."""
    if isinstance(table, str):
        drawn = ivope.generate_table(table, rows, call["seed"])
        table, truth, call = drawn.table, drawn.truth, call | {"at": drawn.at, **drawn.roles}
    result = _fit(functools.partial(ivope.estimate_effect, table), **call)
    kept = {name: value for name, value in result.items() if not name.startswith("difference")}
    return kept | {"truth": None if truth is None else list(map(float, truth))}


def bandit(table: Any, policy: Bundle | str, rows: int = 0, **call: Any) -> dict[str, Any]:
    """One method's estimate of a bandit policy: a user's, or one that comes with a generator."""
    truth = {}
    if isinstance(table, str):
        drawn = ivope.generate_table(table, rows, call["seed"])
        table, call = drawn.table, call | dict(drawn.roles)
    if isinstance(policy, str):
        known = drawn.policies[policy]
        truth, call = {"truth": known.value}, call | {"context": known.context}
    with nullcontext(known.function) if isinstance(policy, str) else policy.opened() as act:
        return _fit(functools.partial(ivope.evaluate_bandit, table, act), **call) | truth
