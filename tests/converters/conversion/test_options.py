"""Resizing, selecting, and a source of the user's own."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from torchvision.transforms import functional as reference

import shardfeed as sf
from tests.observe import by_source_key
from tests.sources import encoded, face_set, image_set, jpeg, pillow_pixels


@pytest.mark.parametrize("square", [False, True])
def test_resize_makes_a_field_for_each_side(tmp_path, photo, square):
    sf.convert(image_set(tmp_path / "in", [encoded(photo, "PNG")]), tmp_path / "out", resize=[64, 32], square=square)
    whole = reference.center_crop(Image.fromarray(photo), 180) if square else Image.fromarray(photo)
    for side in (32, 64):
        expected = np.array(reference.resize(whole, side, Image.Resampling.LANCZOS), int)
        difference = np.abs(pillow_pixels(by_source_key(tmp_path / "out")["0"][f"r{side}.png"]) - expected)
        assert difference.mean() < 0.3 and difference.max() <= 5


def test_quality_trades_bytes(faces_source, tmp_path):
    low, high = (sf.convert(faces_source, tmp_path / str(q), encode="jpg", quality=q).size for q in (20, 98))
    assert low < 0.8 * high


def test_min_samples_and_limit_keep_keys(tmp_path, caplog):
    source = face_set(tmp_path / "in", [1, 4, 2, 3])
    sf.convert(source, tmp_path / "all")
    sf.convert(source, tmp_path / "large", min_samples=3)
    sf.convert(source, tmp_path / "first", limit=4)
    everything, large, first = (sf.Dataset(tmp_path / name).index.to_pydict() for name in ("all", "large", "first"))
    assert sorted(large["identity"]) == [13] * 4 + [33] * 3 and "leaves out 3 of 10" in caplog.text
    assert sorted(first["source_key"]) == ["1", "2", "3", "4"]
    pairs = [set(zip(index["key"], index["source_key"], strict=True)) for index in (everything, large, first)]
    assert pairs[0] >= pairs[1] | pairs[2]


def test_recordio_may_be_in_a_bucket(faces_source, faces, bucket, prefix, tmp_path):
    options = {"shard_size": "200kB", "block_size": "30kB", "run_length": 8, "storage_options": bucket.options}
    assert sf.convert(bucket.upload(faces_source, prefix), tmp_path, **options).release_id == faces.release_id


def test_a_source_of_ones_own_runs_in_workers(tmp_path):
    images = [jpeg(n) for n in range(12)]

    class Own:
        def catalog(self):
            rows = [{"source_key": str(n), "size": 2000, "identity": n % 4, "camera": f"c{n}"} for n in range(12)]
            return sf.Catalog(pa.Table.from_pylist(rows))

        def read(self, entries):
            for entry in entries:
                caption = sf.Member(entry["camera"].encode(), "text", "txt")
                yield sf.Sample({"image": images[int(entry["source_key"])], "caption": caption}, {"note": 1})

    assert sf.convert(Own(), tmp_path, shard_size="10kB", workers=2).shards > 1
    sample = by_source_key(tmp_path)["5"]
    assert (sample["jpg"], sample["caption.txt"], sample["json"]["note"]) == (images[5], b"c5", 1)
    assert sf.Dataset(tmp_path).index.sort_by("key")["camera"][5].as_py() == "c5"
