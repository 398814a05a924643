import pickle

import numpy as np
import pyarrow.compute as pc
import pytest
import torch

import shardfeed as sf
from tests.sources import jpeg, pillow_pixels


def test_samples_by_number(faces):
    row, sample = faces.index.to_pylist()[-2], faces[-2]
    assert np.array_equal(sample.pop("image").permute(1, 2, 0), pillow_pixels(jpeg(int(row["source_key"]))))
    assert sample == {name: row[name] for name in ("key", "identity", "label")}
    with pytest.raises(IndexError):
        faces[len(faces)]


def test_what_a_release_says_of_itself(faces):
    assert (faces.num_classes, faces.fields) == (24, {"image": "image", "json": "json"})
    assert faces.identities["count"].to_pylist() == [1 + (5 * n) % 14 for n in range(24)]


def test_views_keep_keys_labels_and_order(faces):
    view = faces.select(pc.field("label") >= 20).select(pc.field("identity") != 213)
    expected = [row for row in faces.index.to_pylist() if row["label"] in (20, 22, 23)]
    assert view.index.to_pylist() == expected and view.num_classes == 24
    assert pickle.loads(pickle.dumps(view))[1]["key"] == expected[1]["key"]
    [batch] = sf.Loader(view, sf.PKSampler(3, 2), workers=0)
    assert set(batch["label"].tolist()) == {20, 22, 23}

    mask = np.isin(faces.index["label"], [20, 22, 23])
    for same in (mask, mask.tolist(), torch.from_numpy(mask), pc.is_in(faces.index["label"], view.index["label"])):
        assert faces.select(same).index.equals(view.index)


@pytest.mark.parametrize(
    ("which", "message"),
    [([1, 2], "booleans"), (pc.field("age") > 1, "has the columns 'key'"), (pc.field("label") < 0, "leaves none")],
    ids=["numbers", "unknown column", "nothing"],
)
def test_bad_selections_are_explained(faces, which, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        faces.select(which)


def test_a_source_is_no_release(faces_source):
    for path in (faces_source, faces_source / "train.rec", faces_source / "absent"):
        with pytest.raises(sf.ShardfeedError, match="no release.*shardfeed convert"):
            sf.Dataset(path)
