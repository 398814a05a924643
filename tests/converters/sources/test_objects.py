"""Annotations of objects, as their tools write them, against pycocotools, torchvision and plain arithmetic."""

import json
import re
import shlex

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask
from torchvision import datasets

import shardfeed as sf
from shardfeed.converters.conversion.objects import fitted
from shardfeed.kinds.objects import Objects
from tests.detection import coco_files, quiet, write_coco
from tests.observe import by_source_key, command, whole_batch
from tests.sources import Listed, encoded, jpeg, record, tagged, write_files, write_recordio, write_tar, write_zip

pytestmark = quiet
WIDE = jpeg(0, 80, 40)
PACKERS = {"in": write_files, "in.zip": write_zip, "in.tar": write_tar}


def objects_of(data):
    """{the image's name without folders and extension: its objects as lists}"""
    names = [key.rpartition("/")[2].partition(".")[0] for key in data.index["source_key"].to_pylist()]
    lists = ({k: v.tolist() if torch.is_tensor(v) else v for k, v in sample["objects"].items()} for sample in data)
    return dict(zip(names, lists, strict=True))


def class_names(data):
    return {row["label"]: row["name"] for row in data.identities.to_pylist()}


def voc(*objects, size=(80, 40)):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    part = f"<part><name>head</name>{box.format(1, 1, 2, 2)}</part>"
    inner = "".join(
        f"<object><name>{name}</name>{part}<difficult>{n}</difficult>{box.format(*corners)}</object>"
        for n, (name, *corners) in enumerate(objects)
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{inner}</annotation>"


@pytest.mark.newest  # an old torchvision cannot read compressed masks
def test_coco_converts_with_no_option_to_what_torchvision_reads(tmp_path, convert):
    path = write_coco(tmp_path)
    write_coco(tmp_path, "val2017", count=2)  # its images have the same names
    data = convert("annotations/instances_train2017.json")
    plain = datasets.CocoDetection(tmp_path / "train2017", path)
    theirs = datasets.wrap_dataset_for_transforms_v2(plain, ["image_id", "boxes", "labels", "masks", "iscrowd"])
    ours = {sample["image_id"]: sample["objects"] for sample in data}
    for _, target in (theirs[row] for row in range(len(theirs))):
        own = ours.pop(target["image_id"])
        assert list(own) == ["boxes", "labels", "masks", "area", "id", "iscrowd"]
        assert [own[name].dtype for name in ("boxes", "labels", "masks")] == [torch.float32, torch.int64, torch.uint8]
        if target["image_id"] == 102:
            assert (own["boxes"].shape, own["masks"].shape, own["area"].dtype) == ((0, 4), (0, 64, 56), torch.float32)
            continue
        for name in ("boxes", "labels", "masks"):
            assert torch.equal(own[name], target[name])
        assert own["iscrowd"].tolist() == target["iscrowd"]
    assert not ours and (data.num_classes, class_names(data)) == (8, {1: "block", 3: "wedge", 7: "ball"})
    assert sf.verify(tmp_path / "out", against=path, workers=0).samples == 8


def test_objects_last_through_other_operations_and_readers(tmp_path, convert):
    write_coco(tmp_path)
    expected = objects_of(data := convert("annotations/instances_train2017.json"))
    assert objects_of(again := convert("out", "again")) == expected and class_names(again) == class_names(data)
    sf.subset(tmp_path / "out", tmp_path / "some", where="image_id < 102", workers=0)
    assert objects_of(some := sf.Dataset(tmp_path / "some")) == {n: expected[n] for n in "01"} and some.num_classes == 8
    (tmp_path / "loose").mkdir()
    (tmp_path / "loose/a.tar").write_bytes((tmp_path / "out/shards/000000.tar").read_bytes())
    for function in (sf.index, sf.convert):
        found = objects_of(convert("loose/a.tar", function.__name__, function))
        assert sorted(map(str, found.values())) == sorted(map(str, expected.values()))
    stored = json.loads(by_source_key(tmp_path / "out")["0.jpg"]["objects"])
    rle = coco_mask.frPyObjects({"size": stored["picture"], "counts": stored["objects"]["masks"][0]}, 64, 56)
    assert coco_mask.decode(rle).tolist() == expected["0"]["masks"][0]


@pytest.mark.parametrize("packed", PACKERS)
@pytest.mark.parametrize("json_at", ["{}/_annotations.coco.json", "annotations/instances_{}.json"])
def test_coco_in_a_tree_has_splits(tmp_path, convert, packed, json_at):
    files = {"README.roboflow.txt": "hello"}
    for split, count in {"train": 4, "valid": 2}.items():
        images, content = coco_files(count)
        files |= {f"{split}/{n}": data for n, data in images.items()} | {json_at.format(split): json.dumps(content)}
    PACKERS[packed](tmp_path / packed, files)
    data = convert(packed, split="train")
    write_coco(tmp_path / "plain", count=4)
    assert objects_of(data) == objects_of(convert("plain/annotations/instances_train2017.json", "other"))
    assert sorted(data.index["image_id"].to_pylist()) == [100, 101, 102, 103] and data.num_classes == 8
    assert len(convert(packed, split="valid")) == 2


@pytest.mark.parametrize("packed", PACKERS)
@pytest.mark.parametrize("place", ["{role}/{split}", "{split}/{role}", "{split}"])
def test_yolo(tmp_path, convert, packed, place):
    files = {"data.yaml": "train: images/train\nnames:\n  0: cat\n  1: dog\n  2: owl\n", "labels.cache": "?"}
    labels = {"a": "\ufeff2 0.5 0.5 0.25 0.5\r\n0 0.125 0.25 0.25 0.5\r\n\r\n", "b": "", "c": None}
    for split, own in {"train": labels, "val": {"a": "1 0.5 0.5 1 1"}}.items():
        for name, text in own.items():
            files[f"{place.format(role='images', split=split)}/{name}.jpg"] = WIDE
            files |= {} if text is None else {f"{place.format(role='labels', split=split)}/{name}.txt": text}
    PACKERS[packed](tmp_path / packed, files)
    data, none = convert(packed, split="train"), {"boxes": [], "labels": []}
    assert objects_of(data) == {
        "a": {"boxes": [[30, 10, 50, 30], [0, 0, 20, 20]], "labels": [2, 0]},
        "b": none,
        "c": none,
    }
    assert class_names(data) == {0: "cat", 1: "dog", 2: "owl"} and set(data.fields) == {"image", "objects", "json"}
    assert objects_of(convert(packed, split="val")) == {"a": {"boxes": [[0, 0, 80, 40]], "labels": [1]}}


def test_yolos_polygons_keypoints_and_darknets_lists(tmp_path, convert):
    write_files(tmp_path / "seg", {"images/a.jpg": WIDE, "labels/a.txt": "0 0.25 0.25 0.5 0.25 0.5 0.75 0.25 0.75"})
    [own] = objects_of(convert("seg")).values()
    assert (
        own["boxes"] == [[20, 10, 40, 30]]
        and np.sum(own["masks"]) == np.sum(np.array(own["masks"])[0, 10:30, 20:40]) == 400
    )

    pose = {"images/a.jpg": WIDE, "labels/a.txt": "0 0.5 0.5 0.5 0.5 0.25 0.5 2 0 0 0"}
    write_files(tmp_path / "pose", pose)

    def flip(data, **options):
        return whole_batch(data, [sf.Decode(), sf.RandomFlip(1, **options)])

    with pytest.raises(sf.ShardfeedError, match="which are left and right"):
        flip(data := convert("pose"))
    assert flip(data, left_right={"objects": [1, 0]})["objects"][0]["keypoints"].tolist() == [[[0, 0, 0], [59, 20, 2]]]
    write_files(tmp_path / "pose", {"data.yaml": "kpt_shape: [2, 3]\nflip_idx: [1, 0]\nnames: [ant]"})
    assert flip(convert("pose"))["objects"][0]["keypoints"].tolist() == [[[0, 0, 0], [59, 20, 2]]]

    files = {f"obj/{n}.{e}": data for n in "ab" for e, data in {"jpg": WIDE, "txt": "1 0.5 0.5 1.0 1.0"}.items()}
    files |= {
        "obj.names": "cat\ndog\n",
        "obj.data": "classes = 2",
        "train.txt": "data/obj/a.jpg",
        "test.txt": "obj/b.jpg",
    }
    write_files(tmp_path / "darknet", files)
    assert list(objects_of(data := convert("darknet", split="test"))) == ["b"] and class_names(data)[1] == "dog"
    assert convert("darknet/obj", kind={"txt": "text"}).fields["txt"] == "text"


POSE = "0 .5 .5 .5 .5 .3 .3 .6 .4 .7 .7 .4 .6"


@pytest.mark.parametrize(
    "images, source",
    [
        ("train/images", "train"),
        ("train/images", "train/images"),
        ("train/images", "list.txt"),
        ("images/train", "images/train"),
        ("images/train", "images"),
        ("images/train", "list.txt"),
        ("images/fold", "images/fold"),
        ("fold/images", "fold"),
        ("obj", "obj"),
        ("obj", "list.txt"),
    ],
)
def test_a_part_of_yolos_data_set_has_its_labels_and_its_yaml(tmp_path, convert, images, source):
    files = {f"{images}/a.jpg": WIDE, f"{images}/b.jpg": WIDE, f"{images.replace('images', 'labels')}/a.txt": POSE}
    files |= {"data.yaml": f"train: {images}\nkpt_shape: [4, 2]\nnames: [ant, bee]", "a-model.yaml": "nc: 80"}
    write_files(tmp_path / "in", files | {"list.txt": f"./{images}/a.jpg\r\n./{images}/b.jpg\r\n"})
    found = objects_of(data := convert(f"in/{source}"))
    assert (found["a"]["boxes"], found["a"]["keypoints"][0][0]) == ([[20, 10, 60, 30]], [24, 12, 2])
    assert found["b"]["boxes"] == [] and class_names(data) == {0: "ant", 1: "bee"}
    assert sf.verify(tmp_path / "out", against=tmp_path / "in" / source, workers=0).samples == 2


def test_what_lies_nearby_counts_only_if_it_belongs_to_the_source(tmp_path, convert):
    write_files(tmp_path, {"other.yaml": "train: other/images\nnames: [owl]", "classes.txt": "owl", "x.yml": "nc: ["})
    write_files(tmp_path / "in", {"images/a.jpg": WIDE, "labels/a.txt": "1 0.5 0.5 1.0 1.0"})
    assert class_names(convert("in")) == class_names(convert("in/images")) == {1: None}
    assert "objects" not in convert("in/images", ignore="labels").fields
    write_files(tmp_path / "in", {"labels/a.txt": "A photograph of an owl."})
    assert "objects" not in convert("in/images").fields
    write_files(tmp_path / "voc", {"train/a.jpg": WIDE, "train/a.xml": voc(("ant", 1, 1, 9, 9))})
    write_files(tmp_path / "voc", {"classes.txt": "bee\nant"})
    assert objects_of(convert("voc/train"))["a"]["labels"] == [2]


@pytest.mark.parametrize("source", ["in", "in/images"])
def test_rows_that_may_be_polygons_or_keypoints_need_one_yaml(tmp_path, convert, source):
    write_files(tmp_path / "in", {"images/a.jpg": WIDE, "labels/a.txt": POSE})
    with pytest.raises(sf.ShardfeedError, match="polygons or keypoints") as error:
        convert(source)
    write_files(tmp_path / source, {"data.yaml": "names: [ant]"})
    assert "masks" in objects_of(convert(source))["a"]
    write_files(
        tmp_path / source, {"pose.yaml": "names: [ant]\n" + re.search(r"kpt_shape: \[.*]", str(error.value))[0]}
    )
    with pytest.raises(sf.ShardfeedError, match="different classes or keypoints"):
        convert(source)
    assert objects_of(convert(source, ignore="data.yaml"))["a"]["boxes"] == [[20, 10, 60, 30]]


def test_cocos_captions_are_those_that_torchvision_reads(tmp_path, convert):
    images = json.loads(write_coco(tmp_path, count=3).read_text())["images"]
    texts = [(100, "A wedge."), (101, 'A "block", é'), (100, "Two shapes.")]
    annotations = [{"id": n, "image_id": image, "caption": text} for n, (image, text) in enumerate(texts)]
    path = tmp_path / "annotations/captions_train2017.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    data, theirs = convert(path), datasets.CocoCaptions(tmp_path / "train2017", path)
    assert {each["image_id"]: each["captions"] for each in data} == {100 + n: theirs[n][1] for n in range(3)}
    assert len(whole_batch(data, [sf.Decode(), sf.Resize((8, 8))])["captions"]) == 3 and "objects" not in data.fields


def test_labels_are_found_under_any_name_and_in_any_lot(tmp_path, convert, monkeypatch):
    monkeypatch.setattr("shardfeed.converters.sources.tree.containers._FILES_A_LOT", 1)
    names = ["license_plate", "test1", "a.b"]
    files = {f"images/{name}.jpg": WIDE for name in names} | {"z/classes.txt": "cat\ndog"}
    write_files(tmp_path / "in", files | {f"labels/{name}.txt": "1 0.5 0.5 1.0 1.0" for name in names})
    data = convert("in")
    assert [each["labels"] for each in objects_of(data).values()] == [[1]] * 3
    assert class_names(data) == {0: "cat", 1: "dog"}


def test_vocs_download_has_vocs_numbers_and_splits(tmp_path, convert):
    files = {f"JPEGImages/{name}.jpg": WIDE for name in "abc"} | {
        "SegmentationClass/a.png": encoded(np.zeros((40, 80), "u1"), "PNG")
    }
    files |= {"Annotations/a.xml": voc(("person", 5, 6, 30, 31), ("bicycle", 1, 2, 3.5, 4)), "Annotations/b.xml": voc()}
    files |= {"Annotations/c.xml": voc(("dog", 9, 9, 2, 2), size=(0, 0)), "ImageSets/Segmentation/train.txt": "c"}
    lists = {"train": "a\nb\n", "val": "c\n", "trainval": "a\nb\nc\n", "dog_train": "a -1\nb -1\n"}
    write_files(tmp_path / "VOCdevkit/VOC2007", files | {f"ImageSets/Main/{n}.txt": text for n, text in lists.items()})
    with pytest.raises(sf.ShardfeedError, match="has the splits 'train', 'val'"):
        convert("VOCdevkit")
    found = objects_of(data := convert("VOCdevkit", split="train"))
    assert (found["a"]["boxes"], found["a"]["labels"]) == ([[5, 6, 30, 31], [1, 2, 3.5, 4]], [15, 2])
    assert (found["a"]["difficult"], found["b"]["difficult"], len(found), data.num_classes) == ([0, 1], [], 2, 21)
    assert objects_of(convert("VOCdevkit", split="val"))["c"]["boxes"] == [[2, 2, 9, 9]]
    assert sorted(objects_of(convert("VOCdevkit", split="trainval"))) == ["a", "b", "c"]


def test_names_get_the_same_numbers_in_all_splits(tmp_path, convert):
    files = {"train/a.xml": voc(("Zoë", 1, 1, 9, 9), ("ant", 1, 1, 9, 9), ("bee", 1, 1, 9, 9)).encode("utf-16")}
    write_files(
        tmp_path / "in", files | {"val/b.xml": voc(("bee", 1, 1, 9, 9)), "train/a.jpg": WIDE, "val/b.jpg": WIDE}
    )
    with pytest.raises(sf.ShardfeedError, match="other numbers there.*--split val"):
        convert("in/val")
    data = convert("in", split="val")
    assert objects_of(data)["b"]["labels"] == [3] and class_names(data) == {1: "Zoë", 2: "ant", 3: "bee"}


@pytest.mark.newest
@pytest.mark.parametrize("form", ["dict of lists", "list of dicts"])
def test_hugging_faces_parquet(tmp_path, convert, form):
    import datasets as hf

    row = {"bbox": hf.List(hf.Value("float32"), length=4), "category": hf.ClassLabel(names=["cat", "dog", "owl"])}
    cells = [[{"bbox": [30, 5, 10, 20], "category": 2}], []]
    if form == "dict of lists":
        cells = [{name: [each[name] for each in cell] for name in row} for cell in cells]
    feature = hf.List(row) if form == "list of dicts" else {name: hf.List(each) for name, each in row.items()}
    images = [{"bytes": WIDE, "path": f"{name}.jpg"} for name in "ab"]
    features = hf.Features({"image": hf.Image(), "objects": feature})
    hf.Dataset.from_dict({"image": images, "objects": cells}, features).to_parquet(tmp_path / "in.parquet")
    data = convert("in.parquet")
    assert objects_of(data) == {"a": {"boxes": [[30, 5, 40, 25]], "labels": [2]}, "b": {"boxes": [], "labels": []}}
    assert class_names(data) == {0: "cat", 1: "dog", 2: "owl"}


def with_metadata(tmp_path, objects, **others):
    row = {"file_name": "a.jpg", "objects": {"categories": [4], **objects}, **others}
    write_files(tmp_path / "in", {"a.jpg": WIDE, "metadata.jsonl": json.dumps(row)})


@pytest.mark.parametrize("source", ["in", "in/metadata.jsonl"])
@pytest.mark.parametrize(
    "objects, others",
    [
        ({"bbox": [[30, 5, 20, 30]]}, {}),
        ({"bbox": [[30, 5, 50, 35]], "area": [600]}, {}),
        ({"bbox": [[30, 5, 50, 35]]}, {"width": 80, "height": 40, "kind": {"objects": "objects:xyxy"}}),
        ({"bbox": [[0.5, 0.5, 0.25, 0.75]]}, {"kind": {"objects": "objects:cxcywh"}}),
    ],
)
def test_the_form_of_hugging_faces_boxes_is_proven_or_declared(tmp_path, convert, source, objects, others):
    with_metadata(tmp_path, objects, **{name: value for name, value in others.items() if name != "kind"})
    own = objects_of(convert(source, kind=others.get("kind")))["a"]
    assert (own["boxes"], own["labels"]) == ([[30, 5, 50, 35]], [4])


def test_im2recs_records(tmp_path, convert):
    labels = [[4, 6, 80, 40, 3, 0.25, 0.5, 0.5, 1, 1, -1, -1, -1, -1, -1, -1], [4, 6, 80, 40]]
    write_recordio(tmp_path / "in", [(key, record(key, own, WIDE)) for key, own in enumerate(labels)])
    assert objects_of(convert("in")) == {
        "0": {"boxes": [[20, 20, 40, 40]], "labels": [3], "extra": [[1]]},
        "1": {"boxes": [], "labels": [], "extra": []},
    }


def one_coco(annotation, image=WIDE, size=(80, 40)):
    images = [{"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}]
    annotations = [{"image_id": 1, "category_id": 1, "bbox": [4, 2, 10, 6]} | annotation]
    return {"a.jpg": image, "c.json": json.dumps({"images": images, "annotations": annotations, "categories": []})}


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("options", [{}, {"exif_transpose": True}])
def test_objects_come_upright_with_their_picture(tmp_path, convert, orientation, options):
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[2:8, 4:14] = 255
    image = tagged(pixels, orientation, "PNG")
    write_files(tmp_path, {"a.png": image})
    shown = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "a.png")))[..., 0] > 0
    rows, columns = np.nonzero(shown)
    x, y, right, bottom = map(int, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))
    upright = {"bbox": [x, y, right - x, bottom - y], "segmentation": [[x, y, right, y, right, bottom, x, bottom]]}
    made = [one_coco(upright, image, shown.shape[::-1])]
    made += [one_coco({"segmentation": [[4, 2, 14, 2, 14, 8, 4, 8]]}, image)] if orientation > 4 else []
    for files in made:
        write_files(tmp_path / "in", files)
        if orientation <= 4 and not options:  # the size does not tell
            with pytest.raises(sf.ShardfeedError, match="--kind image=image:upright"):
                convert("in/c.json")
            options = {"kind": {"image": "image:upright"}}
        [sample] = convert("in/c.json", **options)
        assert np.array_equal(sample["image"][0] > 0, shown) and np.array_equal(sample["objects"]["masks"][0], shown)
        assert sample["objects"]["boxes"].tolist() == [[x, y, right, bottom]]


