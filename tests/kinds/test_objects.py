"""Objects through stages and to the trainer, against torchvision and against the pixels that they mark."""

from pathlib import Path

import numpy as np
import pytest
import torch
import webdataset
from pycocotools import mask as coco_mask
from pycocotools.cocoeval import COCOeval
from torchvision import datasets, tv_tensors
from torchvision.models.detection import MaskRCNN, faster_rcnn, mask_rcnn, rpn
from torchvision.ops import MultiScaleRoIAlign, masks_to_boxes
from torchvision.transforms import v2

import shardfeed as sf
from tests.detection import COLOURS, quiet, write_coco
from tests.observe import whole_batch
from tests.pipelines.device.simulated_device import SimulatedDevice, simulate

pytestmark = quiet


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    sf.convert(write_coco(folder, keypoints=True), folder / "release", workers=0)
    return folder / "release"


@pytest.fixture(scope="module")
def shapes(release):
    return sf.Dataset(release)


def listed(data, *stages):
    batch = whole_batch(data, [sf.Decode(), *stages, sf.AsList()])
    return list(zip(batch["image"], batch["objects"], strict=True))


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def assert_aligned(image, objects):
    """Each mask covers its class's colour and lies in its box, and what is coloured has a mask."""
    assert {len(rows) for rows in objects.values()} == {len(objects["boxes"])}
    assert objects["masks"].shape[1:] == image.shape[1:]
    assert ((image.amax(0) > 150) & ~objects["masks"].bool().any(0)).float().mean() < 0.08
    for box, label, mask in zip(objects["boxes"], objects["labels"].tolist(), objects["masks"], strict=True):
        assert (box[2:] > box[:2]).all()
        if mask.sum() > 30:
            colour = image[:, mask.bool()].float().median(1).values
            assert (colour - torch.tensor(COLOURS[label])).abs().max() < 60
            tight = masks_to_boxes(mask[None])[0]
            assert (tight[:2] >= box[:2] - 2).all() and (tight[2:] <= box[2:] + 1).all()


def albumentations_crop():
    import albumentations as A

    return sf.Map(A.Compose([A.HorizontalFlip(p=1), A.CenterCrop(30, 30)]))


@pytest.mark.parametrize(
    "stage",
    [
        sf.RandomFlip(1),
        sf.RandomFlip(1, vertical=True),
        sf.RandomTurn(),
        sf.RandomResize([40, 100], max_size=110),
        sf.RandomCrop(24),
        sf.RandomResizedCrop(48),
        sf.RandomRotation(1, (20, 40)),
        sf.RandomZoom(1, inwards=0.5),
        sf.Pad((3, 9)),
        sf.Fit((30, 60)),
        sf.PadToLargest(32),
        sf.PrincipalResize((32, 40), turn=1),
        pytest.param(
            sf.Map(v2.Compose([v2.RandomZoomOut(p=1), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()])),
            marks=pytest.mark.newest,  # for the keypoints
        ),
        pytest.param(sf.Map(v2.RandomCrop(24)), marks=pytest.mark.newest),
        pytest.param(albumentations_crop, marks=pytest.mark.newest),
    ],
    ids=lambda stage: type(stage).__name__,
)
def test_objects_follow_every_geometric_stage(shapes, stage):
    is_iou_crop = "IoU" in repr(stage)  # which takes no sample without boxes in some versions
    data = shapes.select(shapes.index["image_id"].to_numpy() != 102) if is_iou_crop else shapes
    samples = listed(data, stage() if stage is albumentations_crop else stage)
    assert sum(len(objects["boxes"]) for _, objects in samples) > 4
    for sample in samples:
        assert_aligned(*sample)


