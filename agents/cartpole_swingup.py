"""Policies for envs/cartpole_swingup.toml."""

from pathlib import Path

from networks import gaussian, load

trained = load(Path(__file__).parent / "weights/cartpole_swingup.json")
other = load(Path(__file__).parent / "weights/cartpole_swingup_other.json")

target = gaussian(trained, 0.2)
near = gaussian(trained, 0.5)
sloppy = gaussian(trained, 0.8)
unrelated = gaussian(other, 0.5)
