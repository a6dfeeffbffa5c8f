"""Names, as messages give them and as people sort them."""

import re
from collections.abc import Iterable
from typing import Any


def flag(option: str) -> str:
    """A role or a keyword as the command line spells it."""
    return f"--{option.replace('_', '-')}"


def listed(names: Iterable[str], most: int = 12) -> str:
    """The first few names, for a message."""
    names = list(names)
    return ", ".join(names[:most]) + (", …" if len(names) > most else "")


def natural_key(name: Any) -> list[Any]:
    """Sorts by the value of each run of digits, so that step_900 comes before step_1000."""
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if k % 2 else part for k, part in enumerate(parts)]
