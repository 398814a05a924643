"""Not every picture is a photograph: masks and depth keep their values, and what is doubtful gets a warning."""

import io
import json

import numpy as np
import pytest
import torch
import webdataset as wds
from PIL import Image, ImageOps

import shardfeed as sf
from tests.observe import by_source_key, whole_batch
from tests.sources import encoded, jpeg, npy, picture, write_files, write_tar

CLASSES = (np.arange(32 * 48).reshape(32, 48) // 5 % 3 * 7 + 1).astype(np.uint8)
DEPTH = (500 + 37 * np.arange(32 * 48).reshape(32, 48)).astype(np.uint16)
MOVES = [sf.RandomResizedCrop(24), sf.RandomFlip(1), sf.RandomRotation(1), sf.RandomZoom(1), sf.ColorJitter(0.5)]


def with_palette(values):
    image = Image.fromarray(values).convert("P")
    image.putpalette([level * 91 % 256 for level in range(768)])
    return encoded(image, "PNG")


def sample(path, **members):
    return write_tar(path, {"0.jpg": jpeg(0, 48, 32)} | {f"0.{n.replace('_', '.')}": c for n, c in members.items()})


def through_wds(tars, stages, **options):
    steps = wds.SimpleShardList([str(tar) for tar in tars]), wds.tarfile_to_samples(), wds.batched(1, collation_fn=None)
    return next(iter(wds.DataPipeline(*steps, sf.wds.stages(stages, **options))))


@pytest.mark.parametrize("way", ["convert", "index", "wds", "folders", "table", "repacked", "converted, then wds"])
def test_masks_and_depth_keep_their_values_through_every_stage(convert, tmp_path, caplog, way):
    tar = sample(tmp_path / "a.tar", seg_png=with_palette(CLASSES), depth_png=encoded(DEPTH, "PNG"))
    write_files(
        tmp_path, {"i/0.jpg": jpeg(0, 48, 32), "s/0.png": with_palette(CLASSES), "d/0.tif": encoded(DEPTH, "TIFF")}
    )
    write_files(tmp_path, {"t.csv": "path,seg,depth\ni/0.jpg,s/0.png,d/0.tif\n"})
    if way == "folders":
        data = convert({"image": "i", "seg": "s", "depth": "d"})
    elif way == "table":
        data = convert("t.csv", kind={"seg": "mask", "depth": "depth"})
    else:
        data = convert("a.tar", function=sf.index if way == "index" else sf.convert)
        data = convert("out/shards", "again") if way == "repacked" else data
    tars = {"wds": [tar], "converted, then wds": (tmp_path / "out").glob("shards/*.tar")}
    tars = list(tars.get(way, ()))
    plain, moved = (
        through_wds(tars, s) if tars else whole_batch(data, s) for s in ([sf.Decode()], [sf.Decode(), *MOVES])
    )
    assert np.array_equal(plain["seg"][0], CLASSES) and np.array_equal(plain["depth"][0], DEPTH) and not caplog.text
    assert {*moved["seg"].unique().tolist()} <= {0, 1, 8, 15} and np.isin(moved["depth"], [0, *DEPTH.flat]).all()
    assert moved["seg"].shape == moved["depth"].shape == (1, 24, 24)


def test_our_own_float16_depth_stays_what_it_is(scenes, convert):
    shards = sorted(scenes._view.release.store.root.glob("shards/*.tar"))
    assert torch.equal(through_wds(shards, [sf.Decode("depth")])["depth"][0], scenes[0]["depth"])
    assert torch.equal(convert(shards[0], function=sf.index)[0]["depth"], scenes[0]["depth"])


def test_resizing_at_conversion_keeps_a_masks_values(convert, tmp_path):
    sample(tmp_path / "a.tar", mask_png=with_palette(CLASSES), depth_png=encoded(DEPTH, "PNG"))
    made = convert("a.tar", resize=16, encode="jpg")[0]
    for name, values in {"mask_r16": CLASSES, "depth_r16": DEPTH}.items():
        assert np.array_equal(made[name], Image.fromarray(values).resize((24, 16), Image.Resampling.NEAREST))


@pytest.mark.parametrize(
    "stage", [sf.CenterCrop(60), sf.RandomRotation(1, (30, 40)), sf.RandomZoom(1, out_factor=(2, 2))]
)
@pytest.mark.parametrize("ignore", [255, -100])
def test_masks_are_padded_with_the_ignore_value(convert, tmp_path, stage, ignore):
    data = convert(sample(tmp_path / "a.tar", mask_png=encoded(CLASSES, "PNG")))
    zeros, padded = (whole_batch(data, [d, stage])["mask"].long() for d in (sf.Decode(), sf.Decode(ignore=ignore)))
    assert {*padded.unique().tolist()} == {ignore, 1, 8, 15}
    assert (padded != torch.where(zeros == 0, ignore, zeros)).float().mean() < 0.01  # OpenCV rounds by the type


def test_what_looks_like_boxes_or_points_warns_until_it_is_declared(convert, tmp_path, caplog):
    members = {"bbox_json": json.dumps([4, 2, 10, 6]), "eyes_npy": npy(np.array([[3.0, 5], [9, 5], [1, 1]]))}
    sample(tmp_path / "a.tar", gt_png=with_palette(CLASSES), **members)
    convert("a.tar")
    assert all(f"--kind {advice}" in caplog.text for advice in ("bbox=boxes", "eyes=points", "gt=mask"))
    data = convert("a.tar", kind={"bbox": "boxes", "eyes": "points", "gt": "mask"})
    flipped = whole_batch(data, [sf.Decode(), sf.RandomFlip(1)])
    assert flipped["bbox"][0].tolist() == [[34, 2, 10, 6]] and flipped["eyes"][0, 0].tolist() == [44, 5]
    assert np.array_equal(flipped["gt"][0], CLASSES[:, ::-1]) and not caplog.text


def test_a_mask_in_colour_is_never_turned_grey(convert, tmp_path, caplog):
    sample(tmp_path / "a.tar", mask_png=encoded(picture(0), "PNG"))
    assert convert("a.tar").fields["mask"] == "image" and "is stored in colour" in caplog.text
    with pytest.raises(sf.ShardfeedError, match="mask: it has colours"):
        convert("a.tar", kind={"mask": "mask"})


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM", "JPEG2000"])
def test_16_bit_grey_loads_alike_in_any_format_and_is_never_black_in_silence(convert, tmp_path, caplog, format):
    write_files(tmp_path, {"bright/0.png": encoded(DEPTH, format), "dim/0.png": encoded(DEPTH >> 8, format)})
    assert np.array_equal(convert("bright")[0]["image"][1], DEPTH >> 8) and not caplog.text
    convert("dim")
    assert "16-bit" in caplog.text and "--kind image=depth" in caplog.text
    assert np.array_equal(convert("dim", kind={"image": "depth"})[0]["image"], DEPTH >> 8)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_re_encoding_keeps_or_applies_the_orientation(convert, tmp_path, orientation):
    (exif := Image.Exif())[274] = orientation
    path = write_files(tmp_path / "in", {"0.png": encoded(picture(0, 48, 32), "PNG", exif=exif)}) / "0.png"
    upright = np.array(ImageOps.exif_transpose(Image.open(path)))
    for options in ({"encode": "webp", "quality": 100}, {"resize": 32}, {"exif_transpose": True}):
        convert("in", **options)
        stored = next(iter(by_source_key(tmp_path / "out")["0.png"].values()))
        assert np.array_equal(ImageOps.exif_transpose(Image.open(io.BytesIO(stored))), upright)
    assert np.array_equal(sf.Dataset(tmp_path / "out")[0]["image"].movedim(0, -1), upright)
    assert sf.verify(tmp_path / "out", against=tmp_path / "in", workers=0).samples == 1