@pytest.mark.parametrize("square", [False, True])
def test_objects_follow_resizing_at_conversion(tmp_path, convert, square):
    write_files(tmp_path / "in", one_coco({"bbox": [24, 8, 16, 8], "segmentation": [[24, 8, 40, 8, 40, 16, 24, 16]]}))
    data = convert("in/c.json", resize=[10, 20], square=square)
    for side in (10, 20):
        [batch] = sf.Loader(data, sf.SequentialSampler(1), [sf.Decode("objects", resolution=side)], workers=0)
        left, top, right, bottom = (np.array([24 - 20 * square, 8, 40 - 20 * square, 16]) * side // 40).tolist()
        [own] = batch["objects"]
        assert (
            own["boxes"].tolist() == [[left, top, right, bottom]] and own["masks"].shape[1:] == batch["image"].shape[2:]
        )
        assert own["masks"][0, top:bottom, left:right].all() and own["masks"].sum() == (right - left) * (bottom - top)


def test_objects_follow_pictures_that_were_resized_after_the_annotation(tmp_path, convert):
    write_files(tmp_path / "in", one_coco({}, size=(160, 80)))
    assert objects_of(convert("in/c.json"))["a"]["boxes"] == [[2, 1, 7, 4]]


@pytest.mark.parametrize(
    "files, reason",
    [
        (one_coco({"bbox": [1, 2, 3]}), "needs a box of four numbers"),
        (one_coco({"bbox": [100, 2, 3, 3]}), "lies outside its picture"),
        (one_coco({"bbox": [9, 2, -3, 3]}), "ends before it begins"),
        (one_coco({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}), "far outside"),
        (one_coco({"segmentation": {"size": [40, 80], "counts": [5, 10**9]}}), "do not cover"),
        (one_coco({"segmentation": {"size": [40, 80], "counts": "~~"}}), "RLE is corrupt"),
        (one_coco({"segmentation": {"size": [4, 8], "counts": [32]}}), "a mask has the size"),
        (one_coco({"keypoints": [1, 2]}), "keypoints are not"),
        (one_coco({"image_id": 2}), "not among the images"),
        (one_coco({}, size=(50, 50)), "annotated at 50×50"),
        (one_coco({}) | {"b.jpg": WIDE}, "do not list it"),
        ({"a.jpg": WIDE, "a.txt": "0 0.5 0.5 0.1 0.1\n0 40 20 5 5"}, "is not YOLO's"),
        ({"a.jpg": WIDE, "a.txt": "0 0.5 0.5 0.1 0.1", "b.txt": "0 0.5 0.5 0.1 0.1"}, "no such image"),
        ({"a.jpg": WIDE, "a.txt": "3 0.5 0.5 0.1 0.1", "data.yaml": "nc: 3"}, "class 3, but .* only 0 to 2"),
        ({"a.jpg": WIDE, "a.txt": "7 0.5 0.5 0.1 0.1", "classes.txt": "ant\nbee"}, "class 7, but .* only 0 to 1"),
        ({"a.jpg": WIDE, "a.txt": "-1 0.5 0.5 0.1 0.1"}, "is not YOLO's"),
        ({"a.jpg": WIDE, "a.xml": voc(("cat", 1, 1, 9, 9))[:-9]}, "not readable Pascal VOC"),
        ({"a.jpg": WIDE, "a.xml": '<!DOCTYPE a [<!ENTITY b "c">]>' + voc()}, "defines entities"),
    ],
)
def test_a_bad_annotation_is_a_bad_record(tmp_path, convert, files, reason):
    write_files(tmp_path / "in", files)
    with pytest.raises(sf.ShardfeedError, match=reason):
        convert("in")


def test_the_remedies_work(tmp_path):
    def first_remedy(source):
        with pytest.raises(sf.ShardfeedError) as error:
            command("convert", tmp_path / source, tmp_path / "out", "--overwrite", "--workers", 0)
        flag = shlex.split(re.search(r"--(kind|ignore|image-root) \S*[^\s.,]", str(error.value))[0])
        command("convert", tmp_path / source, tmp_path / "out", "--overwrite", "--workers", 0, *flag)
        return objects_of(sf.Dataset(tmp_path / "out"))["a"]["boxes"]

    with_metadata(tmp_path, {"bbox": [[50, 5, 70, 35]]})
    assert first_remedy("in") == [[50, 5, 70, 35]]
    with_metadata(tmp_path, {"bbox": [[0.5, 0.5, 0.25, 0.5]]})
    assert first_remedy("in") == [[30, 10, 50, 30]]
    write_files(tmp_path / "both", {"a.jpg": WIDE, "a.txt": "0 0.5 0.5 1.0 1.0", "a.xml": voc()})
    assert first_remedy("both") == [[0, 0, 80, 40]]
    write_files(tmp_path / "twice", one_coco({}) | {"d.json": one_coco({})["c.json"]})
    assert first_remedy("twice") == [[4, 2, 14, 8]]
    write_files(tmp_path / "far/far", {"c.json": one_coco({})["c.json"], "one/a.jpg": WIDE, "two/a.jpg": WIDE})
    assert first_remedy("far/far/c.json") == [[4, 2, 14, 8]]


def test_a_source_of_your_own_may_declare_json_as_objects(tmp_path):
    member = sf.Member(b'[{"bbox": [1, 2, 3, 4], "category_id": 5, "note": "old"}]', "json", "json")
    sf.convert(Listed([{"image": WIDE, "things": member}]), tmp_path, kind={"things": "objects"}, workers=0)
    own = sf.Dataset(tmp_path)[0]["things"]
    assert (own["boxes"].tolist(), own["labels"].tolist(), own["note"]) == ([[1, 2, 4, 6]], [5], ["old"])


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 1), st.integers(0, 99))
def test_any_mask_that_pycocotools_encodes_is_decoded(height, width, share, seed):
    mask = np.asfortranarray(np.random.default_rng(seed).random((height, width)) < share**4, np.uint8)
    rle = {"size": [height, width], "counts": coco_mask.encode(mask)["counts"].decode()}
    lists = {"boxes": [[0, 0, 1, 1]], "labels": [0], "masks": [rle]}
    types = {"boxes": ["float32", 4], "labels": ["int64"]}
    member = fitted("", "", {"objects": lists, "types": types}, 1, (height, width), 10**6)
    value = Objects().decode(member.data, 10**6)
    assert np.array_equal(value["masks"][0], mask)
    assert np.array_equal(Objects().decode(Objects().rewritten(value, (height, width)).data, 10**6)["masks"][0], mask)
