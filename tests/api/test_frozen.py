"""What earlier versions stored must keep its meaning. See tests/data/frozen/README.md."""

import contextlib
import hashlib
import json
import os
import random
import shlex
import shutil
from pathlib import Path

import pytest

import shardfeed as sf
from tests.large import small_as_large
from tests.observe import command, files_of, shardfeed

DATA = Path(__file__).parents[1] / "data"
RELEASE = DATA / "frozen/release"
SAMPLERS = {
    "pk": sf.PKSampler(1, 2),
    "pk samples": sf.PKSampler(2, 3, "samples", distinct="rank"),
    "pk window": sf.PKSampler(1, 2, "samples", window="60kB"),
    "shuffle": sf.ShuffleSampler(5),
    "shuffle weighted": sf.ShuffleSampler(3, batches=4, weights="balanced"),
    "shuffle window": sf.ShuffleSampler(4, window="60kB"),
    "sequential": sf.SequentialSampler(5, order="source"),
    "dynamic": sf.DynamicSampler(6, (2, 3), size=28, cover="samples", nearby=1, repeats=False),
    "dynamic window": sf.DynamicSampler(6, (2, 3), size=28, cover="samples", window="60kB"),
    "buckets": sf.BucketSampler(600, sizes=8, multiple=2),
    "buckets window": sf.BucketSampler(300, sizes=8, multiple=2, window="60kB"),
    "lanes": sf.LaneSampler(2, 3, time_flip=0.5),
    "lanes, evaluation": sf.LaneSampler(2, 2, train=False),
}


def drawing(batch, random):
    return batch | {"draws": random.integers(0, 1000)}


def loader(name):
    """For rank 1 of 2, in plans that hold no pixels' values: those belong to the codecs."""
    return sf.Loader(sf.Dataset(RELEASE), SAMPLERS[name], [drawing], seed=7, workers=0, rank=1, world_size=2)


def rest_of_epoch(loader):
    return [f"{batch['key']} {batch['draws'].tolist()} {batch.planned_size}".replace("00000", "") for batch in loader]


def test_the_release_opens_whole(tmp_path):
    release_id = "64a7cfb2f1781b71d5ca210991136bc498e47206b8da7d21dbb5ec443e27141a"
    data = sf.Dataset(RELEASE, release_id=release_id)
    assert sf.verify(RELEASE).samples == len(data) == 48 and data.identities["name"].to_pylist() == list("abcdef")
    pixels = b"".join(sample["image"].contiguous().numpy().tobytes() for sample in data)
    assert hashlib.sha256(pixels).hexdigest()[:16] == "c55f3186b4b4ed95"
    assert all(sample["caption"] == f"number {int(sample['key'])}" for sample in data)
    assert sum(int(sample["boxes"].sum()) for sample in data if "boxes" in sample) == 160

    copy = shutil.copytree(RELEASE, tmp_path / "copy")
    (copy / "index.parquet").unlink()
    assert command("index", copy, "--workers", 0, "--json")["release_id"] == sf.verify(copy).release_id == release_id


def test_a_release_with_points_opens_whole():
    data = sf.Dataset(DATA / "frozen-points", release_id="7363a5cad6970c64")
    assert sf.verify(DATA / "frozen-points").samples == 3
    assert {sample["key"][-1]: sample["landmarks"].tolist() for sample in data} == {
        str(number): [[number, 1], [2, 3]] for number in range(3)
    }


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_saved_state_resumes_with_the_same_samples_and_draws(name):
    saved, resumed = json.loads((DATA / "frozen/states.json").read_text())[name], loader(name)
    resumed.load_state_dict(saved["state"])
    assert rest_of_epoch(resumed) == saved["following"]


def later_loader(name):
    """As `loader`, with what came after the first plan version."""
    data = sf.Dataset(RELEASE)
    rows = range(len(data))
    viewed = data.with_columns(camera=[row % 3 for row in rows], score=[1.0 + row % 4 for row in rows])
    mixed = sf.mix({"query": data.take(rows[:20]), "gallery": data.take(rows[20:])})
    data, sampler = {
        "mix": (mixed, sf.SequentialSampler(5, order="source")),
        "pk by camera": (viewed, sf.PKSampler(1, 3, "samples", spread_over="camera")),
        "pk weighted": (
            viewed.with_labels([row % 5 - 1 for row in rows]),
            sf.PKSampler(1, 2, weights="score", batches=5),
        ),
        "repeats": (data, sf.ShuffleSampler(3, repeats=3)),
        "short last batch": (data, sf.SequentialSampler(5, pad=False)),
        "clips": (data, sf.ClipSampler(2, 3, batches=4, time_flip=0.5)),
        "custom": (data, lambda epoch: [[random.randrange(48) for _ in range(4)] for _ in range(4)]),
    }[name]
    return sf.Loader(data, sampler, [drawing], seed=7, workers=0, rank=1, world_size=2)


