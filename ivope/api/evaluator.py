"""Valuing the checkpoints of a training run as they come."""

import inspect
from types import SimpleNamespace
from typing import Any

from ivope.api.arguments import MAX_POLICIES
from ivope.api.compatibility import refuse_unknown
from ivope.api.evaluate import evaluate
from ivope.api.valuation import Valuation
from ivope.data.logs.loading import LOG_OPTIONS
from ivope.errors import InputError
from ivope.results.evaluation import Evaluation
from ivope.wording import for_python


class Evaluator:
    """Reads logs once, keeps what it fitted to them, and values each policy that it is called on.

    A policy gets the estimate that `evaluate` would give it. It is used only during the call, so
    training may go on changing it afterwards.

    Args:
        logs: As in `evaluate`.
        **options: Any keyword of `evaluate` but `loader`.
    """

    @for_python
    def __init__(self, logs: Any, **options: Any) -> None:
        given = inspect.signature(evaluate).bind(logs, None, **options)
        given.apply_defaults()
        call = SimpleNamespace(**given.arguments)
        refuse_unknown(evaluate, call.log_options, LOG_OPTIONS)
        if call.loader is not None:
            raise InputError(
                "An Evaluator takes policies that are loaded. Call it on `loader(path)`."
            )
        self._valuation = Valuation(call, in_columns=True)

    @for_python
    def __call__(self, policy: Any, name: str | int | None = None) -> Evaluation:
        """Values one policy, and gives its own result, with its `value`, `interval` and `grade`.

        Its `name` may be the step of training. By default, policies are numbered from 1.
        """
        valuation = self._valuation
        if len(valuation.outcomes) == MAX_POLICIES:
            raise InputError(f"An Evaluator takes {MAX_POLICIES:,} policies. Call it less often.")
        name = len(valuation.outcomes) + 1 if name is None else name
        bound = valuation.bind([(name if isinstance(name, str) else f"checkpoint {name}", policy)])
        valuation.value(bound)
        return valuation.result(list(bound), None)

    @for_python
    def result(self) -> Evaluation:
        """Ranks all the policies so far, with a decision that allows for how many they are."""
        if not (names := list(self._valuation.outcomes)):
            raise InputError("No policy has been valued yet. Call the Evaluator on one first.")
        return self._valuation.result(names, self._valuation.rule.against(names))
