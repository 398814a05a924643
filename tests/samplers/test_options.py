"""Camera-aware, weighted and fixed-length PK, repeated augmentation, a short last batch, and clips."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import shardfeed as sf
from tests.samplers.columns import stored, with_sizes

SIZES = st.lists(st.integers(1, 20), min_size=4, max_size=12)


def with_cameras(sizes, seed):
    columns = with_sizes(sizes)
    columns.columns["camera"] = np.random.default_rng(seed).geometric(0.5, len(columns))
    columns.codes, columns.num_classes = columns.__getitem__, len(sizes)
    return columns


@given(SIZES, st.integers(1, 5), st.integers(0, 9), st.sampled_from([None, 9]))
def test_a_tuple_has_as_many_cameras_as_its_identity_allows(sizes, k, epoch, batches):
    columns = with_cameras(sizes, epoch)
    labels, cameras = columns["label"], columns["camera"]
    for rows in (
        sf.PKSampler(2, k, spread_over="camera", batches=batches).plan(columns, 0, epoch, 1).rows.reshape(-1, k)
    ):
        [label] = set(labels[rows])
        assert len(set(cameras[rows])) == min(k, len(set(cameras[labels == label])))
        assert len(set(rows)) == min(k, sizes[label])


@given(st.integers(1, 20), st.integers(1, 5), st.integers(0, 9))
def test_covering_all_samples_shares_each_camera_evenly(size, k, epoch):
    columns = with_cameras([size] * 4, epoch)
    tuples = sf.PKSampler(2, k, "samples", spread_over="camera").plan(columns, 0, epoch, 1).rows.reshape(-1, k)
    assert len(np.unique(tuples)) == len(columns) and all(len(set(rows)) == min(k, size) for rows in tuples)
    for label in range(4) if size % k == 0 else ():
        own = columns["camera"][tuples[columns["label"][tuples[:, 0]] == label]]
        assert all(np.ptp((own == camera).sum(axis=1)) <= 1 for camera in np.unique(own))


@pytest.mark.parametrize("window", [None, "200kB"])
def test_weights_set_how_often_an_identity_comes_and_never_twice_in_a_step(window):
    columns, weights = stored([16] * 40), np.array([0] * 8 + [1] * 16 + [3] * 16)
    columns.num_classes = 40
    for given_weights in (weights, weights[columns["label"]], torch.tensor(weights)):
        plan = sf.PKSampler(4, 4, weights=given_weights, batches=160, window=window).plan(columns, 0, 0, 1)
        identities = columns["label"][plan.rows[:, ::4]]
        assert len(plan) == 160 and all(len(set(step)) == 4 for step in identities)
        assert np.abs(np.bincount(identities.reshape(-1)) - 10 * weights).max() <= (6 if window else 0)
        assert plan.left_out == {"of identities whose weight is 0": 128}


def test_samples_without_an_identity_are_left_out_and_the_user_is_told(annotated, caplog):
    loader = sf.Loader(annotated, sf.PKSampler(4, 2, "samples"), columns="row", workers=0)
    labels = annotated.index["label"].to_pylist()
    assert f"never shows {labels.count(None)} of" in caplog.text and "without an identity" in caplog.text
    assert all(batch["label"].tolist() == [labels[row] for row in batch["row"]] for batch in loader)


@pytest.mark.parametrize("ranks", [3, 4, 8])
def test_repeats_land_on_different_ranks_and_all_samples_take_turns(ranks):
    sampler, seen = sf.ShuffleSampler(6, repeats=3), set()
    for epoch in range(3):
        plan = sampler.plan(with_sizes([288]), 0, epoch, ranks)
        assert len(plan) == 288 // (6 * ranks) and set(Counter(plan.rows.flat).values()) == {3}
        assert all(len(set(plan.step(n, rank, ranks).rows)) == 6 for n in range(len(plan)) for rank in range(ranks))
        seen |= set(plan.rows.flat)
    assert len(seen) == 288


@given(st.integers(8, 70), st.integers(2, 6), st.integers(1, 4))
def test_without_padding_each_sample_comes_once_and_no_rank_is_idle(count, batch_size, ranks):
    plan = sf.SequentialSampler(batch_size, pad=False).plan(with_sizes([count]), 0, 0, ranks)
    steps = [plan.step(number, rank, ranks).rows for number in range(len(plan)) for rank in range(ranks)]
    assert np.concatenate(steps).tolist() == list(range(count)) and all(1 <= len(rows) <= batch_size for rows in steps)


@pytest.mark.parametrize("time_flip", [0, 1])
def test_a_clip_ends_at_a_label_and_joins_a_batch_of_lanes(recordings, time_flip):
    clips = sf.Loader(recordings, sf.ClipSampler(1, 5, time_flip=time_flip), workers=0)
    lanes = next(iter(sf.Loader(recordings, sf.LaneSampler(2, 5), workers=0)))
    assert len(clips) == sum(recordings.index["labelled"].to_pylist())
    ends = set()
    for batch in clips:
        frames = batch["frame"][0][batch["valid"][0]]
        assert batch.keys() == lanes.keys() and torch.cat([batch["events"], lanes["events"]]).shape[:2] == (3, 5)
        assert batch["is_first"].all() and batch["labelled"][0, len(frames) - 1] and len(batch["boxes"][0]) == 5
        assert (frames.diff() == (-1 if batch["is_reversed"][0] else 1)).all()
        ends.add((batch["recording"][0], int(frames[-1]), bool(batch["is_reversed"][0])))
    assert len(ends) == len(clips) and any(reverse for *_, reverse in ends) == bool(time_flip)
