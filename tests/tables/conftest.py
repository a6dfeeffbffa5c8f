import pytest


@pytest.fixture
def _naive():
    """Marks a test that reads the naive curve."""


@pytest.fixture(autouse=True)
def _no_naive(request, monkeypatch):
    """The naive curve takes longer than most fits here do."""
    if "_naive" not in request.fixturenames:
        monkeypatch.setattr("ivope.api.effect._naive", lambda *_: None)
