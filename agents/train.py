"""Trains the agents by an evolution strategy: `python agents/train.py [TASK ...]`.

Each task gets two networks in weights/. TASK.json is the agent. TASK_other.json comes from a
separate, shorter run, and logs data that owes nothing to the first.
"""

import itertools
import json
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from networks import forward

import ivope

HERE = Path(__file__).parent


class Search(NamedTuple):
    """The size of a search. An episode is cut after `steps`, and a clock is not looked at."""

    generations: int
    episodes: int
    steps: int
    hidden: tuple[int, ...] = ()
    spread: float = 0.5
    clock: bool = False
    population: int = 24


SEARCHES = {
    "catch": Search(120, 15, 9),
    "mountain_car": Search(12, 3, 250, clock=True),
    "cartpole": Search(15, 2, 600, clock=True),
    "pendulum": Search(45, 4, 100, hidden=(8,)),
    "cartpole_swingup": Search(70, 1, 300, hidden=(8,)),
    "cheetah_run": Search(90, 1, 200, spread=0.15),
    "walker_walk": Search(75, 1, 100, spread=0.15),
    "humanoid_run": Search(60, 6, 15, spread=0.05),
}


def play(envs, act, steps):
    """An episode in each environment: the returns, and the observations that were met."""
    timesteps = [env.reset() for env in envs]
    returns, seen = np.zeros(len(envs)), []
    for _ in range(steps):
        seen.append(np.stack([np.ravel(timestep.observation) for timestep in timesteps]))
        for k, action in enumerate(act(seen[-1])):
            if not timesteps[k].last():
                timesteps[k] = envs[k].step(action)
                returns[k] += timesteps[k].reward
        if all(timestep.last() for timestep in timesteps):
            break
    return returns, np.concatenate(seen)


def train(simulator, search, seed):
    """Moves the weights towards the best of each generation of random changes."""
    rng = np.random.default_rng(seed)
    # Candidates share their start states and their noise, so that luck doesn't rank them.
    envs = [ivope.make_env(simulator, seed=seed) for _ in range(search.population)]
    spec = envs[0].action_spec()
    choices = getattr(spec, "num_values", 0)

    def at_random(observations):
        action = rng.integers(choices) if choices else rng.uniform(spec.minimum, spec.maximum)
        return [action] * len(observations)

    def by_candidates(observations):
        outputs = forward(candidates, ((observations - centre) * gain)[:, None])[:, 0]
        if choices:
            return at_random(observations) if rng.random() < 0.1 else outputs.argmax(axis=1)
        return spec.maximum * np.clip(np.tanh(outputs) + rng.normal(0, 0.2, spec.shape), -1, 1)

    seen = np.concatenate([play(envs, at_random, search.steps)[1] for _ in range(search.episodes)])
    centre, gain = (
        seen.mean(axis=0),
        1 / np.maximum(seen.std(axis=0), 0.01 if search.clock else 0.3),
    )
    if search.clock:
        gain[-1] = 0

    sizes = [len(centre), *search.hidden, choices or spec.shape[0]]
    layers = [np.zeros((rows + 1, columns)) for rows, columns in itertools.pairwise(sizes)]
    half = search.population // 2
    shares = np.log(half + 0.5) - np.log(np.arange(1, half + 1))
    for spread in np.linspace(search.spread, search.spread / 3, search.generations):
        changes = [rng.normal(0, spread, (half, *layer.shape)) for layer in layers]
        candidates = [w + np.concatenate([c, -c]) for w, c in zip(layers, changes, strict=True)]
        returns = sum(play(envs, by_candidates, search.steps)[0] for _ in range(search.episodes))
        best = np.argsort(-returns, kind="stable")[:half]
        layers = [np.average(each[best], axis=0, weights=shares) for each in candidates]
    return {"centre": centre, "gain": gain, "layers": layers}


if __name__ == "__main__":
    for task in sys.argv[1:] or SEARCHES:
        simulator = tomllib.loads((HERE.parent / f"envs/{task}.toml").read_text())["simulator"]
        search = SEARCHES[task]
        shorter = search._replace(generations=search.generations // 3)
        for name, plan, seed in ((task, search, 0), (f"{task}_other", shorter, 1)):
            network = train(simulator, plan, seed)
            text = json.dumps(network, default=lambda array: array.astype(float).round(3).tolist())
            (HERE / f"weights/{name}.json").write_text(text + "\n")
            print(f"Wrote weights/{name}.json", flush=True)
