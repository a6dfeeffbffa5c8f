"""Makes logs like a replay buffer, and policies with known values, in a folder for each task.

Three agents each log at two levels of noise, and nothing marks whose episodes are whose. The
policies to value are those agents, two whose weights were moved a little, and one moved far.
"""

import copy
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import ivope
from agents.networks import epsilon_greedy, forward, gaussian

WEIGHTS = Path(__file__).parents[1] / "agents/weights"
DISCOUNT, TRANSITIONS = 0.99, 60_000
NEAR, CHECKPOINT, FAR = 0.12, 0.3, 0.5  # How far actions move, or the share of choices that change.


class Task(NamedTuple):
    """Without `agents`, the two trained networks of that name are used."""

    simulator: str
    time_limit: int
    rollouts: int
    noise: float = 0.0
    limit: float | None = None  # The largest continuous action. None if actions are discrete.
    agents: Any = None


def _linear(*rows: list[float]) -> dict[str, Any]:
    return {"centre": 0, "gain": 1, "layers": [np.array(rows).T]}


def _either_way(*weights: float) -> dict[str, Any]:
    return _linear([-w for w in weights] + [0], [*weights, 0])


def _torque(*weights: float) -> dict[str, Any]:
    return _linear([-w for w in weights] + [0], [0] * len(weights) + [0], [*weights, 0])


TASKS = {
    "pendulum": Task("gymnasium:Pendulum-v1", 200, 600, limit=2.0),
    "mountain_car": Task("bsuite:mountain_car", 300, 400, noise=0.1),
    "walker_walk": Task("dm_control:walker-walk", 300, 60, limit=1.0),
    "cartpole_swingup": Task("dm_control:cartpole-swingup", 300, 40, noise=0.1, limit=1.0),
    "cheetah_run": Task("dm_control:cheetah-run", 300, 40, limit=1.0),
    "gym_cartpole": Task(
        "gymnasium:CartPole-v1",
        400,
        300,
        agents=[_either_way(0, 0, 0.05, 1), _either_way(0, 0, 1, 0.02)],
    ),
    "acrobot": Task(
        "gymnasium:Acrobot-v1",
        400,
        300,
        agents=[_torque(0, 0, 0, 0, -0.3, 0.3), _torque(0, 1, 0, 0, -1, 0)],
    ),
}


def _network(agent: dict[str, Any]) -> Callable[[np.ndarray], np.ndarray]:
    layers = [np.array(layer) for layer in agent["layers"]]
    return lambda x: forward(layers, (x.reshape(len(x), -1) - agent["centre"]) * agent["gain"])


def _policy(task: Task, agent: dict[str, Any], noise: float) -> Any:
    if task.limit is None:
        return epsilon_greedy(_network(agent), noise)
    return gaussian(_network(agent), noise, task.limit)


def _moved(task: Task, agent: Any, states: np.ndarray, shift: float, rng: Any) -> dict[str, Any]:
    """Moves the last layer in a random direction until the actions have shifted so far."""
    moved, last = copy.deepcopy(agent), np.array(agent["layers"][-1])
    before, direction = _network(agent)(states), rng.standard_normal(last.shape)
    for size in np.geomspace(1e-3, 30, 200):
        moved["layers"][-1] = last + size * direction
        after = _network(moved)(states)
        changed = np.mean(after.argmax(1) != before.argmax(1))
        apart = np.sqrt(np.mean((np.tanh(after) - np.tanh(before)) ** 2))
        if (changed if task.limit is None else apart) >= shift:
            break
    return moved


def policies(folder: Path) -> dict[str, Any]:
    """The policies of a folder that `main` made."""
    task, agents = TASKS[folder.name], json.loads((folder / "agents.json").read_bytes())
    return {
        name: _policy(task, agent, 0.1 if task.limit else 0.05) for name, agent in agents.items()
    }


def make(name: str, folder: Path, seed: int) -> None:
    task, rng = TASKS[name], np.random.default_rng(seed)

    def env(seed: int) -> Any:
        return ivope.make_env(task.simulator, noise=task.noise, seed=seed)

    def log(agent: Any, noise: float, episodes: int) -> ivope.Logs:
        options = {"time_limit": task.time_limit, "seed": int(rng.integers(1 << 30))}
        return ivope.record(env, _policy(task, agent, noise), episodes=episodes, **options)

    files = (WEIGHTS / f"{name}{suffix}.json" for suffix in ("", "_other"))
    first, second = task.agents or (json.loads(file.read_bytes()) for file in files)
    states = log(first, 0.2, 5).observations
    agents = {"first": first, "second": second}
    agents["third"] = _moved(task, first, states, CHECKPOINT, rng)
    loggers = list(agents)
    agents |= {f"{n}_near": _moved(task, agents[n], states, NEAR, rng) for n in loggers[:2]}
    agents["far"] = _moved(task, second, states, FAR, rng)
    parts = []
    for logger in loggers:
        for noise in (0.1, 0.3 if task.limit else 0.4):
            length = len(log(agents[logger], noise, 3)) / 3
            parts.append(log(agents[logger], noise, round(TRANSITIONS / 6 / length)))
    folder.mkdir(parents=True, exist_ok=True)
    ivope.save_logs(replace(ivope.Logs.joined(parts), propensities=None), folder / "logs.npz")
    (folder / "agents.json").write_text(json.dumps(agents, default=np.ndarray.tolist))
    (folder / "policies.py").write_text(
        "from pathlib import Path\n\nfrom benchmarks.mixed_logs import policies\n\n"
        "globals().update(policies(Path(__file__).parent))\n"
    )
    truths = {
        name: ivope.true_value(env, policy, discount=DISCOUNT, episodes=task.rollouts, seed=seed)
        for name, policy in policies(folder).items()
    }
    case = {
        "discount": DISCOUNT,
        "logging_agents": loggers,
        "true_values": {name: truth[0] for name, truth in truths.items()},
        "true_value_stderrs": {name: truth[1] for name, truth in truths.items()},
    }
    (folder / "case.json").write_text(json.dumps(case, indent=1))


@click.command(help=__doc__)
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--task", "names", multiple=True, default=list(TASKS), type=click.Choice(TASKS))
@click.option("--seed", default=0)
def main(out: Path, names: list[str], seed: int) -> None:
    for name in names:
        make(name, out / name, seed)


if __name__ == "__main__":
    main()
