"""A class has one label in all releases that belong together: objects' classes, and those of lists."""

import json

import pytest

import shardfeed as sf
from tests.converters.sources.test_objects import class_names, objects_of, voc
from tests.observe import files_of, whole_batch
from tests.sources import jpeg, write_files, write_tar


def write_voc(folder, *names):
    """Each image is called after its one object."""
    for name in names:
        image = jpeg(sum((folder.name + name).encode()) % 50, 80, 40)
        write_files(folder, {f"{folder.name}-{name}.jpg": image, f"{folder.name}-{name}.xml": voc((name, 1, 1, 9, 9))})


def labels_of(data):
    """Return each name's label, having checked that all its objects have it and that the release calls it so."""
    pairs = {(key.rpartition("-")[2], own["labels"][0]) for key, own in objects_of(data).items()}
    assert all(class_names(data)[label] == name for name, label in pairs)
    return dict(pairs)


def test_objects_take_the_labels_of_a_release_or_a_file(tmp_path, convert):
    write_voc(tmp_path / "a", "ant", "bee", "cat")
    write_voc(tmp_path / "b", "cat")  # which is one of VOC's twenty
    convert("a", "A")
    data = convert("b", classes_from=tmp_path / "A")
    assert labels_of(data) == {"cat": 3} and data.num_classes == 4
    for text, label in {"owl\ncat": 2, "__background__\nowl\ncat": 2, "4 owl\n7 cat": 7}.items():
        write_files(tmp_path, {"names.txt": text})
        assert labels_of(convert("b", classes_from=tmp_path / "names.txt")) == {"cat": label}
        assert sf.verify(tmp_path / "out", against=tmp_path / "b", workers=0).samples == 1
    with pytest.raises(sf.ShardfeedError, match="lacks 2 of the objects' classes: 'ant', 'bee'"):
        convert("a", classes_from=tmp_path / "names.txt")


@pytest.mark.parametrize("source", ["pets/val", "far/val.tar"])
def test_objects_whose_numbers_cannot_be_compared_stop(tmp_path, convert, source):
    write_voc(tmp_path / "pets/train", "ant", "bee", "owl")
    write_voc(tmp_path / "pets/val", "ant", "owl")
    write_files(tmp_path, {"pets/train/scores.mat": b"?"})
    (tmp_path / "far").mkdir()
    write_tar(tmp_path / "far/val.tar", files_of(tmp_path / "pets/val"))
    right = labels_of(convert("pets/train", "A", ignore=["*.mat"], labels="rank"))
    with pytest.raises(sf.ShardfeedError, match="labels would differ.*--classes-from"):
        convert(source)
    assert labels_of(convert(source, classes_from=tmp_path / "A")).items() < right.items()


def test_names_in_a_column_and_yolos_numbers_take_given_labels(tmp_path, convert):
    write_files(tmp_path, {"names.txt": "ant\nbee"})
    row = {"file_name": "bee.jpg", "objects": {"bbox": [[9, 9, 2, 2]], "category": ["bee"]}}
    write_files(tmp_path / "named", {"bee.jpg": jpeg(0), "metadata.jsonl": json.dumps(row)})
    write_files(tmp_path / "yolo", {"bee.jpg": jpeg(0), "bee.txt": "1 0.5 0.5 1.0 1.0"})
    for source in ("named", "yolo"):
        assert labels_of(convert(source, classes_from=tmp_path / "names.txt")) == {"bee": 1}


def test_appended_objects_get_the_releases_labels(tmp_path, convert):
    write_voc(tmp_path / "a", "bee", "owl")
    write_voc(tmp_path / "b", "ant", "bee")
    convert("a", "A")
    sf.append(tmp_path / "A", tmp_path / "b", tmp_path / "both", workers=0)
    both = sf.Dataset(tmp_path / "both")
    assert labels_of(both) == {"bee": 1, "owl": 2, "ant": 3} and (len(both), both.num_classes) == (4, 4)


