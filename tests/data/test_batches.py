"""Logs as an iterator of Acme transitions."""

import itertools

import numpy as np
from acme.types import Transition

from ivope.data import load_logs, transitions, trees
from tests.data.samples import episode

LOGS = load_logs(
    [episode({"x": [0, 1, 2, 3]}, [0, 1, 2], True), episode({"x": [3, 4, 5]}, [3, 4], False)]
)


def drawn(seed):
    return list(itertools.islice(transitions(LOGS, batch_size=4, seed=seed), 5))


def test_each_pass_holds_every_row_once():
    batches = drawn(0)
    assert {(type(batch), len(batch.reward)) for batch in batches} == {(Transition, 4)}
    rows = trees.concatenate(batches)
    passes = rows.reward.reshape(4, 5)
    assert (np.sort(passes) == np.arange(5)).all()
    assert len(np.unique(passes, axis=0)) > 1
    np.testing.assert_array_equal(rows.observation["x"], rows.reward)
    np.testing.assert_array_equal(rows.next_observation["x"], rows.reward + 1)
    np.testing.assert_array_equal(rows.discount, rows.reward != 2)


def test_the_seed_sets_the_order():
    first, again, other = ([batch.reward.tolist() for batch in drawn(seed)] for seed in (1, 1, 2))
    assert first == again != other
