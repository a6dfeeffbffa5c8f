"""A method that fits a function, as an estimator: it is fitted over its grid, and then read."""

from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from ivope.estimators.protocol import Estimation, Posed
from ivope.inference.answer import Value
from ivope.methods.parts.base import Method
from ivope.problems.problem import Problem
from ivope.training.runner import Grid, Runner

Fits = TypeVar("Fits", bound=Problem)


class AnsweredByFit(Protocol[Posed, Value]):
    """A question that the f of a moment problem answers."""

    def answer_with(
        self, method: Method[Posed], grid: Grid, runner: Runner
    ) -> Estimation[Posed, Value]:
        """Fits a method, and reads the answer and its errors off the fit."""


@dataclass(frozen=True)
class Searched(Generic[Fits]):
    """The estimator of any `Method`, with the values of its settings to choose from."""

    method: Method[Fits]
    grid: Grid = field(default_factory=dict, hash=False)

    @property
    def name(self) -> str:
        return self.method.name

    def settings(self) -> dict[str, Any]:
        return self.method.settings()

    def estimate(
        self, question: AnsweredByFit[Fits, Value], runner: Runner
    ) -> Estimation[Fits, Value]:
        return question.answer_with(self.method, self.grid, runner)
