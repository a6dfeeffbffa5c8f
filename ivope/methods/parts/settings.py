"""Checks a method's settings against their annotations, and applies a user's."""

import dataclasses
import difflib
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from ivope.errors import InputError

MAX_WHOLE = 100_000_000
MAX_WIDTH = 16_384
# Settings that size a matrix, and so are held to `MAX_WIDTH`.
_SIZES = ("widths", "features", "size", "atoms", "components", "draws", "degree")


def nearest(name: str, known: Iterable[str]) -> str:
    """A suggestion to add to a message about an unknown name, or nothing."""
    close = difflib.get_close_matches(str(name).lower(), list(known), 1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_fields(config: Any) -> None:
    """Refuses a setting of the wrong type or range, and stores sequences as tuples."""
    hints = typing.get_type_hints(type(config))
    for field in dataclasses.fields(config):
        value, hint = getattr(config, field.name), hints[field.name]
        if isinstance(hint, types.UnionType) or typing.get_origin(hint) is typing.Union:
            if value is None:
                continue
            hint = typing.get_args(hint)[0]
        checked, wanted = _check(field.name, value, hint)
        if wanted:
            raise InputError(f"The setting {field.name} is {value!r}. Give {wanted}.")
        object.__setattr__(config, field.name, checked)


def _check(name: str, value: Any, hint: Any) -> tuple[Any, str]:
    """Gives the value in its stored form and, if it is unfit, a description of a fit one."""
    if typing.get_origin(hint) is tuple:
        items = value if isinstance(value, list | tuple) and value else [value]
        pairs = [_check(name, item, typing.get_args(hint)[0]) for item in items]
        wanted = next((f"one or more values, each {w}" for _, w in pairs if w), "")
        return tuple(item for item, _ in pairs), wanted
    if typing.get_origin(hint) is Literal:
        options = typing.get_args(hint)
        return value, "" if value in options else f"one of {', '.join(map(str, options))}"
    if hint is bool:
        return value, "" if isinstance(value, bool) else "true or false"
    if hint not in (int, float):
        return value, "" if callable(value) else "a Haiku function"
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    number = number and math.isfinite(value)
    if hint is int:
        most = MAX_WIDTH if name.endswith(_SIZES) else MAX_WHOLE
        fit = number and value % 1 == 0 and 1 <= value <= most
        return (int(value), "") if fit else (value, f"a whole number from 1 to {most:,}")
    if name.endswith(("rate", "bandwidth")):
        return (float(value), "") if number and value > 0 else (value, "a number above 0")
    return (float(value), "") if number and value >= 0 else (value, "a number from 0 up")


def describe(config: Any) -> dict[str, Any]:
    """The settings as JSON can hold them. A user's network is given by name."""
    pairs = ((field.name, getattr(config, field.name)) for field in dataclasses.fields(config))
    return {k: getattr(v, "__name__", "network") if callable(v) else v for k, v in pairs}


def settings_for(configs: Sequence[Any], given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Deals settings out to configs: `NAME` to each that has it, `METHOD.NAME` to that one.

    Raises:
        InputError: If a setting reaches no config.
    """
    owned = [{field.name for field in dataclasses.fields(config)} for config in configs]
    dealt: list[dict[str, Any]] = [{} for _ in configs]
    for key in sorted(given, key=lambda key: "." in str(key)):
        method, _, name = str(key).rpartition(".")
        takers = [
            settings
            for config, fields, settings in zip(configs, owned, dealt, strict=True)
            if name in fields and method in ("", config.name)
        ]
        if not takers:
            lists = (
                f"{c.name}: {', '.join(sorted(f))}" for c, f in zip(configs, owned, strict=True)
            )
            hint = nearest(name, set().union(*owned) - {name})
            raise InputError(
                f"Unknown setting {key!r}.{hint} The methods asked for take these. "
                f"{'; '.join(lists)}."
            )
        for settings in takers:
            settings[name] = given[key]
    return dealt
