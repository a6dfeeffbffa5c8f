"""What is asked, and what an estimator gives for it. All else on the path is written once."""

import abc
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ivope.checks.findings import Findings, Grade
from ivope.inference.answer import LEVEL, Answer
from ivope.inference.sensitivity.shifts import Confounding
from ivope.methods.parts.base import Fit, Method
from ivope.problems.problem import Problem
from ivope.training.runner import Grid, Runner


class Fitted(NamedTuple):
    """A fit, the problem in whose units it is, and each row's weight in the answer, if known."""

    problem: Problem
    fit: Fit
    weights: np.ndarray = np.empty(0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimation:
    """One estimator's answer to one estimand, and all that is known of how far to trust it.

    Attributes:
        answer: The number, with its scores and bias terms. None if there is an `error`.
        others: Any further answers, such as an effect's curve.
        covers: Which errors their intervals allow for, in words.
        settings: Those that were used, after any search.
        findings: What is amiss in this estimate, and the diagnostics.
        limits: What it found amiss in the data, which holds for any method that it checks.
        needs_check: Whether its errors are incomplete without a reference estimator's answer.
        fitted: The fit. `estimators.run` drops it, so that what is left is small and can be stored.
        picture: Points that show coverage.
        reported: Further fields of its entry in a result, such as `coefficients` or `candidates`.

    `estimators.run` fills in the rest:
        behaviour: The behaviour policy's value.
        segments: The same estimator's estimation within each segment.
    """

    answer: Answer[Any] | None
    others: dict[Hashable, Answer[Any]] = field(default_factory=dict)
    covers: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)
    limits: Findings = field(default_factory=Findings)
    needs_check: bool = False
    fitted: Fitted | None = None
    picture: dict[str, Any] | None = None
    reported: dict[str, Any] = field(default_factory=dict)

    method: str = ""
    grade: Grade = "unsupported"
    seconds: float = 0.0
    error: str | None = None
    behaviour: Answer[float] | None = None
    segments: "dict[str, Estimation]" = field(default_factory=dict)

    @property
    def number(self) -> Answer[Any]:
        """The answer of an estimation that is known to have one."""
        if self.answer is None:
            raise TypeError(f"There is no answer: {self.error}")
        return self.answer

    @property
    def solved(self) -> Fitted:
        """The fit of an estimation that is known to have one."""
        if self.fitted is None:
            raise TypeError(f"{self.method or 'This estimator'} fits no function.")
        return self.fitted

    def noting(self, findings: Findings) -> "Estimation":
        """This estimation with a check's findings, and their errors in its answer."""
        answer = self.answer and findings.added_to(self.answer)
        return replace(self, answer=answer, findings=self.findings + findings)


class Segment(NamedTuple):
    """A part of the data. `estimand` poses it, and raises `InputError` if it can't be analysed."""

    label: str
    size: int
    estimand: "Callable[[], Estimand]"


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimand(abc.ABC):
    """A quantity that is asked of some data.

    Attributes:
        level: That of any intervals among the diagnostics.
        sensitivity: The Λ at which to bound the answer under hidden confounding, if any.
    """

    noise: ClassVar[str] = "sampling noise"  # What `covers` calls it.
    unit: ClassVar[str] = "rows"  # What a segment's size counts.

    level: float = LEVEL
    sensitivity: float | None = None

    @property
    @abc.abstractmethod
    def spread(self) -> float:
        """That of the outcomes, in the answer's units. Near 0 it says which errors matter."""

    @abc.abstractmethod
    def check(self, runner: Runner) -> Findings:
        """What is amiss in the data, whichever the estimator."""

    @abc.abstractmethod
    def segments(self) -> Iterator[Segment]:
        """The same estimand within each segment, if any were asked for."""

    def solve(self, method: Method[Any], grid: Grid, runner: Runner) -> Estimation:
        """Fits a method to its moment problem, and reads the answer off the fit."""
        raise TypeError(f"{type(self).__name__} poses no moment problem.")

    def judge(self, found: Estimation, reference: Estimation | None) -> Findings:
        """What is amiss in an estimate that needs a check, given the reference's, if any."""
        return Findings()

    def widened(self, found: Estimation, given: Findings, runner: Runner) -> Estimation:
        """Any estimator's estimation, with what `check` found and the errors that follow."""
        return replace(found, answer=given.added_to(found.number), findings=given + found.findings)

    def confounding(self, strength: float, fitted: Fitted | None, runner: Runner) -> Confounding:
        """How far hidden confounding could move any estimator's answer. `fitted` may be reused."""
        raise TypeError(f"{type(self).__name__} has no bounds.")

    def behaviour_value(self, runner: Runner) -> Answer[float] | None:
        """The behaviour policy's value, if answers are to be compared with it."""
        return None

    def function(self, fitted: Fitted) -> Any:
        """A fit as users get it, if they do."""
        return None

    def among_segments(self, answer: Answer[float]) -> Answer[float]:
        """A segment's answer, with scores that pair with another segment's only if they should."""
        return answer


class Estimator(Protocol):
    """Answers estimands of the types that its `estimate` takes."""

    @property
    def name(self) -> str:
        """What users call it."""

    def settings(self) -> dict[str, Any]:
        """Its settings as JSON can hold them."""

    def estimate(self, estimand: Any, runner: Runner) -> Estimation:
        """Gives its answer, or raises `FitError`."""
