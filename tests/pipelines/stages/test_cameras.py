"""A known point, projected with the delivered cameras, must land on its mark."""

import numpy as np
import pytest
import torch

import shardfeed as sf
from shardfeed.shards.codecs import images, png
from tests.observe import assert_same_batches
from tests.scenes import POINT

MOVES = {
    "training": sf.multi_view_recipe(turn=0.5)[1:3],
    "validation": sf.multi_view_recipe(train=False)[1:3],
    "flip": [sf.RandomFlip(), sf.Fit(70)],
    "random resized crop": [sf.RandomResizedCrop((60, 90), scale=(0.7, 1))],
    "resize and centre crop": [sf.Resize(101), sf.CenterCrop((64, 130))],
    "rotation and zoom": [sf.RandomRotation(1, (5, 40)), sf.RandomZoom(1, in_factor=(1, 1.2), inwards=0.5), sf.Fit(80)],
}


def loader(data, stages, **options):
    sampler = sf.DynamicSampler(8, (2, 4), (0.5, 1), size=112, batches=6, **options)
    return sf.Loader(data, sampler, stages, workers=0, columns="group")


@pytest.mark.parametrize("name", MOVES)
def test_the_point_lands_within_half_a_pixel_of_its_mark(scenes, name):
    for batch in loader(scenes, [sf.Decode(), *MOVES[name], sf.Unproject()]):
        names = ("image", "intrinsics", "extrinsics", "depth", "world_points", "cam_points", "point_masks")
        for image, intrinsics, extrinsics, depth, world, camera, mask in zip(
            *(batch[each].flatten(0, 1).double().numpy() for each in names), strict=True
        ):
            x, y, z = intrinsics @ extrinsics @ [*POINT, 1]
            weights = np.where(image[0] > 20, image[0] - 20, 0)
            mark = [np.average(axis, weights=weights) for axis in np.mgrid[: image.shape[1], : image.shape[2]]]
            assert np.hypot(mark[0] - y / z, mark[1] - x / z) < 0.5
            row, column = round(y / z), round(x / z)
            assert depth[row, column] == camera[row, column, 2] == 4 and np.array_equal(mask, depth > 0)
            assert np.linalg.norm(world[row, column] - POINT) < 4 / abs(np.diag(intrinsics)[:2]).min()


def test_the_recipe_gives_vggts_batch_with_a_central_principal_point(scenes):
    shapes = set()
    for batch in loader(scenes, sf.multi_view_recipe(turn=0.5)):
        count, views, _, height, width = batch["image"].shape
        shapes.add((views, height))
        assert count == 8 // views and width == 112 and height % 14 == 0 and 0 <= batch["image"].min() < 1
        assert batch["depth"].shape == batch["point_masks"].shape == batch["world_points"].shape[:-1]
        assert batch["world_points"].shape == (count, views, height, width, 3) and len(batch["key"][0]) == views
        assert (batch["intrinsics"][..., :2, 2] - torch.tensor([width, height]) / 2).abs().max() <= 2
        assert torch.linalg.det(batch["extrinsics"][..., :3]).allclose(torch.tensor(1.0), atol=1e-4)
        assert (batch["group"] == batch["group"][:, :1]).all()
    assert len(shapes) > 3


@pytest.mark.parametrize(("p", "low", "high"), [(1, 1, 1), (0.7, 0.4, 0.95), (0, 0, 0.1)])
def test_a_scenes_views_can_share_their_colours(scenes, p, low, high):
    grey = sf.Map(lambda image: np.full((2, 2, 3), 100, np.uint8))
    stages = [sf.Decode("image"), grey, sf.PerGroup([sf.ColorJitter(brightness=0.9)], p)]
    levels = [scene[:, 0, 0, 0] for batch in loader(scenes, stages) for scene in batch["image"]]
    assert low <= np.mean([len(each.unique()) == 1 for each in levels]) <= high and len(torch.cat(levels).unique()) > 5


def test_pixels_cannot_be_moved_from_under_their_points(scenes):
    with pytest.raises(sf.ShardfeedError, match="before Unproject"):
        list(loader(scenes, [sf.Decode(), sf.Unproject(), sf.Resize()]))


@pytest.mark.skipif(png.compiled is None, reason="without the C, depth is decoded at once")
def test_depth_that_is_put_off_is_decoded_once_and_gives_the_same_batch(scenes, monkeypatch):
    def at_once(batch, random):
        return batch

    decode, *others = sf.multi_view_recipe(turn=0.5)
    expected = list(loader(scenes, [decode, at_once, *others]))
    decoded, plane = [], images.decode_plane
    monkeypatch.setattr(images, "decode_plane", lambda data: decoded.append(data) or plane(data))
    assert_same_batches(list(loader(scenes, [decode, *others])), expected)
    assert len(decoded) == sum(batch["label"].numel() for batch in expected)
