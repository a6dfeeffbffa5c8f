"""Finds instruments that merely restate what is confounded, and so give plain least squares."""

import numpy as np
from scipy import linalg

from ivope.core.absorbing import Absorber
from ivope.data.tables.columns import ByRole, Column
from ivope.data.tables.redundancy import correlations
from ivope.errors import InputError, Notice

# Unexplained shares of a variance. Both are conventions: the first allows for rounding in a file.
_EXACT = 1e-6
_NEAR = 5e-3
_SAMPLE_ROWS = 20_000


def check_copies(roles: ByRole, absorber: Absorber | None) -> list[Notice]:
    """Warns of an instrument or treatment proxy that is nearly a copy of a confounded term.

    Raises:
        InputError: If they give a confounded term exactly.
    """
    proxies = "outcome_proxies" in roles
    names = ("treatment_proxies", "outcome_proxies") if proxies else ("instruments", "treatment")
    instruments, confounded = ([c for c in roles.get(role, ()) if c.terms] for role in names)
    if not instruments or not confounded:
        return []
    beside = [*roles.get("covariates", ()), *(roles["treatment"] if proxies else ())]
    beside = [column for column in beside if column.terms]
    terms = [term for column in confounded for term in column.terms]
    gram = correlations([*beside, *instruments, *confounded], absorber)
    own = slice(-len(terms), None)

    def unexplained(count: int) -> np.ndarray:
        cross = gram[:count, own]
        return gram.diagonal()[own] - (cross * (linalg.pinvh(gram[:count, :count]) @ cross)).sum(0)

    shares = unexplained(len(gram) - len(terms)) / unexplained(sum(len(c.terms) for c in beside))
    term, kind = terms[shares.argmin()], names[0].replace("_", " ")
    listed = ", ".join(f"`{column.name}`" for column in instruments[:8])
    remedy = (
        "Name proxies that are measured separately."
        if proxies
        else "Name an instrument that is not derived from the treatment. If the treatment was "
        "itself assigned at random, leave out --instruments."
    )
    if shares.min() < _EXACT:
        raise InputError(
            f"The {kind} ({listed}) determine `{term}` exactly, so they are as confounded as it "
            f"is, and would give plain least squares. {remedy}"
        )
    seen = [f"The {kind} ({listed}) all but determine `{term}`"] * bool(shares.min() < _NEAR)
    seen += [
        f"`{instrument.name}` is all but a function of `{column.name}`"
        for instrument in instruments
        for column in confounded
        if _is_function(instrument, column)
    ]
    if not seen:
        return []
    message = f"{seen[0]}, so the estimate is about as confounded as plain least squares. {remedy}"
    return [Notice("instrument_is_treatment", message)]


def _is_function(instrument: Column, confounded: Column) -> bool:
    """Whether rows that are neighbours in one column hardly differ in the other."""
    rows = np.random.default_rng(0).permutation(len(confounded.values))[:_SAMPLE_ROWS]
    values = instrument.values[rows[np.argsort(confounded.values[rows], kind="stable")]]
    if instrument.levels:
        by_chance = 1 - np.sum((np.bincount(values) / len(values)) ** 2)
        return bool(np.mean(np.diff(values) != 0) < 4 * _NEAR * by_chance)
    return bool(np.mean(np.diff(values) ** 2) < 4 * _NEAR * 2 * values.var())
