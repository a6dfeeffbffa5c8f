"""An analyst's table, with its columns sorted by role and its incomplete rows left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ivope.core.absorbing import Absorber
from ivope.data.tables.columns import (
    MAX_LEVELS,
    Column,
    Source,
    is_names,
    named_arrays,
    similar_labels,
)
from ivope.data.tables.copies import check_copies
from ivope.data.tables.informative import informative_rows
from ivope.data.tables.redundancy import prune
from ivope.errors import InputError, Notice

Design = Literal["instruments", "proxies", "mediators", "covariates"]

MIN_ROWS = 10
MAX_TERMS = 3000
MAX_ABSORBED_NUMBERS = 200_000_000
_IMAGE_ROLES = ("treatment", "treatment_proxies", "outcome_proxies")
_SINGLE_ROLES = ("outcome", "cluster", "weights")
_DESIGN_ROLES = ("instruments", "treatment_proxies", "outcome_proxies", "mediators")


@dataclass(frozen=True, eq=False)
class Table:
    """Complete rows, by role.

    Attributes:
        outcome: The outcome's column.
        roles: The columns of `treatment`, `covariates` and the other roles, without redundant ones.
        groups: Each row's cluster, numbered from 0. Without clusters each row is its own.
        redundant: For each column left out, its role, itself, and the columns that determine it.
        names: Every column of the source, used or not.
        dropped: How many rows had a missing value.
        notices: What was left out.
        weights: The column of sampling weights, scaled to a mean of 1, if there is one.
        absorbed: The categories whose fixed effects are taken out.
    """

    outcome: Column
    roles: Mapping[str, tuple[Column, ...]]
    groups: np.ndarray
    redundant: tuple[tuple[str, Column, tuple[str, ...]], ...] = ()
    names: tuple[str, ...] = ()
    dropped: int = 0
    notices: tuple[Notice, ...] = ()
    weights: Column | None = None
    absorbed: tuple[Column, ...] = ()

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, role: str) -> tuple[Column, ...]:
        return self.roles.get(role, ())

    @property
    def design(self) -> Design:
        """What identifies the effect."""
        if self["outcome_proxies"]:
            return "proxies"
        if self["instruments"]:
            return "instruments"
        return "mediators" if self["mediators"] else "covariates"

    @property
    def has_images(self) -> bool:
        return any(column.kind == "image" for role in self.roles.values() for column in role)

    def has_two_levels(self, role: str) -> bool:
        """Whether a role is one column, which takes two values."""
        columns = [column for column in self[role] if column.kind != "image"]
        return len(self[role]) == len(columns) == 1 and len(np.unique(columns[0].values)) == 2

    def only(self, rows: np.ndarray) -> "Table":
        """The same columns, with the same levels, on some of the rows."""
        roles = {
            role: tuple(replace(column, values=column.values[rows]) for column in columns)
            for role, columns in self.roles.items()
        }
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        weights = self.weights and self.weights.only(rows)
        some = replace(self, weights=weights, absorbed=tuple(c.only(rows) for c in self.absorbed))
        return replace(some, outcome=self.outcome.only(rows), roles=roles, groups=groups)

    def facts(self) -> dict[str, Any]:
        """What was read, as JSON can hold it."""
        clusters = int(self.groups.max()) + 1
        return {
            "rows": len(self),
            "dropped_rows": self.dropped,
            **({"clusters": clusters} if clusters < len(self) else {}),
            "outcome": self.outcome.name,
            **{role: [c.name for c in columns] for role, columns in self.roles.items() if columns},
            **({"weights": self.weights.name} if self.weights else {}),
            **(
                {"absorbed": {c.name: len(c.levels) for c in self.absorbed}}
                if self.absorbed
                else {}
            ),
            "dropped_columns": [column.name for _, column, _ in self.redundant],
        }


def flag(role: str) -> str:
    """A role as the command line spells it."""
    return f"--{role.replace('_', '-')}"


def read_table(
    source: Any,
    specs: Mapping[str, Any],
    categorical: str | Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Table:
    """Reads the columns that each role names, or takes the role's own array.

    Args:
        source: What `read_frame` takes, or None if every role is an array.
        specs: Names, globs or arrays for `outcome`, `treatment`, `cluster`, `weights`,
            `absorb` and the other roles.
        categorical: Columns to read as categories, though they look like numbers.
        options: How to read a CSV file.

    Raises:
        InputError: If the roles or the values can't identify an effect.
    """
    specs = {
        role: spec
        for role, spec in specs.items()
        if spec is not None and not (is_names(spec) and len(spec) == 0)
    }
    _check_design(specs)
    arrays = {r: named_arrays(spec, r) for r, spec in specs.items() if not is_names(spec)}
    if source is None and len(arrays) < len(specs):
        raise InputError("Columns are named, but there is no table. Give one, or give arrays.")
    beside = {name: values for named in arrays.values() for name, values in named.items()}
    data = Source(source, beside, options or {})
    names = {
        role: data.resolve(list(arrays[role]) if role in arrays else spec, flag(role))
        for role, spec in specs.items()
    }
    _check_names(names)
    categories = data.resolve(categorical or (), "--categorical")
    columns = {
        role: [data.column(name, role in ("cluster", "absorb")) for name in listed]
        if role in (*_SINGLE_ROLES, "absorb")
        else data.columns(listed, categories, squares=role in _IMAGE_ROLES)
        for role, listed in names.items()
    }
    complete, notices = _complete_rows([c for role in columns.values() for c in role])
    dropped = len(data.frame) - len(complete)
    complete, idle = informative_rows(data.frame, columns, complete, MIN_ROWS)
    roles = {role: tuple(c.only(complete) for c in listed) for role, listed in columns.items()}
    (outcome,), absorbed = roles.pop("outcome"), roles.pop("absorb", ())
    groups = roles.pop("cluster")[0].values if "cluster" in roles else np.arange(len(complete))
    weights = next(
        (replace(c, values=c.values / c.values.mean()) for c in roles.pop("weights", ())), None
    )
    _check_values(outcome, roles, groups, sum(len(c.levels) - 1 for c in absorbed))
    absorber = Absorber([c.values for c in absorbed], None) if absorbed else None
    kept, redundant, notes = prune(roles, absorber)
    notices += idle + notes + check_copies(kept, absorber)
    notices += [_gathered(c) for role in roles.values() for c in role if c.pixels]
    notices += [
        notice
        for role in (*roles.values(), absorbed)
        for c in role
        for notice in similar_labels(c.name, c.levels)
    ]
    known = tuple(data.frame.columns)
    return Table(
        outcome, kept, groups, redundant, known, dropped, tuple(notices), weights, absorbed
    )


def _check_design(specs: Mapping[str, Any]) -> None:
    for role in ("outcome", "treatment"):
        if role not in specs:
            raise InputError(f"No {role} was given. Name it with {flag(role)}.")
    given = [role for role in _DESIGN_ROLES if role in specs]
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


def _check_names(names: Mapping[str, list[str]]) -> None:
    owners: dict[str, str] = {}
    for role, listed in names.items():
        single = role in _SINGLE_ROLES
        if not listed or (single and len(listed) > 1):
            raise InputError(
                f"{flag(role)} names {len(listed)} columns ({', '.join(listed[:8])}). Give "
                f"{'exactly' if single else 'at least'} one."
            )
        # Clusters are often also a covariate, or the level at which an instrument varies, and
        # a weight such as population may be one too.
        for name in listed if role not in ("cluster", "weights") else ():
            if owners.setdefault(name, role) != role:
                raise InputError(
                    f"Column `{name}` has two roles, {flag(owners[name])} and {flag(role)}. Keep "
                    "it in one; if a glob caught it, narrow the glob."
                )


def _complete_rows(columns: Sequence[Column]) -> tuple[np.ndarray, list[Notice]]:
    lacking, counts = np.zeros(len(columns[0].values), bool), {}
    for column in columns:
        missing = column.missing()
        lacking |= missing
        counts[column.name] = int(missing.sum())
    worst = sorted(filter(counts.__getitem__, counts), key=lambda name: -counts[name])[:5]
    where = ", ".join(f"`{name}` lacks {counts[name]:,}" for name in worst)
    complete = np.flatnonzero(~lacking)
    if len(complete) < MIN_ROWS:
        raise InputError(
            f"Only {len(complete)} of {len(lacking):,} rows are complete"
            f"{f' ({where})' if where else ''}, and at least {MIN_ROWS} are needed. Add rows, or "
            "leave out a column that is mostly empty."
        )
    message = (
        f"{lacking.sum():,} of {len(lacking):,} rows have a missing value and were left out: "
        f"{where}. The answer holds for rows like the complete ones."
    )
    return complete, [Notice("dropped_rows", message)] if worst else []


def _check_values(
    outcome: Column, roles: Mapping[str, tuple[Column, ...]], groups: np.ndarray, effects: int
) -> None:
    if outcome.kind != "number":
        raise InputError(f"The outcome `{outcome.name}` holds arrays. Give one number a row.")
    if groups.max() < 1:
        raise InputError("--cluster has one value, so there is one cluster. Name another column.")
    rows = len(groups)
    for role, columns in {"outcome": (outcome,), **roles}.items():
        for column in columns:
            if role != "covariates" and not np.ptp(column.values, axis=0).any():
                raise InputError(
                    f"Column `{column.name}` ({flag(role)}) is constant in the {rows:,} complete "
                    "rows, so it can show nothing. Name a column that varies."
                )
            if len(column.levels) > min(MAX_LEVELS, max(rows // 2, 2)):
                raise InputError(
                    f"Column `{column.name}` has {len(column.levels):,} different labels in "
                    f"{rows:,} rows, such as {column.levels[0][:40]!r}. A category may have "
                    f"{MAX_LEVELS:,}, and one for every two rows. If it is an identifier, leave "
                    "it out or give it as --cluster or --absorb; if it is a date, turn it into a "
                    "number."
                )
    terms = sum(len(column.terms) for columns in roles.values() for column in columns)
    if effects and terms + effects > rows - 3:
        raise InputError(
            f"{effects + 1:,} fixed effects and {terms:,} other terms are too many for {rows:,} "
            "rows. Absorb fewer columns."
        )
    if effects and terms * rows > MAX_ABSORBED_NUMBERS:
        raise InputError(
            f"With --absorb, {terms:,} terms in {rows:,} rows are past the limit of "
            f"{MAX_ABSORBED_NUMBERS:,} numbers. Absorb the categories among the covariates too."
        )
    if terms > min(MAX_TERMS, rows - 3):
        raise InputError(
            f"The columns make {terms:,} terms, counting a dummy for each label, which is too many "
            f"for {rows:,} rows or past the limit of {MAX_TERMS:,}. Use fewer columns, and give "
            "images as arrays of shape (n, height, width)."
        )


def _gathered(image: Column) -> Notice:
    side = image.values.shape[1]
    message = (
        f"The {side**2:,} columns {image.name} were read as a {side}×{side} image, row by row."
    )
    return Notice("read_as_image", message)