def test_a_crop_drops_all_that_belongs_to_an_object(shapes):
    def left_half(batch, random):
        return sf.geometry.move(batch, lambda _, size: [sf.geometry.Crop(0, 0, size[0], size[1] // 2)])

    for (_, before), (_, after) in zip(listed(shapes), listed(shapes, left_half), strict=True):
        for name in ("boxes", "labels", "id", "area", "iscrowd", "keypoints"):
            assert torch.equal(after[name], before[name][:1])


@pytest.mark.skipif(not hasattr(tv_tensors, "KeyPoints"), reason="torchvision has no keypoints yet")
@pytest.mark.parametrize("how", ["stage", "Map", "OnDevice"])
def test_a_flip_is_torchvisions_and_exchanges_left_and_right(shapes, how):
    flip, fit = v2.RandomHorizontalFlip(1), sf.PadToLargest()
    stage = {"stage": sf.RandomFlip(1), "Map": sf.Map(flip), "OnDevice": sf.OnDevice(flip)}[how]
    plain, flipped = (whole_batch(shapes, [sf.Decode(), fit, *last]) for last in ([], [stage]))
    assert torch.equal(flipped["image"], plain["image"].flip(-1))
    for before, after in zip(plain["objects"], flipped["objects"], strict=True):
        boxes = tv_tensors.BoundingBoxes(before["boxes"], format="XYXY", canvas_size=(64, 64))
        assert torch.equal(after["boxes"], flip(boxes)) and torch.equal(after["masks"], before["masks"].flip(-1))
        points = before["keypoints"][:, [0, 2, 1]]
        points[..., 0] = (63 - points[..., 0]) * (points[..., 2] > 0)
        assert torch.equal(after["keypoints"], points)


def test_branches_have_their_own_objects_and_colours_change_none(shapes):
    views = sf.Branches({"a": [sf.Map(v2.ColorJitter(0.5)), sf.AsList()], "b": [sf.RandomCrop(24)]})
    batch = whole_batch(shapes, [sf.Decode(), views])
    assert_equal(batch["a_objects"], [objects for _, objects in listed(shapes)])
    for sample in zip(batch["b_image"], batch["b_objects"], strict=True):
        assert_aligned(*sample)


@pytest.mark.parametrize(
    "stage, words",
    [
        (sf.Pad(4, padding_mode="reflect"), "mirrored objects"),
        (sf.Map(np.fliplr), "would leave 'objects' behind"),
        (sf.MixUp(8), "'objects' unmixed"),
    ],
)
def test_what_would_part_objects_from_their_picture_stops(shapes, stage, words):
    with pytest.raises(sf.ShardfeedError, match=words):
        listed(shapes, stage)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_workers_and_the_device_deliver_the_same(shapes, monkeypatch, device):
    stages = [sf.Decode(), sf.RandomFlip(), sf.Resize(200, max_size=250), sf.AsList(), sf.Normalize()]
    sampler, outputs = sf.ShuffleSampler(2), ("image", "objects", "image_size")
    expected = list(sf.Loader(shapes, sampler, stages, workers=0, outputs=outputs))
    simulated = simulate(monkeypatch, SimulatedDevice(eager_copies=True))
    with sf.Loader(shapes, sampler, stages, workers=1, device=device, outputs=outputs) as loader:
        assert_equal(list(loader), expected)
    large = [source for source, size, _ in simulated.uploads if size > 1 << 16]
    assert large == ["slot"] * 8 * (device == "cuda")  # a step's images, and its masks


def test_webdatasets_own_pipeline_gets_them_too(release, shapes):
    stream = webdataset.WebDataset(str(release / "shards/000000.tar"), shardshuffle=False)
    [batch] = stream.batched(8, collation_fn=None).compose(sf.wds.stages([sf.Decode(), sf.RandomFlip(1), sf.AsList()]))
    found = [objects for _, objects in sorted(zip(batch["key"], batch["objects"], strict=True))]
    assert_equal(found, [objects for _, objects in listed(shapes, sf.RandomFlip(1))])


def test_a_frozen_release_opens_whole():
    data = sf.Dataset(Path(__file__).parents[1] / "data/frozen-objects", release_id="a69f8976448a704d")
    assert {name: rows.tolist() for name, rows in data[0]["objects"].items()} == {
        "boxes": [[1, 0, 3, 2]],
        "labels": [5],
        "masks": [[[0, 1, 1], [0, 1, 0]]],
        "keypoints": [[[1, 0, 2], [2, 1, 1]]],
        "left_right": [[1, 0]],
        "iscrowd": [0],
    }


def test_the_preview_draws_them(release):
    colours = {colour for _, colour in sf.preview(release).getcolors(1 << 20)}
    assert {(0, 255, 72), (255, 217, 0), (255, 255, 255)} <= colours  # the two classes' outlines, and their names


def tiny_mask_rcnn():
    layers = [[torch.nn.Conv2d(a, 16, 3, 2, 1), torch.nn.GroupNorm(4, 16), torch.nn.ReLU()] for a in (3, 16)]
    backbone = torch.nn.Sequential(*layers[0], *layers[1])
    backbone.out_channels = 16
    return MaskRCNN(
        backbone,
        min_size=48,
        max_size=64,
        rpn_anchor_generator=rpn.AnchorGenerator(((20,),), ((1.0,),)),
        rpn_post_nms_top_n_train=16,
        rpn_post_nms_top_n_test=16,
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 1),
        box_head=faster_rcnn.TwoMLPHead(16 * 9, 32),
        box_predictor=faster_rcnn.FastRCNNPredictor(32, 8),
        mask_roi_pool=MultiScaleRoIAlign(["0"], 4, 1),
        mask_head=mask_rcnn.MaskRCNNHeads(16, [16], 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(16, 8, 8),
    )


def average_precisions(model, truth, images):
    """COCO's twelve figures for boxes, and for masks. `images` are (id, bytes as channels × height × width)."""
    results = []
    for image_id, image in images:
        [found] = model([image / 255])
        for box, label, score, mask in zip(*(found[n] for n in ("boxes", "labels", "scores", "masks")), strict=True):
            rle = coco_mask.encode(np.asfortranarray(mask[0] > 0.5))
            own = {"image_id": image_id, "category_id": int(label), "score": float(score), "segmentation": rle}
            results.append(own | {"bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]})
    figures = []
    for what in ("bbox", "segm"):
        evaluation = COCOeval(truth, truth.loadRes(results), what)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        figures.append(evaluation.stats.tolist())
    return figures


@pytest.mark.slow
def test_mask_rcnn_learns_and_has_the_same_ap_as_through_coco_detection(tmp_path):
    sf.convert(write_coco(tmp_path, count=32, first=20), tmp_path / "train", workers=0)
    sf.convert(path := write_coco(tmp_path, "val2017", count=8), tmp_path / "val", workers=0)
    torch.manual_seed(0)
    model = tiny_mask_rcnn()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    stages = [sf.Decode(), sf.RandomFlip(), sf.AsList(), sf.Normalize()]
    loader = sf.Loader(sf.Dataset(tmp_path / "train"), sf.ShuffleSampler(2), stages, workers=0)
    for batch in (batch for _ in range(5) for batch in loader):
        optimizer.zero_grad()
        sum(model(batch["image"], batch["objects"]).values()).backward()
        optimizer.step()

    model.eval().requires_grad_(False)
    plain = datasets.CocoDetection(tmp_path / "val2017", path, v2.PILToTensor())
    theirs = average_precisions(model, plain.coco, [(plain.ids[row], plain[row][0]) for row in range(len(plain))])
    stages = [sf.Decode(), sf.AsList()]
    loader = sf.Loader(sf.Dataset(tmp_path / "val"), sf.SequentialSampler(3), stages, columns=["image_id"], workers=0)
    ours = [pair for batch in loader for pair in zip(batch["image_id"].tolist(), batch["image"], strict=True)]
    assert average_precisions(model, plain.coco, ours) == theirs
    assert min(theirs[0][0], theirs[1][0]) > 0.1
