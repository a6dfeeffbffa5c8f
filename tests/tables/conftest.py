import pytest


@pytest.fixture
def _no_naive(monkeypatch):
    """The naive curve takes longer than a small linear fit does."""
    monkeypatch.setattr("ivope.api.effect._naive", lambda *_: None)
