"""Labels agree between splits, and where they will not be the source's numbers, the user is told."""

import pickle
import shlex
import tarfile

import pytest
from torchvision.datasets import ImageFolder

import shardfeed as sf
from tests.observe import column, command
from tests.sources import jpeg, record, write_files, write_lmdb, write_recordio, write_tar


def class_folders(folder, names):
    return write_files(folder, {f"{name}/0.jpg": jpeg(number) for number, name in enumerate(names)})


def numbered(path, identities):
    members = ({f"{n}.jpg": jpeg(n), f"{n}.cls": str(identity)} for n, identity in enumerate(identities))
    return write_tar(path, {name: content for each in members for name, content in each.items()})


def test_an_empty_or_damaged_class_folder_keeps_its_label(convert, tmp_path, caplog):
    write_files(class_folders(tmp_path / "val", ["ant", "dog"]), {"bee/.keep": "", "cat/0.jpg": "junk"})
    data = convert("val", on_error="skip")
    assert column(data, "label") == {"ant/0.jpg": 0, "dog/0.jpg": 3} and data.num_classes == 4 and not caplog.text
    assert data.identities["name"].to_pylist() == ImageFolder(tmp_path / "val", allow_empty=True).classes
    (tmp_path / "out/index.parquet").unlink()
    assert command("index", tmp_path / "out", "--workers", 0, "--json")["release_id"] == data.release_id


@pytest.mark.parametrize("packed", ["tree", "tree/."])
def test_a_tar_of_class_folders_gives_the_folders_labels(convert, tmp_path, packed):
    (class_folders(tmp_path / "tree", ["ant", "cat"]) / "bee").mkdir()
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "tree", packed.removeprefix("tree/"))
    for function in (sf.convert, sf.index):
        data = convert("a.tar", function.__name__, function)
        assert data.identities.equals(convert("tree").identities) and data.num_classes == 3
    assert convert("a.tar", identity_from="none").num_classes == 0


@pytest.mark.parametrize("classes", ["train-out", "classes.txt"])
def test_classes_from_gives_a_split_the_labels_of_another(convert, tmp_path, classes):
    class_folders(tmp_path / "train", ["ant", "bee", "cat", "élan"])
    class_folders(tmp_path / "val", ["bee", "élan"])
    write_files(tmp_path, {"classes.txt": "ant\r\nbee\r\n\r\ncat\r\nélan\r\n".encode("utf-16")})
    train, val = convert("train", "train-out"), convert("val", classes_from=tmp_path / classes)
    assert column(val, "label").items() <= column(train, "label").items() and val.num_classes == 4
    assert sf.verify(tmp_path / "out", against=tmp_path / "val", workers=0).samples == 2
    assert "--classes-from CLASSES_" in command("info", tmp_path / "out")
    with pytest.raises(sf.ShardfeedError, match="lacks 1 of the source's classes: 'fox'"):
        convert(class_folders(tmp_path / "val", ["fox"]), classes_from=tmp_path / classes)


@pytest.mark.parametrize("function", [sf.convert, sf.index])
def test_numbers_with_gaps_warn_and_can_be_kept_or_matched(convert, tmp_path, caplog, function):
    numbered(tmp_path / "train.tar", [2, 5, 9]), numbered(tmp_path / "val.tar", [9, 2])
    assert column(convert("val.tar", "a", function), "label") == {"0": 1, "1": 0} and "--labels identity" in caplog.text
    kept = convert("val.tar", "a", function, labels="identity")
    assert column(kept, "label") == {"0": 9, "1": 2} and kept.num_classes == 10 and not caplog.text
    convert("train.tar", "train", function, labels="rank")
    assert not caplog.text
    matched = convert("val.tar", "a", function, classes_from=tmp_path / "train")
    assert column(matched, "label") == {"0": 2, "1": 0} and column(matched, "identity") == {"0": 9, "1": 2}


