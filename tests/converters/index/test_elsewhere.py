"""Shards that are adopted where nothing can be written, into an index that is kept elsewhere."""

import json
import pickle
import shutil

import pytest

import shardfeed as sf
from tests.observe import assert_same_batches, command, files_of
from tests.sources import jpeg, write_captioned_shards, write_tar
from tests.web import Hub, WebServer

PATTERN = "{00000..00002}.tar"


@pytest.fixture
def server(tmp_path):
    write_captioned_shards(tmp_path / "site/c c")
    with WebServer(tmp_path / "site") as server:
        yield server


def batches(data, workers=0):
    return list(sf.Loader(data, sf.ShuffleSampler(8), [sf.Decode(), sf.Resize((8, 8))], workers=workers))


def local(tmp_path):
    sf.index(tmp_path / "site/c c", tmp_path / "local", workers=0)
    return sf.Dataset(tmp_path / "local")


def test_shards_on_a_web_server_are_fetched_once_and_give_the_same_release(server, tmp_path):
    made = sf.index(f"{server.url}/c%20c/{PATTERN}", tmp_path / "index", workers=0)
    assert sum(size for _, _, size, _ in server.log) == sum(map(len, files_of(tmp_path / "site").values()))
    assert made.release_id == sf.verify(tmp_path / "index").release_id == local(tmp_path).release_id
    assert json.loads((tmp_path / "index/manifest.json").read_text())["requires"] == ["shard-urls"]
    for data in (sf.Dataset(tmp_path / "index"), sf.Dataset(tmp_path / "index", cache=tmp_path / "cache")):
        assert_same_batches(
            batches(pickle.loads(pickle.dumps(data)), workers=1), batches(sf.Dataset(tmp_path / "local"))
        )


def test_a_copy_or_a_subset_stands_alone_and_a_mix_counts_its_traffic(server, tmp_path):
    sf.index(f"{server.url}/c%20c/{PATTERN}", tmp_path / "index", workers=0)
    mixed = sf.mix({"web": sf.Dataset(tmp_path / "index"), "own": local(tmp_path)})
    loader = sf.Loader(mixed, sf.SequentialSampler(1), workers=0)
    assert len(list(loader)) == 96 and loader.stats()["bytes"] > 96 * 600
    command("copy", tmp_path / "index", tmp_path / "copy")
    command("subset", tmp_path / "index", tmp_path / "subset", "--where", "image_width<50", "--workers", 0)
    shutil.rmtree(tmp_path / "site")
    assert (sf.verify(tmp_path / "copy").samples, sf.verify(tmp_path / "subset").samples) == (48, 10)
    assert json.loads((tmp_path / "copy/manifest.json").read_text())["requires"] == []


def test_a_bucket_is_listed_and_indexed_onto_a_disk(bucket, prefix, tmp_path):
    url = bucket.upload(write_captioned_shards(tmp_path / "site/c c").parent, prefix)
    for shards in (url, f"{url}/c c/*.tar", f"{url}/c c/{PATTERN}"):
        sf.index(shards, tmp_path / "index", workers=0, overwrite=True, storage_options=bucket.options)
    assert len(bucket.names(prefix)) == 3
    assert_same_batches(
        batches(sf.Dataset(tmp_path / "index", storage_options=bucket.options)), batches(local(tmp_path))
    )


@pytest.mark.parametrize("revision", ["v1", "refs%2Fpr%2F3"])
def test_the_hub_gets_the_token_and_the_server_that_it_redirects_to_does_not(server, tmp_path, monkeypatch, revision):
    shards = f"hf://datasets/owner/name@{revision.replace('%2F', '/')}/c c/{PATTERN}"
    with Hub("owner/name", revision, "hf_secret", server) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        with pytest.raises(sf.ShardfeedError, match="HF_TOKEN"):
            sf.index(shards, tmp_path / "index", workers=0)
        monkeypatch.setenv("HF_TOKEN", "hf_secret")
        sf.index(shards, tmp_path / "index", workers=0)
        assert_same_batches(batches(sf.Dataset(tmp_path / "index"), workers=1), batches(local(tmp_path)))
    assert server.log and not any("Authorization" in headers for *_, headers in server.log)
    manifest = (tmp_path / "index/manifest.json").read_text()
    assert "hf_secret" not in manifest and hub.url not in manifest


def test_a_shard_that_has_changed_is_named_and_never_replaced_by_stand_ins(server, tmp_path):
    sf.index(f"{server.url}/c%20c/{PATTERN}", tmp_path / "index", workers=0)
    write_tar(tmp_path / "site/c c/00001.tar", {f"{n}.jpg": jpeg(n) for n in range(99)})
    with pytest.raises(sf.ShardfeedError, match=r"00001.tar has changed since it was indexed"):
        list(sf.Loader(sf.Dataset(tmp_path / "index"), sf.SequentialSampler(1), workers=0, on_error="replace"))
    with pytest.raises(sf.ShardfeedError, match="00001.tar has"):
        sf.verify(tmp_path / "index", sizes_only=True)


@pytest.mark.parametrize("index", ["index", "site/c c"])
def test_shards_that_have_moved_are_found(server, tmp_path, index):
    sf.index(tmp_path / "site/c c", tmp_path / index, workers=0)
    expected = batches(sf.Dataset(tmp_path / index))
    (tmp_path / "site/new").mkdir()
    for tar in (tmp_path / "site/c c").glob("*.tar"):
        tar.rename(tmp_path / "site/new" / tar.name)
    for place in (tmp_path / "site/new", f"{server.url}/new/{PATTERN}"):
        assert_same_batches(batches(sf.Dataset(tmp_path / index, shards=place)), expected)
        assert sf.verify(tmp_path / index, shards=place).samples == 48
    with pytest.raises(sf.ShardfeedError, match="00000.tar does not exist. As shards"):
        sf.Dataset(tmp_path / index, shards=tmp_path)


def test_a_urls_secrets_are_not_stored(server, tmp_path, caplog):
    sf.index(f"{server.url}/c%20c/{PATTERN}?signature=hush", tmp_path / "index", workers=0)
    assert "hush" not in (tmp_path / "index/manifest.json").read_text() + caplog.text and "shards=URL" in caplog.text
