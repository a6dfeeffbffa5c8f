"""The function that a method fitted to a table, in the user's units."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ivope.core.features import Function
from ivope.core.rows import count, point_query
from ivope.data.tables.gaps import unflagged
from ivope.data.tables.points import read_like
from ivope.estimands.base import Fitted
from ivope.methods.parts.adjusted import Latent
from ivope.problems.columns import Block, encode
from ivope.problems.tables import TableProblem


@dataclass(frozen=True, eq=False, repr=False)
class FittedFunction:
    """The structural function, the bridge or the regression, before any averaging."""

    blocks: tuple[Block, ...]
    function: Function
    level: float
    spread: float

    @classmethod
    def of(cls, fitted: Fitted) -> "FittedFunction | None":
        """Keeps how the columns are encoded, and none of their values. CEVAE has none."""
        if isinstance(fitted.fit, Latent):
            return None

        def emptied(item: Any, **changes: Any) -> Any:
            return replace(item, values=item.values[:0].copy(), **changes)

        problem = cast(TableProblem, fitted.problem)
        blocks = (emptied(b, columns=tuple(map(emptied, b.columns))) for b in problem.regressors)
        return cls(tuple(blocks), fitted.fit.function, problem.level, problem.spread)

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        return [
            column.name for block in self.blocks for column in block.columns if not column.flags
        ]

    def __call__(self, rows: Any) -> np.ndarray:
        """Gives its value at each row of a table that has all of `columns`."""
        columns = [column for block in self.blocks for column in block.columns]
        points = read_like(rows, [column for column in columns if not column.flags])
        points |= unflagged(columns, points)
        inputs = encode(self.blocks, points, count([c.values for c in points.values()]))[0]
        return self.level + self.spread * self.function(point_query(*inputs))
