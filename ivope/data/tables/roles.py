"""From the names or arrays that a user gives for each role to a table's columns, as they stand."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ivope.data import counts, heads, limits, masks
from ivope.data.logs import propensities
from ivope.data.names import flag
from ivope.data.tables import cells
from ivope.data.tables.columns import ByRole, Column, Source, is_names, named_arrays
from ivope.data.tables.rows import MIN_ROWS
from ivope.errors import InputError

Names = dict[str, list[str]]

DESIGN_ROLES = ("instruments", "treatment_proxies", "outcome_proxies", "mediators")
_IMAGE_ROLES = ("treatment", "treatment_proxies", "outcome_proxies")
_LABEL_ROLES = ("cluster", "absorb", "by")
_SINGLE_ROLES = ("cluster", "weights", "counts", "propensity_column", "by")
# A convention: fractions that take so few values, such as discounts, are choices.
_MOST_AMOUNTS = 50


def name_roles(
    source: Any,
    specs: Mapping[str, Any],
    options: Mapping[str, Any],
    decisions: bool,
    categorical: str | Sequence[str] | None = None,
) -> tuple[Source, Names]:
    """The table with any arrays beside it, and the names of each role's columns."""
    specs = {
        role: spec
        for role, spec in specs.items()
        if spec is not None and not (is_names(spec) and len(spec) == 0)
    }
    logged = specs.get("propensity_column")
    if isinstance(logged, str) and logged == propensities.NONE:
        del specs["propensity_column"]
    _check_design(specs, decisions)
    arrays = {r: named_arrays(spec, r) for r, spec in specs.items() if not is_names(spec)}
    if source is None and len(arrays) < len(specs):
        raise InputError("Columns are named, but there is no table. Give one, or give arrays.")
    labels = [categorical, *map(specs.get, _LABEL_ROLES)]
    options = {**options, "labels": [spec for spec in labels if is_names(spec)]}
    data = Source(source, {k: v for named in arrays.values() for k, v in named.items()}, options)
    names = {
        role: data.resolve(list(arrays.get(role, ())) or spec, flag(role), role == "context")
        for role, spec in specs.items()
    }
    if decisions and logged is None:  # Propensities under a usual name need no flag.
        taken = {*names["outcome"], *names["treatment"], *names.get("counts", ())}
        by_case = {name.lower(): name for name in data.frame.columns if name not in taken}
        usual = [by_case[name] for name in propensities.NAMES if name in by_case]
        names |= {"propensity_column": usual[:1]} if usual else {}
    if decisions and "mask_columns" not in names:
        usual = [name for name in data.frame.columns if name.lower().startswith(masks.NAMES)]
        taken = {*names["outcome"], *names["treatment"], *names.get("counts", ())}
        usual = [
            name for name in usual if name not in taken and data.frame[name].dtype.kind in "biuf"
        ]
        names |= {"mask_columns": usual} if usual else {}
    _check_names(names, decisions)
    return data, names


def _check_design(specs: Mapping[str, Any], decisions: bool) -> None:
    for role in ("outcome", "treatment"):
        if role not in specs:
            raise InputError(f"No {role} was given. Name it with {flag(role)}.")
    for role in (role for role in (*DESIGN_ROLES, "absorb") if decisions and role in specs):
        raise InputError(f"{flag(role)} does not apply to a bandit without proxies. Leave it out.")
    given = [role for role in DESIGN_ROLES if role in specs]
    proxies = [role for role in given if role.endswith("proxies")]
    if len(given) > 1 and proxies != given:
        raise InputError(
            f"{' and '.join(map(flag, given))} are different ways to identify an effect. Give "
            "instruments, or both kinds of proxy, or mediators."
        )
    if len(proxies) == 1:
        raise InputError(
            f"Only {flag(proxies[0])} was given, and one kind of proxy can't undo confounding. "
            "Give both --treatment-proxies and --outcome-proxies."
        )


def _check_names(names: Names, decisions: bool) -> None:
    owners: dict[str, list[str]] = {}
    for role, listed in names.items():
        single = role in _SINGLE_ROLES
        if not listed or (single and len(listed) > 1):
            raise InputError(
                f"{flag(role)} names {len(listed)} columns ({', '.join(listed[:8])}). Give "
                f"{'exactly' if single else 'at least'} one."
            )
        for name in listed:
            for other in (o for o in owners.setdefault(name, []) if _clash({o, role}, decisions)):
                known = " Without proxies, the context holds only what was known before the action."
                raise InputError(
                    f"Column `{name}` has two roles, {flag(other)} and {flag(role)}."
                    f"{known * ('context' in (other, role) and decisions)} Keep it in one; if a "
                    "glob caught it, narrow the glob."
                )
            owners[name].append(role)


