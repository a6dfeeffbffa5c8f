"""Keeps what users' code prints out of stdout, which may hold a command's JSON."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

_LOCK, _REDIRECT = threading.Lock(), ExitStack()
_inside = 0


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Redirects stdout until the last thread has left.

    With `redirect_stdout` alone, threads that left in the order they came would leave stdout
    redirected for good.
    """
    global _inside
    with _LOCK:
        if _inside == 0:
            _REDIRECT.enter_context(redirect_stdout(sys.stderr))
        _inside += 1
    try:
        yield
    finally:
        with _LOCK:
            _inside -= 1
            if _inside == 0:
                _REDIRECT.close()
