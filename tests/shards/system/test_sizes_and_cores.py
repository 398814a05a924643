import os

import pytest

import shardfeed as sf
from shardfeed.shards.system.cores import usable_cores
from shardfeed.shards.system.sizes import parse_size


@pytest.mark.parametrize(
    ("text", "size"), [("256MB", 256 * 10**6), ("1.5 gib", 3 << 29), ("10k", 10_000), ("77", 77), (2e9, 2 * 10**9)]
)
def test_sizes_as_people_write_them(text, size):
    assert parse_size("size", text) == size


@pytest.mark.parametrize("text", ["", "big", "-1MB", "1,5GB", 0, True, None, float("nan")])
def test_other_sizes_are_refused_by_name(text):
    with pytest.raises(sf.ShardfeedError, match="shard_size must be a size"):
        parse_size("shard_size", text)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000"}, 3),
        ({"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_cores_follow_affinity_and_cgroups(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": "0::/job/step\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
