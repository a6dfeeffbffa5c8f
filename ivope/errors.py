"""The two ways a call can fail, and the notice that a call which succeeds can carry."""

from dataclasses import dataclass


class InputError(ValueError):
    """The data, a policy or a setting can't be used. The message names the cause and the remedy."""


class FitError(RuntimeError):
    """A method ran on valid input but reached no usable answer, for instance by diverging."""


class Problems(list[str]):
    """Gathers the `InputError` of each `with` block, so that all can be reported at once."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, InputError):
            self.add(str(error))
        return isinstance(error, InputError)

    def add(self, problem: str) -> None:
        """Adds a problem, unless it is there."""
        if problem not in self:
            self.append(problem)

    def refuse(self) -> None:
        """Raises them as one `InputError`, if there are any."""
        if len(self) > 1:
            numbered = (f"({k}) {problem}" for k, problem in enumerate(self[:30], 1))
            raise InputError(f"There are {len(self)} problems. " + "\n".join(numbered))
        if self:
            raise InputError(self[0])


@dataclass(frozen=True)
class Notice:
    """A warning about data or an estimate.

    Attributes:
        code: A stable name to match on, listed in the manual.
        message: What was seen and what to do about it.
    """

    code: str
    message: str
