"""A source that changes while it is read gives an error, never a release of two versions."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch

import shardfeed as sf
from shardfeed.converters.conversion.shard_task import ShardTask
from shardfeed.converters.index import assemble as adopting
from tests.observe import files_of
from tests.recordings import LABELS, write_recording
from tests.scenes import write_scenes
from tests.sources import jpeg, record, write_files, write_lmdb, write_recordio, write_tar

IMAGES = {f"{n % 2}/{n}.jpg": jpeg(n) for n in range(4)}


def labelled(folder, shift=0):
    return write_recordio(folder, [(n, record(n, (n + shift) % 3, jpeg(n))) for n in range(6)])


def saved(path):
    path.parent.mkdir()
    torch.save({"latent": torch.ones(3, 2)}, path)
    return path


def replace(path):
    """As rsync does: a new file of the same size and date takes its name."""
    os.replace(shutil.copy2(path, path.with_name(".new")), path)


# How to make each source, and which of its files to replace.
SOURCES = {
    "rec": (labelled, "*.rec"),
    "idx": (labelled, "*.idx"),
    "lmdb": (lambda at: write_lmdb(at, IMAGES), "data.mdb"),
    "folder": (lambda at: write_files(at, IMAGES), "1/3.jpg"),
    "table": (lambda at: write_files(at, IMAGES | {"t.csv": "\n".join(["path", *IMAGES])}) / "t.csv", "t.csv"),
    "tar": (lambda at: write_tar(at / "0.tar", IMAGES), "0.tar"),
    "aligned": (lambda at: {"a": labelled(at / "a"), "b": labelled(at / "b")}, "b/*.rec"),
    "tensors": (lambda at: saved(at / "0.pth"), "0.pth"),
    "co3d": (write_scenes, "*.jgz"),
    "events": (lambda at: write_recording(at / "r", 0, *LABELS[0]) or at, "**/labels.npz"),
}


def once_writing(monkeypatch, change):
    write, changes = ShardTask.write, [change]

    def changed_first(task):
        while changes:
            changes.pop()()
        return write(task)

    monkeypatch.setattr(ShardTask, "write", changed_first)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.newest] * (n == "tensors")) for n in SOURCES])
def test_a_replaced_file_stops_the_conversion_and_a_second_run_finishes_it(tmp_path, monkeypatch, name):
    make, pattern = SOURCES[name]
    source, path = make(tmp_path / "in"), next((tmp_path / "in").glob(pattern))
    once_writing(monkeypatch, lambda: replace(path))
    with pytest.raises(sf.ShardfeedError, match=f"{path.name} changed while"):
        sf.convert(source, tmp_path / "out", workers=0)
    assert not (tmp_path / "out/manifest.json").exists()
    assert sf.convert(source, tmp_path / "out", workers=0) == sf.convert(source, tmp_path / "alone", workers=0)


@pytest.mark.parametrize(
    "change", [lambda at: write_files(at, {"1/9.jpg": jpeg(9)}), lambda at: shutil.rmtree(at / "1")]
)
def test_images_that_come_or_go_are_noticed(tmp_path, monkeypatch, change):
    once_writing(monkeypatch, lambda: change(tmp_path / "in"))
    with pytest.raises(sf.ShardfeedError, match="changed while"):
        sf.convert(write_files(tmp_path / "in", IMAGES), tmp_path / "out", workers=0)


def test_shards_of_another_version_are_not_kept_when_the_source_is_put_back(tmp_path, monkeypatch):
    def point_at(name):
        (tmp_path / "in").unlink(missing_ok=True)
        (tmp_path / "in").symlink_to(tmp_path / name)

    write_files(tmp_path / "v1", IMAGES)
    write_files(tmp_path / "v2", {name: data.replace(b"JFIF\0\1\1", b"JFIF\0\1\2") for name, data in IMAGES.items()})
    point_at("v1")
    once_writing(monkeypatch, lambda: point_at("v2"))
    with pytest.raises(sf.ShardfeedError, match="changed while"):
        sf.convert(tmp_path / "in", tmp_path / "out", workers=0)
    point_at("v1")
    sf.convert(tmp_path / "in", tmp_path / "out", workers=0, overwrite=True)
    sf.convert(tmp_path / "v1", tmp_path / "alone", workers=0)
    assert files_of(tmp_path / "out") == files_of(tmp_path / "alone")


def test_other_labels_in_a_bucket_stop_it_at_the_first_record(tmp_path, monkeypatch, bucket, prefix):
    url = bucket.upload(labelled(tmp_path / "v1"), prefix)
    once_writing(monkeypatch, lambda: bucket.upload(labelled(tmp_path / "v2", shift=1), prefix))
    with pytest.raises(sf.ShardfeedError, match="train.rec changed while"):
        sf.convert(url, tmp_path / "out", workers=0, storage_options=bucket.options)
    assert not list(tmp_path.glob("out/shards/*"))


def test_index_notices_it_too(tmp_path, monkeypatch):
    tar, adopt = write_tar(tmp_path / "0.tar", IMAGES), adopting.scan_shard
    monkeypatch.setattr(adopting, "scan_shard", lambda *arguments: replace(tar) or adopt(*arguments))
    with pytest.raises(sf.ShardfeedError, match="0.tar changed while"):
        sf.index(tar, tmp_path / "out", workers=0)
    assert not (tmp_path / "out").exists()


def test_a_source_of_ones_own_can_say_that_it_changed(tmp_path):
    class Moving:
        def catalog(self):
            return sf.Catalog(pa.table({"source_key": ["a"], "size": np.ones(1, int)}), changed=lambda: "The database")

        def read(self, entries):
            return (sf.Sample({"image": jpeg(0)}) for _ in entries)

    with pytest.raises(sf.ShardfeedError, match="The database changed while"):
        sf.convert(Moving(), tmp_path, workers=0)
