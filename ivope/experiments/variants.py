"""A run, and the methods, settings and seeds that a block of an experiment multiplies it by."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ivope.api.arguments import choose_methods
from ivope.experiments import schema
from ivope.experiments.bundles import pack
from ivope.experiments.jobs import DaskJob, Given
from ivope.experiments.toml import under
from ivope.methods.parts.settings import Config, settings_for


class Run(NamedTuple):
    """One row of the results.

    Attributes:
        labels: What the row says of the run, as JSON can hold it.
        job: The fit.
        truth: The rollouts that it is scored against, if any.
    """

    labels: dict[str, Any]
    job: DaskJob
    truth: DaskJob | None = None


class Variant(NamedTuple):
    """A method with one point of the grid. `point` holds the settings that the grid varies."""

    method: str
    point: dict[str, Any]
    settings: dict[str, Any]
    choose: dict[str, Any]
    inputs: dict[str, Given]

    def run(
        self,
        function: Callable[..., Any],
        seed: int,
        config: dict[str, Any],
        inputs: Mapping[str, DaskJob | Given],
        labels: dict[str, Any],
    ) -> Run:
        """The run that calls a function of `work` with this variant."""
        own = {"method": self.method, "settings": self.settings, "grid": self.choose, "seed": seed}
        point = " ".join(f"{name}={value}" for name, value in self.point.items())
        labels = {"kind": function.__name__, **labels, "method": self.method, "settings": point}
        return Run(
            labels | {"seed": seed},
            DaskJob("run", function, config | own, {**inputs, **self.inputs}),
        )


def variants(block: schema.Shared, known: Mapping[str, Config], file: Path) -> Iterator[Variant]:
    """Checks a block's methods and settings, and gives each method only those that it takes."""
    with under("`methods`"):
        configs = [choice.config for choice in choose_methods(known, block.methods, None)]
    dealt = []
    for key in ("settings", "grid", "choose"):
        with under(f"`{key}`"):
            dealt.append(settings_for(configs, getattr(block, key)))
    for method, fixed, grid, choose in zip(block.methods, *dealt, strict=True):
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            settings, inputs = fixed | point, {}
            with under(f"the settings of {method}"):
                if "network" in settings:
                    inputs["network"] = pack(str(settings.pop("network")), file, block.files)
                choose_methods(known, method, settings, choose)
            yield Variant(method, point, settings, choose, inputs)