def test_numbered_folders_warn_and_can_keep_their_numbers(convert, tmp_path, caplog):
    class_folders(tmp_path / "in", range(12))
    assert column(convert("in"), "label")["10/0.jpg"] == 2 and "sorted as text" in caplog.text
    assert column(convert("in", labels="identity"), "label") == {f"{n}/0.jpg": n for n in range(12)}


@pytest.mark.parametrize("source", ["a.tar", "list.csv", "rec", "lmdb", "folders"])
def test_minus_one_is_no_identity_in_any_source(convert, tmp_path, source):
    identities = [-1, 0, 1, -1]
    numbered(tmp_path / "a.tar", identities)
    write_files(tmp_path, {f"folders/{identity}/{n}.jpg": jpeg(n) for n, identity in enumerate(identities)})
    write_files(
        tmp_path, {"list.csv": "path,label\n" + "".join(f"folders/{i}/{n}.jpg,{i}\n" for n, i in enumerate(identities))}
    )
    write_recordio(tmp_path / "rec", [(n, record(n, identity, jpeg(n))) for n, identity in enumerate(identities)])
    write_lmdb(tmp_path / "lmdb", {str(n): pickle.dumps((jpeg(n), identity)) for n, identity in enumerate(identities)})
    data = convert(source)
    assert sorted(sample["label"] for sample in data) == sorted(identities) and data.num_classes == 2


def test_markets_names_give_identities_and_cameras(convert, tmp_path, caplog):
    names = ["-1_c1s1_000401_03.jpg", "0002_c1s1_000451_03.jpg", "0007_c2s3_070952_01.jpg", "0007_c6s1_0_0.jpg"]
    for folder in ("bounding_box_train", "bounding_box_test", "query", "gt_bbox"):
        write_files(tmp_path / "market" / folder, {name: jpeg(0) for name in names})
    convert("market")
    assert "look like splits" in caplog.text and "--pattern" in caplog.text

    pattern = r"(?P<identity>-?\d+)_c(?P<camera>\d+)"
    write_tar(tmp_path / "a.tar", {"logo.jpg": jpeg(1)} | {name: jpeg(0) for name in names})
    with pytest.raises(sf.ShardfeedError, match="logo: its name does not match --pattern"):
        convert("a.tar", "index", sf.index, pattern=pattern)
    adopted = convert("a.tar", "index", sf.index, pattern=pattern, on_error="skip")
    for data in (adopted, convert("market/query", pattern=pattern)):
        rows = data.index.sort_by("key").select(["identity", "label", "camera"]).to_pydict()
        assert rows == {"identity": [None, 2, 7, 7], "label": [None, 0, 1, 1], "camera": [1, 1, 2, 6]}
        assert all(sample["image"].equal(adopted[0]["image"]) for sample in data)

    [line] = [line for line in command("info", tmp_path / "out").splitlines() if "shardfeed convert" in line]
    arguments = shlex.split(line[line.index("shardfeed") :])[4:]
    again = command("convert", tmp_path / "market/query", tmp_path / "again", *arguments, "--workers", 0, "--json")
    assert again["release_id"] == data.release_id


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "(?P<identity"}, "not a regular expression"),
        ({"pattern": r"\d+"}, "named groups"),
        ({"pattern": "(?P<identity>x)"}, "matches none of the names, such as 'a/0.jpg'"),
        (
            {"labels": "identity", "pattern": r"(?P<identity>\d)", "classes_from": __file__},
            "Leave one out|lists the class",
        ),
        ({"kind": {"seg": "masks"}}, "no kind 'masks'"),
        ({"kind": {"seg": "mask"}}, "--kind names the field 'seg'"),
        ({"columns": ["a"]}, "--columns is for the format 'webdataset'"),
        ({"encoding": "klingon"}, "no encoding"),
    ],
)
def test_mistaken_options_are_named(convert, tmp_path, options, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        convert(class_folders(tmp_path / "in", "ab"), **options)
