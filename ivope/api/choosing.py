"""From the names and settings that a user gives to checked method configs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ivope.errors import InputError
from ivope.methods.settings import nearest, settings_for
from ivope.trust.fitting import Grid, grid_points


class Choice(NamedTuple):
    """A method's config, and the values of its settings to search over."""

    config: Any
    grid: Grid


def choose_methods(
    known: Mapping[str, type],
    names: str | Sequence[str],
    settings: Mapping[str, Any] | None,
    grid: Grid | None = None,
) -> list[Choice]:
    """Builds a config for each name, and refuses any unknown name, setting or value."""
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise InputError(f"No method was given. Choose from: {', '.join(known)}.")
    for name in names:
        if name not in known:
            raise InputError(
                f"Unknown method {name!r}.{nearest(name, known)} Choose from: {', '.join(known)}."
            )
    configs = [known[name]() for name in names]
    dealt = zip(
        settings_for(configs, settings or {}), settings_for(configs, grid or {}), strict=True
    )
    choices = [Choice(replace(c, **own), g) for c, (own, g) in zip(configs, dealt, strict=True)]
    for choice in choices:
        grid_points(*choice)
    return choices


def check_seed(seed: Any) -> int:
    """Refuses a seed that NumPy would."""
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0:
        raise InputError(f"The seed is {seed!r}. Give a whole number from 0 up.")
    return int(seed)
