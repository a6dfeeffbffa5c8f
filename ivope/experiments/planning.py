"""From an experiment's file to its runs. Every mistake in it is found here, before any work."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ivope.errors import InputError
from ivope.experiments import schema
from ivope.experiments.evaluations import evaluation_runs
from ivope.experiments.jobs import digest
from ivope.experiments.table_runs import bandit_runs, effect_runs
from ivope.experiments.toml import read_toml, under
from ivope.experiments.variants import Run

MAX_RUNS = 200_000
_BLOCKS: dict[str, Callable[[Any, Path], Iterator[Run]]] = {
    "evaluate": evaluation_runs,
    "effect": effect_runs,
    "bandit": bandit_runs,
}


class LaunchPlan(NamedTuple):
    """An experiment's runs, and the method that the others are set against."""

    title: str
    baseline: str
    runs: list[Run]

    def to_dict(self) -> dict[str, Any]:
        """What is stored, from which the results can be listed without the experiment's files."""
        rows = [
            run.labels | {"key": run.job.key, "truth_key": run.truth and run.truth.key}
            for run in self.runs
        ]
        return {"title": self.title, "baseline": self.baseline, "runs": rows}


def read_plan(path: Path) -> LaunchPlan:
    """Reads an experiment and all that it names."""
    experiment, runs = read_toml(path, schema.Experiment), list[Run]()
    for kind, expand in _BLOCKS.items():
        for number, block in enumerate(getattr(experiment, kind), 1):
            with under(f"{path}: [[{kind}]] block {number}"):
                runs += itertools.islice(expand(_inherit(block, experiment), path), MAX_RUNS + 1)
                if len(runs) > MAX_RUNS:
                    raise InputError(f"This is past the limit of {MAX_RUNS:,} runs. Split it up.")
    if not runs:
        raise InputError(
            f"{path} has no runs. Add an [[evaluate]], [[effect]] or [[bandit]] block."
        )
    distinct = {digest([run.labels, run.job.key]): run for run in runs}
    return LaunchPlan(experiment.title or path.stem, experiment.baseline, list(distinct.values()))


def _inherit(block: schema.Shared, top: schema.Experiment) -> schema.Shared:
    """Fills in the keys that the top of the file sets and the block doesn't."""
    keys = (top.model_fields_set & set(type(block).model_fields)) - block.model_fields_set
    filled = dict(block) | {key: getattr(top, key) for key in keys}
    return block.model_construct(block.model_fields_set, **filled)