@pytest.mark.parametrize("saved", json.loads((DATA / "frozen-plan-2/states.json").read_text()), ids=lambda s: s["name"])
def test_a_state_of_a_later_sampler_or_of_a_mix_resumes_under_its_own_plan_version(saved):
    resumed = later_loader(saved["name"])
    resumed.load_state_dict(saved["state"])
    assert [rest_of_epoch(resumed), rest_of_epoch(resumed)] == saved["following"]


def windowed_loader(name):
    """As `loader`, with the plans of version 3. Those of the large release need `small_as_large`."""
    large = DATA / "frozen-large/release"
    release, sampler = {
        "shuffle": (RELEASE, SAMPLERS["shuffle window"]),
        "buckets": (RELEASE, SAMPLERS["buckets window"]),
        "large shuffle": (large, sf.ShuffleSampler(8, window="1200kB", streams=2)),
        "large buckets": (large, sf.BucketSampler(800, 8, (1, 1.5), 2, upscale=True, window="200kB", streams=2)),
        "large pk": (large, sf.PKSampler(4, 2, "samples", distinct="rank", window="200kB", streams=2)),
        "large sequential": (large, sf.SequentialSampler(8)),
    }[name]
    return sf.Loader(sf.Dataset(release), sampler, [drawing], seed=7, workers=0, rank=1, world_size=2)


@pytest.mark.parametrize("saved", json.loads((DATA / "frozen-large/states.json").read_text()), ids=lambda s: s["name"])
def test_a_state_of_a_sliding_or_streamed_plan_resumes(saved):
    with small_as_large() if "large" in saved["name"] else contextlib.nullcontext():
        resumed = windowed_loader(saved["name"])
        resumed.load_state_dict(saved["state"])
        assert rest_of_epoch(resumed) == saved["following"]


@pytest.mark.parametrize("limits", [small_as_large, contextlib.nullcontext])
def test_a_release_with_an_index_of_several_files_opens_whole(limits):
    with limits():
        data = sf.Dataset(DATA / "frozen-large/release", release_id="0038db0ab0f4ebb6")
        assert sf.verify(DATA / "frozen-large/release", workers=0).samples == len(data) == 600
        assert sorted(data.index["identity"].to_pylist()) == [number // 6 for number in range(600)]
        assert {tuple(sample["image"].shape) for sample in data} == {(3, 8, 8), (3, 12, 8)}


def test_a_source_has_one_id_on_any_path_date_locale_and_worker_count(tmp_path):
    source = DATA / "conformance/rec_insightface_header_last/source"
    moved = shutil.copytree(source, tmp_path / "el sewhere/é")
    for file in moved.iterdir():
        os.utime(file, (10**9, 10**9))
    elsewhere = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "TZ": "XYZ-14", "PYTHONHASHSEED": "5"}
    shardfeed("convert", moved, tmp_path / "a", "--shard-size", "20kB", "--workers", 2, env=os.environ | elsewhere)
    made = sf.convert(source, tmp_path / "b", shard_size="20kB", workers=0)
    assert made.release_id == "6591a81ff047358c3e7762e194f1b151468e23b62d33b314118bed0c8d0f7f6f" and made.shards > 1
    assert files_of(tmp_path / "a") == files_of(tmp_path / "b")


@pytest.mark.parametrize("name", ["folder", "shards.tar", "table.jsonl", "table.tsv"])
def test_a_release_of_the_first_rules_is_still_what_its_source_gives(name, tmp_path):
    source, release = DATA / "frozen-rules-1/sources" / name, DATA / "frozen-rules-1" / name.replace(".", "-")
    release_id = sf.verify(release, against=source, workers=0).release_id
    [line] = [line for line in command("info", release).splitlines() if "shardfeed convert" in line]
    options = [*shlex.split(line[line.index("shardfeed") :])[4:], "--workers", 0, "--json"]
    assert command("convert", source, tmp_path / "again", *options)["release_id"] == release_id
    assert sf.convert(source, tmp_path / "today", on_error="skip", workers=0).release_id != release_id
    # The command that made it finds it finished.
    assert (
        sf.convert(source, shutil.copytree(release, tmp_path / "old"), on_error="skip", workers=0).release_id
        == release_id
    )


def test_an_index_of_the_first_rules_can_be_made_again(tmp_path):
    made = sf.index(DATA / "frozen-rules-1/sources/shards.tar", tmp_path, rules=1, workers=0)
    assert made.release_id == sf.verify(DATA / "frozen-rules-1/index").release_id


def test_an_index_of_gzipped_members_and_depth_images_at_a_url_opens_whole():
    folder = DATA / "frozen-adopted"
    assert sf.verify(folder / "index", shards=folder).samples == 2
    samples = [(s["txt"], s["depth"][0].tolist()) for s in sf.Dataset(folder / "index", shards=folder)]
    assert samples == [("number 0", [500, 501]), ("number 1", [1500, 1501])]
