import re

import numpy as np
import pytest
from hypothesis import assume, given, strategies as st

import shardfeed as sf
from tests.samplers.columns import sorted_by_class, stored

LONG_TAIL = np.maximum(np.random.default_rng(0).lognormal(2.5, 1, 1500).astype(int), 1)


def held_bytes(columns, plan):
    """The most that any stream must keep, and how often a block, or a piece of one, is fetched on average."""
    units = columns["block"] + np.arange(len(columns)) // (plan.window.piece or len(columns))
    sizes, peak, fetches = np.bincount(units) * 1000, 0, 0
    for stream in np.split(units[plan.rows], plan.window.streams, axis=1):
        steps, used = np.indices(stream.shape)[0], np.unique(stream)
        firsts, lasts = np.full(len(sizes), len(plan)), np.zeros(len(sizes), int)
        np.minimum.at(firsts, stream, steps), np.maximum.at(lasts, stream, steps)
        change = np.bincount(firsts[used], sizes[used], len(plan) + 1)
        change -= np.bincount(lasts[used] + 1, sizes[used], len(plan) + 1)
        peak, fetches = max(peak, change.cumsum().max()), fetches + len(used)
    return peak, fetches / np.count_nonzero(sizes)


def classes_a_batch(columns, plan, ranks=1):
    batches = [columns["label"][plan.step(n, rank, ranks).rows] for n in range(len(plan)) for rank in range(ranks)]
    return np.mean([len(set(labels)) for labels in batches])


@pytest.mark.parametrize(
    "sampler", [sf.PKSampler(8, 4, "samples", window="2MB"), sf.ShuffleSampler(32, window="2MB")], ids=["pk", "shuffle"]
)
def test_each_block_is_fetched_once_and_the_window_holds(sampler):
    columns = stored(LONG_TAIL, run_length=32, block_rows=150)
    plans = [sampler.plan(columns, 0, epoch, 4) for epoch in range(3)]
    for plan in plans:
        peak, fetches = held_bytes(columns, plan)
        assert 1e6 < peak < 2e6 + 3 * 150_000 and fetches < 1.03
        assert plan.coverage.samples > 0.99 * len(columns) and len(plan) == len(plans[0])
        assert np.mean([len(set(step)) for step in columns["block"][plan.rows[:, :32]]]) > 5
    first_streams = [set(plan.rows[:, :32].flat) for plan in plans]
    assert len(first_streams[0] & first_streams[1]) < len(first_streams[0]) / 2


