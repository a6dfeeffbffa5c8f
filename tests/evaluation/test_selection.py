"""Checkpoints by folder or glob, and the best of many."""

from dataclasses import replace

import numpy as np
import pytest

import ivope
from ivope.data.policies.series import checkpoints_in
from ivope.estimands.base import Estimation
from ivope.inference.answer import Answer
from ivope.results import plots
from ivope.results.assembly import Reporting


def contest(values, error=1.0, shared=0.0, logging=None, name="step_{}".format, lower=False):
    """Estimates with errors of their own, and one that all share."""
    answers = {
        name(100 * k): Answer(value, {"episodes": np.zeros(2)}, {"all": shared}, {"own": error})
        for k, value in enumerate(values)
    }
    own = {"method": "auto", "grade": "rough", "behaviour": logging}
    policies = {policy: [Estimation(answer=each, **own)] for policy, each in answers.items()}
    reporting = Reporting(lower_is_better=lower)
    return reporting.evaluation({"": policies}, "episodes", None, data={}, logged_return=[None])


def best(*args, **options):
    return contest(*args, **options).best()


def test_the_luck_of_the_winner_among_equals_is_taken_off():
    draws = np.random.default_rng(0).standard_normal((60, 8))
    found = [best(values) for values in draws]
    assert draws.max(1).mean() > 1.3  # The mean of the highest of 8 normal draws is 1.42.
    assert abs(np.mean([each.value for each in found])) < 0.3
    assert sum(each.interval[0] < 0 < each.interval[1] for each in found) >= 56
    assert sum("step_0" in (each.policy, *each.tied) for each in found) >= 57


def test_a_clear_winner_keeps_its_estimate_and_a_shared_error_brings_no_luck():
    clear = best([0.0, 1.0, 20.0])
    assert (clear.policy, clear.tied, clear.value, clear.luck) == ("step_200", (), 20, 0)
    assert best([0.0, 0.0], shared=50).luck == pytest.approx(np.pi**-0.5, rel=0.05)


def test_where_lower_is_better_the_best_is_the_mirror_image():
    values = np.random.default_rng(0).standard_normal(6) - 9 * np.eye(6)[5]
    high, low = best(values), best(-values, lower=True)
    assert (low.policy, low.tied, len(low.tied)) == (high.policy, high.tied, 4)
    assert (low.value, *low.interval) == pytest.approx(
        -np.array([high.value, *high.interval[::-1]])
    )


def test_a_lead_that_settles_a_pair_may_not_settle_a_crowd():
    logging = Answer(0.8, {"episodes": np.zeros(2)})
    pair, crowd = (contest([3.0] + [0.0] * others, logging=logging) for others in (1, 15))
    assert pair.advice().startswith("Pick step_0")
    assert "can't tell which policy is best" in crowd.advice()
    assert "winner's curse among 16" in crowd.advice()
    assert crowd.best().verdict == "unclear"


def test_a_pick_that_the_logs_do_not_settle_comes_with_a_shortlist():
    close, clear = contest([0.0, 9.0, 9.5, 10.0, 8.5]), contest([0.0, 1.0, 20.0])
    assert close.shortlist() == close.to_dict()["shortlist"] == ["step_300", "step_200", "step_100"]
    assert close.advice().endswith(" Try step_300, step_200 and step_100 live.")
    assert contest([0.0, 1.0, 20.0], lower=True).shortlist() == ["step_0", "step_100"]
    assert clear.shortlist() == []
    assert "live" not in clear.advice()


def test_an_unsupported_policy_that_may_be_better_is_tried_but_not_picked():
    def unsupported(result, *places):
        graded = (
            replace(each, grade="unsupported") if k in places else each
            for k, each in enumerate(result)
        )
        return replace(result, results=tuple(graded))

    result = contest([0.0, 20.0, 40.0, 50.0, 60.0])
    assert unsupported(result, 2, 3, 4).advice().startswith("Pick step_100")
    assert unsupported(result, 2, 3, 4).shortlist() == ["step_400", "step_300", "step_100"]
    assert unsupported(result, 0).shortlist() == []
    assert unsupported(result, *range(5)).shortlist() == ["step_400", "step_300", "step_200"]
    beaten = contest([0.0, 60.0], logging=Answer(30.0, {"episodes": np.zeros(2)}))
    assert unsupported(beaten, 1).shortlist() == ["step_100"]


def test_value_is_drawn_against_the_number_in_the_name(tmp_path):
    run = contest([0.0, 9.0, 10.0], name="run2/step_{}.onnx".format)
    lines = {line.get_label(): line.get_xydata() for line in plots.checkpoints(run).axes[0].lines}
    assert [lines[kind].tolist() for kind in ("worse", "may do as well", "best")] == [
        [[0, 0]], [[100, 9]], [[200, 10]],
    ]  # fmt: skip
    ivope.write_report(run, tmp_path / "run.html")
    assert "each checkpoint" in (tmp_path / "run.html").read_text(encoding="utf-8")
    assert not plots.is_run(contest([0.0, 1.0], name={0: "p.py:a2c", 100: "p.py:td3"}.get))


def test_folders_and_globs_are_listed_in_natural_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/s10.onnx", "a/s9.onnx", "a/x.txt", "b/10/m.onnx", "b/9/m.onnx", "c/net.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for step in (10, 9):
        (tmp_path / f"c/s{step}.py").write_text("from net import act, policy")
    assert checkpoints_in("a") == checkpoints_in("a/*") == ["a/s9.onnx", "a/s10.onnx"]
    assert checkpoints_in("a:logits:softmax")[0] == "a/s9.onnx:logits:softmax"
    assert checkpoints_in("b/") == checkpoints_in("b/*/m.onnx") == ["b/9/m.onnx", "b/10/m.onnx"]
    assert checkpoints_in("c") == ["c/s9.py:policy", "c/s10.py:policy"]
    assert (
        checkpoints_in("c:act") == checkpoints_in("c/s*.py:act") == ["c/s9.py:act", "c/s10.py:act"]
    )
    (tmp_path / "c/__init__.py").touch()
    for single in ("a/s9.onnx", "c/s9.py:act", "c:act", "c.s9:act", "columns:p_*", len):
        assert checkpoints_in(single) is None
    for spec, cause in (("c/:other", "defines `other`"), ("a/t*.onnx", "No .onnx or .py file")):
        with pytest.raises(ivope.InputError, match=cause):
            checkpoints_in(spec)
