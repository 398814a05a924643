import dataclasses
import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset as wds
import xxhash
from hypothesis import given, strategies as st

import shardfeed as sf
from shardfeed.shards.format import index, manifest
from tests.observe import flip_byte, stored_samples
from tests.sources import jpeg


def test_the_index_points_at_each_members_bytes(faces_path):
    samples, rows = stored_samples(faces_path), pq.read_table(faces_path / "index.parquet").to_pylist()
    assert [row["key"] for row in rows] == list(samples)
    shards = [path.read_bytes() for path in sorted(faces_path.glob("shards/*.tar"))]
    for row in rows:
        for field, extension in [("image", "jpg"), ("json", "json")]:
            data = shards[row["shard"]][row[f"{field}_offset"] :][: row[f"{field}_size"]]
            assert data == samples[row["key"]][extension]
            assert xxhash.xxh3_64_intdigest(data) == row[f"{field}_xxh3"]
        assert (row["image_width"], row["image_height"], row["json_width"], row["group"]) == (48, 48, None, None)
        assert row["identity"] == 10 * row["label"] + 3


def test_the_manifest_lists_every_file_with_its_digest(faces_path):
    content = json.loads((faces_path / "manifest.json").read_text())
    listed = {file["path"]: (file["size"], file["sha256"]) for file in content["files"] + content["shards"]}
    files = [path for path in faces_path.rglob("*") if path.is_file() and path.name != "manifest.json"]
    assert listed == {
        str(path.relative_to(faces_path)): (path.stat().st_size, hashlib.sha256(path.read_bytes()).hexdigest())
        for path in files
    }
    assert content["fields"]["image"] == {"kind": "image", "dtype": "uint8", "extensions": ["jpg"]}


def test_stock_webdataset_reads_the_shards(faces_path, faces):
    shards = sorted(map(str, faces_path.glob("shards/*.tar")))
    samples = list(wds.WebDataset(shards, shardshuffle=False))
    assert [sample["__key__"] for sample in samples] == faces.index["key"].to_pylist()
    assert all(sample["jpg"] == jpeg(int(json.loads(sample["json"])["source_key"])) for sample in samples)
    image, metadata = next(iter(wds.WebDataset(shards, shardshuffle=False).decode("pil").to_tuple("jpg", "json")))
    assert metadata["images"] == {"image": {"width": image.width, "height": image.height}}


@given(st.data())
def test_any_flipped_byte_of_the_manifest_is_noticed(faces_path, data):
    content = bytearray((faces_path / "manifest.json").read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(sf.ShardfeedError, match="damaged"):
        manifest.Manifest.from_bytes(bytes(content), "manifest.json")


def test_newer_formats_and_unknown_features_are_refused(faces_path, monkeypatch):
    read = manifest.Manifest.from_bytes((faces_path / "manifest.json").read_bytes(), "m")
    with pytest.raises(sf.ShardfeedError, match="needs 'holograms'.*Upgrade"):
        manifest.Manifest.from_bytes(dataclasses.replace(read, requires=["holograms"]).to_bytes(), "m")
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "FORMAT", 2)
        newer = read.to_bytes()
    with pytest.raises(sf.ShardfeedError, match="has format 2.*Upgrade"):
        manifest.Manifest.from_bytes(newer, "m")


def test_a_damaged_index_is_refused(faces_path, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    copy = shutil.copytree(faces_path, tmp_path / "copy")
    flip_byte(copy / "index.parquet", 100)
    with pytest.raises(sf.ShardfeedError, match="index.parquet does not match the manifest"):
        sf.Dataset(copy)


def test_the_nodes_copy_of_the_index_heals(faces_path, faces, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sf.Dataset(faces_path)
    next(Path(tmp_path).rglob("3.arrow")).unlink()
    assert sf.Dataset(faces_path).index.equals(faces.index)
    next(Path(tmp_path).rglob("1.arrow")).write_bytes(b"ARROW1")
    assert sf.Dataset(faces_path).index.equals(faces.index)


@given(st.lists(st.tuples(st.none() | st.text(max_size=4), st.none() | st.integers(-5, 5)), min_size=1), st.data())
def test_the_digest_follows_values_not_chunks_or_types(rows, data):
    table = pa.table([pa.array([r[0] for r in rows], pa.string()), pa.array([r[1] for r in rows], pa.int32())], "ab")
    cut = data.draw(st.integers(0, len(rows)))
    other = pa.concat_tables([table[:cut], table[cut:]]).cast(pa.schema({"a": pa.large_string(), "b": pa.int64()}))
    assert index.digest(other.select(["b", "a"])) == index.digest(table)
    assert (index.digest(table.take(list(range(len(rows)))[::-1])) == index.digest(table)) == (rows == rows[::-1])