def _clash(pair: set[str], decisions: bool) -> bool:
    """Whether no column can have both of two roles."""
    if "counts" in pair:
        return True
    if pair & {"by", "mask_columns"}:
        return bool(pair & {"outcome", "treatment"})
    # Clusters are often also a covariate, or the level at which an instrument varies, and a weight
    # such as population may be one too.
    if pair & {"cluster", "weights"}:
        return False
    return "context" not in pair or (decisions and "covariates" not in pair)


def expand(data: Source, name: str) -> Column:
    """Repeats the rows by their counts. Gives what is left of those: the rows each stands for."""
    values = data.single(name, "counts", False).values
    counts.check_amounts(values, name, "counts", partial(cells.first_row, data.frame))
    times, left = counts.repeats(values)
    data.repeat(times)
    return Column(name, left.repeat(times))


def read_roles(
    data: Source, names: Names, categories: Sequence[str], decisions: bool, action_type: str | None
) -> ByRole:
    """Reads the columns of each role, in all rows. A bandit's context joins its covariates."""
    if decisions and len(data.frame) < MIN_ROWS:
        raise InputError(f"The table has {len(data.frame)} rows. Give at least {MIN_ROWS}.")
    if decisions:
        seen = names.get("covariates", []) + names.get("context", [])
        names = names | {"covariates": list(dict.fromkeys(seen))}
    given: ByRole = {}
    for role, listed in names.items():
        if role in ("context", "counts"):
            continue
        if role == "treatment" and decisions:
            given |= _actions(data, listed, categories, action_type)
        elif role in (*_SINGLE_ROLES, "outcome", "absorb", "mask_columns"):
            is_label = role in _LABEL_ROLES
            given[role] = tuple(data.single(name, role, is_label) for name in listed)
        else:
            given[role] = tuple(data.columns(listed, categories, squares=role in _IMAGE_ROLES))
    for role in ("cluster", "weights") if decisions else ():
        _refuse_gaps(data, given.get(role, ()))
    if decisions and "propensity_column" in given:
        _check_whose_chance(given)
    return given


def _check_whose_chance(given: ByRole) -> None:
    (logged,), action = given["propensity_column"], given["treatment"][0]
    units = {
        role: column.values for role in ("weights", "cluster") for column in given.get(role, ())
    }
    chances = propensities.from_column(logged.values, logged.name)
    propensities.refuse_one_actions_chance(
        chances, action.values, logged.name, action.levels, **units
    )


def _refuse_gaps(data: Source, columns: Sequence[Column]) -> None:
    for column in columns:
        if (missing := column.missing()).any():
            raise InputError(
                f"Column `{column.name}` is empty in {missing.sum():,} row(s), first in "
                f"{cells.first_row(data.frame, missing)}. Fill them in, or remove them."
            )


def _are_choices(values: np.ndarray) -> bool:
    distinct = np.unique(values)
    return not (distinct % 1).any() or len(distinct) <= min(_MOST_AMOUNTS, len(values) // 5)


def _actions(
    data: Source, names: Sequence[str], categories: Sequence[str], action_type: str | None
) -> ByRole:
    """A bandit's treatment: one category, beside any heads that it joins, or else numbers."""
    if action_type not in (None, "discrete", "continuous"):
        raise InputError(f"The action type is {action_type!r}. Give discrete or continuous.")
    amounts = action_type == "continuous"
    columns = [data.column(n, False) for n in names] if amounts else data.columns(names, categories)
    _refuse_gaps(data, columns)
    if any(column.kind == "image" for column in columns):
        raise InputError("The treatment holds images, which no propensity can weigh. Give proxies.")
    named = bool(action_type) or any(column.levels for column in columns)
    if amounts or not (named or all(_are_choices(column.values) for column in columns)):
        return {"treatment": tuple(columns)}
    parts = tuple(data.column(name, True) for name in names)
    sizes, name = tuple(len(part.levels) for part in parts), ", ".join(names)
    if math.prod(sizes) > limits.MAX_ACTIONS:
        raise InputError(
            f"Column `{name}` has {math.prod(sizes):,} actions, past the limit of "
            f"{limits.MAX_ACTIONS:,}. Group them, or pass --action-type continuous for amounts."
        )
    if len(parts) == 1:
        return {"treatment": parts}
    codes = heads.joint_numbers(np.column_stack([part.values for part in parts]), sizes)
    levels = tuple(heads.joint_names(part.levels for part in parts))
    return {"treatment": (Column(name, codes, levels),), "heads": parts}
