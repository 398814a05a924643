"""--max-record-size bounds what a record unpacks to, before the bytes reach memory or a disk."""

import gzip
import io
import resource
import struct
import tracemalloc
import zipfile
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
import torch
import zstandard

import shardfeed as sf
from tests.observe import command, shardfeed
from tests.sources import jpeg, write_tar

LARGE = np.zeros((1, 4000, 5000), np.uint8)


def saved(save, array):
    save(file := io.BytesIO(), array)
    return file.getvalue()


NPZ = sf.Member(saved(np.savez_compressed, LARGE), "array", "npz")
ZSTD = sf.Member(zstandard.compress(saved(np.save, LARGE)), "events", "zst", "uint8", 5000, 4000)


class OneMember:
    def __init__(self, member):
        self.member = member

    def catalog(self):
        return sf.Catalog(pa.table({"source_key": ["only"], "size": [len(self.member.data)]}))

    def read(self, entries):
        return (sf.Sample({"x": self.member}) for _ in entries)


@contextmanager
def refused_in_little_memory(message="unpacks to 20 MB, over the limit of 1 MB"):
    tracemalloc.start()
    try:
        with pytest.raises(sf.ShardfeedError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < LARGE.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("member", [NPZ, ZSTD], ids=["npz", "zstd"])
def test_in_a_conversion_and_in_the_loader(tmp_path, member):
    sf.convert(OneMember(member), tmp_path / "out", workers=0)
    assert "x" in sf.Dataset(tmp_path / "out")[0]
    data = sf.Dataset(tmp_path / "out", max_record_size="1MB")
    loaders = [sf.Loader(each, sf.SequentialSampler(1), workers=0) for each in (data, sf.mix({"a": data}))]
    for action in (
        lambda: sf.convert(OneMember(member), tmp_path / "other", max_record_size="1MB", workers=0),
        lambda: data[0],
        lambda: list(loaders[0]),
        lambda: list(loaders[1]),
    ):
        with refused_in_little_memory():
            action()


def test_in_index_where_a_raised_limit_is_remembered(tmp_path):
    tar = write_tar(tmp_path / "0.tar", {"0.npz": NPZ.data})
    with refused_in_little_memory():
        sf.index(tar, tmp_path / "index", max_record_size="1MB", workers=0)
    sf.index(tar, tmp_path / "index", max_record_size="1GB", workers=0)
    command("subset", tmp_path / "index", tmp_path / "subset", "--workers", 0)
    assert "--max-record-size 1000000000" in command("info", tmp_path / "index")
    assert command("info", tmp_path / "subset", "--json")["made"]["limits"] == {"max_record_size": 10**9}


def test_an_npz_that_understates_its_size_is_not_unpacked(tmp_path):
    lying = NPZ.data.replace(struct.pack("<I", LARGE.nbytes + 128), struct.pack("<I", 1000))
    with refused_in_little_memory("CRC"):
        sf.convert(OneMember(NPZ._replace(data=lying)), tmp_path, workers=0)
        sf.Dataset(tmp_path)[0]


@pytest.mark.parametrize("form", ["gz", "bz2", "xz", "pipe"])
def test_a_packed_tars_large_samples_never_reach_the_disk(tmp_path, form):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))

    members = {"a.jpg": jpeg(0), "a.cls": "0", "b.jpg": bytes(3_000_000), "b.cls": "1", "README": bytes(3_000_000)}
    members |= {f"c.{n}.bin": bytes(600_000) for n in range(4)} | {"d.jpg": jpeg(1), "d.cls": "2"}
    plain = write_tar(tmp_path / "0.tar", members)
    source = f"pipe:cat {plain}" if form == "pipe" else write_tar(tmp_path / f"0.tar.{form}", members, f"w:{form}")
    flags = ["--max-record-size", "1MB", "--on-error", "skip", "--json"]
    result = shardfeed("convert", source, tmp_path / "out", *flags, preexec_fn=small_files)
    expected = command("convert", plain, tmp_path / "expected", *flags)
    assert expected["release_id"] in result.stdout and (expected["samples"], expected["skipped"]) == (2, 2)


def test_a_wrong_checksum_at_a_packed_tars_end_spoils_all_of_it(tmp_path):
    packed = bytearray(gzip.compress(write_tar(tmp_path / "0.tar", {"a.jpg": jpeg(0)}).read_bytes()))
    packed[-6] ^= 1
    (tmp_path / "0.tgz").write_bytes(packed)
    with pytest.raises(sf.ShardfeedError, match="(?s)compressed shard is corrupt.*No sound sample"):
        sf.convert(tmp_path / "0.tgz", tmp_path / "out", on_error="skip")


def test_lists_of_scenes_and_tensor_files_are_bounded_too(tmp_path):
    (tmp_path / "a_train.jgz").write_bytes(gzip.compress(b" " * LARGE.nbytes, 1))
    with refused_in_little_memory("unpacks to over 1 MB"):
        sf.convert(tmp_path / "a_train.jgz", tmp_path / "out", max_record_size="1MB", workers=0)
    stored = zipfile.ZipFile(io.BytesIO(saved(lambda file, array: torch.save(array, file), torch.from_numpy(LARGE))))
    with zipfile.ZipFile(tmp_path / "0.pth", "w", zipfile.ZIP_DEFLATED) as packed:
        for name in stored.namelist():
            packed.writestr(name, stored.read(name))
    with refused_in_little_memory():
        sf.convert(tmp_path / "0.pth", tmp_path / "out", max_record_size="1MB", workers=0)
