"""From tasks and recipes to the jobs that make logs and truths."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ivope.data.logs.logs import Logs
from ivope.data.policies.binding import is_columns
from ivope.errors import InputError
from ivope.experiments import schema, work
from ivope.experiments.bundles import pack
from ivope.experiments.jobs import DaskJob, Given
from ivope.experiments.toml import beside, read_toml, under


@dataclass(frozen=True)
class Simulation:
    """A task whose simulator is known to start, with that simulator if it is the user's own."""

    name: str
    task: schema.Task
    inputs: dict[str, Given]

    @classmethod
    def read(cls, path: Path) -> "Simulation":
        task = read_toml(path, schema.Task)
        with under(path):
            if task.value_range and task.value_range[0] >= task.value_range[1]:
                raise InputError("`value_range` is empty. Give the lowest value, then the highest.")
            with under("`simulator`"):
                own = task.simulator.rpartition(":")[0].endswith(".py")
                inputs = {"simulator": pack(task.simulator, path, task.files)} if own else {}
            return cls(path.stem, task, inputs).tried()

    def with_noise(self, noise: float | None) -> "Simulation":
        if noise is None:
            return self
        with under("`noise`"):
            return replace(self, task=self.task.model_copy(update={"noise": noise})).tried()

    def tried(self, policy: Given | None = None) -> "Simulation":
        """Takes two steps, so that a simulator or a policy that can't run is refused early."""
        if policy and is_columns(policy.value.name):
            raise InputError(
                f"{policy.value.name} is known only at the rows of a table, so it can't act in a "
                "simulator. Give it as a function, or give your own `logs`, with `truths` if any."
            )
        brief = replace(self, task=self.task.model_copy(update={"time_limit": 2}))
        try:
            brief.play(policy, episodes=1, seed=0)
        except InputError:
            raise
        except Exception as error:  # A simulator may raise anything.
            raise InputError(f"The simulator raised {type(error).__name__}: {error}") from error
        return self

    def play(self, policy: Given | None, episodes: int, seed: int) -> Logs:
        """Makes, in this process, the logs that a worker would."""
        job = self.logs(policy, episodes, seed)
        given = {name: each.value for name, each in job.inputs.items() if isinstance(each, Given)}
        return work.play(**job.config, **given)

    def logs(self, policy: Given | None, episodes: int, seed: int) -> DaskJob:
        task = self.task.model_dump(include={"simulator", "noise", "options", "time_limit"})
        config = {"task": task, "episodes": episodes, "seed": seed}
        return DaskJob(
            "logs", work.make_logs, config, self.inputs | ({"policy": policy} if policy else {})
        )

    def truth(self, policy: Given, summed: dict[str, Any], episodes: int) -> DaskJob:
        task = self.task.model_dump(include={"simulator", "noise", "options"})
        config = {"task": task, **summed, "episodes": episodes}
        return DaskJob("truth", work.measure_truth, config, self.inputs | {"policy": policy})


def read_recipe(path: Path) -> tuple[schema.Recipe, Simulation, Given | None]:
    """A recipe, its task, and its behaviour policy, which is None for random actions."""
    recipe = read_toml(path, schema.Recipe)
    with under(path):
        with under("`task`"):
            simulation = Simulation.read(beside(path, recipe.task))
        simulation = simulation.with_noise(recipe.noise)
        with under("`policy`"):
            policy = None if recipe.policy == "random" else pack(recipe.policy, path, recipe.files)
            return recipe, simulation.tried(policy), policy


def collect(
    recipe: str | os.PathLike[str],
    *,
    episodes: int | None = None,
    noise: float | None = None,
    seed: int | None = None,
) -> Logs:
    r"""Makes the logs that a recipe describes. The same recipe gives the same logs.

    Args:
        recipe: A TOML file with a task, a behaviour policy, a number of episodes and a seed.
        episodes: In place of the recipe's.
        noise: In place of the task's.
        seed: In place of the recipe's.

    Examples:
        >>> import ivope
        >>> from pathlib import Path
        >>> _ = Path("task.toml").write_text('simulator = "bsuite:catch"\ndiscount = 0.99')
        >>> _ = Path("still.py").write_text("def policy(boards): return [1] * len(boards)")
        >>> recipe = 'task = "task.toml"\npolicy = "still.py:policy"\nepisodes = 5'
        >>> _ = Path("recipe.toml").write_text(recipe)
        >>> ivope.collect("recipe.toml").counts()["transitions"]
        45
    """
    keys, simulation, policy = read_recipe(Path(recipe).expanduser())
    episodes, seed = (
        keys.episodes if episodes is None else episodes,
        keys.seed if seed is None else seed,
    )
    return simulation.with_noise(noise).play(policy, episodes, seed)
