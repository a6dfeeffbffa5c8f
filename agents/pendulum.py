"""Policies for envs/pendulum.toml."""

from pathlib import Path

from networks import gaussian, load

trained = load(Path(__file__).parent / "weights/pendulum.json")
other = load(Path(__file__).parent / "weights/pendulum_other.json")

target = gaussian(trained, 0.2, limit=2)
near = gaussian(trained, 0.5, limit=2)
sloppy = gaussian(trained, 0.8, limit=2)
unrelated = gaussian(other, 0.5, limit=2)
