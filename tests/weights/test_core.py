"""The weighted means and checks that tables and episodes share."""

import numpy as np
import pytest

from ivope.checks.weights import Balance, check_weights
from ivope.inference.units import Units, outcome_range, within_range

ROWS = Units("rows", np.arange(1000))


def test_copies_within_a_cluster_add_no_precision():
    y = np.random.default_rng(0).normal(size=50)
    copied = Units("rows", np.repeat(np.arange(50), 4)).mean(np.repeat(y, 4))
    assert copied.stderr == pytest.approx(y.std(ddof=1) / 50**0.5)


def test_no_click_gives_the_exact_binomial_bound():
    clicks = np.zeros(1000)
    answer = within_range(ROWS.mean(clicks), outcome_range(clicks), 1000)
    assert answer.interval() == pytest.approx((0, 1 - 0.025 ** (1 / 1000)), rel=0.01)


@pytest.mark.parametrize(
    ("weights", "codes"),
    [
        (np.tile([0.0, 2.0], 500), []),
        (np.tile([0.0, 1.4], 500), ["mean_weight"]),
        (np.append(np.full(999, 0.9), 100), ["large_weight"]),
        (np.append(np.zeros(998), [500, 500]), ["low_effective_sample"]),
        (np.zeros(1000), ["low_effective_sample", "mean_weight"]),
    ],
)
def test_bad_weights_are_named(weights, codes):
    assert [n.code for n in check_weights(Balance.of(weights, ROWS)).notices] == codes
