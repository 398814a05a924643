import numpy as np
import pytest
from hypothesis import given, strategies as st

import shardfeed as sf
from tests.samplers.columns import Columns, with_sizes


def valid_rows(plan, world_size):
    steps = [plan.step(step, rank, world_size) for step in range(len(plan)) for rank in range(world_size)]
    assert len({len(step.rows) for step in steps}) == 1
    return [row for step in steps for row in step.rows[step.extras["valid"]]]


@given(st.integers(1, 50), st.integers(1, 9), st.integers(1, 5), st.none() | st.integers(1, 60))
def test_sequential_shows_each_row_once_in_order(count, batch_size, world_size, first):
    plan = sf.SequentialSampler(batch_size, first).plan(with_sizes([count]), 0, 0, world_size)
    assert valid_rows(plan, world_size) == list(range(count))[:first]


@given(st.integers(1, 50), st.integers(1, 9), st.integers(1, 5))
def test_shuffle_without_drop_last_shows_each_row_once(count, batch_size, world_size):
    plan = sf.ShuffleSampler(batch_size, drop_last=False).plan(with_sizes([count]), 0, 0, world_size)
    assert sorted(valid_rows(plan, world_size)) == list(range(count))


def test_dropped_rows_take_turns():
    plans = [sf.ShuffleSampler(6).plan(with_sizes([20]), 0, epoch, 1).rows for epoch in range(10)]
    assert all(len(set(rows.flat)) == 18 for rows in plans)
    assert sorted(row for rows in plans for row in set(range(20)) - set(rows.flat)) == list(range(20))


def test_a_fixed_length_longer_than_the_data_repeats_evenly():
    uses = np.bincount(sf.ShuffleSampler(5, batches=9).plan(with_sizes([20]), 0, 0, 1).rows.flatten())
    assert uses.sum() == 45 and set(uses) == {2, 3}


def test_replacement_draws_independently():
    plan = sf.ShuffleSampler(100, replacement=True).plan(with_sizes([10_000]), 0, 0, 1)
    assert plan.coverage.samples / 10_000 == pytest.approx(1 - 1 / np.e, abs=0.01)


@pytest.mark.parametrize(("weights", "odds"), [([1, 0, 3, 4], None), ("w", None), ("balanced", [1, 1, 1, 3])])
def test_weights_set_the_odds(weights, odds):
    columns, odds = Columns(label=[0, 0, 0, 1], w=[1, 0, 3, 4]), np.array(odds or [1, 0, 3, 4])
    rows = sf.ShuffleSampler(100, batches=200, replacement=True, weights=weights).plan(columns, 0, 0, 1).rows
    assert np.bincount(rows.flatten()) / rows.size == pytest.approx(odds / odds.sum(), abs=0.01)


def test_weights_without_replacement_never_repeat():
    columns = with_sizes([9000, 1000])
    rows = sf.ShuffleSampler(10, batches=20, weights="balanced").plan(columns, 0, 0, 1).rows
    assert len(set(rows.flat)) == 200 and 0.38 < columns["label"][rows].mean() < 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 5}, "needs 5 samples a step, but the set has 4"),
        ({"weights": [1] * 4}, "Add replacement=True"),
        ({"weights": [1] * 3, "replacement": True}, "one weight a sample"),
        ({"weights": [1, -1, 1, 1], "replacement": True}, "none negative"),
        ({"weights": [1, 0, 0, 0], "batches": 1}, "from the 1 that have a weight"),
    ],
)
def test_impossible_requests_are_explained(options, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        sf.ShuffleSampler(**{"batch_size": 2} | options).plan(with_sizes([4]), 0, 0, 1)
