import pytest


def slow(*values):
    """One case of a parametrised test, which only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)
