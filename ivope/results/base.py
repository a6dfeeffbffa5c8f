"""What all results share: an entry for each method, in a sequence that can be shown and saved."""

import abc
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from ivope.errors import Notice
from ivope.inference.answer import LEVEL
from ivope.results import storage, text

_IF_ASKED = ("sensitivity", "distribution", "coefficients", "robustness_value")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Entry:
    """What one method gave.

    Attributes:
        method: The method's name.
        grade: `solid`, `rough` or `unsupported`. None in a result saved before there were grades.
        covers: Which errors the intervals allow for, in words.
        warnings: Reasons to doubt it.
        diagnostics: What the method chose and what the checks measured.
        settings: The method's settings. Those at None were derived from the data.
        seconds: How long the fit took.
        error: Why the fit failed, if it did.
        function: The fitted function, if the method has one.
        segments: For each label, the `value`, `interval`, `stderr`, `grade` and `warnings`, and the
            number of `episodes` or `rows`. A policy's has its `lead` over the behaviour policy,
            with a `lead_interval` and a `verdict`. An effect's has its `average_effects`.
        segments_differ: The `p_value` and `statistic` of the test that the supported `segments`
            have one value.
        log_next: If the logs lack support, the places that lack it most: `where` in the user's own
            columns, the `action`, and the `share` of the policy's choices.
        sensitivity: If it was asked for, the `bounds` under hidden confounding, their `interval`,
            the `tipping_point` and the covariates' `benchmarks`. Segments have their own.
    """

    method: str
    grade: str | None = None
    covers: str = ""
    warnings: tuple[Notice, ...] = ()
    diagnostics: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    seconds: float = 0.0
    error: str | None = None
    function: Any = dataclasses.field(default=None, repr=False)
    segments: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict, repr=False)
    segments_differ: dict[str, Any] | None = dataclasses.field(default=None, repr=False)
    log_next: list[dict[str, Any]] = dataclasses.field(default_factory=list, repr=False)
    sensitivity: dict[str, Any] | None = dataclasses.field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """All but the function, as JSON can hold it. What wasn't asked for has no key."""
        own = ((k, x) for k, x in vars(self).items() if x is not None or k not in _IF_ASKED)
        return {name: jsonable(value) for name, value in own if name != "function"}


_Entry = TypeVar("_Entry", bound=Entry)


class Result(abc.ABC, Generic[_Entry]):
    """Can be indexed by place or by name, and gives its first entry's fields as its own."""

    results: tuple[_Entry, ...]
    level: float = LEVEL

    def __init_subclass__(cls, entry: type[Entry]) -> None:
        for name in (field.name for field in dataclasses.fields(entry)):
            setattr(cls, name, property(lambda self, name=name: getattr(self[0], name)))  # type: ignore[misc]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[_Entry]:
        return iter(self.results)

    def __getitem__(self, index: int | str | tuple[str, str]) -> _Entry:
        """The entry at a place, or the first of a policy, a method, or a (policy, method)."""
        if not isinstance(index, str | tuple):
            return self.results[index]
        named = [(self._names(entry), entry) for entry in self]
        for rank in range(len(named[0][0])):
            for names, entry in named:
                if names[rank] == index:
                    return entry
        known = dict.fromkeys(name for names, _ in named for name in names if isinstance(name, str))
        raise KeyError(f"No result is named {index!r}. The names are: {', '.join(known)}.")

    def _names(self, entry: _Entry) -> tuple[Any, ...]:
        """The keys that find an entry, in order of precedence."""
        return (entry.method,)

    @property
    def _interval(self) -> str:
        return text.interval_name(self.level)

    def _warning_lines(self, named: Sequence[tuple[str, _Entry]]) -> list[str]:
        """Those of the entries, and then those that only a segment or a statistic has."""
        own = [
            (f"{name} in {label}" if len(named) > 1 else label, segment.get("warnings", ()), entry)
            for name, entry in named
            for label, segment in entry.segments.items()
        ]
        new = [(name, [x for x in found if x not in entry.warnings]) for name, found, entry in own]
        for name, entry in named:
            for what, found in getattr(entry, "statistics", {}).items():
                new.append(
                    (
                        f"the {what} of {name}",
                        [x for x in found["warnings"] if x not in entry.warnings],
                    )
                )
        lines = text.warning_lines([(name, entry.warnings) for name, entry in named])
        return lines + text.warning_lines([*new, ("", [])])

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        """A notebook shows what the report opens with."""
        from ivope.results.report import notebook_view

        return notebook_view(self)

    @abc.abstractmethod
    def summary(self, warnings: bool = True) -> str:
        """The result as text."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that `ivope.load_result` reads."""
        storage.save(self, path)


def failed(error: Exception) -> dict[str, Any]:
    """The fields that say why an entry has no answer."""
    return {"warnings": (Notice("fit_failed", str(error)),), "error": str(error)}


def verdict(interval: Sequence[float] | None, lower_is_better: bool) -> str:
    """`better` or `worse` if the interval of a gain excludes 0, or else `unclear`."""
    if interval is None or interval[0] <= 0 <= interval[1]:
        return "unclear"
    return "better" if (interval[0] > 0) != lower_is_better else "worse"


def jsonable(value: Any) -> Any:
    """A copy made of lists, dicts and finite numbers."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {index: jsonable(item) for index, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
