"""Validation tars that lack some classes get the training tars' labels, or `index` says that they would not."""

import pytest

import shardfeed as sf
from tests.sources import jpeg, write_tar

TWO = "{0..1}"
FLAT = "{split}-{n}.tar"


def write_split(folder, layout, split, classes):
    for shard in range(2):
        path = folder / layout.format(split=split, n=shard)
        path.parent.mkdir(parents=True, exist_ok=True)
        members = {}
        for each in classes[shard::2]:
            members |= {f"{shard}_{each}.jpg": jpeg(0, 8), f"{shard}_{each}.cls": str(each)}
        write_tar(path, members)
    return f"{folder}/{layout.format(split=split, n=TWO)}"


def labels_of(tars, out, function=sf.index, **options):
    """Return the label of each stored class."""
    function(tars, out, workers=0, overwrite=True, **options)
    index = sf.Dataset(out, storage_options=options.get("storage_options")).index.to_pydict()
    return {key.partition("_")[2]: label for key, label in zip(index["source_key"], index["label"], strict=True)}


@pytest.mark.parametrize(
    ("layout", "train", "val"),
    [
        ("{split}-{n}.tar", range(10), [0, 7]),
        ("{split}-{n}.tar", range(5, 10), [5, 6]),
        ("{split}-{n}.tar", [1, 2, 3, 100], [1, 2, 3]),
        ("{split}-{n}.tar", ["cat", "dog", "fox"], ["cat", "fox"]),
        ("pets2-{split}-000{n}-of-0002.tar", [10, 20, 30], [10, 30]),
        ("{split}/{n}.tar", [10, 20, 30], [10, 30]),
        ("{split}/{split}-{n}.tar", [10, 20, 30], [10, 30]),
    ],
)
def test_tars_whose_labels_would_differ_stop(tmp_path, layout, train, val):
    tars = write_split(tmp_path, layout, "val", val)
    right = labels_of(write_split(tmp_path, layout, "train", train), tmp_path / "a")
    with pytest.raises(sf.ShardfeedError, match="labels would differ.*--classes-from"):
        labels_of(tars, tmp_path / "b")
    assert labels_of(tars, tmp_path / "b", classes_from=tmp_path / "a").items() <= right.items()


@pytest.mark.parametrize(("train", "val"), [(range(6), [1, 2, 5]), ([10, 20, 30], [10, 20]), ([10, 20], [70, 80])])
def test_tars_whose_labels_agree_or_that_share_no_class_pass(tmp_path, caplog, train, val):
    right = labels_of(write_split(tmp_path, "{split}-{n}.tar", "train", train), tmp_path / "a")
    found = labels_of(write_split(tmp_path, "{split}-{n}.tar", "val", val), tmp_path / "b")
    assert all(right.get(name, label) == label for name, label in found.items()) and "--classes-from" not in caplog.text


@pytest.mark.parametrize("function", [sf.index, sf.convert])
@pytest.mark.parametrize("place", ["alone", "beside test", "in a bucket", "beside too many"])
def test_ranks_that_cannot_be_compared_stop(tmp_path, bucket, prefix, monkeypatch, function, place):
    here = tmp_path / "tars"
    train = write_split(
        tmp_path / "elsewhere" if place in ("alone", "beside test") else here, FLAT, "train", [10, 20, 30]
    )
    tars = write_split(here, FLAT, "val", [10, 30])
    options = {"function": function, "storage_options": bucket.options}
    right = labels_of(train, tmp_path / "a", **options)
    if place == "beside test":
        write_split(here, FLAT, "test", [10, 30])
    elif place == "in a bucket":
        tars = tars.replace(str(here), bucket.upload(here, prefix))
    elif place == "beside too many":
        monkeypatch.setattr("shardfeed.converters.labels.siblings._MOST_SAMPLES", 2)
    with pytest.raises(sf.ShardfeedError, match="compare .* labels would differ.*--classes-from.*--labels rank"):
        labels_of(tars, tmp_path / "b", **options)
    assert labels_of(tars, tmp_path / "b", classes_from=tmp_path / "a", **options).items() <= right.items()
    assert labels_of(tars, tmp_path / "b", labels="rank", **options) == {"10": 0, "30": 1}


def test_a_lone_split_with_dense_numbers_keeps_them(tmp_path):
    assert labels_of(write_split(tmp_path, FLAT, "val", [0, 2, 3]), tmp_path / "a") == {"0": 0, "2": 2, "3": 3}


def test_a_large_sibling_is_compared_to_its_last_sample(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("shardfeed.converters.labels.siblings._SLOW_TO_LIST", 0)
    write_split(tmp_path, FLAT, "train", [10, 30, 40, 20])
    with pytest.raises(sf.ShardfeedError, match="lacks 1 class .* '20'"):
        labels_of(write_split(tmp_path, FLAT, "val", [10, 30, 40]), tmp_path / "a")
    assert "takes a while" in caplog.text


def test_a_list_of_tars_is_told_the_pattern_to_write(tmp_path):
    write_split(tmp_path, "{split}-{n}.tar", "a", [0, 1])
    with pytest.raises(sf.ShardfeedError, match=r"not a list.*\{a,b\}\.tar"):
        sf.index(sorted(tmp_path.glob("*.tar")), tmp_path / "out")
    assert len(labels_of(f"{tmp_path}/{{a-0,a-1}}.tar", tmp_path / "out")) == 2
