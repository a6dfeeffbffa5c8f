"""Results as tables, pictures, pages and files."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest

import ivope
from tests.worlds import Finite

WORLD = Finite()
NAME = "<script>alert(1)</script> $\\bad{ ü"
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def result():
    policies = {NAME: WORLD.policy(), "timid": WORLD.policy(0.2)}
    options = {"method": ["auto", "fqe"], "settings": {"fqe.steps": 2000}}
    return ivope.evaluate(WORLD.logs(), policies, discount=0.9, **options)


def test_a_result_is_immutable_and_shows_itself(result):
    with pytest.raises(dataclasses.FrozenInstanceError):
        result[0].value = 0
    assert list(result.to_frame().method) == ["auto", "fqe"] * 2
    assert "logged return" in result.summary()
    assert result.plot().axes


def test_q_answers_for_other_states_after_a_reload(result, tmp_path):
    result.save(tmp_path / "saved")
    loaded = ivope.load_result(tmp_path / "saved")
    assert loaded.to_dict() == result.to_dict()
    table, states = WORLD.table(), np.arange(8)
    for estimate in loaded[:2]:
        np.testing.assert_allclose(estimate.function(states), WORLD.q(table), rtol=0.06)
        values = estimate.function.values(states, WORLD.policy())
        np.testing.assert_allclose(values, (WORLD.q(table) * table).sum(1), rtol=0.06)


def test_results_of_format_1_still_open():
    evaluation = ivope.load_result(STORED / "evaluation-1")
    for estimate in evaluation:
        values = estimate.function.values(np.arange(8), WORLD.policy())
        assert WORLD.starts @ values == pytest.approx(estimate.value, rel=0.01)
    assert evaluation.value == pytest.approx(WORLD.value(), rel=0.03)
    for curve in ivope.load_result(STORED / "effect-1"):
        np.testing.assert_allclose(curve.function({"price": [4.5, 5.5]}), curve.effect, rtol=1e-5)


def test_damaged_and_newer_results_are_refused(result, tmp_path):
    result.save(tmp_path)
    (weights,) = tmp_path.glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ivope.InputError, match="damaged"):
        ivope.load_result(tmp_path)
    index = tmp_path / "result.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"version": 99}))
    with pytest.raises(ivope.InputError, match="Upgrade"):
        ivope.load_result(tmp_path)


def test_the_report_stands_alone_and_keeps_names_as_text(result, tmp_path):
    ivope.write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert all(f"{estimate.value:.4g}" in page for estimate in result)
