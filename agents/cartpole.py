"""Policies for envs/cartpole.toml."""

from pathlib import Path

from networks import epsilon_greedy, load

trained = load(Path(__file__).parent / "weights/cartpole.json")
other = load(Path(__file__).parent / "weights/cartpole_other.json")

target = epsilon_greedy(trained, 0.1)
near = epsilon_greedy(trained, 0.3)
sloppy = epsilon_greedy(trained, 0.5)
unrelated = epsilon_greedy(other, 0.3)
