"""What a recipe of `auto` on episodes gives, before it is checked."""

from dataclasses import dataclass, field

import numpy as np

from ivope.checks.coverage import Unseen
from ivope.checks.findings import Findings
from ivope.estimators.protocol import Candidate
from ivope.inference.answer import Answer
from ivope.methods.parts.base import Fit


@dataclass(frozen=True, eq=False)
class Found:
    """An answer, and what the checks need of how it was reached.

    Attributes:
        covers: The errors beyond sampling noise that it allows for, in words.
        weights: Each row's implied weight.
        occupancy: Each row's share in the policy's discounted steps.
        unseen: For an exact solve, where the policy leaves its cells.
        modelled: Whether rollouts have most of the weight, and Q alone wouldn't give much the same.
    """

    fit: Fit
    answer: Answer[float]
    covers: str
    weights: np.ndarray
    occupancy: np.ndarray
    unseen: Unseen | None = None
    candidates: tuple[Candidate, ...] = ()
    modelled: bool = False
    findings: Findings = field(default_factory=Findings)
