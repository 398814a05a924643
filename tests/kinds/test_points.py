"""A landmark must stay on its mark in the image."""

import numpy as np
import pytest

import shardfeed as sf
from tests.pipelines.stages.test_cameras import MOVES
from tests.sources import Listed, encoded, npy

# Each is marked in a channel of its own.
MARKS = np.array([[52, 40, 2], [70, 44, 1], [61, 56, 0]])


def marked(number):
    marks = MARKS + np.array([number % 4, number % 3, 0])
    y, x = np.mgrid[:96, :128]
    image = np.stack([255 * np.exp(-((x - mx) ** 2 + (y - my) ** 2) / 12) for mx, my, _ in marks], axis=-1)
    return {"image": encoded(image.astype(np.uint8), "PNG"), "landmarks": sf.Member(npy(marks), "points", "npy")}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    sf.convert(Listed([marked(number) for number in range(24)]), out := tmp_path_factory.mktemp("points"), workers=0)
    return sf.Dataset(out)


def found_marks(image):
    weights = np.clip(image.double().numpy() - 20, 0, None)
    y, x = np.mgrid[: image.shape[1], : image.shape[2]]
    return np.array([[np.average(x, weights=each), np.average(y, weights=each)] for each in weights])


@pytest.mark.parametrize("name", MOVES)
def test_points_follow_every_geometric_stage(data, name):
    sampler = sf.BucketSampler(8 * 96 * 96, sizes=96, aspects=1, max_crop=0.5)
    for batch in sf.Loader(data, sampler, [sf.Decode(), *MOVES[name]], workers=0):
        for image, points in zip(batch["image"], batch["landmarks"], strict=True):
            assert np.abs(found_marks(image) - points[:, :2].numpy()).max() < 0.5
            assert points[:, 2].tolist() == [2, 1, 0]


def test_a_flip_exchanges_left_and_right_landmarks(data):
    stages = [sf.Decode(), sf.RandomFlip(left_right={"landmarks": [1, 0, 2]})]
    [batch] = sf.Loader(data, sf.SequentialSampler(24), stages, workers=0)
    orders = set()
    for image, points in zip(batch["image"], batch["landmarks"], strict=True):
        marks = found_marks(image)
        orders.add(order := (1, 0, 2) if marks[0, 0] > marks[1, 0] else (0, 1, 2))
        assert np.abs(marks[list(order)] - points[:, :2].numpy()).max() < 0.1 and points[0, 0] < points[1, 0]
    assert len(orders) == 2


@pytest.mark.parametrize(
    ("order", "message"),
    [({"landmarks": [0, 0, 1]}, "each row"), ({"landmarks": [1, 0]}, "has 3"), ({"image": [0]}, "are 'landmarks'")],
)
def test_a_wrong_order_is_refused(data, order, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        list(sf.Loader(data, sf.SequentialSampler(4), [sf.Decode(), sf.RandomFlip(left_right=order)], workers=0))


def test_another_shape_is_a_bad_record(tmp_path):
    wrong = marked(0) | {"landmarks": sf.Member(npy(np.zeros(10)), "points", "npy")}
    with pytest.raises(sf.ShardfeedError, match="n×2 or n×3"):
        sf.convert(Listed([marked(1), wrong]), tmp_path, workers=0)
