"""What a policy must show in order to ship."""

import fnmatch
import math
import numbers
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ivope.errors import InputError

STATISTICS = ("failure", "below", "quantile", "cvar")
VALUE = "value"  # What a requirement may always call the first reward.
_REQUIREMENT = re.compile(r"\s*(.+?)\s*(<=|>=|≤|≥|<|>)\s*([^<>=%]+?)\s*(%?)\s*")


class Requirement(NamedTuple):
    """`sign` times a reward or a statistic must be at least `sign` times the `limit`."""

    name: str
    sign: int
    limit: float

    def __str__(self) -> str:
        return f"{self.name} {'≥' if self.sign > 0 else '≤'} {self.limit:g}"

    @classmethod
    def read(cls, text: Any) -> "Requirement":
        found = _REQUIREMENT.fullmatch(text) if isinstance(text, str) else None
        try:
            limit = float(found[3]) / (100 if found[4] else 1) if found else math.nan
        except ValueError:
            limit = math.nan
        if not (found and math.isfinite(limit)):
            raise InputError(
                f"--require is {text!r}. Give a name, <= or >=, and a number, such as 'cost<=5'. "
                "In a shell, put it in quotes."
            )
        return cls(found[1], 1 if found[2][0] in ">≥" else -1, limit)


def _names(rewards: Any) -> list[str]:
    """None, if they are given as an array."""
    listed = rewards.split(",") if isinstance(rewards, str) else rewards
    are_names = isinstance(listed, list | tuple) and all(isinstance(x, str) for x in listed)
    return [name.strip() for name in listed] if are_names else []


@dataclass(frozen=True)
class ShippingRule:
    """Ship a policy that is at most `margin` worse than the baseline, and meets the requirements.

    Attributes:
        baseline: The name of a policy, or None for the behaviour policy.
        asked: Whether the user set any of this.
    """

    margin: float = 0.0
    baseline: str | None = None
    requirements: tuple[Requirement, ...] = ()
    asked: bool = False

    @classmethod
    def checked(cls, margin: Any, baseline: Any, require: Any) -> "ShippingRule":
        """Reads the arguments."""
        real = isinstance(margin, numbers.Real) and not isinstance(margin, bool)
        if margin is not None and not (real and math.isfinite(margin)):
            raise InputError(f"--margin is {margin!r}. Give a number, in the units of the value.")
        if not isinstance(baseline, str | None):
            raise InputError(
                "`baseline` takes a name. List that policy with the others, and name it."
            )
        listed = require if isinstance(require, list | tuple) else [require] * (require is not None)
        asked = bool(listed) or margin is not None or baseline is not None
        return cls(float(margin or 0), baseline, tuple(map(Requirement.read, listed)), asked)

    def unlisted(self, rewards: Any) -> list[str]:
        """The names in requirements that match none of some names or globs of reward columns."""
        return [
            name
            for name in dict.fromkeys(each.name for each in self.requirements if each.name != VALUE)
            if not any(
                name == x or fnmatch.fnmatch(name.lower(), x.lower()) for x in _names(rewards)
            )
        ]

    def with_required(self, rewards: Any, taken: Collection[str] = ()) -> Any:
        """Some names of reward columns, and after them any that only a requirement names."""
        more = [name for name in self.unlisted(rewards) if name not in taken]
        return [*_names(rewards), *more] if more and _names(rewards) else rewards

    def costs(self, rewards: Sequence[str], lower_is_better: bool) -> tuple[bool, ...]:
        """Whether each reward's worst values are its highest. A limit on a further one says so."""
        signs = {each.name: each.sign < 0 for each in self.requirements}
        return lower_is_better, *(signs.get(name, lower_is_better) for name in rewards[1:])

    def among(
        self, rewards: Sequence[str], statistics: Sequence[str], columns: Collection[str]
    ) -> "ShippingRule":
        """The rule with each requirement under the name that its numbers go by.

        `columns` are those of the table, of which a requirement might have meant one.
        """
        unread = {*map(str.lower, columns)} - {*map(str.lower, rewards)}
        for each in self.requirements:
            name = each.name.lower()
            if name in unread and name in (VALUE, *statistics):
                raise InputError(
                    f"--require names `{each.name}`, which is both a column and a statistic of the "
                    "first reward. List the column among the rewards or outcomes if you mean it, "
                    "and otherwise rename it."
                )
            is_chance = name in {"failure", "below"} & {*statistics} and each.name not in rewards
            if is_chance and not 0 <= each.limit <= 1:
                raise InputError(
                    f"--require has '{each}', but a chance lies from 0 to 1. For a percentage, "
                    f"write {each.limit:g}%."
                )
        known = {name.lower(): name for name in (VALUE, *statistics, *rewards)}
        for each in (each for each in self.requirements if each.name.lower() not in known):
            flag = {"below": "--below", "quantile": "--tail", "cvar": "--tail"}.get(each.name)
            remedy = f"Pass {flag}." if flag else f"Choose from: {', '.join(known.values())}."
            raise InputError(f"--require names `{each.name}`, which isn't estimated. {remedy}")
        names = (x.name if x.name in rewards else known[x.name.lower()] for x in self.requirements)
        named = (x._replace(name=name) for x, name in zip(self.requirements, names, strict=True))
        return replace(self, requirements=tuple(named))

    def against(self, policies: Sequence[str]) -> "ShippingRule":
        """The rule with the baseline's full name, for which its file or function may stand."""
        if self.baseline is None or self.baseline in policies:
            found = [self.baseline]
        else:
            parts = {name: re.split(r"[:/\\]", name) for name in policies}
            found = [name for name in policies if self.baseline in parts[name][-2:]]
            found = found or [None] * (self.baseline == "logging")
        if len(found) != 1:
            raise InputError(
                f"--baseline is {self.baseline!r}, which names {len(found)} of the policies. Give "
                f"it as a policy too, and choose from: {', '.join(policies[:20])}."
            )
        if found[0] and len(policies) == 1:
            raise InputError("The baseline is the only policy. Give another to set against it.")
        return replace(self, baseline=found[0])
