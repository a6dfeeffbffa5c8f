import jax
import pytest

from ivope.core.compiling import compiled


def test_options_for_a_cpu_reach_no_other_compiler(monkeypatch):
    doubled = compiled(lambda x: 2 * x, cpu_options={"no_such_option": 1})
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert doubled(3) == 6
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_option"):
        doubled(3)
