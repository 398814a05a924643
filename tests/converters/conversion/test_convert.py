import json
import shutil
from collections import Counter
from itertools import groupby

import numpy as np
import pytest

import shardfeed as sf
from tests.observe import by_source_key, files_of, stored_samples
from tests.sources import (
    encoded,
    face_set,
    image_set,
    jpeg,
    picture,
    pillow_pixels,
    plain_records,
    record,
    write_recordio,
)


def test_the_same_bytes_for_any_worker_count_and_path(faces_source, faces_path, tmp_path):
    moved = shutil.copytree(faces_source, tmp_path / "ëlse where")
    sf.convert(moved / "train.rec", tmp_path / "out", shard_size="200kB", block_size="30kB", run_length=8, workers=2)
    assert files_of(tmp_path / "out") == files_of(faces_path)
    assert str(faces_source.parent) not in (faces_path / "manifest.json").read_text()


def test_the_seed_moves_samples_but_keeps_their_keys(faces_source, faces_path, faces, tmp_path):
    assert sf.convert(faces_source, tmp_path, seed=1).release_id != faces.release_id
    assert stored_samples(tmp_path) == stored_samples(faces_path)
    assert list(stored_samples(tmp_path)) != list(stored_samples(faces_path))
    digests = {
        json.loads((p / "manifest.json").read_text())["made"]["source"]["digest"] for p in (tmp_path, faces_path)
    }
    assert len(digests) == 1


def test_runs_are_short_even_and_scattered(tmp_path):
    sf.convert(face_set(tmp_path / "in", [20] * 12, side=8), tmp_path / "out", run_length=8, block_size="20kB")
    rows = sf.Dataset(tmp_path / "out").index.to_pylist()
    runs = [list(run) for _, run in groupby(rows, lambda row: row["run"])]
    assert {len(run) for run in runs} <= {6, 7} and len(runs) == 36
    assert all(len({(row["identity"], row["block"], row["shard"]) for row in run}) == 1 for run in runs)
    assert len({row["identity"] for row in rows[:80]}) >= 7
    assert [row["source_key"] for row in runs[0]] != sorted((row["source_key"] for row in runs[0]), key=int)


def test_shards_are_even_and_keep_to_their_size(faces_path):
    sizes = [path.stat().st_size for path in faces_path.glob("shards/*.tar")]
    assert len(sizes) == 4 and max(sizes) < 200_000 and min(sizes) > 0.7 * max(sizes)


@pytest.fixture
def damaged(tmp_path):
    records = plain_records(40)
    records[7] = (7, record(7, 1, bytes(len(jpeg(7)))))
    return write_recordio(tmp_path / "damaged", records)


