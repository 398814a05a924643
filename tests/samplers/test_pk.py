from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given, strategies as st

import shardfeed as sf
from tests.samplers.columns import Columns, with_sizes

sizes = st.lists(st.integers(0, 9) | st.integers(0, 80), min_size=1, max_size=30)
covers = st.sampled_from(["identities", "samples"])
small = st.integers(1, 4)


@given(sizes, small, small, covers, small, st.sampled_from(["global", "rank"]), st.integers(0, 50))
def test_the_rules_hold_for_any_set(sizes, p, k, cover, world_size, distinct, epoch):
    width = p * world_size if distinct == "global" else p
    assume(np.count_nonzero(sizes) >= width)
    columns, sampler = with_sizes(sizes), sf.PKSampler(p, k, cover, distinct=distinct, other_sample_for="hr")
    plan = sampler.plan(columns, 3, epoch, world_size)
    assert plan.rows.shape == (len(sampler.plan(columns, 4, 0, world_size)), world_size * p * k) and len(plan) > 0

    tuples, others = plan.rows.reshape(-1, k), plan.field_rows["hr"].reshape(-1, k)
    labels = columns["label"][tuples]
    assert (labels == labels[:, :1]).all() and (columns["label"][others] == labels).all()
    assert all(len(set(part)) == width for part in labels[:, 0].reshape(-1, width))
    for rows, partners, label in zip(tuples, others, labels[:, 0], strict=True):
        uses = Counter(rows)
        assert len(uses) == min(k, sizes[label]) and max(uses.values()) - min(uses.values()) <= 1
        assert sizes[label] == 1 or (rows != partners).all()
        assert sizes[label] < 2 * k or not set(rows) & set(partners)
    assert plan.coverage.samples == len(set(tuples.flat))
    assert plan.coverage.identities == len(set(labels.flat))
    assert plan.coverage.repeats == tuples.size - plan.coverage.samples


def test_cover_identities_shows_each_once_and_the_leftovers_take_turns():
    columns = with_sizes([5] * 22)
    left_out = []
    for epoch in range(11):
        seen = columns["label"][sf.PKSampler(2, 2).plan(columns, 0, epoch, 2).rows[:, ::2]].flatten()
        assert len(seen) == len(set(seen)) == 20
        left_out += set(range(22)) - set(seen)
    assert sorted(left_out) == list(range(22))


def test_an_identitys_samples_take_turns_too():
    columns = with_sizes([12] * 4)
    plans = [sf.PKSampler(4, 4).plan(columns, 0, epoch, 1).rows[0] for epoch in range(6)]
    assert sorted(np.concatenate(plans[:3])) == sorted(np.concatenate(plans[3:])) == list(range(48))
    assert set(plans[0]) != set(plans[3])


def test_cover_samples_shows_nearly_all_of_a_long_tailed_set():
    columns = with_sizes(np.maximum(np.random.default_rng(0).lognormal(2.5, 1, 2000).astype(int), 1))
    coverage = sf.PKSampler(8, 4, "samples").plan(columns, 0, 0, 4).coverage
    assert coverage.samples > 0.995 * len(columns) and coverage.repeats < 0.1 * len(columns)


def test_a_giant_identity_gives_one_tuple_a_step_and_its_surplus_rotates():
    columns = with_sizes([120] + [4] * 30)
    plans = [sf.PKSampler(4, 4, "samples").plan(columns, 0, epoch, 1) for epoch in range(3)]
    assert [len(plan) for plan in plans] == [10] * 3
    assert str(plans[0].coverage) == "160 of 240 samples (66.7%), 31 of 31 identities, 0 repeats"
    assert len({row for plan in plans for row in plan.rows.flat}) == 240


def test_identities_meet_as_they_would_by_chance():
    columns, met = with_sizes([16] * 60), set()
    for epoch in range(10):
        for step in columns["label"][sf.PKSampler(6, 4, "samples").plan(columns, 0, epoch, 1).rows[:, ::4]]:
            met.update(combinations(sorted(step), 2))
    assert len(met) / 1770 == pytest.approx(1 - (1 - 15 / 1770) ** 400, abs=0.02)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sf.PKSampler(64, 4).plan(with_sizes([2] * 400), 0, 0, 8), "needs 512 .* has 400. Lower p to 50 or"),
        (lambda: sf.PKSampler(1, 4).plan(with_sizes([2] * 3), 0, 0, 8), 'Pass distinct="rank"'),
        (lambda: sf.PKSampler(1, 4).plan(Columns(label=[-1, -1]), 0, 0, 1), "have none"),
        (lambda: sf.PKSampler(0, 4), "p must be a whole number of 1 or more, not 0"),
        (lambda: sf.PKSampler(2, 4.0), "k must be"),
        (lambda: sf.PKSampler(2, 4, cover="all"), "cover must be one of 'identities', 'samples'"),
    ],
)
def test_impossible_requests_are_explained(make, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        make()
