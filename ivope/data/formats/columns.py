"""Which columns of a step table play which role."""

import re

import pandas as pd

from ivope.data.formats.arrays import (
    AMOUNTS,
    KEYS,
    MARK_EPISODES,
    OPTIONS,
    REQUIRED,
    refuse_counted_roles,
)
from ivope.data.logs import propensities
from ivope.data.names import flag
from ivope.data.tables import cells
from ivope.errors import InputError, Problems

_FLAGS = {role: flag(option) for role, option in OPTIONS.items()}
_NOT_A_PART = re.compile(r"(^|[_./])(next|prev|(log_?)?prob\w*|logp|logits?|propensity|mask)(\b|_)")


def assign(frame: pd.DataFrame, given: dict[str, str], one_step: bool) -> dict[str, list[str]]:
    """The columns of each role: those that `given` names by option, or else the usual names."""
    roles: dict[str, list[str]] = {}
    problems = Problems()
    for role in (role for role, option in OPTIONS.items() if option in given):
        roles[role] = []
        if role != "propensities" or given[OPTIONS[role]] != propensities.NONE:
            with problems:
                roles[role] = cells.resolve_columns(frame, given[OPTIONS[role]], _FLAGS[role])
    misnamed = bool(problems)
    # A policy may read the masks, so naming them doesn't take them out of the observation.
    named = {name for role, names in roles.items() if role != "action_masks" for name in names}
    free = [name for name in frame.columns if name not in named]
    if "time" in roles:
        roles.setdefault("step", [])
    for role in KEYS:
        if role not in roles and not (role == "time" and roles["step"]):
            roles[role] = usual_columns(free, role)
    marked = "episode_column" in given or any(roles[role] for role in MARK_EPISODES)
    for role in REQUIRED if marked or one_step else (*REQUIRED, "terminals"):
        if not (roles[role] or (misnamed and OPTIONS[role] in given)):
            add = " If no episode terminates, pass --episode-column." * (role == "terminals")
            hint = "" if problems else f" {cells.suggest_columns(frame, KEYS[role][1])}"
            problems.add(f"No column is recognised as the {role}. Pass {_FLAGS[role]}.{add}{hint}")
    for role, names in roles.items():
        metrics = role == "rewards" and OPTIONS[role] in given
        if len(names) > 1 and not (OPTIONS[role].endswith("_columns") or metrics):
            problems.add(f"Several columns could be the {role}: {names}. Pass {_FLAGS[role]}.")
    problems.refuse()
    explicit = OPTIONS["next_observations"] in given
    following = roles["next_observations"]
    roles["observations"] = [n for n in roles["observations"] if not explicit or n not in following]
    roles["next_observations"] = _paired(roles["observations"], following, explicit, frame)
    refuse_counted_roles(roles)
    return {role: roles[role] for role in (*KEYS, *AMOUNTS) if roles.get(role)}


def usual_columns(names: list[str], role: str) -> list[str]:
    """The columns named as `role` usually is, such as `obs_0`, `obs_1`… in numerical order."""
    for key in KEYS[role]:
        exact = [name for name in names if _plain(name) == key]
        if not OPTIONS[role].endswith("s") or (exact and role == "actions"):
            if exact:
                return exact
            continue
        suffixes = {
            name: match[1] or ""
            for name in names
            if (match := re.fullmatch(rf"{key}([_./\[].+|\d+)?", _plain(name)))
            and not _NOT_A_PART.search(match[1] or "")
            and (role == "action_masks" or not _plain(name).startswith(KEYS["action_masks"]))
        }
        numbers = {name: suffix.strip("_./[]") for name, suffix in suffixes.items()}
        if suffixes and all(number.isdecimal() for number in numbers.values()):
            return sorted(suffixes, key=lambda name: int(numbers[name]))
        if suffixes:
            return list(suffixes)
    return []


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name).lower()


def _paired(now: list[str], following: list[str], explicit: bool, frame: pd.DataFrame) -> list[str]:
    """The next-observation column for each observation column, matched by name where possible."""
    stems = "|".join(KEYS["observations"])

    def bare(name: str) -> str:
        name = re.sub(r"^(next|new)[_./]?|[_./]next(?=$|[_./\[])", "", _plain(name))
        return re.sub(rf"^({stems})(?=$|[_./\[\d])", "", name)

    candidates = following if explicit else [n for n in frame.columns if n not in now]
    by_name = {bare(n): n for n in candidates if n in following or "next" in n.lower()}
    paired = [by_name[bare(name)] for name in now if bare(name) in by_name]
    if len(set(paired)) == len(now) and not (explicit and len(following) != len(now)):
        return paired
    if (explicit and len(following) == len(now)) or not (following or paired):
        return following
    raise InputError(
        f"The next observations ({', '.join(following or paired)}) don't match the observations "
        f"({', '.join(now)}). Name one for each, in order, with --next-observation-columns."
    )
