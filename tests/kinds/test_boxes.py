"""Boxes and points stay in their declared form, and move as torchvision moves them."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms import v2

import shardfeed as sf
from tests.kinds.test_recognise import sample, through_wds
from tests.observe import whole_batch
from tests.sources import jpeg, npy, write_tar

CORNERS = torch.tensor([[4.0, 2, 30, 20], [20, 10, 47, 31], [0, 0, 3, 3]])
STAGES = [sf.Decode(), sf.CenterCrop((24, 40)), sf.RandomFlip(1), sf.Resize((48, 60))]
THEIRS = v2.Compose([v2.CenterCrop((24, 40)), v2.RandomHorizontalFlip(1), v2.Resize((48, 60))])


def in_form(corners, layout, fractions, width=48, height=32):
    boxes = box_convert(corners, "xyxy", layout)
    return (boxes / torch.tensor([width, height] * 2) if fractions else boxes).numpy()


@pytest.mark.parametrize("fractions", [False, True])
@pytest.mark.parametrize("layout", ["xywh", "xyxy", "cxcywh"])
def test_each_form_moves_as_in_torchvision(convert, tmp_path, layout, fractions):
    rows = np.hstack([in_form(CORNERS, layout, fractions), [[7], [8], [9]]])
    kind = {"bbox": f"boxes:{layout}" + ":fractions" * fractions}
    data = convert(tar := sample(tmp_path / "a.tar", bbox_npy=npy(rows)), kind=kind)
    moved = THEIRS(tv_tensors.BoundingBoxes(CORNERS, format="XYXY", canvas_size=(32, 48)))[:2]  # the last is outside
    expected = np.hstack([in_form(moved.as_subclass(torch.Tensor), layout, fractions, 60, 48), [[7], [8]]])
    converted = [tmp_path / "out/shards/000000.tar"]
    batches = [whole_batch(data, [sf.Decode(), stage(THEIRS)]) for stage in (sf.Map, sf.OnDevice)]
    batches += whole_batch(data, STAGES), through_wds([tar], STAGES, kind=kind), through_wds(converted, STAGES)
    for batch in batches:
        assert np.allclose(batch["bbox"][0], expected, atol=1e-4)
    assert np.array_equal(data[0]["bbox"], rows)


def test_a_zoom_keeps_the_same_box_in_any_form(convert, tmp_path):
    found = []
    for kind, rows in {
        "boxes": in_form(CORNERS, "xywh", False),
        "boxes:xyxy:fractions": in_form(CORNERS, "xyxy", True),
    }.items():
        data = convert(sample(tmp_path / "a.tar", bbox_npy=npy(rows[2:])), kind={"bbox": kind})
        found.append(whole_batch(data, [sf.Decode(), sf.RandomZoom(1, inwards=1)]))
    assert torch.equal(found[0]["image"], found[1]["image"]) and len(found[1]["bbox"][0]) == 1


@pytest.mark.newest  # for torchvision to take points
def test_points_as_fractions_stay_fractions(convert, tmp_path):
    data = convert(
        sample(tmp_path / "a.tar", eyes_npy=npy(np.array([[0.25, 0.5, 1]]))), kind={"eyes": "points:fractions"}
    )
    assert np.allclose(whole_batch(data, STAGES)["eyes"][0], [[1 - (12 - 4) / 40, 0.5, 1]])
    padded = whole_batch(data, [sf.Decode(), sf.Map(v2.Pad([0, 0, 48, 0]))])
    assert np.allclose(padded["eyes"][0], [[0.125, 0.5, 1]])


def test_one_sample_that_settles_a_doubt_ends_it_in_all_shards(convert, tmp_path):
    rows = [[0.2, 0.2, 0.5, 0.5], [30, 30, 40, 40], [2, 30, 20, 10]]  # tiny, past the edge, and plainly xywh
    files = {
        f"{n}.{suffix}": each
        for n, row in enumerate(rows)
        for suffix, each in {"jpg": jpeg(n), "bbox.npy": npy(np.array([row]))}.items()
    }
    data = convert(write_tar(tmp_path / "a.tar", files), kind={"bbox": "boxes"}, shard_size="3kB")
    assert len(data) == len(set(data.index["shard"].to_pylist())) == 3
