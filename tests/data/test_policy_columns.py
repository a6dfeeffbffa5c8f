"""Policies that are columns of a table."""

import numpy as np
import pandas as pd
import pytest

from ivope import InputError
from ivope.data.policies.columns import match_actions, read_policy_columns

OFFERS = ["None", "big discount", "discount"]


@pytest.mark.parametrize(
    ("names", "actions", "places"),
    [
        (["p_discount", "p_none", "P(big-discount)"], OFFERS, [2, 0, 1]),
        (["first", "second", "third"], OFFERS, [0, 1, 2]),
        (["p_gift", "p_discount", "p_None", "p_big_discount"], OFFERS, [3, 2, 0, 1]),
        (["p10", "p0"], ["0", "10"], [1, 0]),
        (["p_2", "p_1"], ["0", "1", "2"], [2, 1]),
        (["p_1", "p_2", "p_3"], ["0", "1", "2"], [0, 1, 2]),
        (["p_1", "p_-1"], ["-1", "1"], [1, 0]),
        (["p_5", "p_0.5"], ["0.5", "5"], [1, 0]),
    ],
)
def test_columns_find_their_actions(names, actions, places):
    assert match_actions(names, actions) == places


def test_names_that_contradict_their_order_are_refused():
    with pytest.raises(InputError, match="don't match the actions"):
        match_actions(["p_discount", "p_nothing", "p_large"], OFFERS)


def test_probabilities_and_chosen_actions_are_read():
    frame = pd.DataFrame({"p_b": [0.25, 1], "p_a": [0.75, 0], "pick": ["b", " a"]})
    assert read_policy_columns(frame, "p_*", ["a", "b"]).tolist() == [[0.75, 0.25], [0, 1]]
    assert read_policy_columns(frame, "pick", ["a", "b"]).tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"p_a": [0.5, 50], "p_b": [0.5, 50]}, "row 1 .*percentages"),
        ({"p_a": [0.5, np.nan], "p_b": [0.5, 1]}, "`p_a` is empty or NaN in row 1"),
        ({"p": ["a", "c"]}, "holds 'c' in row 1"),
    ],
)
def test_bad_cells_are_refused_with_their_row(columns, said):
    with pytest.raises(InputError, match=said):
        read_policy_columns(pd.DataFrame(columns), "p*", ["a", "b"])
