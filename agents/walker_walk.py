"""Policies for envs/walker_walk.toml."""

from pathlib import Path

from networks import gaussian, load

trained = load(Path(__file__).parent / "weights/walker_walk.json")
other = load(Path(__file__).parent / "weights/walker_walk_other.json")

target = gaussian(trained, 0.2)
near = gaussian(trained, 0.5)
sloppy = gaussian(trained, 0.8)
unrelated = gaussian(other, 0.5)