@pytest.mark.parametrize("how", ["merge", "mix", "append"])
def test_releases_are_joined_only_if_their_objects_labels_agree(tmp_path, convert, how):
    def joined():
        one, other = tmp_path / "A", tmp_path / "B"
        if how == "mix":
            return sf.mix({"a": sf.Dataset(one), "b": sf.Dataset(other)})
        arguments = [{"a": one, "b": other}] if how == "merge" else [one, other]
        getattr(sf, how)(*arguments, tmp_path / "both", workers=0)
        return sf.Dataset(tmp_path / "both")

    write_voc(tmp_path / "a", "ant", "bee")
    write_voc(tmp_path / "b", "bee", "owl")
    convert("a", "A")
    convert("b", "B")
    with pytest.raises(sf.ShardfeedError, match="numbered differently: 1 is 'ant' in one and 'bee'.*--classes-from"):
        joined()
    write_files(tmp_path, {"names.txt": "ant\nbee\nowl"})
    convert("b", "B", classes_from=tmp_path / "names.txt")
    both = joined()
    assert labels_of(both) == {"ant": 1, "bee": 2, "owl": 3} and both.num_classes == 4
    assert whole_batch(both).keys() == whole_batch(sf.Dataset(tmp_path / "A")).keys()


@pytest.fixture
def listed(tmp_path, convert):
    """Lists as UCF-101's are. The function converts one, and returns each folder's label."""
    names = ["Archery", "Biking", "Diving"]
    write_files(tmp_path / "all", {f"{name}/{n}.jpg": jpeg(n) for name in names for n in range(2)})
    files = {"trainlist01.txt": "".join(f"{name}/0.jpg {n + 1}\r\n" for n, name in enumerate(names))}
    files["testlist01.txt"] = "".join(f"{name}/1.jpg\r\n" for name in names)
    write_files(tmp_path, files | {"classInd.txt": "".join(f"{n + 1} {name}\r\n" for n, name in enumerate(names))})

    def listed(split, **options):
        source, root = tmp_path / f"{split}list01.txt", tmp_path / "all"
        index = convert(source, image_root=root, **options).index
        assert sf.verify(tmp_path / "out", against=source, image_root=root, workers=0).samples == 3
        return {row["source_key"].partition("/")[0]: row["label"] for row in index.to_pylist()}

    return listed


@pytest.mark.parametrize("options", [{}, {"identity_from": "folder"}, {"pattern": "(?P<identity>[^/]+)/"}])
def test_lists_with_and_without_numbers_get_the_same_labels(tmp_path, listed, options):
    given = options | {"classes_from": tmp_path / "classInd.txt"}
    assert listed("train", **given) == listed("test", **given) == {"Archery": 1, "Biking": 2, "Diving": 3}
    if not options:
        assert listed("train") == listed("test", **given)
        return
    with pytest.raises(sf.ShardfeedError, match="'Archery' would get the label 0, but .*trainlist01.txt gives it 1"):
        listed("test", **options)
    ranks = {"Archery": 0, "Biking": 1, "Diving": 2}
    assert listed("train", **options) == listed("test", **options, labels="rank") == ranks


def test_a_file_of_numbers_and_names_is_read_as_the_source_needs(tmp_path, convert):
    write_files(tmp_path, {"names.txt": "2 cents\n1 euro"})
    write_files(tmp_path / "coins", {"1 euro/a.jpg": jpeg(0), "2 cents/a.jpg": jpeg(1)})
    assert class_names(convert("coins", classes_from=tmp_path / "names.txt")) == {0: "2 cents", 1: "1 euro"}
    write_files(tmp_path, {"a.jpg": jpeg(0), "list.txt": "a.jpg 2"})
    assert convert("list.txt", classes_from=tmp_path / "names.txt").index["label"].to_pylist() == [2]
    with pytest.raises(sf.ShardfeedError, match="no folders that could be classes"):
        convert("list.txt", identity_from="folder")
