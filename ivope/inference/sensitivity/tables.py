"""Doubly robust bounds on a table (after Dorn, Guo and Kallus, 2021).

An outcome's quantile is that of its cell: the rows of one arm whose predicted mean and spread are
alike. That needs one model beyond the estimate's own, and serves every Λ.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ivope.data import limits
from ivope.inference.answer import Answer
from ivope.inference.arms import Arms
from ivope.inference.response import response_weights
from ivope.inference.sensitivity.benchmarks import benchmarks
from ivope.inference.sensitivity.shifts import (
    SIDES,
    Confounding,
    Shift,
    excess,
    grid_with,
    level_of,
)
from ivope.nuisance import outcome_model

_POINTS = 25
_CELL_ROWS = 200  # A quantile of so many rows flatters its own loss by under 1%.
_MOST_BINS = 8  # Of each of the two predictions.


def weighted_quantiles(weights: np.ndarray, bounds: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Where each cell's quantiles are, shape (levels, cells), among rows sorted within cells."""
    total = np.append(0, weights.cumsum())
    wanted = total[bounds[:-1]] + levels[:, None] * np.diff(total[bounds])
    return (
        (np.searchsorted(total, wanted) - 1)
        .clip(bounds[:-1], bounds[1:] - 1)
        .clip(0, len(weights) - 1)
    )


@dataclass(frozen=True, eq=False)
class TableBounds:
    """The bounds on any weighted sum of the arms' outcomes. Policies and effects share them."""

    arms: Arms
    strength: float

    @functools.cached_property
    def grid(self) -> np.ndarray:
        return grid_with(self.strength, _POINTS)

    @functools.cached_property
    def _cells(self) -> np.ndarray:
        """The cell that each row would be in under each arm, shape (rows, arms)."""
        table, (model, errors), runner = self.arms.table, self.arms.outcomes, self.arms.runner
        limits.check_size(nbytes=32 * len(table) * len(table.labels))
        predicted = [model.table()]
        if len(np.unique(table.outcomes)) > 2 and table["covariates"]:  # Or the mean tells it.
            sizes = np.where(table.seen, abs(errors), np.nan)
            facts = (
                table.inputs(),
                table.actions,
                len(table.labels),
                sizes,
                table.groups,
                runner.seed,
            )
            predicted.append(outcome_model(*facts, weights=self.arms.units.weights).table())
        cells, count = np.zeros(predicted[0].shape, np.int64), 0
        for arm, cell in enumerate(cells.T):
            own = (table.actions == arm) & table.seen
            bins = int(
                np.clip(
                    (own.sum() / _CELL_ROWS) ** (1 / len(predicted)),
                    1,
                    _MOST_BINS ** (2 / len(predicted)),
                )
            )
            for values in (each[:, arm] for each in predicted if bins > 1):
                outer = cell.copy()
                for k in np.unique(outer[own]):
                    edges = np.quantile(values[own & (outer == k)], np.arange(1, bins) / bins)
                    cell[outer == k] = bins * k + np.searchsorted(edges, values[outer == k])
            # A cell that ties left empty goes with the next.
            used = np.unique(cell[own]) if own.any() else np.zeros(1)
            cell[:] = count + np.searchsorted(used, cell).clip(max=len(used) - 1)
            count += len(used)
        return cells

    @functools.cached_property
    def _excess(self) -> tuple[np.ndarray, np.ndarray]:
        """D in each row, and its mean in each cell. Both have the sides and the grid as first axes.

        A cell's quantile is that of its residuals or, where that fits better, as it does for counts
        and for outcomes that are often 0, of its outcomes.
        """
        table, errors, weights = self.arms.table, self.arms.outcomes[1], self.arms.units.row_weights
        cell, count = self._cells[np.arange(len(table)), table.actions], self._cells.max() + 1
        weights, bounds = (
            weights * table.seen,
            np.append(0, np.bincount(cell, minlength=count).cumsum()),
        )
        levels = np.array([level_of(x, side) for side in SIDES for x in self.grid])
        forms = errors, np.nan_to_num(table.outcome.values)
        orders = (np.lexsort([values, cell]) for values in forms)
        quantiles = [
            values[order][weighted_quantiles(weights[order], bounds, levels)]
            for values, order in zip(forms, orders, strict=True)
        ]
        rows, means = (
            np.zeros((len(levels), len(table)), np.float32),
            np.zeros((len(levels), count)),
        )
        for k, (side, strength) in enumerate((side, x) for side in SIDES for x in self.grid):
            both = [
                excess(x - q[k, cell], strength, side)
                for x, q in zip(forms, quantiles, strict=True)
            ]
            sums = [np.bincount(cell, weights * each, count) for each in both]
            raw = abs(sums[1]) < abs(sums[0])
            rows[k] = np.where(raw[cell], both[1], both[0])
            means[k] = np.where(raw, sums[1], sums[0]) / np.bincount(cell, weights, count).clip(
                1e-300
            )
        return rows.reshape(2, len(self.grid), -1), means.reshape(2, len(self.grid), -1)

    def shift(self, shares: np.ndarray, treated: int | None = None) -> Shift:
        """That of the mean of Σ_a shares[i, a] Y_i(a), over all rows or the `treated` ones."""
        arms, table, (rows, means) = self.arms, self.arms.table, self._excess
        index, got, units = np.arange(len(table)), table.actions, arms.units
        shares = np.broadcast_to(shares, self._cells.shape)
        among = np.ones(len(table)) if treated is None else 1.0 * (got == treated)
        # Only the outcomes of the arms that a row didn't get are in doubt.
        unseen = shares * among[:, None] * (got[:, None] != np.arange(shares.shape[1]))
        if treated is None:
            taken = table.propensity.values if table.propensity else arms.taken
            odds = (1 - taken) / taken
        else:
            odds = arms.ratios(treated) * (got != treated)
        weighted = shares[index, got] * odds * response_weights(table, arms.runner)
        own, mass = self._cells[index, got], units.row_weights / (units.row_weights @ among)
        asked = int(np.searchsorted(self.grid, self.strength))
        curves, terms = np.zeros((2, len(self.grid))), np.zeros((2, len(table)))
        for sign, sides in ((1, slice(None)), (-1, slice(None, None, -1))):
            # An arm that counts against the sum takes its opposite bound.
            modelled, corrected = (np.where(sign * x > 0, x, 0) for x in (unseen, weighted))
            by_cell = np.bincount(self._cells.ravel(), (mass[:, None] * modelled).ravel())
            by_cell -= np.bincount(own, mass * corrected, len(by_cell))
            curves += (means @ by_cell + rows @ (mass * corrected))[sides]
            expected = means[:, asked]
            terms += (
                (expected[:, self._cells] * modelled).sum(2)
                + corrected * (rows[:, asked] - expected[:, own])
            )[sides]
        # Noise may not turn a bound round.
        curves = np.stack([curves[0].clip(max=0), curves[1].clip(min=0)])
        low, high = (
            Answer(float(value), units.scores(mass * (each - among * (mass @ each))))
            for value, each in zip(curves[:, asked], terms, strict=True)
        )
        return Shift((low, high), curves)

    def confounding(self, shifts: Mapping[str, Shift]) -> Confounding:
        """Some shifts, beside what the table's covariates are worth."""
        return Confounding(self.strength, self.grid, dict(shifts), self._benchmarks)

    @functools.cached_property
    def _benchmarks(self) -> dict[str, float]:
        table = self.arms.table
        columns = {c.name: c.values for c in table["covariates"] if c.kind != "image"}
        return benchmarks(
            columns, table.actions, self.arms.units.row_weights, self.arms.runner.seed
        )