def test_damage_stops_short_of_a_release_and_skip_finishes_it(damaged, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(sf.ShardfeedError, match="(?s)1 bad record:\n  7: the data is not an image.*--on-error skip"):
        sf.convert(damaged, out, shard_size="40kB", workers=1)
    with pytest.raises(sf.ShardfeedError, match="unfinished conversion"):
        sf.Dataset(out)
    written = {path: path.stat().st_mtime_ns for path in out.glob("shards/*")}

    assert sf.convert(damaged, out, shard_size="40kB", on_error="skip", workers=1).skipped == 1
    assert written == {path: path.stat().st_mtime_ns for path in out.glob("shards/*")}
    assert json.loads((out / "skipped.jsonl").read_text())["key"] == "7"
    assert not (out / ".unfinished").exists()
    with pytest.raises(sf.ShardfeedError, match="was finished without them"):
        sf.convert(damaged, out, shard_size="40kB", workers=1)


def test_a_bad_sample_leaves_a_hole_and_moves_nothing(damaged, tmp_path):
    sf.convert(damaged, tmp_path / "a", shard_size="40kB", on_error="skip", workers=1)
    sf.convert(write_recordio(tmp_path / "sound", plain_records(40)), tmp_path / "b", shard_size="40kB", workers=1)
    holed, whole = (sf.Dataset(tmp_path / n).index.select(["key", "source_key", "shard"]).to_pylist() for n in "ab")
    assert holed == [row for row in whole if row["source_key"] != "7"]


def test_a_long_list_of_damage_goes_to_a_file(tmp_path):
    with pytest.raises(sf.ShardfeedError, match="(?s)and 10 more.*damage.jsonl"):
        sf.convert(image_set(tmp_path / "in", [jpeg(0)] + [b"junk"] * 30), tmp_path / "out")
    assert len((tmp_path / "out/.unfinished/damage.jsonl").read_text().splitlines()) == 30


def test_labels_stay_dense_when_a_whole_identity_is_lost(tmp_path):
    records = [(0, record(0, 5, jpeg(0))), (1, record(1, 6, b"junk")), (2, record(2, 7, jpeg(2)))]
    sf.convert(write_recordio(tmp_path / "in", records), tmp_path / "out", on_error="skip", shard_size=1, workers=1)
    data = sf.Dataset(tmp_path / "out")
    assert sorted((sample["identity"], sample["label"]) for sample in data) == [(5, 0), (7, 1)]


def test_other_files_are_never_overwritten_or_removed(faces_source, tmp_path):
    (tmp_path / "shards").mkdir()
    mine = {"thesis.tex": b"years of work", "shards/mine.tar": b"also mine"}
    for name, data in mine.items():
        (tmp_path / name).write_bytes(data)
    before = files_of(tmp_path)
    with pytest.raises(sf.ShardfeedError, match="thesis.tex.*--overwrite"):
        sf.convert(faces_source, tmp_path)
    assert files_of(tmp_path) == before
    sf.convert(faces_source, tmp_path, overwrite=True)
    assert set(files_of(tmp_path)) == {
        *mine,
        "manifest.json",
        "index.parquet",
        "identities.parquet",
        "shards/000000.tar",
    }
    assert mine.items() <= files_of(tmp_path).items()


def test_a_finished_release_is_kept_or_refused(tmp_path):
    source, out = write_recordio(tmp_path / "in", plain_records(5)), tmp_path / "out"
    first, before = sf.convert(source, out), (out / "manifest.json").stat().st_mtime_ns
    assert sf.convert(source, out) == first and (out / "manifest.json").stat().st_mtime_ns == before
    with pytest.raises(sf.ShardfeedError, match="seed was 0 and is now 1.*--overwrite"):
        sf.convert(source, out, seed=1)
    (source / "train.rec").write_bytes((source / "train.rec").read_bytes().replace(b"JFIF\0\1\1", b"JFIF\0\1\2", 1))
    with pytest.raises(sf.ShardfeedError, match="the source has changed"):
        sf.convert(source, out)
    assert sf.convert(source, out, overwrite=True).release_id != first.release_id


def test_the_release_may_not_lie_in_the_source(faces_source):
    with pytest.raises(sf.ShardfeedError, match="overlap"):
        sf.convert(faces_source, faces_source / "release", overwrite=True)
    assert not (faces_source / "release").exists()


def test_swap_rb_gives_every_reader_the_right_colours(tmp_path):
    swapped = picture(3)[..., ::-1].copy()
    source = image_set(tmp_path / "in", [encoded(swapped, "PNG"), encoded(swapped, quality=100, subsampling=0)])
    sf.convert(source, tmp_path / "out", swap_rb=True)
    samples = by_source_key(tmp_path / "out")
    assert np.array_equal(pillow_pixels(samples["0"]["png"]), picture(3))
    assert np.abs(pillow_pixels(samples["1"]["jpg"]).astype(int) - picture(3)).mean() < 2
    assert "pillow" in json.loads((tmp_path / "out/manifest.json").read_text())["made"]["recipe"]["codecs"]


def test_a_mixed_field_gets_a_warning_and_encode_makes_it_uniform(tmp_path, caplog):
    source = image_set(tmp_path / "in", [jpeg(0), encoded(picture(1), "PNG")])
    sf.convert(source, tmp_path / "uniform", encode="webp")
    assert "mixes" not in caplog.text
    assert Counter(name for sample in stored_samples(tmp_path / "uniform").values() for name in sample)["webp"] == 2
    sf.convert(source, tmp_path / "mixed")
    assert "mixes 'jpg', 'png'" in caplog.text


def test_aligned_sources_must_agree_in_keys_and_labels(tmp_path):
    low, high = plain_records(6), plain_records(7)[1:]
    high[2] = (3, record(3, 2, jpeg(3)))
    high[3] = (4, record(4, 1, b"junk"))
    sources = {"lr": write_recordio(tmp_path / "lr", low), "hr": write_recordio(tmp_path / "hr", high[::-1])}
    with pytest.raises(sf.ShardfeedError) as caught:
        sf.convert(sources, tmp_path / "out")
    assert {damage.key: damage.reason[:33] for damage in caught.value.damage} == {
        "0": "it is in lr, but not in hr",
        "3": "its label is 0 in lr, but 2 in hr",
        "4": "hr: the data is not an image (it ",
        "6": "it is in hr, but not in lr",
    }
    sf.convert(sources, tmp_path / "out", on_error="skip")
    found = {key: (sample["lr.jpg"], sample["hr.jpg"]) for key, sample in by_source_key(tmp_path / "out").items()}
    assert found == {str(key): (jpeg(key), jpeg(key)) for key in (1, 2, 5)}


@pytest.mark.parametrize("name", ["label", "json", "LR", "a.b", "../up", ""])
def test_field_names_are_checked(faces_source, tmp_path, name):
    with pytest.raises(sf.ShardfeedError, match="cannot name a field"):
        sf.convert({name: faces_source, "hr": faces_source}, tmp_path)
