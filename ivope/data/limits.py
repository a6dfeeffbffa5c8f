"""The sizes past which input is refused. They are listed in docs/guides/data.md."""

from numbers import Integral
from typing import Any

from ivope.errors import InputError

MAX_ROWS = 50_000_000
MAX_STREAMED_ROWS = 2_000_000_000
MAX_GENERATED_ROWS = 10_000_000
MAX_BYTES = 8 * 2**30
MAX_COLUMNS = 20_000
MAX_ACTIONS = 4096
MAX_NUMBER = 1e30
CHUNK_CELLS = 2_000_000  # How much of a table is read between checks of its size.


def check_size(*, rows: int = 0, nbytes: int = 0, columns: int = 0, most_rows: int = 0) -> None:
    """Refuses data that is too large. Readers call it on declared sizes, before they allocate."""
    for found, limit, unit in (
        (rows, most_rows or MAX_ROWS, "rows"),
        (nbytes, MAX_BYTES, "bytes"),
        (columns, MAX_COLUMNS, "columns"),
    ):
        if found > limit:
            raise InputError(
                f"The data holds at least {found:,} {unit}, past the limit of {limit:,}. "
                "Use a part of it."
            )


def check_whole(name: str, value: Any, low: int, high: int | None = None) -> None:
    """Refuses a size or a seed that is no whole number in a range."""
    if not (isinstance(value, Integral) and low <= int(value) <= (high or int(value))):
        limit = f"to {high:,}" if high else "up"
        raise InputError(f"`{name}` is {value!r}. Give a whole number from {low} {limit}.")


class Budget:
    """Refuses data that grows too large as it is read piece by piece."""

    def __init__(self) -> None:
        self._rows = self._nbytes = 0

    def spend(self, *, rows: int = 0, nbytes: int = 0) -> None:
        """Counts one more piece."""
        self._rows += rows
        self._nbytes += nbytes
        check_size(rows=self._rows, nbytes=self._nbytes)
