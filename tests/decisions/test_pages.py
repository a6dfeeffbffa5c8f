"""What the person who decides sees first, in a report and in a notebook."""

import re

import numpy as np
import pytest
from scipy import stats

import ivope
from tests.decisions.test_verdict import decided, shop


def words(html):
    return re.sub(r"\s+", " ", re.sub(r"<[^>]*>", " ", html.partition("<main>")[2] or html))


def page(result, folder):
    ivope.write_report(result, folder / "page.html")
    return words((folder / "page.html").read_text())


def test_an_evaluation_opens_with_the_verdict_the_gain_and_the_assumptions(tmp_path):
    policies = {"<b>large</b>": lambda x: np.full(len(x), 2)}
    result = ivope.evaluate_bandit(shop(), policies, outcome="profit", treatment="arm", context="x")
    for text in (page(result, tmp_path), words(result._repr_html_())):
        marks = ["Ship &lt;b&gt;large", "more than the logging", "propensities are those", "grade"]
        places = [text.rindex(marks[-1])] + [text.index(mark) for mark in marks[:-1]]
        assert places[1] < places[2] < places[3] < places[0]
        assert not re.search(r"[{}]|None", text)
    assert repr(result) == result.summary()
    assert "Keep the logging policy" in words(decided([0])._repr_html_())


def test_an_effect_opens_with_what_it_is_and_rests_on(tmp_path):
    roles = {"outcome": "profit", "treatment": "arm", "categorical": "arm", "covariates": "x"}
    result = ivope.estimate_effect(shop(), control=2, method=["auto", "linear"], **roles)
    for text in (page(result, tmp_path), words(result._repr_html_())):
        assert re.search(r"Setting arm to 0, and not 2, lowers profit by (0\.9|1\.0)", text)
        assert "Nothing hidden moved both arm and profit, beyond x." in text
        assert not re.search(r"[{}]|None", text)


def test_an_effects_frame_has_the_contrasts():
    table = shop(600).query("arm < 2")
    frame = ivope.estimate_effect(
        table, outcome="profit", treatment="arm", method="linear"
    ).to_frame()
    treated, control = (table.profit[table.arm == k] for k in (1, 0))
    row, welch = frame.iloc[1], stats.ttest_ind(treated, control, equal_var=False)
    assert (row.contrast, row.effect) == ("1 vs 0", pytest.approx(treated.mean()))
    assert row.difference / row.stderr == pytest.approx(welch.statistic, rel=0.01)
    assert row.p_value == pytest.approx(welch.pvalue, rel=0.02)
    assert np.isnan(frame.p_value[0])
