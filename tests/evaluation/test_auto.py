"""The default method where it has to learn, and the demo that shows it."""

from functools import partial

import numpy as np
import pytest

import ivope
from ivope.api import demo
from tests.promises.releases import lost_keys
from tests.worlds import Corridor

WORLD = Corridor()
LOGS, TRUTH = WORLD.logs(), WORLD.value()


def evaluate(**options):
    return ivope.evaluate(LOGS, WORLD.policy(), discount=WORLD.discount, **options)[0]


@pytest.fixture(scope="module")
def usual():
    return evaluate()


def test_the_corridors_value_is_the_mean_of_its_returns():
    logs = WORLD.logs(20_000, length=60, boldness=0.9)
    first = np.flatnonzero(np.r_[True, (logs["terminals"] | logs["timeouts"])[:-1]])
    step = np.arange(len(logs["rewards"])) - first.repeat(np.diff([*first, len(logs["rewards"])]))
    assert (WORLD.discount**step @ logs["rewards"]) / 20_000 == pytest.approx(TRUTH, abs=0.03)


def test_continuous_states_with_terminations(usual):
    assert WORLD.value(boldness=0.5) < TRUTH - 3
    assert usual.value == pytest.approx(TRUTH, abs=0.15)
    assert usual.interval[0] < TRUTH < usual.interval[1] < usual.interval[0] + 0.6
    assert {warning.code for warning in usual.warnings} <= {"methods_disagree"}
    places = np.array([[0.1], [0.5], [0.9]])
    found = usual.function.values(places, WORLD.policy())
    np.testing.assert_allclose(found, WORLD.values(places), atol=0.3)
    assert lost_keys("cart", usual) == set()


def test_effort_scales_the_training(usual):
    small = {"model": False, "widths": (16,), "batch_size": 64}
    quick, thorough = (evaluate(effort=e, settings=small) for e in ("quick", "thorough"))
    steps = [each.diagnostics["steps"] for each in (quick, usual, thorough)]
    assert 2 * steps[0] < steps[1] < steps[2] / 2
    for each in (quick, thorough):
        assert each.value == pytest.approx(TRUTH, abs=0.3)
    with pytest.raises(ivope.InputError, match="thorough"):
        evaluate(effort="heroic")


def test_the_demo_comes_nearer_the_truth_than_the_logged_return(cli, tmp_path, monkeypatch):
    """It has no flag for its size, which is cut here to save time."""
    monkeypatch.setattr(demo, "EPISODES", 30)
    monkeypatch.setattr(demo, "ROLLOUTS", 100)
    shorter = partial(ivope.evaluate, effort="quick", settings={"fqe.steps": 100})
    monkeypatch.setattr(demo, "evaluate", shorter)
    printed = cli("demo", "--report", tmp_path / "r.html").stdout
    rows = [[cell.strip() for cell in line.split("|")] for line in printed.splitlines()]
    values = {row[0]: row[1] for row in rows if len(row) > 1}
    truth, estimate, logged = (
        float(values[name])
        for name in ("truth, from rollouts", "IV (auto), from the logs", "the logged return")
    )
    assert logged < truth
    assert abs(estimate - truth) < (truth - logged) / 3
    assert f"{estimate:.4g}" in (tmp_path / "r.html").read_text(encoding="utf-8")
