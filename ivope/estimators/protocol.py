"""What an estimator is. `auto` is one, and so is every method once it is put to a question."""

from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ivope.checks.findings import Findings
from ivope.inference.answer import Answer, Value
from ivope.methods.parts.base import Fit
from ivope.problems.problem import Problem
from ivope.training.runner import Runner

Asked = TypeVar("Asked", contravariant=True)
Posed = TypeVar("Posed", bound=Problem, covariant=True)
Judged = TypeVar("Judged", bound=Problem, contravariant=True)


class Fitted(NamedTuple, Generic[Posed]):
    """A fit, and the problem in whose units it is."""

    problem: Posed
    fit: Fit


class Candidate(NamedTuple):
    """One of the estimates that a default estimator blends.

    Attributes:
        backtest: By how much it was too high on returns that are known, if it could be tested.
        error: The likely size of its error in `value`.
        weight: Its share in the blend.
    """

    name: str
    value: float
    backtest: float | None
    error: float
    weight: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimation(Generic[Posed, Value]):
    """An answer, with all that its estimator knows of how far to trust it.

    Attributes:
        answer: The value or curve, and its errors.
        covers: Which errors its interval allows for, in words.
        settings: Those that were used, after any search.
        findings: What is amiss in this estimate, and the diagnostics.
        limits: What is amiss in the data for this question, whichever the method.
        needs_check: Whether its errors are incomplete without another method's answer.
        modelled: Whether it rests mostly on rollouts in a learned model.
        weighted: Whether it is a mean over episodes or rows, under importance weights alone.
        candidates: For a blend, what went into it.
        fitted: The fitted function, if there is one.
        weights: Each row's weight in the answer, if that is known.
        picture: Points that show coverage.
        coefficients: For a linear fit, its terms.
        spread: That of the logged returns, if no fitted function tells it.
    """

    answer: Answer[Value]
    covers: str
    settings: dict[str, Any]
    findings: Findings = field(default_factory=Findings)
    limits: Findings = field(default_factory=Findings)
    needs_check: bool = False
    modelled: bool = False
    weighted: bool = False
    candidates: tuple[Candidate, ...] = ()
    fitted: Fitted[Posed] | None = None
    weights: np.ndarray | None = None
    picture: dict[str, Any] | None = None
    coefficients: dict[str, dict[str, Any]] | None = None
    spread: float = 0.0


class Estimator(Protocol[Asked, Posed, Value]):
    """Answers questions of one type."""

    @property
    def name(self) -> str:
        """What users call it."""

    def settings(self) -> dict[str, Any]:
        """Its settings as JSON can hold them."""

    def estimate(self, question: Asked, runner: Runner) -> Estimation[Posed, Value]:
        """Answers a question.

        Raises:
            FitError: If it reaches no usable answer.
        """


class Question(Protocol[Judged, Value]):
    """What is asked of some data: a policy's value, or an effect."""

    @property
    def noise(self) -> str:
        """What its sampling noise is called in `covers`."""

    def judge(
        self, found: Estimation[Judged, Value], check: Estimation[Judged, Value] | None, name: str
    ) -> Findings:
        """What is amiss in an estimate that needs a check, given the named method's, if any."""