LAYOUTS = {
    "runs of 20": lambda: stored([20] * 3856, run_length=32, block_rows=128),
    "large classes": lambda: stored([100] * 1000, run_length=32, block_rows=18),
    "sorted by class": lambda: sorted_by_class([100] * 1000, block_rows=18),
}


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_windowed_shuffle_mixes_classes_as_a_global_one_does_in_any_layout(layout, ranks):
    columns = LAYOUTS[layout]()
    sampler = sf.ShuffleSampler(64, window=len(columns) * 1000 // 50)
    best = classes_a_batch(columns, sf.ShuffleSampler(64).plan(columns, 0, 0, ranks), ranks)
    plan = sampler.plan(columns, 0, 0, ranks)
    assert classes_a_batch(columns, plan, ranks) > 0.93 * best and plan.window.piece > 2 and not plan.warnings
    peak, fetches = held_bytes(columns, plan)
    assert peak < sampler.window and fetches < 1.01 and plan.coverage.repeats == 0
    columns.plan_version = 2
    assert classes_a_batch(columns, sampler.plan(columns, 0, 0, ranks), ranks) < 0.85 * best


def test_windowed_buckets_mix_classes_too():
    columns = stored([20] * 2000, run_length=32, block_rows=128)
    columns.columns |= {"image_height": np.full(len(columns), 64), "image_width": 64 + 32 * (columns["label"] % 2)}
    found = [
        classes_a_batch(columns, sf.BucketSampler(64 * 64 * 64, sizes=64, window=window).plan(columns, 0, 0, 1))
        for window in (None, "2MB")
    ]
    assert found[1] > 0.93 * found[0]


@pytest.mark.parametrize("sizes", [[1] * 20_000, [10_000] * 2], ids=["no class twice", "two classes, scattered"])
def test_blocks_stay_whole_where_classes_do_not_clump(sizes):
    plan = sf.ShuffleSampler(64, window="500kB").plan(stored(sizes, run_length=1), 0, 0, 1)
    assert plan.window.piece is None and not plan.warnings


def test_a_window_too_small_to_mix_is_warned_of(crowd, caplog):
    sf.Loader(crowd, sf.ShuffleSampler(64, window="400kB"), workers=0)
    [warning] = caplog.messages
    assert "--run-length 1" in warning
    caplog.clear()
    sf.Loader(crowd, sf.ShuffleSampler(64, window=re.search("Raise window to (.*) or more", warning)[1]), workers=0)
    assert not caplog.messages


@given(
    st.lists(st.integers(0, 9) | st.integers(0, 200), min_size=4, max_size=40),
    st.sampled_from(["identities", "samples"]),
    st.sampled_from(["global", "rank"]),
    st.sampled_from([1, 2, 4]),
    st.integers(1, 4),
    st.integers(100, 600),
    st.integers(1, 3),
)
def test_the_pk_rules_hold_in_a_window_over_any_view(sizes, cover, distinct, streams, k, kilobytes, thinning):
    assume(np.count_nonzero(sizes) >= 4)
    columns = stored(sizes)
    columns.columns = {name: values[::thinning] for name, values in columns.columns.items()}
    sizes = np.bincount(columns["label"])
    assume(np.count_nonzero(sizes) >= 4)
    sampler = sf.PKSampler(2, k, cover, distinct=distinct, window=kilobytes * 1000, streams=streams)
    plan = sampler.plan(columns, 0, 1, 2)
    assert len(plan) == len(sampler.plan(columns, 1, 0, 2))
    labels = columns["label"][plan.rows.reshape(-1, k)]
    assert (labels == labels[:, :1]).all()
    assert all(len(set(part)) == len(part) for part in labels[:, 0].reshape(-1, 4 if distinct == "global" else 2))
    assert [len(set(rows)) for rows in plan.rows.reshape(-1, k)] == np.minimum(sizes[labels[:, 0]], k).tolist()


def test_few_large_classes_still_never_meet_themselves():
    columns = stored([400] * 24, run_length=32, block_rows=60)
    plan = sf.PKSampler(4, 4, "samples", window="600kB").plan(columns, 0, 0, 4)
    assert all(len(set(step)) == 16 for step in columns["label"][plan.rows[:, ::4]])
    assert plan.coverage.samples > 0.7 * len(columns)


def test_a_windowed_shuffle_can_show_every_row_once():
    columns = stored([7] * 43)
    plan = sf.ShuffleSampler(8, drop_last=False, window="100kB").plan(columns, 0, 0, 2)
    assert sorted(plan.rows.flat[: plan.valid_count]) == list(range(301))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sf.PKSampler(2, 5, window="1MB"), "at most half the run length.*--run-length 10"),
        (lambda: sf.PKSampler(3, 2, window="1MB", streams=2), "streams=2 does not divide"),
        (lambda: sf.PKSampler(50, 2, window="100kB"), "too few identities.*Raise window"),
        (lambda: sf.ShuffleSampler(2, window="10kB"), "less than two of the blocks"),
        (lambda: sf.ShuffleSampler(2, streams=2), "Add a window"),
        (lambda: sf.ShuffleSampler(2, window="large"), "window must be a size"),
    ],
)
def test_windows_that_cannot_work_are_refused(make, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        make().plan(stored([8] * 100), 0, 0, 1)
