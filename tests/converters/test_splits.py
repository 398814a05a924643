"""Splits are never merged unmarked or taken for classes, and each gets the labels that all of them share."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardfeed as sf
from tests.observe import column, files_of
from tests.sources import jpeg, write_files, write_tar

PETS = {"train": ["ant", "bee", "cat"], "val": ["cat", "ant"]}


def folders(place, splits):
    return write_files(place, {f"{split}/{name}/0.jpg": jpeg(0) for split, names in splits.items() for name in names})


def shards(place, splits):
    for split, names in splits.items():
        for number, name in enumerate(names):
            write_tar(place / f"pets-{split}-{number}.tar", {f"{name}.jpg": jpeg(0), f"{name}.cls": name})
    return place


def parquet(place, splits):
    for split, names in splits.items():
        (place / split).mkdir(parents=True)
        pq.write_table(pa.table({"image": [jpeg(0)] * len(names), "label": names}), place / split / "0000.parquet")
    return place


def aligned(place, splits):
    return {"lr": folders(place / "low", splits), "hr": folders(place / "high", splits)}


def labels_by_name(data):
    return {row["name"]: row["label"] for row in data.identities.to_pylist() if row["count"]}


WAYS = pytest.mark.parametrize(
    ("write", "function"), [*((write, sf.convert) for write in (folders, shards, parquet, aligned)), (shards, sf.index)]
)


@WAYS
def test_a_split_has_the_labels_of_all(convert, tmp_path, write, function):
    source = write(tmp_path / "in", PETS)
    with pytest.raises(sf.ShardfeedError, match="has the splits 'train', 'val'"):
        convert(source, function=function)
    assert not (tmp_path / "out").exists()
    val = convert(source, function=function, split="val")
    assert labels_by_name(val) == {"ant": 0, "cat": 2} and val.num_classes == 3 and len(val) == 2
    assert function is sf.index or sf.verify(tmp_path / "out", against=source, workers=0).samples == 2
    both = convert(source, function=function, split="all")
    assert sorted(both.index["split"].to_pylist()) == ["train"] * 3 + ["val"] * 2
    assert convert(source, function=function, split="val,train").release_id == both.release_id


@WAYS
def test_splits_of_other_people_share_no_labels(convert, tmp_path, write, function):
    source = write(tmp_path / "in", {"train": ["bo", "di"], "test": ["ana", "cy"]})
    train = convert(source, function=function, split="train")
    assert labels_by_name(train) == {"bo": 0, "di": 1} and train.num_classes == 2


@pytest.mark.parametrize("split", ["val", "all"])
def test_index_decides_a_few_shards_at_a_time_as_it_would_for_all(convert, tmp_path, monkeypatch, split):
    convert(shards(tmp_path / "in", PETS), "whole", sf.index, split=split)
    monkeypatch.setattr("shardfeed.converters.index.assemble.LOT", 1)
    convert("in", "lots", sf.index, split=split)
    assert files_of(tmp_path / "lots") == files_of(tmp_path / "whole")


def test_what_is_wrong_in_another_split_does_not_count(convert, tmp_path):
    files = {"train/cat.0.jpg": jpeg(0), "train/dog.0.jpg": jpeg(1), "test/1.jpg": jpeg(2), "test/ids.csv": "1"}
    data = convert(write_files(tmp_path / "in", files), split="train", pattern=r"(?P<identity>[a-z]+)\.\d")
    assert labels_by_name(data) == {"cat": 0, "dog": 1}


def test_a_tables_own_column_marks_its_splits(convert, tmp_path):
    rows = [f"{split}/{name}/0.jpg,{name},{split}\n" for split, names in PETS.items() for name in names]
    write_files(folders(tmp_path, PETS), {"pets.csv": "path,label,split\n" + "".join(rows)})
    assert len(convert("pets.csv")) == 5
    assert column(convert("pets.csv", split="val"), "label") == {"val/ant/0.jpg": 0, "val/cat/0.jpg": 2}


@pytest.mark.parametrize("name", ["{}", "{}.csv", "{}.tar"])
def test_a_split_by_itself_stops_only_if_a_sibling_would_move_its_labels(convert, tmp_path, name):
    splits = PETS | {"dev": ["ant", "bee"], "test": ["fox", "owl"]}
    folders(tmp_path, splits)
    for split, names in splits.items():
        write_tar(tmp_path / f"{split}.tar", files_of(tmp_path / split))
        write_files(tmp_path, {f"{split}.csv": "".join(f"{split}/{each}/0.jpg,{each}\n" for each in names)})
    with pytest.raises(sf.ShardfeedError, match="lacks 1 class .* 'bee'"):
        convert(name.format("val"))
    assert [convert(name.format(split)).num_classes for split in ("train", "dev", "test")] == [3, 2, 2]


@pytest.mark.parametrize("layout", ["{0}/{0}.csv", "{0}-0000{1}-of-00002.parquet", "{0}/{0}-{1}.parquet"])
def test_files_of_other_splits_are_found_in_their_usual_layouts(convert, tmp_path, layout):
    folders(tmp_path / "pictures", PETS)
    for split, names in PETS.items():
        for number in range(2):
            (path := tmp_path / layout.format(split, number)).parent.mkdir(exist_ok=True)
            if path.suffix == ".csv":
                path.write_text("".join(f"{tmp_path}/pictures/{split}/{each}/0.jpg,{each}\n" for each in names))
            else:
                pq.write_table(pa.table({"image": [jpeg(0)] * len(names[number::2]), "label": names[number::2]}), path)
    convert(layout.format("train", "*"), "train-out")
    with pytest.raises(sf.ShardfeedError, match="lacks 1 class .* 'bee'"):
        convert(layout.format("val", "*"))
    assert labels_by_name(convert(layout.format("val", "*"), classes_from=tmp_path / "train-out"))["cat"] == 2


@pytest.mark.parametrize("name", ["train/", "train.csv"])
def test_a_folder_or_a_table_in_a_bucket_is_told_to_come_to_a_disk(bucket, prefix, tmp_path, name):
    url = bucket.upload(write_files(folders(tmp_path / "in", PETS), {"train.csv": "train/ant/0.jpg,ant"}), prefix)
    with pytest.raises(sf.ShardfeedError, match="must be on a disk"):
        sf.convert(f"{url}/{name}", tmp_path / "out", storage_options=bucket.options)


def test_a_training_list_that_needs_other_options_is_not_passed_over(convert, tmp_path):
    folders(tmp_path / "pictures", PETS)
    write_files(tmp_path, {f"{split}.csv": "".join(f"{n}/0.jpg,{n}\n" for n in names) for split, names in PETS.items()})
    convert("train.csv", "train-out", image_root=tmp_path / "pictures/train")
    with pytest.raises(sf.ShardfeedError, match="labels would differ.*--classes-from"):
        convert("val.csv", image_root=tmp_path / "pictures/val")
    write_files(tmp_path, {"train.csv": "picture;animal"})
    with pytest.raises(sf.ShardfeedError, match="no class can be read from .*train.csv.*--classes-from"):
        convert("val.csv", image_root=tmp_path / "pictures/val")
    val = convert("val.csv", image_root=tmp_path / "pictures/val", classes_from=tmp_path / "train-out")
    assert labels_by_name(val)["cat"] == 2


def test_a_class_may_be_called_train(convert, tmp_path):
    source = write_files(tmp_path / "in", {f"{name}/0.jpg": jpeg(0) for name in ("bus", "test_tube", "train")})
    assert convert(source).identities["name"].to_pylist() == ["bus", "test_tube", "train"]


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["train/cat/0", "train/dog/0", "unlabeled/0"], ["cat", "dog"]),
        (["seg_train/seg_train/sea/0", "seg_train/seg_train/town/0", "seg_test/seg_test/sea/0"], ["sea", "town"]),
        (["cat/train/0", "cat/test/0", "dog/train/0", "dog/test/0"], ["cat", "dog"]),
        (["set/train/images/0", "set/val/images/0"], []),
    ],
)
def test_splits_are_found_wherever_they_lie(convert, tmp_path, names, classes):
    data = convert(write_files(tmp_path / "in", {f"{name}.jpg": jpeg(0) for name in names}), split="train")
    assert data.identities["name"].to_pylist() == classes
    assert len(data) == sum("train" in name for name in names)


def test_clips_have_splits_too(convert, tmp_path):
    clips = ["train/run/a", "train/walk/b", "val/walk/c"]
    write_files(tmp_path / "in", {f"{clip}/{n}.jpg": jpeg(n) for clip in clips for n in (9, 10)})
    val = convert("in", format="frames", split="val")
    assert column(val, "position") == {"val/walk/c/9.jpg": 0, "val/walk/c/10.jpg": 1}
    assert labels_by_name(val) == {"walk": 1}
    assert labels_by_name(convert("in", format="frames", identity_from="folder")) == {"train": 0, "val": 1}
