"""Shards that stock webdataset wrote, adopted in place or repacked."""

import os
import shutil

import numpy as np
import pytest
import webdataset as wds

import shardfeed as sf
from tests.observe import by_source_key, files_of, shardfeed
from tests.sources import jpeg, pillow_pixels


def write_shards(folder, suffix=".tar"):
    folder.mkdir()
    for shard in range(2):
        with open(folder / f"train-{shard}{suffix}", "wb") as file, wds.TarWriter(file, compress="gz" in suffix) as tar:
            for n in range(shard * 5, shard * 5 + 5):
                members = {"jpg": jpeg(n), "cls": n % 3, "txt": f"número {n}", "npy": np.arange(4) * n}
                others = {"npz": {"a": np.ones(2) * n}, "json": {"who": {"name": f"p{n % 2}"}, "n": n}}
                tar.write({"__key__": f"dir/{'long' * 30}{n}", **members, **others})
    return f"{folder}/train-{{0..1}}{suffix}"


def assert_all_there(data):
    stages = [sf.Decode(["image", "cls", "txt", "npy", "npz", "json"])]
    [batch] = sf.Loader(data, sf.SequentialSampler(10), stages, workers=0)
    numbers = [metadata["n"] for metadata in batch["json"]]
    assert sorted(numbers) == list(range(10))
    for place, n in enumerate(numbers):
        assert np.array_equal(batch["image"][place].permute(1, 2, 0), pillow_pixels(jpeg(n)))
        assert batch["identity"][place] == batch["cls"][place] == n % 3 and batch["txt"][place] == f"número {n}"
        assert batch["npy"][place].tolist() == [0, n, 2 * n, 3 * n] and batch["npz"][place]["a"].tolist() == [n, n]


def test_index_adopts_plain_tars_where_they_are(tmp_path):
    pattern = write_shards(tmp_path / "old")
    before = files_of(tmp_path / "old")
    shardfeed("index", pattern, tmp_path / "old")
    assert files_of(tmp_path / "old").items() > before.items()
    assert_all_there(sf.Dataset(shutil.move(tmp_path / "old", tmp_path / "moved")))


def test_index_adopts_shards_in_a_bucket(tmp_path, bucket, prefix):
    write_shards(tmp_path / "old")
    url = bucket.upload(tmp_path / "old", f"{prefix}/old")
    sf.index(f"{url}/train-{{0..1}}.tar", f"{url}-index", storage_options=bucket.options, workers=0)
    assert_all_there(sf.Dataset(f"{url}-index", storage_options=bucket.options))


def test_convert_repacks_plain_compressed_and_piped_shards_alike(tmp_path):
    plain, packed = write_shards(tmp_path / "plain"), write_shards(tmp_path / "packed", ".tar.gz")
    sources = [plain, packed, f"pipe:cat {packed}", tmp_path / "plain"]
    assert len({sf.convert(source, tmp_path / str(n)).release_id for n, source in enumerate(sources)}) == 1
    assert_all_there(sf.Dataset(tmp_path / "1"))
    with pytest.raises(sf.ShardfeedError, match="no random access"):
        sf.index(packed, tmp_path / "index")


def test_the_identity_may_come_from_a_json_field(tmp_path):
    pattern = write_shards(tmp_path / "old")
    sf.convert(pattern, tmp_path / "out", identity_from="who.name")
    assert all(s["json"]["identity_name"] == f"p{s['json']['n'] % 2}" for s in by_source_key(tmp_path / "out").values())
    with pytest.raises(sf.ShardfeedError, match="'whom'"):
        sf.convert(pattern, tmp_path / "other", identity_from="whom")


@pytest.mark.parametrize(("suffix", "make"), [(".tar", sf.convert), (".tar.gz", sf.convert), (".tar", sf.index)])
def test_a_cut_shard_loses_nothing_silently(tmp_path, suffix, make):
    pattern, cut = write_shards(tmp_path / "old", suffix), tmp_path / f"old/train-1{suffix}"
    os.truncate(cut, cut.stat().st_size // 1024 * 512)
    with pytest.raises(sf.ShardfeedError, match=f"train-1{suffix}"):
        make(pattern, tmp_path / "out", workers=0)


def test_a_missing_shard_is_named(tmp_path):
    with pytest.raises(sf.ShardfeedError, match="train-2.tar does not exist"):
        sf.convert(write_shards(tmp_path / "old").replace("1}", "2}"), tmp_path / "out")
