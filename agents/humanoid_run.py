"""Policies for envs/humanoid_run.toml."""

from pathlib import Path

from networks import gaussian, load

trained = load(Path(__file__).parent / "weights/humanoid_run.json")
other = load(Path(__file__).parent / "weights/humanoid_run_other.json")

target = gaussian(trained, 0.2)
near = gaussian(trained, 0.5)
sloppy = gaussian(trained, 0.8)
unrelated = gaussian(other, 0.5)
