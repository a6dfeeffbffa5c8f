"""Finds the columns and dummies that others determine, which no model could tell apart."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from ivope.core.absorbing import Absorber
from ivope.data.names import listed
from ivope.data.tables.columns import ByRole, Column
from ivope.errors import InputError, Notice

Redundant = tuple[tuple[str, Column, tuple[str, ...]], ...]

_UNEXPLAINED = 1e-11  # The share of a term's variance below which it is rounding.
_CHUNK_NUMBERS = 1 << 21
# Each role, and the roles that a model holds beside it.
_BESIDE = {
    "covariates": (),
    "treatment": ("covariates",),
    "instruments": ("covariates",),
    "treatment_proxies": ("covariates", "treatment"),
    "outcome_proxies": ("covariates", "treatment"),
    "mediators": ("covariates", "treatment"),
}


def prune(
    roles: ByRole, absorber: Absorber | None = None
) -> tuple[ByRole, Redundant, list[Notice]]:
    """Leaves out each term that is a linear function of earlier ones and of any fixed effects.

    Raises:
        InputError: If that is a treatment, or the last column of a role that is needed.
    """
    kept: ByRole = {}
    redundant, notices = [], []
    for role in (role for role in _BESIDE if role in roles):
        # Numbers come first, so that what a category determines costs it a dummy.
        own = sorted(roles[role], key=lambda column: column.kind != "number")
        beside = [c for other in _BESIDE[role] for c in kept.get(other, ())]
        causes = _determined(beside + own, absorber)
        columns, lost = [], []
        for column in roles[role]:
            gone = [term for term in column.terms if term in causes]
            lost += gone
            if column.kind == "number" and gone:
                redundant.append((role, column, causes[column.name]))
                continue
            pairs = zip(column.dummies, column.terms, strict=False)
            columns.append(replace(column, dummies=tuple(k for k, t in pairs if t not in gone)))
        kept[role] = tuple(columns)
        if not lost:
            continue
        others = ", ".join(f"`{name}`" for name in causes[lost[0]][:8])
        why = f"`{lost[0]}` is {f'a linear function of {others}' if others else 'constant'}"
        why += ", given the absorbed fixed effects" if absorber else ""
        emptied = not any(column.terms or column.kind == "image" for column in columns)
        if role == "treatment" or (role != "covariates" and emptied):
            raise InputError(
                f"Among the {role.replace('_', ' ')} columns, {why}, so it has no variation of its "
                "own. Leave out one of these columns, or name another."
            )
        shown = listed((f"`{term}`" for term in lost), 8)
        message = f"Left out of the {role.replace('_', ' ')} as redundant: {shown}. {why}."
        notices.append(Notice("redundant_columns", message))
    return {role: kept[role] for role in roles}, tuple(redundant), notices


def correlations(columns: Sequence[Column], absorber: Absorber | None) -> np.ndarray:
    """The correlations of all terms. A constant one has a row of zeros.

    With fixed effects, these are of what those leave, as shares of the whole variances.
    """

    def terms(column: Column, rows: slice) -> np.ndarray:
        values = column.values[rows, None]
        return values == np.array(column.dummies) if column.levels else values

    def mean(column: Column) -> np.ndarray:
        if column.levels:
            return np.bincount(column.values)[list(column.dummies)] / len(column.values)
        return np.array([column.values.mean() if np.ptp(column.values) else column.values[0]])

    means = np.concatenate([mean(column) for column in columns])
    gram, step = np.zeros((len(means),) * 2), max(1024, _CHUNK_NUMBERS // len(means))
    for start in range(0, len(columns[0].values), step):
        chunk = np.hstack([terms(c, slice(start, start + step)) for c in columns]) - means
        gram += chunk.T @ chunk
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    if absorber:
        left = np.hstack([absorber(terms(column, slice(None))) for column in columns])
        gram = left.T @ left
    return gram / scale / scale[:, None]


def _determined(columns: Sequence[Column], absorber: Absorber | None) -> dict[str, tuple[str, ...]]:
    """For each term that earlier ones determine, the columns that do: a Cholesky that skips."""
    columns = [column for column in columns if column.terms]
    if not columns:
        return {}
    terms = [(term, column.name) for column in columns for term in column.terms]
    gram = correlations(columns, absorber)
    root, kept, causes = np.zeros_like(gram), [], {}
    for k, (term, _) in enumerate(terms):
        left = gram[k:, k] - root[k:, :k] @ root[k, :k]
        if left[0] > _UNEXPLAINED:
            root[k:, k] = left / np.sqrt(left[0])
            kept.append(k)
            continue
        slopes = linalg.solve_triangular(root[np.ix_(kept, kept)], root[k, kept], "T", lower=True)
        named = (terms[j][1] for j, slope in zip(kept, slopes, strict=True) if abs(slope) > 1e-6)
        causes[term] = tuple(dict.fromkeys(named))
    return causes
