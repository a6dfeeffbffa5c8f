"""The two ways a call can fail, and the notice that a call which succeeds can carry."""

from dataclasses import dataclass


class InputError(ValueError):
    """The data, a policy or a setting can't be used. The message names the cause and the remedy."""


class FitError(RuntimeError):
    """A method ran on valid input but reached no usable answer, for instance by diverging."""


@dataclass(frozen=True)
class Notice:
    """A warning about data or an estimate.

    Attributes:
        code: A stable name to match on, listed in the manual.
        message: What was seen and what to do about it.
    """

    code: str
    message: str
