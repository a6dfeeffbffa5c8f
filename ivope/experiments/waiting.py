"""Says what a launch is waiting for."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger("ivope.launch")
_LOOK_SECONDS = 0.5
_REMINDER_SECONDS = 300

# Is given how much work is left, keeps the cluster going, and returns what it lacks.
Attend = Callable[[int], str | None]


class Waiting:
    """Logs what is awaited whenever that changes, and again every few minutes."""

    def __init__(self, attend: Attend, left: Callable[[], int]):
        self._attend, self._left = attend, left
        self._awaited: str | None = None
        self._looked = self._said = -float("inf")

    def look(self) -> None:
        """May be called as often as is convenient."""
        if (now := time.monotonic()) - self._looked < _LOOK_SECONDS:
            return
        awaited = self._attend(self._left())
        if awaited and (awaited != self._awaited or now - self._said > _REMINDER_SECONDS):
            log.warning("Waiting for %s.", awaited)
            self._said = now
        self._awaited, self._looked = awaited, now
