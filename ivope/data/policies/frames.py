"""A policy on a step table, which may take a DataFrame and answer with the names of actions."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ivope.data.logs.schema import Schema
from ivope.data.names import listed
from ivope.data.policies.loading import PolicyFault
from ivope.data.tables.columns import label
from ivope.data.tables.matching import match_actions
from ivope.errors import InputError

Call = Callable[[Any, np.random.Generator], Any]


class TableCall:
    """Calls a function with the table's own cells, and puts its answers as action numbers.

    A function gets arrays unless it asks for a DataFrame, or fails on the first array.
    """

    def __init__(self, call: Call, function: Any, schema: Schema, actions: Sequence[str]) -> None:
        """`call` runs `function`. `actions` are the names of the discrete actions, if any."""
        self._call, self._schema, self._actions = call, schema, actions
        method = inspect.unwrap(function)
        estimator = getattr(method, "__self__", None)
        self._features = list(getattr(estimator, "feature_names_in_", []))
        is_proba = getattr(method, "__name__", "") == "predict_proba"
        self._classes = getattr(estimator, "classes_", None) if is_proba else None
        self._takes_frame: bool | None = None if schema.variables else False
        if schema.variables and (self._features or _asks_for_frame(function)):
            self._takes_frame = True

    def reading(self, schema: Schema) -> "TableCall":
        """The same call, on another table."""
        other = copy.copy(self)
        other._schema = schema
        return other

    def __call__(self, observations: Any, rng: np.random.Generator) -> Any:
        if self._takes_frame is None:
            return self._numbered(self._first(observations, rng))
        if self._takes_frame:
            return self._numbered(self._on_frame(observations, rng, ""))
        return self._numbered(self._call(self._schema.as_array(observations), rng))

    def _first(self, observations: np.ndarray, rng: np.random.Generator) -> Any:
        try:
            with warnings.catch_warnings():
                # scikit-learn only warns, though the columns may be in another order.
                warnings.filterwarnings("error", "X does not have valid feature names")
                result = self._call(self._schema.as_array(observations.copy()), rng)
            self._takes_frame = False
        except Exception as error:
            failed = f" Given an array, it raised {type(error).__name__}: {error}."
            result, self._takes_frame = self._on_frame(observations, rng, failed), True
        return result

    def _on_frame(self, observations: np.ndarray, rng: np.random.Generator, also: str) -> Any:
        frame = self._schema.decode(observations)
        names = listed(frame.columns)
        try:
            return self._call(frame[self._features] if self._features else frame, rng)
        except Exception as error:
            raise PolicyFault(
                f"raised {type(error).__name__}: {error}. It was given a DataFrame with the "
                f"columns {names}.{also} All that it reads must be in {self._schema.flag}."
            ) from error

    def _numbered(self, result: Any) -> Any:
        if not self._actions:
            return result
        if self._classes is not None:
            result = pd.DataFrame(result, columns=self._classes)
        elif isinstance(result, Mapping) and len(result) > 1 and self._schema.actions:
            result = pd.DataFrame(result)
        if isinstance(result, pd.DataFrame) and result.shape[1] > 1:
            try:
                places = match_actions([label(name) for name in result.columns], self._actions)
            except InputError as error:
                raise PolicyFault(f"returned a DataFrame that doesn't fit. {error}") from error
            chances = np.zeros((len(result), max(len(self._actions), len(places))))
            chances[:, places] = result.to_numpy(float)
            return chances
        if not self._schema.actions or hasattr(result, "detach"):
            return result
        try:
            return self._schema.numbered(result) if np.shape(result)[1:] in ((), (1,)) else result
        except InputError as error:
            raise PolicyFault(f"chose an unknown action: {error}") from error


def _asks_for_frame(function: Any) -> bool:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Compiled functions may have no signature.
        return False
    return bool(parameters) and "DataFrame" in str(parameters[0].annotation)
