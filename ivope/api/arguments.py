"""From the methods, settings and policies that a user names to checked objects."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ivope.auto.bandits import BanditAuto
from ivope.auto.episodes import Auto
from ivope.auto.tables import TableAuto
from ivope.data.policies.loading import load_function
from ivope.data.policies.series import Unloaded, checkpoints_in, files_to_load, loaded
from ivope.data.tables.table import Table
from ivope.errors import InputError
from ivope.estimands.base import Estimator
from ivope.estimators.back_door import BackDoorDR
from ivope.estimators.fitted import Searched
from ivope.estimators.importance import WEIGHTED
from ivope.methods.parts.base import Method
from ivope.methods.parts.settings import Config, nearest, settings_for
from ivope.methods.registry import BELLMAN_METHODS, TABLE_METHODS
from ivope.nuisance import Learners
from ivope.training.runner import Grid, Progress, Runner, grid_points

MAX_POLICIES = 1000
ODDS_NEED_CHOICES = (
    "--sensitivity bounds the odds of an action, and continuous actions have none. If the numbers "
    "stand for choices, pass --action-type discrete."
)
METHODS: dict[str, Config] = {"auto": Auto(), **BELLMAN_METHODS, **WEIGHTED}  # For episodes.
BANDIT_METHODS: dict[str, Config] = {"auto": BanditAuto(), **WEIGHTED}  # Without proxies.
_ON_TABLES: dict[str, Mapping[str, Config]] = {
    **TABLE_METHODS,
    "covariates": {"dr": BackDoorDR(), **TABLE_METHODS["covariates"]},
}


class Choice(NamedTuple):
    """A method's config, and the values of its settings to search over."""

    config: Any
    grid: Grid

    @property
    def estimator(self) -> Estimator:
        """A method that fits a function becomes one. Any other config is one already."""
        return Searched(*self) if isinstance(self.config, Method) else self.config


def listed(names: str | Sequence[str]) -> list[str]:
    """One name, or several."""
    return [names] if isinstance(names, str) else list(names)


def table_features(table: Table) -> dict[str, bool]:
    """What `refuse_conflicts` must know of a table that its arguments don't tell."""
    return {
        "images": table.has_images,
        "a treatment that is an image": all(c.kind == "image" for c in table["treatment"]),
        "counts too large to repeat": table.weights is not None and "weights" not in table.facts(),
    }


def methods_for(table: Table) -> dict[str, Config]:
    """The estimators that a table's roles allow, by name."""
    return {"auto": TableAuto(), **_ON_TABLES[table.design]}


def choose_methods(
    known: Mapping[str, Config],
    names: str | Sequence[str],
    settings: Mapping[str, Any] | None,
    grid: Grid | None = None,
) -> list[Choice]:
    """Builds a config for each name, and refuses any unknown name, setting or value."""
    if not (names := listed(names)):
        raise InputError(f"No method was given. Choose from: {', '.join(known)}.")
    for name in names:
        if name not in known:
            raise InputError(
                f"Unknown method {name!r}.{nearest(name, known)} Choose from: {', '.join(known)}."
            )
    configs = [known[name] for name in names]
    dealt = zip(
        settings_for(configs, settings or {}), settings_for(configs, grid or {}), strict=True
    )
    choices = [Choice(c.changed(**own), g) for c, (own, g) in zip(configs, dealt, strict=True)]
    for choice in choices:
        if choice.grid and not isinstance(choice.config, Method):
            raise InputError(
                f"{choice.config.name} chooses for itself, so it takes no grid. Name the method "
                f"whose settings to search, as in dfiv.{next(iter(choice.grid))}."
            )
        grid_points(*choice)
    return choices


def check_seed(seed: Any) -> int:
    """Refuses a seed that NumPy would."""
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0:
        raise InputError(f"The seed is {seed!r}. Give a whole number from 0 up.")
    return int(seed)


def choose_table_methods(
    table: Table, names: str | Sequence[str], settings: Mapping[str, Any] | None, grid: Grid | None
) -> list[Choice]:
    """`choose_methods`, among those that a table's roles allow."""
    known = methods_for(table)
    for name in listed(names):
        needs = [design for design, methods in _ON_TABLES.items() if name in methods]
        if needs and name not in known:
            raise InputError(
                f"The method {name} works with {' or '.join(needs)}, but the roles given identify "
                f"the effect by {table.design}. Choose from: {', '.join(known)}."
            )
    return choose_methods(known, names, settings, grid)


def make_runner(
    seed: Any,
    progress: Progress | None,
    checkpoints: str | os.PathLike[str] | None,
    learner: Any,
    propensity_learner: Any,
) -> Runner:
    """The runner for a call's arguments."""
    folder = None if checkpoints is None else Path(checkpoints)
    learners = Learners.checked(learner, propensity_learner)
    return Runner(check_seed(seed), progress or Runner().progress, folder, learners)


def named_policies(policy: Any, loader: Any = None) -> list[tuple[str | None, Any]]:
    """Lists the policies, and the checkpoints of any folder or glob, with the user's names."""
    haiku_pair = isinstance(policy, tuple) and len(policy) == 2 and hasattr(policy[0], "apply")
    named: list[tuple[str | None, Any]] = [(None, policy)]
    if isinstance(policy, Mapping):
        named = [(str(name), each) for name, each in policy.items()]
    elif isinstance(policy, list | tuple) and not haiku_pair:
        named = [(None, each) for each in policy]
    named = [pair for name, each in named for pair in _expanded(name, each, loader)]
    if not 1 <= len(named) <= MAX_POLICIES:
        raise InputError(f"{len(named):,} policies were given. Give from 1 to {MAX_POLICIES:,}.")
    if loader is None:
        return named
    load = load_function(loader) if isinstance(loader, str) else loader
    if not callable(load):
        raise InputError("`loader` takes a function of a path, or FILE.py:NAME.")
    return [(name, loaded(x, load) if isinstance(x, Unloaded) else x) for name, x in named]


def _expanded(name: str | None, policy: Any, loader: Any) -> list[tuple[str | None, Any]]:
    if loader is not None and (files := files_to_load(policy)):
        named = (name if name and len(files) == 1 else f"{name or ''} {x}".strip() for x in files)
        return list(zip(named, map(Unloaded, files), strict=True))
    if (found := checkpoints_in(policy)) is None:
        return [(name, policy)]
    return [(name and f"{name} {each}", each) for each in found]
