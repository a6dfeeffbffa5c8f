"""Messages name the command line's flags. Callers in Python get them with keywords instead."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

from ivope.errors import FitError, InputError, Notice

_CHOICES = (
    "auto|none|thorough|continuous|discrete|restart|ignore|skip|transition|final-row|late-[a-z]+"
)
_FLAG = re.compile(
    rf"(?<![^\s(])--(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/=-]|\.\w)"
    rf"(?: (?:(?P<number>\d+(?:\.\d+)?\b|H\b|'.')|(?P<choice>{_CHOICES})\b|(?P<setting>\w+)=true))?"
)
_SWITCHES = {"no-checks": "checks=False", "endings-are-time-limits": "endings_are_time_limits=True"}
_HOLDERS = ("notices", "warnings", "results", "segments", "statistics", "error")


def _keyword(match: re.Match[str]) -> str:
    name, number, choice, setting = match.groups()
    if setting:
        return f'`settings={{"{setting}": True}}`'
    value = number or (f'"{choice}"' if choice else "")
    return f"`{_SWITCHES.get(name) or name.replace('-', '_') + '=' + value}`"


def with_keywords(value: Any) -> Any:
    """A message, or anything that holds warnings, with keywords in place of flags."""
    if isinstance(value, str):
        return _FLAG.sub(_keyword, value)
    if isinstance(value, Notice):
        return Notice(value.code, with_keywords(value.message))
    if type(value) is tuple:
        return tuple(map(with_keywords, value))
    if isinstance(value, dict):
        return {k: with_keywords(x) if isinstance(x, dict | tuple) else x for k, x in value.items()}
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return value
    held = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.name in _HOLDERS}
    changed = {name: new for name, old in held.items() if (new := with_keywords(old)) != old}
    return dataclasses.replace(value, **changed) if changed else value


def for_python(function: Callable[..., Any]) -> Callable[..., Any]:
    """A public function whose errors and warnings name keywords."""

    @functools.wraps(function)
    def worded(*args: Any, **kwargs: Any) -> Any:
        try:
            return with_keywords(function(*args, **kwargs))
        except (InputError, FitError) as error:
            error.args = with_keywords(error.args)
            raise

    worded.__module__ = "ivope"  # Pickle looks for it there.
    return worded
